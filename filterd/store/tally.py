"""How many messages this machine has scored each day.

A file a day and verdict grows by a byte a message, so that any process counts without a lock and
without waiting for the database.
"""

import contextlib
import os
import time
from collections.abc import Iterator
from typing import NamedTuple

from filterd.store.state import State

DAY = 86_400


class Tally(NamedTuple):
    day: int  # Since 1970, in UTC.
    verdict: str
    messages: int


def today() -> int:
    return int(time.time()) // DAY


def count(state: State, verdict: str) -> None:
    # A missing count must never hold up mail.
    with contextlib.suppress(OSError):
        name = f"{today()}.{verdict}"
        try:
            descriptor = os.open(f"{state.tallies}/{name}", _APPEND | os.O_NOFOLLOW)
        except FileNotFoundError:
            descriptor = state.open(state.tallies / name, _APPEND)
        try:
            os.write(descriptor, b".")
        finally:
            os.close(descriptor)


_APPEND = os.O_WRONLY | os.O_APPEND


def read_tallies(state: State) -> Iterator[Tally]:
    for path in state.tallies.glob("[0-9]*.*"):
        with contextlib.suppress(FileNotFoundError, ValueError):
            yield Tally(int(path.stem), path.suffix[1:], path.stat().st_size)


def drop_finished_days(state: State) -> None:
    """Call once they are in the database."""
    for tally in list(read_tallies(state)):
        if tally.day < today() - 1:
            (state.tallies / f"{tally.day}.{tally.verdict}").unlink(missing_ok=True)
