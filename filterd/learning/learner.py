"""The loop that keeps models current: it scans mailboxes, fits overlays, and starts refits.

A fault, such as a database that is away, is logged and tried again. Mail never waits for this.
"""

import contextlib
import threading
import time
from collections.abc import Callable, Sequence
from typing import NoReturn

from filterd.config import Settings
from filterd.errors import FilterdError, StoreError
from filterd.learning.background import Refitter
from filterd.learning.maildirs import find_mailboxes, scan_mailbox
from filterd.learning.refit import is_behind, published_site, refit, refit_overlays
from filterd.learning.scan import Mailbox
from filterd.learning.watcher import Watcher
from filterd.log import Logger
from filterd.store.connection import Store, open_store
from filterd.store.ledger import Run
from filterd.store.upkeep import share_tallies

POLL_SECONDS = 1.0
POLL_SECONDS_BEHIND_NOTICES = 4.0
CHORE_SECONDS = 60.0
REPEAT_FAULT_SECONDS = 600.0


def keep_current(
    settings: Settings,
    maildirs: Sequence[str],
    log: Logger,
    user: str = "",
    after_scan: Callable[[Store, Mailbox], object] = lambda store, mailbox: None,
) -> NoReturn:
    faults, wake = _Faults(log), threading.Event()
    watcher = Watcher(lambda: find_mailboxes(maildirs, user, settings, faults.report), wake, log)
    fitter = _Fitter(settings, log)
    if settings.database:
        threading.Thread(target=_listen, args=(settings, wake), daemon=True).start()
    while True:
        wake.clear()
        pause = POLL_SECONDS
        try:
            # Opened anew each time, so that a restored or restarted database is simply there.
            with open_store(settings) as store:
                for mailbox in watcher.due():
                    _scan(store, settings, mailbox, log, faults.report)
                    after_scan(store, mailbox)
                is_idle = fitter.step(store)
            if watcher.has_backlog:
                pause = 0
            elif is_idle and settings.database and not maildirs:
                pause = POLL_SECONDS_BEHIND_NOTICES
        except (FilterdError, OSError) as error:
            faults.report(error)
        wake.wait(pause)
        time.sleep(0.05)  # A stream of notices must not make a busy loop.


def catch_up(settings: Settings, maildirs: Sequence[str], log: Logger) -> None:
    """Scan once and fit, before serving. A fault is logged, since mail must flow regardless."""
    faults = _Faults(log)
    try:
        with open_store(settings) as store:
            for mailbox in find_mailboxes(maildirs, "", settings, faults.report):
                _scan(store, settings, mailbox, log, faults.report)
            refit(store, settings)
    except (FilterdError, OSError) as error:
        faults.report(error)


def _scan(
    store: Store,
    settings: Settings,
    mailbox: Mailbox,
    log: Logger,
    on_problem: Callable[[Exception], None],
) -> None:
    run = Run(f"watch {mailbox.root}")
    report = scan_mailbox(store, settings, mailbox, run)
    for problem in report.problems:
        on_problem(problem)
    if run.number:
        counts = {
            name: sum(folder.counts[name] for folder in report.folders)
            for name in ("labelled", "corrected")
        }
        log.info("learned", user=mailbox.owner, run=run.number, **counts)


class _Fitter:
    def __init__(self, settings: Settings, log: Logger) -> None:
        self._settings, self._log = settings, log
        self._refitter = Refitter(settings, log)
        self._chores_due = 0.0
        self._version: str | None = None
        # Only until it has been met once: nodes whose settings differ must not refit for ever.
        self._wants_own_recipe = True

    def step(self, store: Store) -> bool:
        """Whether there is nothing left to do."""
        chores_are_due = time.monotonic() >= self._chores_due
        store.models.copy_to_files(everything=self._version is None)
        refit_overlays(store, store.models.changed_owners()[:200])
        site = published_site(store)
        version = site.header.version if site else ""
        if version != self._version:
            self._version = version
            self._log.info("model", version=version, trained=bool(site and site.model))
        if not site or site.header.recipe == self._settings.recipe:
            self._wants_own_recipe = False
        is_running = self._refitter.is_running
        is_wanted = (
            self._wants_own_recipe
            or is_behind(store)
            or bool(site and store.models.owners_not_fitted_on(version))
        )
        if is_wanted:
            self._refitter.request(store.ledger.generation)
        if chores_are_due:
            self._chores_due = time.monotonic() + CHORE_SECONDS
            share_tallies(store)
        return not (is_wanted or is_running)


def _listen(settings: Settings, wake: threading.Event) -> None:
    with contextlib.suppress(ImportError):  # The loop's own connection reports this.
        from filterd.store.postgres import PostgreSQL

        while True:
            with (
                contextlib.suppress(StoreError),
                contextlib.closing(PostgreSQL(settings.database)) as database,
            ):
                for _ in database.changes():
                    wake.set()
            time.sleep(POLL_SECONDS)


class _Faults:
    """Logs a lasting fault now and then, not at every try."""

    def __init__(self, log: Logger) -> None:
        self._log = log
        self._logged: set[str] = set()
        self._since = time.monotonic()

    def report(self, error: Exception) -> None:
        if time.monotonic() - self._since > REPEAT_FAULT_SECONDS:
            self._logged, self._since = set(), time.monotonic()
        if str(error) not in self._logged:
            self._logged.add(str(error))
            self._log.error("learning_failed", cause=str(error))
