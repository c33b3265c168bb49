"""Which samples train and which test. Stratified, seeded, and blind to the order of the input.

Copies of one message stay on one side: a model that has seen the answer is not being tested.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import xxhash

from filterd.errors import InputError
from filterd.evaluation.samples import Sample

DEFAULT_FOLDS = 5

Copies = list[Sample]


@dataclass(frozen=True, slots=True)
class Split:
    train: Sequence[Sample]
    test: Sequence[Sample]


@dataclass(frozen=True, slots=True)
class Experiment:
    method: str
    learned: Sequence[Sample]  # Those that train in some split.
    splits: tuple[Split, ...]
    leaked: int = 0  # Test messages that the user also gave for training.
    name: str = "random"  # What is held out.
    notes: tuple[str, ...] = ()


def k_fold(samples: Sequence[Sample], count: int | None, seed: int) -> Experiment:
    classes = distinct(samples, seed, least=2)
    total = sum(map(len, classes))
    count = count or min(DEFAULT_FOLDS, total)
    if count > total:
        raise InputError(f"{total} distinct messages cannot fill {count} folds; ask for fewer")
    folds: list[list[Sample]] = [[] for _ in range(count)]
    for groups in classes:
        before = [len(fold) for fold in folds]
        for copies in sorted(groups, key=len, reverse=True):
            emptiest = min(range(count), key=lambda n: (len(folds[n]) - before[n], before[n]))
            folds[emptiest] += copies
    return Experiment(f"{count}-fold cross-validation, seed {seed}", samples, rotated(folds))


def rotated(folds: Sequence[Sequence[Sample]]) -> tuple[Split, ...]:
    """Each fold is tested once, by the others."""
    return tuple(
        Split([sample for other in folds if other is not fold for sample in other], fold)
        for fold in folds
        if fold
    )


def hold_out(samples: Sequence[Sample], share: float, seed: int) -> Experiment:
    train: list[Sample] = []
    test: list[Sample] = []
    for groups in distinct(samples, seed, least=2):
        wanted = len(test) + max(1, round(share * sum(map(len, groups))))
        for copies in groups[:-1]:
            (test if len(test) < wanted else train).extend(copies)
        train += groups[-1]
    method = f"{100 * share:g}% held out for testing, seed {seed}"
    return Experiment(method, train, (Split(train, test),))


def separate(samples: Sequence[Sample], test: Sequence[Sample]) -> Experiment:
    distinct(samples, 0, least=1)
    if not test:
        raise InputError("the test set holds no message; check its paths")
    known = {sample.example.key for sample in samples}
    leaked = sum(sample.example.key in known for sample in test)
    return Experiment("a separate test set", samples, (Split(samples, test),), leaked, "separate")


def thinned(samples: Sequence[Sample], share: float) -> list[Sample]:
    """About that share of each class, and at least one. A smaller share is part of a larger."""
    return [
        sample
        for groups in distinct(samples, 0, least=0)
        for copies in groups[: max(1, round(share * len(groups)))]
        for sample in copies
    ]


def distinct(samples: Sequence[Sample], seed: int, least: int) -> tuple[list[Copies], list[Copies]]:
    """The distinct ham and spam, shuffled. Copies that disagree on their label count as spam."""
    by_key = defaultdict(list)
    for sample in samples:
        by_key[sample.example.key].append(sample)
    ham: list[Copies] = []
    spam: list[Copies] = []
    for key in sorted(by_key, key=lambda key: xxhash.xxh3_128_digest(key, seed)):
        copies = by_key[key]
        (spam if any(sample.example.spam for sample in copies) else ham).append(copies)
    if min(len(ham), len(spam)) < least:
        raise InputError(
            f"there are {len(ham)} distinct ham and {len(spam)} distinct spam to learn from; "
            f"this test needs at least {least} of each"
        )
    return ham, spam
