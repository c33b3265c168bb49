"""Filtering a Maildir that mbsync or offlineimap fills, by moving new spam to Junk unchanged."""

import contextlib
import os
import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from filterd.config import Settings
from filterd.errors import InputError
from filterd.filter.pipeline import Pipeline
from filterd.learning.maildirs import scan_mailbox, sightings_of
from filterd.learning.scan import Mailbox, file_number, folder_role
from filterd.mailbox.files import read_message
from filterd.mailbox.folders import Role
from filterd.mailbox.maildir import Folder, MaildirFile, folder_path, list_files, list_folders
from filterd.message.key import message_key
from filterd.message.parsing import parse
from filterd.store.connection import Store
from filterd.store.index import MailboxIndex, MessageState, Sorted
from filterd.store.ledger import Run

_TOUCHED_FLAGS = frozenset("SRFP")  # Read, replied to, flagged, passed on.


class Move(NamedTuple):
    path: str
    score: float
    sender: str
    subject: str


def sort_mailbox(
    store: Store, settings: Settings, pipeline: Pipeline, mailbox: Mailbox, dry_run: bool
) -> list[Move]:
    """Judge, once each, the Inbox's untouched messages. Scan the mailbox first."""
    folders = list_folders(mailbox.root, lambda _: None, mailbox.owner)
    inboxes = [folder for folder in folders if folder_role(folder, settings) is Role.INBOX]
    if folders and not inboxes:
        raise InputError(
            f"{mailbox.root} has no Inbox, only folders such as {folders[0].name}; "
            "name the folder that holds one account's INBOX and Junk"
        )
    spam: list[tuple[MaildirFile, Move, int, MessageState]] = []
    with sightings_of(store, mailbox) as seen:
        for file, message, place in _unjudged(inboxes, seen):
            with contextlib.suppress(FileNotFoundError, InputError):
                raw = read_message(file.path, settings.max_message_size)
                verdict = pipeline.judge(raw, [mailbox.owner]).shared
                if verdict.label == "unscored":
                    continue  # A later model may judge it.
                is_known_ham = store.ledger.label_of(mailbox.owner, message_key(raw)) is False
                moves = verdict.is_flagged and not is_known_ham
                seen.note_place(
                    message, place._replace(sorted=Sorted.MOVING if moves else Sorted.LEFT)
                )
                if moves:
                    parsed = parse(raw)
                    move = Move(file.path, verdict.score, parsed.sender, parsed.header("subject"))
                    spam.append((file, move, message, place))
        if dry_run or not seen.unsaved:
            return [move for _, move, _, _ in spam]
        junk = _junk_folder(mailbox.root, folders, settings) if spam else mailbox.root
        with store.database.writing():
            seen.save(int(time.time()))
        moved = []
        for number, (file, move, _, _) in enumerate(spam):
            try:
                moved += [move] * _move(file, junk)
            except OSError:
                for _, _, message, place in spam[number:]:
                    seen.note_place(message, place)  # The next run judges them again.
                with store.database.writing():
                    seen.save(int(time.time()))
                raise
    if moved:
        scan_mailbox(store, settings, mailbox, Run(f"sort {mailbox.root}"))
    return moved


def _unjudged(
    inboxes: list[Folder], seen: MailboxIndex
) -> Iterator[tuple[MaildirFile, int, MessageState]]:
    for inbox in inboxes:
        for file in list_files(inbox.path):
            if not _TOUCHED_FLAGS.isdisjoint(file.flags):
                continue
            message = seen.files.get(file_number(inbox, file, junk=False), 0)
            place = seen.waiting.get(message)
            if place and not place.junk and place.sorted is Sorted.NOT_YET:
                yield file, message, place


def _junk_folder(root: Path, folders: list[Folder], settings: Settings) -> Path:
    """The one that the settings name if it exists, else the mailbox's own, else a new one."""
    named = folder_path(root, settings.spam_folder)
    own = [folder for folder in folders if folder_role(folder, settings) is Role.JUNK]
    path = named if named.is_dir() or not own else min(own, key=lambda f: len(f.name)).path
    owner = root.stat()
    for folder in path, path / "cur", path / "new", path / "tmp":
        if not folder.is_dir():
            folder.mkdir(mode=0o700, parents=True)
            if os.geteuid() == 0:
                os.chown(folder, owner.st_uid, owner.st_gid, follow_symlinks=False)
    return path


def _move(file: MaildirFile, junk: Path) -> bool:
    source = Path(file.path)
    # A UID belongs to its folder: with it, mbsync and offlineimap would take this for other mail.
    name = re.sub(r",(U=\d+|FMD5=[0-9a-f]+)", "", source.name)
    while (target := junk / source.parent.name / name).exists():
        name = f"{os.urandom(4).hex()}.{name}"
    try:
        source.rename(target)
    except FileNotFoundError:
        return False  # Its owner got to it first.
    return True
