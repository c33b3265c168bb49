"""filterd beside bogofilter and Rspamd, on the same mail in one run. Prints docs/speed.md's table.

python -m benchmarks.speed [--trec DIR] [--messages N]
"""

import argparse
import contextlib
import itertools
import multiprocessing
import os
import platform
import re
import statistics
import sys
import tempfile
from pathlib import Path

from benchmarks.speed_load import Client, latencies_during, message_of, on_the_wire, send_all
from benchmarks.speed_peers import PACKAGES, Bogofilter, Rspamd, cost_of, program, run, sink
from tests.support import corpora, mail
from tests.support.cli import Filterd
from tests.support.daemon import Daemon, memory_mb


def row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def judged(work, ours, peer, figure, target, met):
    row(work, ours, peer, figure, target, "yes" if met else "**no**")


def ratio(work, ours, peer, theirs, unit, limit=None):
    cells = work, f"{ours:.3g} {unit}", f"{peer}: {theirs:.3g} {unit}", f"{ours / theirs:.2f}"
    if limit:
        judged(*cells, f"at most {limit:.2f}", ours / theirs <= limit)
    else:
        row(*cells, "", "")


def machine():
    name = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    processor = name[1] if name else platform.machine()
    python, load = platform.python_version(), os.getloadavg()[0]
    return f"{os.cpu_count()} cores of {processor}, Python {python}, load {load:.1f} at the start"


def choose_mail(trec):
    """(its name, mail to learn, paths to score)."""
    if trec:
        train, test = corpora.trec(trec, 1, 10_000), corpora.trec(trec, 10_001, 20_000)
    else:
        train, test = corpora.sa_mixed()
        test = test + train  # A fifth of this corpus would measure little but start-up.
    return "TREC 2007" if trec else "SpamAssassin corpus", train, [path for path, _ in test]


def learn(filterd, train, home):
    ham = corpora.link_folder(home / "ham", [path for path, spam in train if not spam])
    spam = corpora.link_folder(home / "spam", [path for path, spam in train if spam])
    return run(filterd.argv("learn", "--ham", ham, "--spam", spam))[0]


def bulk_check(filterd, bogofilter, paths, folder, note, limit):
    corpora.link_folder(folder, paths)
    ours, theirs = [], []
    for _ in range(2):
        cost, output = run(filterd.argv("check", "--json", folder))
        assert len(output.splitlines()) == len(paths) and b'"spam"' in output
        ours.append(cost.cpu * 1000 / len(paths))
        theirs.append(bogofilter.score(paths).cpu * 1000 / len(paths))
    work = f"`check` in bulk{note}, CPU a message"
    ratio(work, min(ours), "bogofilter", min(theirs), "ms", limit)


def new_processes(filterd):
    commands = {
        "numpy": [sys.executable, "-c", "import numpy"],
        "filter": filterd.argv("filter"),
        "learn --no-sync": filterd.argv("learn", "--no-sync", "--spam", "-"),
    }
    times = {name: [] for name in commands}
    for number, (name, argv) in itertools.product(range(15), commands.items()):
        times[name].append(run(argv, mail.spam(number))[0].wall * 1000)
    numpy = statistics.median(times.pop("numpy"))
    for name, walls in times.items():
        work = f"one `{name}` as a new process, wall time"
        ratio(work, statistics.median(walls), "`import numpy`", numpy, "ms", 2.5)


def through_proxy(daemon, wires, **options):
    """Messages a second, and milliseconds of CPU for each in all the daemon's processes."""
    cost = cost_of(lambda: send_all(daemon.port(), wires, **options), daemon.pid)
    return len(wires) / cost.wall, cost.cpu * 1000 / len(wires)


def proxy(daemon, rspamd, wires, paths, modern):
    theirs = rspamd.score(paths).cpu * 1000 / len(paths)
    rate, ours = through_proxy(daemon, wires)
    assert daemon.log_path.read_bytes().count(b'"spam"') > len(wires) / 10, "nothing was scored"
    ratio("SMTP proxy, CPU a message", ours, "Rspamd", theirs, "ms", 1 / 3)
    _, ours = through_proxy(daemon, wires[:2000], per_connection=1)
    ratio("the same, a new connection for each message", ours, "Rspamd", theirs, "ms")
    theirs = rspamd.score(modern).cpu * 1000 / len(modern)
    _, ours = through_proxy(daemon, [on_the_wire(path.read_bytes()) for path in modern])
    ratio("SMTP proxy, modern spam, CPU a message", ours, "Rspamd", theirs, "ms")
    judged("messages a second through one worker", f"{rate:,.0f}", "", "", "300", rate >= 300)


