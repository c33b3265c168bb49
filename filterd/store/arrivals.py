"""Who keeps writing to an owner: a row for each message that claims a verified sender."""

import enum
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from filterd.store.database import Database
from filterd.store.index import fingerprint


class Fate(enum.IntEnum):
    WAITING = 0
    STRANGER = 1  # Verified, but neither established nor known.
    PASSED_OVER = 2
    LEARNED = 3
    JUNKED = 4


class Arrived(NamedTuple):
    message: int  # As in the mailbox index.
    sender: int
    arrived: int
    delivered: int  # By its top Received field, which copying a mailbox does not change.
    fate: int


class Arrivals:
    """Change it inside `writing`."""

    def __init__(self, database: Database, owner: str) -> None:
        self._database, self._owner = database, fingerprint(owner)

    def add(self, rows: Iterable[Arrived]) -> None:
        self._database.run_many(
            "INSERT INTO arrivals VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (owner, message) "
            f"DO UPDATE SET fate = excluded.fate WHERE excluded.fate = {Fate.JUNKED:d}",
            [(self._owner, *map(int, row)) for row in rows],
        )

    def settle(self, fates: Mapping[int, Fate]) -> None:
        self._database.run_many(
            "UPDATE arrivals SET fate = ? WHERE owner = ? AND message = ?",
            [(int(fate), self._owner, message) for message, fate in fates.items()],
        )

    def of_waiting_senders(self, fewest: int, before: int) -> list[Arrived]:
        """Of those with `fewest` messages, none junked, and one that has waited since `before`."""
        rows = self._database.run(
            f"SELECT {', '.join(Arrived._fields)} FROM arrivals WHERE owner = ? AND sender IN ("
            "SELECT sender FROM arrivals WHERE owner = ? AND sender <> 0 GROUP BY sender "
            f"HAVING COUNT(*) >= ? AND MAX(fate) < {Fate.JUNKED:d} "
            f"AND MIN(CASE WHEN fate < {Fate.PASSED_OVER:d} THEN arrived END) <= ?"
            ") ORDER BY sender, arrived DESC, message",
            *(self._owner, self._owner, fewest, before),
        )
        return [Arrived(*row) for row in rows]

    def erase(self) -> None:
        """The bare rows stay, as the index does, so that no scan fills them in again."""
        query = "UPDATE arrivals SET sender = 0, arrived = 0, delivered = 0 WHERE owner = ?"
        self._database.run(query, self._owner)
