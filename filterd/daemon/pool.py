"""The daemon's processes: starting each kind, hearing from them, and ending those that hang."""

import functools
import selectors
import signal
import socket
import time
from collections.abc import Callable, Sequence

from filterd.config.addresses import DOORS
from filterd.daemon.children import SIGNALS, Child, Closable, Report, fork
from filterd.daemon.metrics import ROLES, Counters
from filterd.daemon.plan import Plan, Planner
from filterd.daemon.worker import work
from filterd.learning.learner import catch_up, keep_current
from filterd.log import Logger

HUNG_AFTER = 30.0
_SETTLED_AFTER = 10.0  # A process that dies younger than this is replaced ever more slowly.
_LONGEST_PAUSE = {"worker": 1.0, "keeper": 60.0, "monitor": 60.0}


class ProcessPool:
    """Roles: `worker`, `keeper`, `monitor` (metrics), and `learner` (the first learning)."""

    def __init__(self, planner: Planner, beat: float, log: Logger) -> None:
        self.children: list[Child] = []
        self.counters = Counters(DOORS)
        self._planner, self._beat, self._log = planner, beat, log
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

    def start(self, role: str, plan: Plan) -> None:
        """Start one, unless that must wait: the caller asks again at its next turn."""
        rows = set(range(1, Counters.ROWS)) - {child.row for child in self.children}
        if not rows or time.monotonic() < self._not_before.get(role, 0):
            return
        row = min(rows)
        job, needed = self._job(role, plan, row)
        unneeded: list[Closable] = [self._signals, self._signal_writer]
        unneeded += [child.line for child in self.children]
        unneeded += [sock for sock in self._planner.sockets if sock not in needed]
        try:
            pid, line = fork(job, unneeded, self._log, own_group=role in ("keeper", "learner"))
        except OSError as error:
            self._log.error("cannot_fork", role=role, error=str(error))
            self._not_before[role] = time.monotonic() + 1
            return
        self.children.append(Child(role, plan, pid, line, row))
        self._selector.register(line, selectors.EVENT_READ, self.children[-1])

    def _job(
        self, role: str, plan: Plan, row: int
    ) -> tuple[Callable[[Report], None], Sequence[socket.socket]]:
        settings, log = plan.settings, self._log
        delivered = [settings.maildir] if settings.maildir else []
        if role == "worker":
            job = functools.partial(work, plan, self.counters.row(row), self._beat, log)
            return job, [door.sock for door in plan.doors]
        if role == "learner":
            return lambda _: catch_up(settings, delivered, log), []
        if role == "keeper":
            watched = list(dict.fromkeys([*delivered, *settings.watch]))
            return lambda _: keep_current(settings, watched, log), []
        assert plan.monitor
        sock = plan.monitor.sock

        def monitor(_: Report) -> None:
            from filterd.daemon.monitor import serve_metrics  # Kept out of the workers' memory.

            serve_metrics(sock, settings, self.counters)

        return monitor, [sock]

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
        if role in ROLES:
            self.counters.row(0).add(("deaths", role))
            longer = min(max(2 * self._pause[role], 0.1), _LONGEST_PAUSE[role])
            self._pause[role] = longer if now - child.started < _SETTLED_AFTER else 0.0
            self._not_before[role] = now + self._pause[role]
