"""`/metrics` for Prometheus and `/health`, from a process that mail never waits for."""

import contextlib
import http.server
import itertools
import socket
import threading
import time
from collections.abc import Iterator

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.metrics_core import Metric
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from filterd import __version__
from filterd.config import Settings
from filterd.config.addresses import DOORS
from filterd.daemon.metrics import RESULTS, ROLES, SECONDS, VERDICTS, Counters
from filterd.errors import FilterdError, StoreError
from filterd.learning.figures import LedgerFigures, ledger_figures
from filterd.store.model_files import ModelFiles
from filterd.store.state import State

_MOST_CLIENTS = 16
_CLIENT_SECONDS = 10
_LEDGER_WAIT = 2.0  # After this a scrape makes do with the figures of the one before.
_LEDGER_LOST_AFTER = 300.0


class _Ledger:
    """The ledger's figures, read in a thread that spends at most a twentieth of its time on it."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._figures: LedgerFigures | None = None
        self._reader: threading.Thread | None = None
        self._started = self._fresh_until = 0.0
        self._lock = threading.Lock()

    def figures(self) -> LedgerFigures | None:
        with self._lock:
            if not self._reader or not self._reader.is_alive():
                if time.monotonic() < self._fresh_until:
                    return self._figures
                self._started = time.monotonic()
                self._reader = threading.Thread(target=self._read, daemon=True)
                self._reader.start()
            reader, waited = self._reader, time.monotonic() - self._started
        reader.join(max(0, _LEDGER_WAIT - waited))
        return self._figures if waited < _LEDGER_LOST_AFTER else None

    def _read(self) -> None:
        try:
            self._figures = ledger_figures(self._settings)
        except (FilterdError, OSError):
            self._figures = None  # The keeper logs why.
        now = time.monotonic()
        self._fresh_until = now + min(20 * (now - self._started), _LEDGER_LOST_AFTER)


class _Figures(Collector):
    def __init__(self, settings: Settings, counters: Counters) -> None:
        self._total = counters.total
        self._files = ModelFiles(State(settings.state))
        self._ledger = _Ledger(settings)

    def collect(self) -> Iterator[Metric]:
        yield from self._of_mail()
        yield from self._of_processes()
        yield from self._of_model()
        yield from self._of_ledger()

    def _of_mail(self) -> Iterator[Metric]:
        messages = CounterMetricFamily("filterd_messages", "Messages scored", labels=["verdict"])
        for verdict in VERDICTS:
            messages.add_metric([verdict], self._total(verdict))
        yield messages
        results = CounterMetricFamily(
            "filterd_transactions",
            "Messages offered, by what came of them",
            labels=["door", "result"],
        )
        for key in itertools.product(DOORS, RESULTS):
            results.add_metric(key, self._total(key))
        yield results
        failures = self._total("next_hop_failures")
        yield CounterMetricFamily("filterd_next_hop_failures", "Faults of the next hop", failures)
        counts = itertools.accumulate(self._total(("seconds", bound)) for bound in SECONDS)
        yield HistogramMetricFamily(
            "filterd_transaction_seconds",
            "From a message's start to its answer",
            buckets=list(zip(map(floatToGoString, SECONDS), counts, strict=True)),
            sum_value=self._total("seconds"),
        )

    def _of_processes(self) -> Iterator[Metric]:
        yield _gauges("build_info", "The running release", "version", {__version__: 1})
        yield _gauge("workers", "Workers that answer", self._total("workers_answering"))
        yield _gauge("reload_failed", "1 if the last reload failed", self._total("reload_failed"))
        deaths = CounterMetricFamily("filterd_process_deaths", "Processes lost", labels=["role"])
        for role in ROLES:
            deaths.add_metric([role], self._total(("deaths", role)))
        yield deaths

    def _of_model(self) -> Iterator[Metric]:
        site = None
        with contextlib.suppress(StoreError):
            site = self._files.site()
        yield _gauge("model_loaded", "1 if mail is being scored", bool(site and site.model))
        if site and (model := site.model):
            yield _gauge("model_age_seconds", "Since the fit", time.time() - site.header.fitted)
            yield _gauge("model_size_bytes", "Of the site model", site.size)
            yield _gauge("expected_ham_lost_ratio", "Out of fold", model.expected_ham_lost)
            yield _gauge("expected_spam_missed_ratio", "Out of fold", model.expected_spam_missed)

    def _of_ledger(self) -> Iterator[Metric]:
        ledger = self._ledger.figures()
        yield _gauge("ledger_up", "1 if the ledger can be read", ledger is not None)
        if ledger:
            labels = {"ham": ledger.ham, "spam": ledger.spam}
            yield _gauges("labels", "Messages now labelled so", "label", labels)
            corrections = {"ham": ledger.rescued, "spam": ledger.missed}
            yield _gauges("corrections", "Corrections that the ledger holds", "to", corrections)
            yield _gauge("last_label_timestamp_seconds", "0 if never", ledger.last_learned)
            yield _gauge("model_behind", "1 if a label awaits a refit", ledger.model_is_behind)


def _gauge(name: str, meaning: str, value: float) -> Metric:
    return GaugeMetricFamily(f"filterd_{name}", meaning, value)


def _gauges(name: str, meaning: str, label: str, values: dict[str, int]) -> Metric:
    family = GaugeMetricFamily(f"filterd_{name}", meaning, labels=[label])
    for text, value in values.items():
        family.add_metric([text], value)
    return family


def serve_metrics(sock: socket.socket, settings: Settings, counters: Counters) -> None:
    registry = CollectorRegistry()
    registry.register(_Figures(settings, counters))

    class Handler(http.server.BaseHTTPRequestHandler):
        timeout = _CLIENT_SECONDS

        def do_GET(self) -> None:
            route = self.path.partition("?")[0]
            if route == "/metrics":
                self._answer(200, generate_latest(registry), "text/plain; version=0.0.4")
            elif route != "/health":
                self._answer(404, b"try /metrics or /health\n")
            elif counters.total("workers_answering"):
                self._answer(200, b"ok\n")
            else:
                self._answer(503, b"no worker answers\n")

        do_HEAD = do_GET

        def _answer(self, status: int, body: bytes, kind: str = "text/plain") -> None:
            self.send_response(status)
            self.send_header("Content-Type", f"{kind}; charset=utf-8")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            if self.command != "HEAD":
                self.wfile.write(body)

        def log_message(self, format: str, *args: object) -> None:
            """Scrapes would drown the mail log."""

    def converse() -> None:
        while True:
            with contextlib.suppress(OSError):
                client, address = sock.accept()
                with client:
                    Handler(client, address, None)  # type: ignore[arg-type]  # It uses no server.

    sock.setblocking(True)
    for _ in range(_MOST_CLIENTS - 1):
        threading.Thread(target=converse, daemon=True).start()
    converse()
