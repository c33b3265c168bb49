"""How the daemon's cost grows at ten times the message size or connections, and with two workers.

python -m benchmarks.scaling
"""

import contextlib
import os
import resource
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.speed import machine, row
from benchmarks.speed_load import Client, message_of, on_the_wire, send_all
from benchmarks.speed_peers import cost_of, sink
from tests.support import mail
from tests.support.cli import Filterd
from tests.support.daemon import Daemon, cpu_seconds, memory_mb

SMALL = [on_the_wire(mail.ham(number)) for number in range(5000)]


def measure(serve, work, messages):
    """CPU milliseconds a message, and the megabytes by which the worker's peak rose."""
    with serve() as daemon:
        (worker,) = daemon.workers
        send_all(daemon.port(), SMALL[:100], connections=1)
        before = memory_mb(worker, "VmHWM")
        cost = cost_of(lambda: work(daemon.port()), worker)
        return cost.cpu * 1000 / messages, memory_mb(worker, "VmHWM") - before


def by_size(serve, wire, count):
    return measure(serve, lambda port: send_all(port, [wire] * count, connections=1), count)


def by_connections(serve, connections):
    def work(port):
        with contextlib.ExitStack() as stack, ThreadPoolExecutor(connections) as pool:
            clients = [stack.enter_context(Client(port)) for _ in range(connections)]
            share = SMALL[: len(SMALL) // connections]
            list(pool.map(lambda client: [client.send(wire) for wire in share], clients))

    return measure(serve, work, len(SMALL) // connections * connections)


def text_of(megabytes):
    body = mail.ham().partition(b"\n\n")[2]
    return on_the_wire(mail.ham() + body * int(megabytes * 1e6 / len(body)))


def compare(what, small, large):
    (cpu, peak), (large_cpu, large_peak) = small, large
    growth = f"{large_cpu / cpu:.1f}"
    row(what, f"{cpu:.2f}, {large_cpu:.2f} ms", growth, f"{peak:.0f}, {large_peak:.0f} MB")


def workers(serve, count):
    wires = [text_of(0.02)] * 5000
    with serve("--workers", count) as daemon:
        cost = cost_of(lambda: send_all(daemon.port(), wires, 16, per_connection=20), daemon.pid)
        used = [cpu_seconds(pid) for pid in daemon.workers]
        row(
            str(count),
            f"{len(wires) / cost.wall:,.0f}",
            ", ".join(f"{share / sum(used):.0%}" for share in used),
            ", ".join(f"{memory_mb(pid):.0f} MB" for pid in daemon.workers),
        )


def main():
    os.environ["FILTERD_CONFIG"] = os.devnull
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with contextlib.ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="filterd-scaling-")))
        ham, spam = mail.write_training_mail(home)
        Filterd(home / "state")("learn", "--ham", ham, "--spam", spam)
        relay = stack.enter_context(sink(home))

        def serve(*options):
            return Daemon(home / "state", "--relay", relay, *options)

        print(f"{machine()}.\n")
        row("ten times the work", "CPU a message", "growth", "rise in the worker's peak memory")
        print("|---|--:|--:|--:|")
        for what, make in ("an attachment", message_of), ("text", text_of):
            small, large = by_size(serve, make(5), 50), by_size(serve, make(50), 5)
            compare(f"5 and 50 MB of {what}", small, large)
        compare("40 and 400 connections", by_connections(serve, 40), by_connections(serve, 400))
        print()
        row("workers", "messages of 20 KB a second", "share of the CPU", "PSS")
        print("|--:|--:|--:|--:|")
        for count in 1, 2:
            workers(serve, count)


if __name__ == "__main__":
    main()