def memory(daemon, wires, count):
    (worker,) = daemon.workers
    sizes, wires = [], sorted(wires, key=len)[: len(wires) // 2]  # All would take twice as long.
    for _ in range(10):
        send_all(daemon.port(), list(itertools.islice(itertools.cycle(wires), count // 10)))
        sizes.append(memory_mb(worker))
        daemon.log_path.write_bytes(b"")
    assert daemon.workers == [worker], "the worker was replaced"
    judged(
        f"a worker's PSS after {count // 10:,} and {count:,} messages",
        *(f"{sizes[0]:.0f} MB, {sizes[-1]:.0f} MB", "", "", "under 100 MB, and flat"),
        max(sizes) < 100 and sizes[-1] < 1.05 * sizes[0],
    )
    pss, rss = (sum(memory_mb(pid, kind) for pid in daemon.pids) for kind in ("Pss", "Rss"))
    ours = f"{pss:.0f} MB, {rss:.0f} MB"
    judged("the whole daemon's PSS and RSS", ours, "", "", "PSS under 150 MB", pss < 150)


def send_large(port):
    wire = message_of(50)
    with Client(port) as client:
        for _ in range(10):
            client.send(wire)


def latency(daemon, filterd):
    def large():  # In a process of its own, so that the timing client never waits for it.
        sender = multiprocessing.get_context("spawn").Process(target=send_large, args=[port])
        sender.start()
        sender.join()
        assert sender.exitcode == 0

    def refit():
        run(filterd.argv("learn", "--sync", "--spam", "-"), mail.spam(1000))

    port = daemon.port()
    for name, work in ("a refit runs", refit), ("50 MB messages pass", large):
        times = latencies_during(port, work)
        slow = times[len(times) * 99 // 100] * 1000
        work = f"small mail while {name}, 99th percentile"
        judged(work, f"{slow:.1f} ms", "", "", "under 50 ms", slow < 50)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--trec", type=Path, help="the trec07p folder; else SpamAssassin's corpus")
    parser.add_argument("--messages", type=int, default=200_000, help="for the memory figure")
    options = parser.parse_args()
    for name in PACKAGES:
        program(name)
    if not corpora.DATA.is_dir():
        sys.exit(f"The corpora are missing from {corpora.DATA}; see docs/speed.md")
    os.environ["FILTERD_CONFIG"] = os.devnull
    name, train, test = choose_mail(options.trec and options.trec.resolve())
    modern = sorted(corpora.corpus("modern-spam").glob("*.eml"))
    wires = [on_the_wire(path.read_bytes()) for path in test]

    print(f"{name}: {len(train):,} messages learned, {len(test):,} scored. {machine()}.\n")
    row("work", "filterd", "peer", "ratio", "target", "met")
    print("|---|--:|--:|--:|---|---|")
    with contextlib.ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="filterd-speed-")))
        filterd, bogofilter, rspamd = Filterd(home / "state"), Bogofilter(home), Rspamd(home, stack)
        bogofilter.learn(train)
        theirs, ours = rspamd.learn(train).wall, learn(filterd, train, home).wall
        ratio("`learn` in bulk, fit included, wall time", ours, "Rspamd", theirs, "s", 1 / 3)
        bulk_check(filterd, bogofilter, test, home / "test", "", 0.75)
        bulk_check(filterd, bogofilter, modern, home / "modern", ", modern spam", None)
        relay = stack.enter_context(sink(home))
        with Daemon(filterd.state, "--relay", relay) as daemon:
            proxy(daemon, rspamd, wires, test, modern)
            memory(daemon, wires, options.messages)
            latency(daemon, filterd)
        new_processes(filterd)


if __name__ == "__main__":
    main()
