"""The default tests for mail: on senders that the model has not met, and on later mail.

Random folds flatter a filter, which has then learned last week's number of each newsletter and
next week's copy of each spam.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from filterd.evaluation.samples import Sample
from filterd.evaluation.splits import (
    DEFAULT_FOLDS,
    Copies,
    Experiment,
    Split,
    distinct,
    k_fold,
    rotated,
)

_OLDER = 0.7
_LEAST_OLDER, _MOST_OLDER = 0.5, 0.9  # Mail of one second stays together, so the cut may shift.
_LEAST_DATED = 10
_NAMES = "ham", "spam"


def default_experiments(samples: Sequence[Sample], seed: int) -> list[Experiment]:
    """The first tests every sample."""
    if all(sample.is_row for sample in samples):
        return [k_fold(samples, None, seed)]
    folds, later = by_sender(samples, seed), by_time(samples)
    if later:
        return [folds, later]
    note = (
        f"Not tested by time, which needs {_LEAST_DATED} ham and {_LEAST_DATED} spam, and half of "
        "each, with dates that differ. Later mail may fare worse."
    )
    return [replace(folds, notes=(*folds.notes, note))]


def by_sender(samples: Sequence[Sample], seed: int) -> Experiment:
    classes = distinct(samples, seed, least=2)
    senders = [{copies[0].example.sender for copies in own} for own in classes]
    if all(len(own - {0}) < 2 for own in senders):
        note = "Too few senders are named to hold any out. Mail from new senders may fare worse."
        return replace(k_fold(samples, None, seed), notes=(note,))
    notes = []
    groups: dict[int | bytes, tuple[Copies, Copies]] = defaultdict(lambda: ([], []))
    for spam, own in enumerate(classes):
        # Held out, a class's only sender would leave none of that class to learn.
        if is_alone := len(senders[spam]) == 1 and 0 not in senders[spam]:
            notes.append(
                f"All the {_NAMES[spam]} has one sender, who is on both sides of each fold. "
                f"Other senders' {_NAMES[spam]} may fare worse."
            )
        for copies in own:
            first = copies[0].example
            groups[first.key if is_alone else first.sender or first.key][spam].extend(copies)
    if unnamed := sum(not sample.example.sender for sample in samples):
        notes.append(f"Messages that name no sender, each held out on its own: {unnamed:,}.")
    splits = rotated(_share_out(list(groups.values())))
    method = f"{len(splits)}-fold cross-validation by sender, seed {seed}"
    return Experiment(method, samples, splits, name="sender", notes=tuple(notes))


def _share_out(groups: Sequence[tuple[Copies, Copies]]) -> list[list[Sample]]:
    """The largest first, each to the fold that has least of its classes."""
    totals = [sum(len(group[spam]) for group in groups) for spam in (0, 1)]
    folds: list[tuple[Copies, Copies]] = [([], []) for _ in range(DEFAULT_FOLDS)]

    def crowding(fold: tuple[Copies, Copies], group: tuple[Copies, Copies]) -> tuple[float, ...]:
        sizes = list(zip(map(len, fold), map(len, group), totals, strict=True))
        takes_a_whole_class = any(held + added == total for held, added, total in sizes)
        overlap = sum(held * added / total**2 for held, added, total in sizes)
        return takes_a_whole_class, overlap, sum(map(len, fold))

    for group in sorted(groups, key=lambda group: -sum(map(len, group))):
        ham, spam = min(folds, key=lambda fold: crowding(fold, group))
        ham += group[0]
        spam += group[1]
    return [ham + spam for ham, spam in folds]


def by_time(samples: Sequence[Sample]) -> Experiment | None:
    """Each class is cut on its own: Junk is often emptied, and so is younger than the ham."""
    older: list[Sample] = []
    newer: list[Sample] = []
    for own in distinct(samples, 0, least=0):
        dated = sorted(filter(_arrival, own), key=_arrival)
        times, count = list(map(_arrival, dated)), len(dated)
        cuts = [
            cut
            for cut in range(1, count)
            if times[cut - 1] < times[cut] and _LEAST_OLDER <= cut / count <= _MOST_OLDER
        ]
        if not cuts or count < max(_LEAST_DATED, len(own) / 2):
            return None
        cut = min(cuts, key=lambda cut: abs(cut / count - _OLDER))
        older += [sample for copies in dated[:cut] for sample in copies]
        newer += [sample for copies in dated[cut:] for sample in copies]
    undated = len(samples) - len(older) - len(newer)
    notes = (f"Left out of the test by time for want of a date: {undated:,}.",) * bool(undated)
    share = len(older) / (len(older) + len(newer))
    method = f"time, learning the older {share:.0%} of each class and testing the newer"
    return Experiment(method, older, (Split(older, newer),), name="time", notes=notes)


def _arrival(copies: Copies) -> int:
    return min(filter(None, (sample.example.delivered for sample in copies)), default=0)
