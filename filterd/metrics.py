"""Counters in memory that the daemon's processes share.

Each worker writes to a row of its own, so there is no lock. A row outlives its worker and passes to
the next, so the sums never fall. The names are fixed: nothing from mail can become a label.
"""

import bisect
import mmap

from filterd.config.addresses import DOORS

VERDICTS = ("ham", "spam", "unscored")
RESULTS = ("delivered", "deferred", "refused", "aborted")
SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0, 30.0, float("inf"))
ROLES = ("worker", "keeper", "monitor")

Key = str | tuple[str, str | float]
_KEYS: tuple[Key, ...] = (
    *VERDICTS,
    *((door, result) for door in DOORS for result in RESULTS),
    *(("seconds", bound) for bound in SECONDS),
    *(("deaths", role) for role in ROLES),
    "seconds",
    "next_hop_failures",
    "workers_answering",
    "reload_failed",
)
_COLUMNS = {key: column for column, key in enumerate(_KEYS)}


class Row:
    def __init__(self, cells: "memoryview[float]") -> None:
        self._cells = cells

    def add(self, key: Key, amount: float = 1) -> None:
        self._cells[_COLUMNS[key]] += amount

    def set(self, key: Key, value: float) -> None:
        self._cells[_COLUMNS[key]] = value

    def add_duration(self, seconds: float) -> None:
        self.add(("seconds", SECONDS[bisect.bisect_left(SECONDS, seconds)]))
        self.add("seconds", seconds)


class Counters:
    """Make it before forking. Row 0 is the supervisor's."""

    ROWS = 1024

    def __init__(self) -> None:
        self._cells = memoryview(mmap.mmap(-1, self.ROWS * len(_KEYS) * 8)).cast("d")

    def row(self, number: int) -> Row:
        return Row(self._cells[number * len(_KEYS) : (number + 1) * len(_KEYS)])

    def total(self, key: Key) -> float:
        return sum(self._cells[_COLUMNS[key] :: len(_KEYS)])
