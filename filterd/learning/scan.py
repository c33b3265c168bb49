"""One pass over one mailbox: new files are opened, and what their folders say becomes labels.

It only ever reads the mailbox. Labels and the memory of what was seen are saved together, so a
scan that is killed neither loses nor repeats anything.
"""

import contextlib
import os
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from filterd.classifier.features.tokens import TOKENIZER_VERSION
from filterd.classifier.votes import Origin, sender_of
from filterd.config import Settings
from filterd.errors import FilterdError, InputError
from filterd.filter.verdict import GTUBE
from filterd.learning.evidence import AT_ONCE, RESCUE_CREDIT, was_unsure, weigh
from filterd.learning.teaching import BATCH, sample_of
from filterd.mailbox.files import EncryptedError, read_message
from filterd.mailbox.folders import Role, role_of
from filterd.mailbox.maildir import Folder, MaildirFile, junk_keywords, list_files, list_folders
from filterd.mailbox.paths import unreadable
from filterd.message.key import message_key
from filterd.message.marks import Marks, read_marks
from filterd.message.parsing import Message, parse
from filterd.store.connection import Store
from filterd.store.index import MailboxIndex, MessageState, fingerprint
from filterd.store.labels import Lesson, Sample
from filterd.store.ledger import Run

# In place of a message's fingerprint, for files that hold none.
ENCRYPTED, NOT_MAIL = -1, -2
_NO_MARKS = Marks(None, False, None)


class Mailbox(NamedTuple):
    owner: str
    root: Path


@dataclass(slots=True)
class FolderReport:
    name: str
    role: Role
    # Of: messages, labelled, corrected, unread, waiting, unsure, flagged, encrypted, skipped.
    counts: Counter[str] = field(default_factory=Counter)


@dataclass(slots=True)
class ScanReport:
    mailbox: Mailbox
    folders: list[FolderReport] = field(default_factory=list)
    problems: list[FilterdError] = field(default_factory=list)
    changed: int = 0  # Messages whose class in the ledger changed.

    @property
    def examined(self) -> int:
        return sum(folder.counts["messages"] for folder in self.folders if folder.role.teaches)


class _Opened(NamedTuple):
    raw: bytes
    message: Message
    arrived: int


def folder_role(folder: Folder, settings: Settings) -> Role:
    junk = (*settings.junk_folders, settings.spam_folder)
    return role_of(folder.name, junk, settings.ignored_folders)


def file_number(folder: Folder, file: MaildirFile, junk: bool) -> int:
    return fingerprint(folder.name, file.unique, "junk" if junk else "ham")


