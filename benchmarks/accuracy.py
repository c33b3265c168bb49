"""Accuracy on public mail, through the command line. docs/accuracy.md describes the tasks.

    python -m benchmarks.accuracy [--trec TREC_FOLDER] [-o KEY=VALUE]...

It exits 1 if a target is missed. Without --trec it runs the SpamAssassin tasks alone.
"""

import argparse
import json
import random
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

from tests.support.cli import Filterd
from tests.support.corpora import corpus, link_folder, sa_mixed, trec

Mails = list[tuple[Path, bool]]

# Percentages: (1-ROCA), ham lost, spam missed.
TARGETS = {
    "sa-mixed": (0.015, 0.25, 4),
    "sa-dirty": (0.02, 0.25, 6),
    "sa-split": (1.3, 2, 35),
    "trec-frozen": (0.0005, 0.1, 1),
    "trec-cold": (0.04, 0.1, 12),
    "trec-tiny": (1.5, 0.2, 50),
    "trec-lopsided": (0.1, 0.3, 10),
    "trec-noisy": (0.002, 0.1, 2),
}


def folders(*names: str) -> Mails:
    root = corpus("spamassassin")
    return [(p, name.startswith("spam")) for name in names for p in sorted((root / name).iterdir())]


def first(mails: Mails, ham: int, spam: int) -> Mails:
    return [m for m in mails if not m[1]][:ham] + [m for m in mails if m[1]][:spam]


def tasks(trec_folder: Path | None) -> Iterator[tuple[str, Mails, Mails]]:
    train, test = sa_mixed()
    yield "sa-mixed", train, test
    spams = [path for path, spam in train if spam]
    strays = set(random.Random(0).sample(spams, (len(train) - len(spams)) // 100))
    yield "sa-dirty", [(path, spam and path not in strays) for path, spam in train], test
    yield "sa-split", folders("easy-ham-1", "spam-1"), folders("easy-ham-2", "hard-ham-1", "spam-2")
    if trec_folder:
        train, test = trec(trec_folder, 1, 10_000), trec(trec_folder, 10_001, 20_000)
        yield "trec-frozen", train, test
        yield "trec-cold", first(train, 200, 200), test
        yield "trec-tiny", first(train, 20, 20), test
        yield "trec-lopsided", first(train, 50, 5000), test
        dice = random.Random(0)
        yield "trec-noisy", [(path, spam != (dice.random() < 0.05)) for path, spam in train], test


def measure(train: Mails, test: Mails, options: list[str]) -> tuple[float, float, float]:
    with tempfile.TemporaryDirectory() as name:
        home = Path(name)
        filterd = Filterd(home / "state")
        ham = link_folder(home / "a", [path for path, spam in train if not spam])
        spam = link_folder(home / "b", [path for path, spam in train if spam])
        filterd("learn", *options, "--ham", ham, "--spam", spam)
        unseen = link_folder(home / "c", [path for path, _ in test])
        rows = [
            json.loads(row)
            for row in filterd("check", *options, "--json", unseen).stdout.splitlines()
        ]
    is_spam = np.array([spam for _, spam in test])
    flagged = np.array([row["verdict"] == "spam" for row in rows])
    area = roc_auc_score(is_spam, [row["margin"] for row in rows])
    return 100 * (1 - area), 100 * flagged[~is_spam].mean(), 100 * (~flagged[is_spam]).mean()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--trec", type=lambda path: Path(path).resolve(), help="the trec07p folder")
    parser.add_argument("-o", action="append", default=[], metavar="KEY=VALUE", help="a setting")
    arguments = parser.parse_args()
    options = [word for setting in arguments.o for word in ("-o", setting)]
    print(f"{'%':14}{'(1-ROCA)':>10}{'lost':>8}{'missed':>8}")
    failed = False
    for name, train, test in tasks(arguments.trec):
        figures = measure(train, test, options)
        met = all(figure <= target for figure, target in zip(figures, TARGETS[name], strict=True))
        note = "" if met else f"  misses the target {TARGETS[name]}"
        print(f"{name:14}{figures[0]:10.4f}{figures[1]:8.2f}{figures[2]:8.2f}{note}", flush=True)
        failed |= not met
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
