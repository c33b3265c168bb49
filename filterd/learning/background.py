"""Refits in a process of their own, one at a time, so that their memory is given back after."""

import multiprocessing
import os
import time

from filterd.config import Settings
from filterd.errors import FilterdError
from filterd.learning.children import end_with_parent
from filterd.learning.refit import live_site, refit
from filterd.log import Logger, make_logger
from filterd.store.connection import open_store

QUIET_SECONDS = 1.0  # Labels come in bursts.
LONGEST_WAIT_SECONDS = 60.0
REST = 2  # After a refit, rest this many times its CPU time.
RETRY_SECONDS = 10.0


class Refitter:
    def __init__(self, settings: Settings, log: Logger) -> None:
        self._settings, self._log = settings, log
        self._process: multiprocessing.context.SpawnProcess | None = None
        self._cpu_before = self._rests_until = self._last_label = 0.0
        self._wanted_since: float | None = None
        self._generation = -1

    @property
    def is_running(self) -> bool:
        if self._process and self._process.exitcode is not None:
            now = time.monotonic()
            self._rests_until = now + REST * (os.times().children_user - self._cpu_before)
            if self._process.exitcode:
                self._rests_until = max(self._rests_until, now + RETRY_SECONDS)
                self._log.error("refit_ended", status=self._process.exitcode)
            self._process = None
        return self._process is not None

    def request(self, generation: int) -> None:
        """Call for as long as a refit is wanted: it starts once the ledger has gone quiet."""
        now = time.monotonic()
        if generation != self._generation:
            self._generation, self._last_label = generation, now
        self._wanted_since = self._wanted_since or now
        is_quiet = now - self._last_label >= QUIET_SECONDS
        is_overdue = now - self._wanted_since >= LONGEST_WAIT_SECONDS
        if not self.is_running and now >= self._rests_until and (is_quiet or is_overdue):
            self._cpu_before, self._wanted_since = os.times().children_user, None
            self._process = multiprocessing.get_context("spawn").Process(
                target=_refit, args=(self._settings,), name="refit", daemon=True
            )
            self._process.start()
            self._log.info("refit_started", pid=self._process.pid)


def _refit(settings: Settings) -> None:
    log, started = make_logger(), time.monotonic()
    end_with_parent()
    os.nice(2)  # Mail comes first, but a busy machine must still learn.
    try:
        with open_store(settings) as store:
            refit(store, settings)
            site = live_site(store)
    except FilterdError as error:
        log.error("refit_failed", cause=str(error))
        raise SystemExit(error.exit_code) from None
    if site:
        header, seconds = site.header, round(time.monotonic() - started, 1)
        log.info(
            "refitted", model=header.version, ham=header.ham, spam=header.spam, seconds=seconds
        )
