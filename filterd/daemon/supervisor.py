"""The supervisor: holds the sockets, and keeps running the processes that the settings call for.

It handles no mail, opens no database and has no threads, so nothing stalls it and it forks safely.
A reload starts new workers on the same sockets, and retires the old only once the new are ready.
"""

import contextlib
import gc
import os
import resource
import signal
import time
from collections.abc import Callable

from filterd import __version__
from filterd.config import Settings
from filterd.daemon.children import Child
from filterd.daemon.plan import Plan, Planner
from filterd.daemon.pool import ProcessPool
from filterd.daemon.systemd import Systemd
from filterd.errors import ConfigError, FilterdError, StoreError
from filterd.log import Logger, make_logger
from filterd.store.model_files import SITE_MODEL
from filterd.store.state import State

# How long mail waits for the first learning, which then goes on beside it. A sender waits 300 s
# for the greeting (RFC 5321 section 4.5.3.2.1).
_PATIENCE_UNTRAINED = 240.0
_PATIENCE_TRAINED = 10.0
_DRAIN_MARGIN = 40.0  # For a sender to finish its message, on top of relay_timeout.


def serve(load: Callable[[], Settings], config: str = "") -> None:
    """Run the daemon until SIGTERM. `load` reads the settings, again at each SIGHUP."""
    systemd = Systemd()
    planner = Planner(systemd.sockets)
    settings = load()
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    gc.freeze()  # Collections would otherwise unshare the imported modules' pages.
    log, state = make_logger(), State(settings.state)
    supervisor = Supervisor(load, config, systemd, planner, state, log)
    with contextlib.ExitStack() as stack:
        stack.callback(planner.close_unused, None)
        plan = planner.plan(settings)
        try:
            stack.enter_context(state.daemon_lock())
        except StoreError as error:
            # A state on a disk that has turned read-only can still score.
            if not _has_model(state):
                raise
            log.error("state_unwritable", error=str(error))
        supervisor.run(plan)


def _has_model(state: State) -> bool:
    return os.access(state.models / SITE_MODEL, os.R_OK)