class Scan:
    def __init__(
        self, store: Store, settings: Settings, sightings: MailboxIndex, run: Run | None, now: int
    ) -> None:
        """With no `run`, nothing is recorded."""
        self._store, self._settings, self._seen, self._run = store, settings, sightings, run
        self._now = now
        self._lessons: list[Lesson] = []
        self._refreshed: list[Sample] = []
        self._present: set[int] = set()
        self._arrivals: set[int] = set()
        self._junked_by_us: list[tuple[MaildirFile, int, MessageState, FolderReport]] = []
        self._filed_in_junk = 0
        self._maybe_rescued: list[tuple[MaildirFile, FolderReport]] = []
        self._ham_senders: set[int] = set()

    def read(self, mailbox: Mailbox, on_file: Callable[[], object]) -> ScanReport:
        self._report = report = ScanReport(mailbox)
        self._seen.tokenizer = self._seen.tokenizer or TOKENIZER_VERSION
        folders = list_folders(
            mailbox.root, lambda e: report.problems.append(unreadable(e)), mailbox.owner
        )
        if not folders and not report.problems and any(mailbox.root.iterdir()):
            report.problems.append(
                InputError(
                    f"{mailbox.root} is not a Maildir: nothing in it has a cur or new folder; "
                    "for message files or an mbox, use --spam and --ham"
                )
            )
        report.folders += [FolderReport(f.name, folder_role(f, self._settings)) for f in folders]
        # Junk goes first: it shows whether a rule files flagged mail, and ham must have last word.
        for folder, tally in sorted(
            zip(folders, report.folders, strict=True), key=lambda f: f[1].role is not Role.JUNK
        ):
            try:
                self._read_folder(folder, tally, on_file)
            except OSError as error:
                report.problems.append(unreadable(error))
        self._finish()
        return report

    def _read_folder(
        self, folder: Folder, tally: FolderReport, on_file: Callable[[], object]
    ) -> None:
        files = list(list_files(folder.path))
        tally.counts["messages"] = len(files)
        if not tally.role.teaches:
            return
        keywords, junk = junk_keywords(folder.path), tally.role is Role.JUNK
        for file in files:
            on_file()
            number = file_number(folder, file, junk)
            self._present.add(number)
            message = self._seen.files.get(number)
            try:
                if message is None:
                    if reassigned := self._seen.files.get(file_number(folder, file, not junk)):
                        # The settings changed what this folder holds. Nobody moved anything.
                        self._seen.note_place(reassigned, MessageState(junk, AT_ONCE))
                    self._read_new(file, number, tally, keywords)
                elif message < 0:
                    tally.counts["encrypted" if message == ENCRYPTED else "skipped"] += 1
                else:
                    self._read_known(file, message, tally, keywords)
            except FileNotFoundError:
                pass  # Moved or renamed since the listing; the next scan finds it.
            except OSError as error:
                tally.counts["skipped"] += 1
                if tally.counts["skipped"] == 1 or not self._report.problems:
                    self._report.problems.append(unreadable(error))
            except InputError as error:
                is_encrypted = isinstance(error, EncryptedError)
                tally.counts["encrypted" if is_encrypted else "skipped"] += 1
                self._seen.note_file(number, ENCRYPTED if is_encrypted else NOT_MAIL)
            self._save_if_full()

    def _open(self, file: MaildirFile) -> _Opened:
        raw = read_message(file.path, self._settings.max_message_size)
        return _Opened(raw, parse(raw), int(os.stat(file.path).st_mtime))

    def _read_new(
        self, file: MaildirFile, number: int, tally: FolderReport, keywords: frozenset[str]
    ) -> None:
        opened, junk = self._open(file), tally.role is Role.JUNK
        # On trial, filterd's stamp put nothing anywhere.
        marks = _NO_MARKS if self._settings.on_trial else read_marks(opened.message)
        # A move keeps the top Received field and the stamp; a second delivery does not.
        received = "".join("".join(opened.message.headers("received")[:1]).split())
        message = fingerprint(message_key(opened.raw), ascii(received), str(marks.ours))
        self._seen.note_file(number, message)
        before = self._seen.place(message)
        if before and before.junk != junk and message in self._arrivals:
            # First seen on both sides at once, so which way it went is known only from a stamp.
            if marks.ours is False:
                return
            before = None
        if before is None:
            self._arrivals.add(message)
            if junk and marks.flagged:
                self._filed_in_junk += 1
                self._seen.rescue_credit = max(RESCUE_CREDIT, self._filed_in_junk)
        finding = weigh(junk, before, marks, opened.arrived, self._now)
        self._seen.note_place(message, finding.place)
        if finding.is_correction:
            self._label(opened, junk, Origin.CORRECTION, tally)
        elif finding.may_be_rescued:
            self._maybe_rescued.append((file, tally))
        elif self._is_ripe(file, finding.place, tally, keywords):
            self._label_passively(file, opened, message, finding.place, tally)

    def _read_known(
        self, file: MaildirFile, message: int, tally: FolderReport, keywords: frozenset[str]
    ) -> None:
        if message in self._seen.waiting:
            place = self._seen.place(message)
            if place and self._is_ripe(file, place, tally, keywords):
                self._label_passively(file, None, message, place, tally)
        elif self._seen.tokenizer < TOKENIZER_VERSION:
            opened = self._open(file)
            self._refreshed.append(sample_of(opened.raw, opened.message))

    def _is_ripe(
        self, file: MaildirFile, place: MessageState, tally: FolderReport, keywords: frozenset[str]
    ) -> bool:
        if place.due is None or place.junk != (tally.role is Role.JUNK):
            return False
        if not place.junk and not file.is_read:
            tally.counts["unread"] += 1
        elif place.due > self._now or not (place.junk or keywords.isdisjoint(file.flags)):
            tally.counts["waiting"] += 1
        else:
            return True
        return False

    def _label_passively(
        self,
        file: MaildirFile,
        opened: _Opened | None,
        message: int,
        place: MessageState,
        tally: FolderReport,
    ) -> None:
        if place.junk and place.due != AT_ONCE:
            self._junked_by_us.append((file, message, place, tally))
            return
        opened = opened or self._open(file)
        is_endorsed = tally.role is Role.OWN or "R" in file.flags or "F" in file.flags
        if place.due != AT_ONCE and not is_endorsed and was_unsure(read_marks(opened.message)):
            tally.counts["unsure"] += 1
        else:
            self._label(opened, place.junk, Origin.PASSIVE, tally)
        self._seen.note_place(message, place._replace(due=None))

    def _label_rescues(self) -> None:
        settings, left = self._settings, self._seen.rescue_credit - len(self._maybe_rescued)
        self._seen.rescue_credit = max(left, 0)
        is_left_by_us = settings.maildir and settings.action_on_spam != "folder"
        for file, tally in self._maybe_rescued:
            if left < 0 or is_left_by_us:
                tally.counts["flagged"] += 1
            else:
                with contextlib.suppress(OSError, InputError):
                    self._label(self._open(file), False, Origin.CORRECTION, tally)

    def _label_own_verdicts(self) -> None:
        """Once the ham is known: filterd must not talk itself into junking a correspondent."""
        self._ham_senders |= self._store.ledger.ham_senders(self._report.mailbox.owner)
        self._ham_senders.discard(0)
        for file, message, place, tally in self._junked_by_us:
            if self._seen.place(message) != place:
                continue
            with contextlib.suppress(OSError, InputError):  # It stays waiting.
                opened = self._open(file)
                is_correspondent = sender_of(opened.message) in self._ham_senders
                if is_correspondent or was_unsure(read_marks(opened.message)):
                    tally.counts["unsure"] += 1
                else:
                    self._label(opened, True, Origin.PASSIVE, tally)
                self._seen.note_place(message, place._replace(due=None))
            self._save_if_full()

    def _label(self, opened: _Opened, spam: bool, origin: Origin, tally: FolderReport) -> None:
        if opened.message.mentions(GTUBE):
            tally.counts["skipped"] += 1
            return
        sample = sample_of(opened.raw, opened.message)
        self._lessons.append(Lesson(self._report.mailbox.owner, sample, spam, origin))
        if not spam:
            self._ham_senders.add(sample.sender)
        tally.counts["labelled"] += 1
        tally.counts["corrected"] += origin is Origin.CORRECTION

    def _finish(self) -> None:
        self._label_rescues()
        if self._junked_by_us:
            self._label_own_verdicts()
        is_whole = not self._report.problems
        if is_whole:
            self._seen.tokenizer = TOKENIZER_VERSION
        self._save()
        if self._run and is_whole and (gone := self._seen.files.keys() - self._present):
            self._seen.drop_files(gone, self._now)

    def _save_if_full(self) -> None:
        if len(self._lessons) + len(self._refreshed) >= BATCH or self._seen.unsaved >= 3 * BATCH:
            self._save()

    def _save(self) -> None:
        if self._run and (self._lessons or self._refreshed or self._seen.needs_saving(self._now)):
            with self._store.database.writing():
                self._report.changed += self._store.ledger.record(self._run, self._lessons)
                if self._refreshed:
                    self._store.ledger.refresh(self._report.mailbox.owner, self._refreshed)
                self._seen.save(self._now)
        elif not self._run:
            self._report.changed += len(self._lessons)
        self._lessons, self._refreshed = [], []
