"""Accuracy on public mail, through the command line. docs/accuracy.md describes the tasks.

    python -m benchmarks.accuracy [--trec TREC_FOLDER] [-o KEY=VALUE]... [TASK]...

It exits 1 if a target is missed, or if more ham is lost than `status` foretold or warned of.
Without --trec it leaves out those tasks.
"""

import argparse
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks.tasks import TASKS, TREC_TASKS, Mails, bulk, campaigns, load
from filterd.classifier.features.tokens import tokenize
from filterd.classifier.kinds import traits_of
from filterd.message.parsing import parse
from tests.support.cli import Filterd
from tests.support.corpora import learn, link_folder
from tests.support.maildirs import Maildir

UNREAD = "bulk-unread"
# Percentages: (1-ROCA), ham lost, spam missed.
TARGETS = {
    "list-time": (0.04, 0.2, 30),
    "bulk-first": (15, 10, 30),
    "bulk-few": (2.5, 5, 20),
    "bulk-known": (0.2, 0.5, 6),
    "bulk-cold": (3.5, 1, 35),
    UNREAD: (2.5, 5, 20),
    "sa-mixed": (0.015, 0.25, 4),
    "sa-dirty": (0.02, 0.25, 6),
    "sa-split": (1.3, 2, 35),
    "trec-frozen": (0.0005, 0.1, 1),
    "trec-cold": (0.04, 0.1, 12),
    "trec-tiny": (1.5, 0.2, 50),
    "trec-lopsided": (0.1, 0.3, 10),
    "trec-noisy": (0.002, 0.1, 2),
}


class Measured(NamedTuple):
    figures: tuple[float, float, float]
    lost: list[Path]


def measure(filterd: Filterd, test: Mails, folder: Path) -> Measured:
    rows = filterd.json("check", link_folder(folder, [path for path, _ in test]))
    is_spam = np.array([spam for _, spam in test])
    flagged = np.array([row["verdict"] == "spam" for row in rows])
    area = roc_auc_score(is_spam, [row["margin"] for row in rows])
    figures = 100 * (1 - area), 100 * flagged[~is_spam].mean(), 100 * (~flagged[is_spam]).mean()
    return Measured(figures, [test[n][0] for n in np.flatnonzero(flagged & ~is_spam)])


def learn_unread(filterd: Filterd, home: Path) -> Mails:
    """A mailbox that holds what `bulk-first` learns, and good bulk mail that nobody has opened."""
    (train, test), box = bulk(0), Maildir(home / "Maildir")
    for path, spam in train:
        box.add(path.read_bytes(), "Junk" if spam else "", days_old=30)
    for path, _ in campaigns(0):
        box.add(path.read_bytes(), flags=None, days_old=30)
    filterd("learn", "--maildir", box.root)
    return test


def unwarned(lost: list[Path], unseen: list[str]) -> int:
    kinds = (traits_of(tokenize(parse(path.read_bytes()))).kind for path in lost)
    return sum(kind.name.lower() not in unseen for kind in kinds)


def run(name: str, trec_folder: Path | None, options: list[str], home: Path) -> bool:
    """Prints a row. Whether it is as it should be."""
    filterd = Filterd(home / "state", *options)
    if name == UNREAD:
        test = learn_unread(filterd, home)
    else:
        train, test = load(name, trec_folder)
        learn(filterd, train, home)
    figures, lost = measure(filterd, test, home / "test")
    model = filterd.json("status")[0]["model"]
    bound = 100 * model["ham_lost_bound"]
    surprise = 100 * unwarned(lost, model["unseen"]) / sum(not spam for _, spam in test)
    faults = [f"more than status foretold ({surprise:.2f})"] * (surprise > bound)
    if any(figure > target for figure, target in zip(figures, TARGETS[name], strict=True)):
        faults.append(f"misses the target {TARGETS[name]}")
    row = f"{name:14}{figures[0]:10.4f}{figures[1]:8.2f}{figures[2]:8.2f}{bound:8.2f}"
    print(row, f" {','.join(model['unseen']) or '-':16}", *faults, flush=True)
    return not faults


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tasks", nargs="*", metavar="TASK", help=", ".join(TARGETS))
    parser.add_argument("--trec", type=lambda path: Path(path).resolve(), help="the trec07p folder")
    parser.add_argument("-o", action="append", default=[], metavar="KEY=VALUE", help="a setting")
    arguments = parser.parse_args()
    possible = {*TASKS, UNREAD, *(TREC_TASKS if arguments.trec else ())}
    if unknown := set(arguments.tasks) - possible:
        parser.error(f"no such task, or it needs --trec: {', '.join(unknown)}")
    options = [word for setting in arguments.o for word in ("-o", setting)]
    print(f"{'%':14}{'(1-ROCA)':>10}{'lost':>8}{'missed':>8}{'bound':>8}  warned of")
    failed = False
    for name in arguments.tasks or filter(possible.__contains__, TARGETS):
        with tempfile.TemporaryDirectory() as home:
            failed |= not run(name, arguments.trec, options, Path(home))
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
