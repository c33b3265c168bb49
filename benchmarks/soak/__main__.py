"""python -m benchmarks.soak [--messages N] [--faults N] [--seed N] [--route NAME]..."""

import argparse
import sys
import time
from collections import Counter

from benchmarks.soak.audit import FAILURES
from benchmarks.soak.run import plan, soak
from benchmarks.soak.site import ROUTES
from tests.support.mailstack import unavailable


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.soak")
    parser.add_argument("--messages", type=int, default=100_000)
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--route", action="append", choices=ROUTES, help="default: all")
    options = parser.parse_args()
    if reason := unavailable():
        sys.exit(f"the crash test {reason}")
    routes, started = options.route or ROUTES, time.monotonic()
    counts, suffered = Counter(), Counter()
    for route, faults in plan(routes, options.faults, options.seed).items():
        result = soak(route, -(-options.messages // len(routes)), faults, options.seed, print)
        print(f"{route}: {result}", flush=True)
        counts.update(result)
        suffered.update(faults)
    print(f"\nseed {options.seed}, {time.monotonic() - started:.0f} s, {suffered.total()} faults")
    for name, count in *sorted(suffered.items()), *counts.items():
        print(f"{count:9,}  {name}")
    sys.exit(any(counts[name] for name in FAILURES))


if __name__ == "__main__":
    main()
