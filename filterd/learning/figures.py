"""How learning is going, in a few numbers, for metrics."""

from typing import NamedTuple

from filterd.config import Settings
from filterd.learning.refit import is_behind
from filterd.store import reports
from filterd.store.connection import open_store


class LedgerFigures(NamedTuple):
    ham: int
    spam: int
    rescued: int  # Corrections to ham, of those that the ledger still holds.
    missed: int  # Corrections to spam.
    last_learned: int  # Unix time; 0 if never.
    model_is_behind: bool


def ledger_figures(settings: Settings) -> LedgerFigures:
    """Reads the whole ledger, so it is slow on a large site. Raises FilterdError."""
    with open_store(settings) as store, store.database.reading():
        corrections = reports.corrections_by_day(store.database, 0).values()
        return LedgerFigures(
            *reports.message_counts(store.database),
            sum(day.ham for day in corrections),
            sum(day.spam for day in corrections),
            reports.last_learned(store.database),
            is_behind(store),
        )
