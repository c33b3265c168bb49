"""What earlier scans saw in one mailbox, so that a rescan opens only changes, and sees moves."""

import enum
import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import xxhash

from filterd.store.database import Database, Row
from filterd.store.tally import DAY


class Sorted(enum.IntEnum):
    """What `filterd sort` has done with a message."""

    NOT_YET = 0
    LEFT = 1
    MOVING = 2  # Noted before the move, so that no scan takes that for a person's.
    JUNKED = 3


class MessageState(NamedTuple):
    """Where one delivered message was last seen."""

    junk: bool
    due: int | None  # When it may get a passive label; None if it is done with.
    sorted: Sorted = Sorted.NOT_YET


def fingerprint(*parts: str | bytes) -> int:
    return xxhash.xxh3_64_intdigest(b"\0".join(map(os.fsencode, parts))) >> 1


def mailbox_number(owner: str, root: Path) -> int:
    return fingerprint(owner, os.path.realpath(root))


class MailboxIndex:
    """Files and messages go by their fingerprints. Changes wait in memory for `save`."""

    def __init__(self, database: Database, mailbox: int) -> None:
        self._database, self._mailbox = database, mailbox
        rows = self._select("scanned, rescue_credit, tokenizer FROM mailboxes")
        self._is_first_scan = not rows
        self._saved = rows[0] if rows else (0, 0, 0)
        self.rescue_credit = int(self._saved[1])
        self.tokenizer = int(self._saved[2])
        self.files: dict[int, int] = dict(self._select("file, message FROM files"))
        self.waiting = self._places("AND due IS NOT NULL AND vanished IS NULL")
        self._new_files: dict[int, int] = {}
        self._known: dict[int, MessageState] = {}
        self._unsaved: set[int] = set()

    def _select(self, what: str, condition: str = "", *values: object) -> list[Row]:
        query = f"SELECT {what} WHERE mailbox = ? {condition}"
        return self._database.run(query, self._mailbox, *values)

    def _places(self, condition: str, *values: object) -> dict[int, MessageState]:
        rows = self._select("message, junk, due, sorted FROM places", condition, *values)
        return {
            message: MessageState(bool(junk), due, Sorted(done))
            for message, junk, due, done in rows
        }

    def place(self, message: int) -> MessageState | None:
        known = self._known.get(message) or self.waiting.get(message)
        if known or self._is_first_scan:
            return known
        return self._places("AND message = ?", message).get(message)

    def note_place(self, message: int, place: MessageState) -> None:
        self._known[message] = place
        self._unsaved.add(message)

    def note_file(self, file: int, message: int) -> None:
        self.files[file] = self._new_files[file] = message

    @property
    def unsaved(self) -> int:
        return len(self._new_files) + len(self._unsaved)

    def needs_saving(self, now: int) -> bool:
        has_changed = self._saved[1:] != (self.rescue_credit, self.tokenizer)
        return self.unsaved > 0 or has_changed or self._saved[0] < now - DAY

    def save(self, now: int) -> None:
        """Call inside `writing`."""
        database, mailbox = self._database, self._mailbox
        self._saved = (now, self.rescue_credit, self.tokenizer)
        database.run("DELETE FROM mailboxes WHERE mailbox = ?", mailbox)
        database.run("INSERT INTO mailboxes VALUES (?, ?, ?, ?)", mailbox, *self._saved)
        database.run_many(
            "INSERT INTO files VALUES (?, ?, ?) ON CONFLICT DO NOTHING",
            [(mailbox, *pair) for pair in self._new_files.items()],
        )
        places = ((message, self._known[message]) for message in self._unsaved)
        database.run_many(
            "INSERT INTO places VALUES (?, ?, ?, ?, ?, NULL) ON CONFLICT (mailbox, message) DO "
            "UPDATE SET junk = excluded.junk, due = excluded.due, sorted = excluded.sorted, "
            "vanished = NULL",
            [(mailbox, message, int(p.junk), p.due, int(p.sorted)) for message, p in places],
        )
        self._new_files.clear()
        self._unsaved.clear()

    def drop_files(self, files: Iterable[int], now: int) -> None:
        """Their messages are remembered for a time, in case they turn up on the other side."""
        gone = {file: self.files.pop(file) for file in files}
        with self._database.writing():
            self._database.run_many(
                "DELETE FROM files WHERE mailbox = ? AND file = ?",
                [(self._mailbox, file) for file in gone],
            )
            self._database.run_many(
                "UPDATE places SET vanished = ? WHERE mailbox = ? AND message = ?",
                [(now, self._mailbox, m) for m in set(gone.values()) - set(self.files.values())],
            )
