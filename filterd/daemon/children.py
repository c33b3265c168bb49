"""Forked processes, each with a line to the supervisor.

A child reports up the line, one JSON object at a time. Nothing comes down it, so a read that
returns means that the supervisor is gone, and the child ends at once.
"""

import contextlib
import json
import os
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NoReturn, Protocol

from filterd.daemon.plan import Plan
from filterd.errors import FilterdError
from filterd.log import Logger

SIGNALS = signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGCHLD
Report = Callable[..., None]


class Closable(Protocol):
    def close(self) -> None: ...


@dataclass(slots=True, eq=False)
class Child:
    role: str
    plan: Plan
    pid: int
    line: socket.socket
    row: int = 0  # Of the counters.
    started: float = field(default_factory=time.monotonic)
    reported: dict[str, Any] = field(default_factory=dict)
    silence: float = 0.0
    cpu: float = 0.0  # Seconds, once it has ended.
    kill_at: float | None = None
    _unread: bytes = b""

    @property
    def is_ready(self) -> bool:
        return "ready" in self.reported

    @property
    def is_retired(self) -> bool:
        return self.kill_at is not None

    def listen(self) -> bool:
        """Take in what it has reported. False once it has hung up."""
        while True:
            try:
                data = self.line.recv(65536)
            except BlockingIOError:
                return True
            if not data:
                return False
            self.silence = 0.0
            *lines, self._unread = (self._unread + data).split(b"\n")
            for line in lines:
                self.reported.update(json.loads(line))

    def retire(self, grace: float) -> None:
        """Ask it to finish. The supervisor kills it after `grace` seconds."""
        if not self.is_retired:
            self.kill_at = time.monotonic() + grace
            os.kill(self.pid, signal.SIGTERM)

    def kill(self) -> None:
        os.kill(self.pid, signal.SIGKILL)

    def reap(self) -> int | None:
        """Its exit code if it has ended, negative for a signal."""
        pid, status, usage = os.wait4(self.pid, os.WNOHANG)
        if not pid:
            return None
        self.listen()
        self.cpu = usage.ru_utime
        return os.waitstatus_to_exitcode(status)


def fork(
    job: Callable[[Report], None], unneeded: Iterable[Closable], log: Logger
) -> tuple[int, socket.socket]:
    """Run `job` in a new process."""
    ours, theirs = socket.socketpair()
    # Until the child has set its own handlers, a signal would run the supervisor's.
    signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
    try:
        if (pid := os.fork()) == 0:
            _live(job, theirs, [ours, *unneeded], log)
    finally:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, SIGNALS)
        theirs.close()
    ours.setblocking(False)
    return pid, ours


def _live(
    job: Callable[[Report], None], line: socket.socket, unneeded: Iterable[Closable], log: Logger
) -> NoReturn:
    def report(**facts: object) -> None:
        with contextlib.suppress(OSError):
            line.sendall(json.dumps(facts).encode() + b"\n")

    def end_with_supervisor() -> None:
        with contextlib.suppress(OSError):
            line.recv(1)
        os.kill(os.getpid(), signal.SIGKILL)

    code = os.EX_SOFTWARE
    try:
        signal.set_wakeup_fd(-1)
        for number in SIGNALS:
            # A terminal signals the whole group, and the supervisor alone decides what follows.
            ignored = number in (signal.SIGINT, signal.SIGHUP)
            signal.signal(number, signal.SIG_IGN if ignored else signal.SIG_DFL)
        for thing in unneeded:
            thing.close()
        threading.Thread(target=end_with_supervisor, daemon=True).start()
        signal.pthread_sigmask(signal.SIG_UNBLOCK, SIGNALS)
        job(report)
        code = os.EX_OK
    except FilterdError as error:
        report(error=str(error))
        code = error.exit_code
    except Exception as error:
        log.exception("crashed", pid=os.getpid())
        report(error=repr(error))
    finally:
        os._exit(code)
