"""Sharing examples out among folds, so that each can be scored by a model that has not seen it."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from filterd.classifier.features.hashing import GROUP_SHIFT, Group
from filterd.classifier.model import Example
from filterd.classifier.table import Mask

FOLDS = 5
_LARGEST_SHARE = 1 / 3
_FINGERPRINT_WORDS = 8


def families(examples: Sequence[Example]) -> NDArray[np.intp]:
    """A number for each example, the same for copies of one message or of one text."""
    by_key: dict[bytes, int] = {}
    by_text: dict[bytes, int] = {}
    numbers = []
    for number, example in enumerate(examples):
        family = by_text.setdefault(_fingerprint(example) or example.key, number)
        numbers.append(by_key.setdefault(example.key, family))
    return np.array(numbers, np.intp)


def by_sender(
    examples: Sequence[Example], family: NDArray[np.intp], spam: Mask
) -> NDArray[np.intp]:
    """Families joined by sender, so that a score is that of a stranger's mail.

    A sender of more than a third of a class stays in several: too little would be left.
    """
    sent = Counter((example.sender, example.spam) for example in examples)
    most, first = np.bincount(spam, minlength=2) * _LARGEST_SHARE, dict[int, int]()
    joined = [
        first.setdefault(e.sender, number)
        if e.sender and sent[e.sender, e.spam] <= most[int(e.spam)]
        else number
        for number, e in enumerate(examples)
    ]
    return np.array(joined, np.intp)[family]


def assign_folds(family: NDArray[np.intp], spam: Mask) -> NDArray[np.intp]:
    """Each example's fold. A family shares one, or its copies would vouch for each other."""
    founders = np.unique(family)
    folds = np.zeros(len(family), np.intp)
    for own in founders[spam[founders]], founders[~spam[founders]]:
        folds[own] = np.arange(len(own)) % FOLDS
    return folds[family]


def _fingerprint(example: Example) -> bytes:
    """The lowest hashes of its words, which a changed name or number seldom alters."""
    lowest = example.tokens.hashes[:_FINGERPRINT_WORDS]
    return bytes(lowest[lowest >> GROUP_SHIFT == Group.WORD])


def splits(folds: NDArray[np.intp], spam: Mask, usable: Mask) -> Iterator[tuple[Mask, Mask]]:
    """(to fit on, to score) for each fold that leaves both classes to fit on."""
    for fold in range(FOLDS):
        held = folds == fold
        rest = usable & ~held
        if held.any() and (rest & spam).any() and (rest & ~spam).any():
            yield rest, held