class Supervisor:
    def __init__(
        self,
        load: Callable[[], Settings],
        config: str,
        systemd: Systemd,
        planner: Planner,
        state: State,
        log: Logger,
    ) -> None:
        self._load, self._config, self._systemd, self._planner = load, config, systemd, planner
        self._state, self._log = state, log
        self._beat = min(1.0, systemd.watchdog / 8 or 1.0)
        self._pool = ProcessPool(planner, self._beat, self._log)
        self._gauges = self._pool.counters.row(0)
        self._serving: Plan | None = None
        self._coming: Plan | None = None
        self._reload_wanted = False
        self._reload_error = ""
        self._started = time.time()
        self._hold_mail_until = 0.0
        self._next_notice = 0.0
        self._published: dict[str, object] = {}

    def run(self, plan: Plan) -> None:
        self._coming = plan
        if plan.settings.maildir:
            trained = _has_model(self._state)
            patience = _PATIENCE_TRAINED if trained else _PATIENCE_UNTRAINED
            self._hold_mail_until = time.monotonic() + patience
            self._systemd.notify("STATUS=Learning from the Maildir")
            self._pool.start("learner", plan)
        try:
            while True:
                self._take_turn()
                signals = self._pool.wait()
                if signal.SIGTERM in signals or signal.SIGINT in signals:
                    break
                self._reload_wanted |= signal.SIGHUP in signals
        finally:
            self._stop()

    def _take_turn(self) -> None:
        for child, code in self._pool.reap():
            self._on_exit(child, code)
        coming = self._coming
        if coming and len(self._answering(coming)) == coming.settings.workers:
            self._switch_to(coming)
        if self._reload_wanted and not self._coming:
            self._reload()
        self._spawn_missing()
        self._publish()
        self._ping_watchdog()

    def _answering(self, plan: Plan) -> list[Child]:
        workers = self._pool.having("worker", plan)
        return [child for child in workers if child.is_ready and child.silence < 4 * self._beat]

    def _on_exit(self, child: Child, code: int) -> None:
        if child.role == "worker" and child.plan is self._coming and code > 0:
            error = FilterdError(child.reported.get("error", "a worker could not start"))
            error.exit_code = code
            if not self._serving:
                raise error
            self._refuse_reload(error)
        elif child.role != "learner" or code:
            self._pool.note_death(child, code)

    def _spawn_missing(self) -> None:
        pool, serving = self._pool, self._serving
        learning = pool.having("learner")
        if not learning or time.monotonic() > self._hold_mail_until:
            for plan in filter(None, (serving, self._coming)):
                for _ in range(plan.settings.workers - len(pool.having("worker", plan))):
                    pool.start("worker", plan)
        if serving and not learning and not pool.having("keeper"):
            pool.start("keeper", serving)
        if (latest := serving or self._coming) and latest.monitor and not pool.having("monitor"):
            pool.start("monitor", latest)

    def _reload(self) -> None:
        assert self._serving
        self._reload_wanted = False
        self._systemd.notify("RELOADING=1", f"MONOTONIC_USEC={time.monotonic_ns() // 1000}")
        try:
            settings = self._load()
            if settings.state != self._serving.settings.state:
                raise ConfigError("state cannot change in a reload; restart filterd instead")
            self._coming = self._planner.plan(settings)
        except Exception as error:  # Whatever the config provokes, mail goes on.
            self._refuse_reload(error)

    def _refuse_reload(self, error: Exception) -> None:
        self._retire(lambda child: child.plan is self._coming)
        self._coming, self._reload_error = None, str(error)
        self._planner.close_unused(self._serving)
        self._gauges.set("reload_failed", 1)
        self._publish()
        self._log.error("reload_failed", error=str(error), outcome="the old settings stay in force")
        self._systemd.notify("READY=1", "STATUS=Serving on the old settings: the reload failed")

    def _switch_to(self, plan: Plan) -> None:
        event = "reloaded" if self._serving else "ready"
        unchanged = self._serving and self._serving.settings == plan.settings
        # A reload that changes nothing, as after a new certificate, need not cut a refit short.
        leaving = ("worker",) if unchanged else ("worker", "keeper", "monitor")
        self._retire(lambda child: child.role in leaving and child.plan is not plan)
        self._serving, self._coming, self._reload_error = plan, None, ""
        self._planner.close_unused(plan)
        self._gauges.set("reload_failed", 0)
        self._spawn_missing()
        self._publish()
        shown = "version", "pid", "listen", "metrics", "workers"
        self._log.info(event, **{key: self._published[key] for key in shown})
        urls = " ".join(str(door.endpoint) for door in plan.doors)
        self._systemd.notify("READY=1", f"STATUS=Serving {urls}")

    def _retire(self, leaves: Callable[[Child], bool]) -> None:
        for child in filter(leaves, self._pool.children):
            in_flight = child.plan.settings.relay_timeout + _DRAIN_MARGIN
            child.retire(in_flight if child.role == "worker" else 5.0)

    def _ping_watchdog(self) -> None:
        if time.monotonic() < self._next_notice:
            return
        self._next_notice = time.monotonic() + self._beat / 2
        if not self._serving:
            self._systemd.notify("EXTEND_TIMEOUT_USEC=30000000")
        # One hung worker is replaced here. If none answers for long, systemd starts afresh.
        elif self._systemd.watchdog and self._answering(self._serving):
            self._systemd.notify("WATCHDOG=1")

    def _publish(self) -> None:
        """Leave what `status`, `doctor` and the metrics tell of the running daemon."""
        plan = self._serving or self._coming
        assert plan
        answering = self._answering(plan)
        self._gauges.set("workers_answering", len(answering))
        info: dict[str, object] = {
            "pid": os.getpid(),
            "uid": os.geteuid(),
            "groups": [os.getegid(), *os.getgroups()],
            "version": __version__,
            "loaded": plan.made,
            "started": self._started,
            "ready": self._serving is not None,
            "config": self._config,
            "listen": [str(door.endpoint) for door in plan.doors],
            "metrics": str(plan.monitor.endpoint) if plan.monitor else "",
            "relay": plan.settings.relay,
            "maildir": plan.settings.maildir,
            "watch": list(plan.settings.watch),
            "workers": [child.pid for child in self._pool.having("worker", plan)],
            "answering": len(answering),
            "keeper": next((child.pid for child in self._pool.having("keeper")), None),
            "reload_error": self._reload_error,
        }
        if info != self._published:
            self._published = info
            try:
                self._state.write_daemon_info(info)
            except (OSError, FilterdError) as error:
                self._log.error("state_unwritable", error=str(error))

    def _stop(self) -> None:
        self._systemd.notify("STOPPING=1", "STATUS=Finishing the messages in flight")
        self._gauges.set("workers_answering", 0)
        self._planner.close_unused(None)
        self._retire(lambda _: True)
        while self._pool.children:
            if signal.SIGINT in self._pool.wait():  # Ctrl-C once more: do not wait.
                for child in self._pool.children:
                    child.kill()
            self._pool.reap()
        if self._serving:
            self._log.info("stopped")
