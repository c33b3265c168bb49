"""The words that tell most for each class: those with a great weight that also occur often."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from filterd.classifier.features.hashing import Group
from filterd.classifier.features.tokens import Tokens, token_names
from filterd.classifier.model import Model
from filterd.evaluation.samples import Sample

_SHOWN = 10
_LEAST_RATIO = 2
_LOOKED_UP = 200  # A word may occur only in mail that was not kept.


@dataclass(frozen=True, slots=True)
class Word:
    word: str
    weight: float
    in_spam: int  # Distinct messages that hold it.
    in_ham: int


def telling_words(
    learned: Sequence[Sample], models: Sequence[Model]
) -> tuple[tuple[Word, ...], tuple[Word, ...]]:
    """For spam, and for ham. Weights are averaged over `models`."""
    samples = list({s.example.key: s for s in learned if s.content is not None}.values())
    words = [s.example.tokens.hashes[s.example.tokens.groups == Group.WORD] for s in samples]
    if not any(map(len, words)):
        return (), ()
    occurrences = np.concatenate(words)
    holders = np.repeat(np.arange(len(samples), dtype=np.int32), [len(held) for held in words])
    is_spam = np.array([sample.example.spam for sample in samples])
    hashes, columns, counts = np.unique(occurrences, return_inverse=True, return_counts=True)
    in_spam = np.bincount(columns[is_spam[holders]], minlength=len(hashes))
    in_ham = counts - in_spam
    weights = np.mean([_weights(model, hashes) for model in models], axis=0)

    def named(strength: NDArray[np.float64]) -> Iterator[Word]:
        for place in np.argsort(-strength, kind="stable")[:_LOOKED_UP]:
            if strength[place] <= 0:
                return
            holding = holders[occurrences == hashes[place]]
            if name := _name(int(hashes[place]), (samples[n] for n in holding)):
                yield Word(name, float(weights[place]), int(in_spam[place]), int(in_ham[place]))

    strength = weights * np.log1p(counts)
    # A weight may only offset that of a related token, so the counts must point the same way.
    spam_share, ham_share = in_spam / max(is_spam.sum(), 1), in_ham / max((~is_spam).sum(), 1)
    for_spam = named(strength * (spam_share >= _LEAST_RATIO * ham_share))
    for_ham = named(-strength * (ham_share >= _LEAST_RATIO * spam_share))
    return tuple(islice(for_spam, _SHOWN)), tuple(islice(for_ham, _SHOWN))


def _weights(model: Model, hashes: NDArray[np.uint32]) -> NDArray[np.float64]:
    tokens = Tokens(hashes, np.ones(len(hashes), np.uint8))
    values = model.values(tokens)
    return model.contributions(tokens) / np.where(values == 0, 1, values)


def _name(word: int, holders: Iterable[Sample]) -> str | None:
    kept = (sample for sample in holders if sample.content)
    shortest = min(kept, key=lambda sample: len(sample.content or ""), default=None)
    message = shortest.message() if shortest else None
    return token_names(message).get(word) if message else None
