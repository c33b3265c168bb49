"""The daemon's processes: starting them, hearing from them, and ending those that hang."""

import selectors
import signal
import socket
import time
from collections.abc import Callable, Sequence

from filterd.config import DOORS
from filterd.daemon.children import SIGNALS, Child, Closable, Report, fork
from filterd.daemon.metrics import LEARNER, ROLES, CounterRow, Counters
from filterd.daemon.plan import Plan
from filterd.log import Logger

HUNG_AFTER = 30.0
_SETTLED_AFTER = 10.0  # A process that dies younger than this is replaced ever more slowly.
_LONGEST_PAUSE = {"worker": 1.0, LEARNER: 60.0, "monitor": 60.0}
_DRAIN_MARGIN = 40.0  # For a sender to finish its message, on top of relay_timeout.

Job = Callable[[Report, CounterRow], None]


class ProcessPool:
    """`sockets` lists those that a child must close unless it serves them."""

    def __init__(
        self, sockets: Callable[[], list[socket.socket]], beat: float, log: Logger
    ) -> None:
        self.children: list[Child] = []
        self.counters = Counters(DOORS)
        self._sockets, self._beat, self._log = sockets, beat, log
        self._pause = dict.fromkeys(ROLES, 0.0)
        self._not_before = dict.fromkeys(ROLES, 0.0)
        self._clock = time.monotonic()
        self._selector = selectors.PollSelector()  # No descriptor for the children to share.
        self._signals, self._signal_writer = socket.socketpair()
        self._signal_writer.setblocking(False)
        self._selector.register(self._signals, selectors.EVENT_READ)
        signal.set_wakeup_fd(self._signal_writer.fileno(), warn_on_full_buffer=False)
        for number in SIGNALS:
            signal.signal(number, lambda *_: None)

    def having(self, role: str, plan: Plan | None = None) -> list[Child]:
        """Those in `role`: all of them, or those that still work to `plan`."""
        return [
            child
            for child in self.children
            if child.role == role and (not plan or (child.plan is plan and not child.is_retired))
        ]

    def start(self, role: str, plan: Plan, job: Job, needed: Sequence[socket.socket] = ()) -> None:
        """Start one, unless that must wait: the caller asks again at its next turn."""
        rows = set(range(1, Counters.ROWS)) - {child.row for child in self.children}
        if not rows or time.monotonic() < self._not_before.get(role, 0):
            return
        row = min(rows)
        unneeded: list[Closable] = [self._signals, self._signal_writer]
        unneeded += [child.line for child in self.children]
        unneeded += [sock for sock in self._sockets() if sock not in needed]
        try:
            pid, line = fork(
                lambda report: job(report, self.counters.row(row)), unneeded, self._log
            )
        except OSError as error:
            self._log.error("cannot_fork", role=role, error=str(error))
            self._not_before[role] = time.monotonic() + 1
            return
        self.children.append(Child(role, plan, pid, line, row))
        self._selector.register(line, selectors.EVENT_READ, self.children[-1])

    def retire(self, leaves: Callable[[Child], bool]) -> None:
        for child in filter(leaves, self.children):
            in_flight = child.plan.settings.relay_timeout + _DRAIN_MARGIN
            child.retire(in_flight if child.role == "worker" else 5.0)

    def stop(self) -> None:
        self.retire(lambda _: True)
        while self.children:
            if signal.SIGINT in self.wait():  # Ctrl-C once more: do not wait.
                for child in self.children:
                    child.kill()
            self.reap()

    def wait(self) -> list[int]:
        """Wait for news, or for one beat. Returns the signals that came."""
        signals: list[int] = []
        events = self._selector.select(self._beat)
        now = time.monotonic()
        # Time that the supervisor itself spent stopped is not held against anyone.
        passed, self._clock = min(now - self._clock, 2 * self._beat), now
        for child in self.children:
            child.silence += passed
        for key, _ in events:
            if key.data is None:
                signals += self._signals.recv(256)
            elif not key.data.listen():
                self._selector.unregister(key.fileobj)
        for child in self.children:
            if child.kill_at is not None:
                if now > child.kill_at:
                    child.kill()
            elif child.role == "worker" and child.silence > HUNG_AFTER:
                self._log.error("worker_hung", pid=child.pid, seconds=round(child.silence))
                child.silence = 0.0
                child.reported.pop("ready", None)
                child.kill()
        return signals

    def reap(self) -> list[tuple[Child, int]]:
        """Those that have ended without being asked to, with their exit codes."""
        ended = [(child, code) for child in self.children if (code := child.reap()) is not None]
        for child, _ in ended:
            self.children.remove(child)
            if child.line in self._selector.get_map():
                self._selector.unregister(child.line)
            child.line.close()
        return [(child, code) for child, code in ended if not child.is_retired]

    def note_death(self, child: Child, code: int) -> None:
        role, now = child.role, time.monotonic()
        cause = signal.strsignal(-code) if code < 0 else child.reported.get("error", "it returned")
        self._log.error(f"{role}_died", pid=child.pid, error=cause)
        self.counters.row(0).add(("deaths", role))
        longer = min(max(2 * self._pause[role], 0.1), _LONGEST_PAUSE[role])
        self._pause[role] = longer if now - child.started < _SETTLED_AFTER else 0.0
        self._not_before[role] = now + self._pause[role]
