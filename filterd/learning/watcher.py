"""Which mailboxes need a scan: those that the kernel says changed, and all of them now and then."""

import os
import queue
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import watchfiles

from filterd.learning.scan import Mailbox
from filterd.log import Logger

RESCAN_SECONDS = 600.0
UNWATCHED_RESCAN_SECONDS = 30.0
SEARCH_SECONDS = 2.0
# Repeated work waits this many times as long as it took, so a big site's share of a core is small.
REST = 10
_GATHER_MS = 300


class Watcher:
    def __init__(
        self, search: Callable[[], Sequence[Mailbox]], wake: threading.Event, log: Logger
    ) -> None:
        """`search` lists the mailboxes that exist now. `wake` is set when one changes."""
        self._search, self._wake, self._log = search, wake, log
        self._mailboxes: list[Mailbox] = []
        self._events: queue.SimpleQueue[Mailbox | None] = queue.SimpleQueue()
        self._stop = threading.Event()
        self._is_watching = True
        # Ordered sets.
        self._changed: dict[Mailbox, None] = {}
        self._backlog: dict[Mailbox, None] = {}
        self._rests_until: dict[Mailbox, float] = {}
        self._searched_until = self._rescanned = -float("inf")

    @property
    def has_backlog(self) -> bool:
        return bool(self._backlog)

    def due(self) -> Iterator[Mailbox]:
        """Changed mailboxes, then a second's worth of the others. Scan each as it is yielded."""
        self._gather()
        for pending in self._changed, self._backlog:
            deadline = time.monotonic() + 1
            for mailbox in list(pending):
                started = time.monotonic()
                if started > deadline:
                    break
                if pending is self._changed and started < self._rests_until.get(mailbox, 0):
                    continue
                yield mailbox
                # Not reached if the scan failed, so that it is tried again.
                self._changed.pop(mailbox, None)
                self._backlog.pop(mailbox, None)
                ended = time.monotonic()
                self._rests_until[mailbox] = ended + min(ended - started, 3.0)

    def _gather(self) -> None:
        now = time.monotonic()
        if now >= self._searched_until:
            found = [mailbox for mailbox in self._search() if os.path.isdir(mailbox.root)]
            self._searched_until = now + max(SEARCH_SECONDS, REST * (time.monotonic() - now))
            if found != self._mailboxes:
                self._mailboxes = found
                self._watch_anew()
        is_rescan_due = now - self._rescanned > (
            RESCAN_SECONDS if self._is_watching else UNWATCHED_RESCAN_SECONDS
        )
        while not self._events.empty():
            if mailbox := self._events.get():
                self._changed[mailbox] = None
            else:
                is_rescan_due = True
        if is_rescan_due:
            self._backlog.update(dict.fromkeys(self._mailboxes))
            self._rescanned = now

    def _watch_anew(self) -> None:
        self._stop.set()
        self._stop = threading.Event()
        if self._mailboxes:
            arguments = self._mailboxes, self._stop
            threading.Thread(target=self._watch, args=arguments, daemon=True).start()

    def _watch(self, mailboxes: Sequence[Mailbox], stop: threading.Event) -> None:
        by_root: dict[Path, list[Mailbox]] = {}
        for mailbox in mailboxes:
            by_root.setdefault(Path(os.path.realpath(mailbox.root)), []).append(mailbox)
        has_begun = False
        try:
            for changes in watchfiles.watch(
                *by_root,
                watch_filter=_may_be_mail,
                debounce=_GATHER_MS,
                stop_event=stop,
                rust_timeout=_GATHER_MS,
                yield_on_timeout=True,
                ignore_permission_denied=True,
            ):
                if not has_begun:
                    # Only a scan can tell what happened before the watch began.
                    has_begun = self._is_watching = True
                    self._tell(None)
                for folder in {folder for _, path in changes for folder in Path(path).parents}:
                    for mailbox in by_root.get(folder, ()):
                        self._tell(mailbox)
        except (OSError, RuntimeError) as error:
            self._log.warning(
                "watch_failed",
                cause=str(error),
                cure="raise fs.inotify.max_user_watches and max_user_instances",
                rescan_seconds=UNWATCHED_RESCAN_SECONDS,
            )
            self._is_watching = False
            self._tell(None)

    def _tell(self, mailbox: Mailbox | None) -> None:
        """None stands for all."""
        self._events.put(mailbox)
        self._wake.set()


def _may_be_mail(_change: watchfiles.Change, path: str) -> bool:
    folder, name = os.path.split(path)
    return not name.startswith(("dovecot", ".mbsyncstate")) and os.path.basename(folder) != "tmp"
