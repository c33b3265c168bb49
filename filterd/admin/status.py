"""What filterd knows, how well it does, and what to do next. A broken part is only reported."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from filterd.classifier.votes import MINIMUM
from filterd.config import Settings
from filterd.errors import FilterdError, StoreError
from filterd.learning.refit import is_behind
from filterd.store import reports
from filterd.store.connection import Store, open_store
from filterd.store.model_files import ModelFiles, SiteModel
from filterd.store.reports import Counts
from filterd.store.state import State
from filterd.store.tally import read_tallies, today
from filterd.store.upkeep import node_name

DAYS = 30
WELL_TRAINED = 200  # Of each class. With fewer, the threshold is cautious and spam gets through.


class Day(NamedTuple):
    day: int
    scored: int
    spam: int
    rescued: int  # Corrections from Junk to a ham folder.
    missed: int  # Corrections the other way.


@dataclass(slots=True)
class Status:
    daemon: dict[str, Any] | None
    site: SiteModel | None = None
    counts: Counts | None = None  # None if the ledger cannot be read.
    users: dict[str, Counts] = field(default_factory=dict)
    is_behind: bool = False
    days: list[Day] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    advice: list[str] = field(default_factory=list)


def gather(settings: Settings) -> Status:
    state = State(settings.state)
    status = Status(state.daemon_info())
    with state.explaining():
        tallies = Counter({(day, verdict): count for day, verdict, count in read_tallies(state)})
    corrections: dict[int, Counts] = {}
    try:
        with open_store(settings) as store:
            if settings.database:
                store.models.copy_to_files()
            with store.database.reading():
                _read_ledger(store, status)
                corrections = reports.corrections_by_day(store.database, today() - DAYS + 1)
                tallies = _site_tallies(store, tallies)
    except FilterdError as error:
        status.counts = None
        status.problems.append(str(error))
    try:
        status.site = ModelFiles(state).site()
    except StoreError as error:
        status.problems.append(f"{error}. Until then mail passes unscored")
    for day in range(today() - DAYS + 1, today() + 1):
        scored = sum(tallies[day, verdict] for verdict in ("ham", "spam", "unscored"))
        status.days.append(Day(day, scored, tallies[day, "spam"], *corrections.get(day, (0, 0))))
    status.advice = _advice(status, settings)
    return status


def _read_ledger(store: Store, status: Status) -> None:
    status.counts = reports.message_counts(store.database)
    status.users = reports.counts_by_owner(store.database)
    status.is_behind = is_behind(store)
    if store.replaced_a_lost_ledger:
        status.problems.append(
            "the ledger was lost (deleted or emptied) and a new one was started; "
            "bring it back with `filterd restore --force FILE`, or learn again"
        )


def _site_tallies(store: Store, own: Counter[tuple[int, str]]) -> Counter[tuple[int, str]]:
    """Every node's counts. This machine's files are fresher than its rows."""
    total, node = own.copy(), node_name(store)
    for name, day, verdict, count in store.database.run("SELECT * FROM tallies"):
        if name != node or (day, verdict) not in own:
            total[day, verdict] += count
    return total


def _advice(status: Status, settings: Settings) -> list[str]:
    if status.counts is None or status.problems:
        return []
    advice = []
    by_class = status.counts._asdict()
    if short := [f"{MINIMUM - n} more {name}" for name, n in by_class.items() if n < MINIMUM]:
        return [
            f"mail passes unscored until filterd has learned {' and '.join(short)}: "
            "run `filterd learn --maildir PATH`"
        ]
    is_other_recipe = status.site and status.site.header.recipe != settings.recipe
    if is_other_recipe:
        advice.append("the model was fitted under other settings: run `filterd learn --sync`")
    elif status.is_behind and status.daemon is None:
        advice.append("the model lacks the newest labels: run `filterd learn --sync`")
    if few := [name for name, count in by_class.items() if count < WELL_TRAINED]:
        advice.append(f"teach it more {' and '.join(few)}: it does far better from {WELL_TRAINED}")
    scored, rescued = sum(d.scored for d in status.days), sum(d.rescued for d in status.days)
    if rescued >= 5 and scored and rescued / scored > 3 * settings.ham_loss:
        advice.append(
            "people rescue mail from Junk more often than they should have to: "
            "look for wrong labels with `filterd evaluate`"
        )
    return advice
