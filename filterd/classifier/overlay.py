"""One owner's adjustment to the site model: a few margin steps over that owner's own labels.

A step must not spill onto the owner's other mail. So it moves only two kinds of weight: that of a
token in mail from the same sender, and that of a word which the site model has no view on.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from filterd.classifier.features.hashing import BODY_GROUPS
from filterd.classifier.features.tokens import Tokens
from filterd.classifier.model import Model
from filterd.classifier.votes import Origin, Vote

CLEARANCE = 0.2  # How far onto its side a labelled message is put.
# A sender's next message shares only part of its tokens, so a person's label is pushed further.
OVERSHOOT = 2.2
# How far a correction moves at least: a site model that has learned it flatters that one message.
CORRECTION_STEP = 0.8
NEW_WORD_SHARE = 0.7
PASSES = 8
SLIGHTEST_WEIGHT = 1e-3


@dataclass(frozen=True, slots=True, eq=False)
class Overlay:
    hashes: NDArray[np.uint32]  # Sorted.
    weights: NDArray[np.float32]

    @property
    def size(self) -> int:
        return len(self.hashes)

    def contributions(self, tokens: Tokens, sender: int) -> NDArray[np.float64]:
        """Each token's share of what this overlay adds to the margin."""
        if not self.size:
            return np.zeros(len(tokens.hashes))
        wanted = _features(tokens, sender)
        places = self.hashes.searchsorted(wanted)
        found = self.hashes.take(places, mode="clip") == wanted
        weights = self.weights.take(places, mode="clip") * found
        size = len(tokens.hashes)
        shares: NDArray[np.float64] = _values(tokens) * (weights[:size] + weights[size:])
        return shares

    def to_bytes(self) -> bytes:
        return self.hashes.astype("<u4").tobytes() + self.weights.astype("<f4").tobytes()

    @classmethod
    def from_buffer(cls, data: memoryview) -> "Overlay":
        size = len(data) // 8
        return cls(np.frombuffer(data, "<u4", size), np.frombuffer(data, "<f4", size, 4 * size))


EMPTY = Overlay(np.zeros(0, np.uint32), np.zeros(0, np.float32))


def _features(tokens: Tokens, sender: int) -> NDArray[np.uint32]:
    """Each token as it comes from this sender, then each token as it is."""
    return np.concatenate([tokens.hashes ^ np.uint32(sender & 0xFFFF_FFFF | 1), tokens.hashes])


def _values(tokens: Tokens) -> NDArray[np.float64]:
    """Every group counts the same, so a long text does not drown a sender's habits."""
    groups = tokens.groups
    values: NDArray[np.float64] = 1 / np.sqrt(np.bincount(groups)[groups])
    return values


def fit_overlay(model: Model, lessons: Sequence[Vote], guards: Sequence[Vote] = ()) -> Overlay:
    """Put `lessons` on their sides, and move none of `guards` towards the wrong one."""
    guarding = {vote.key for vote in guards}
    # Ham goes last in each pass, so that it wins where labels cannot all be met.
    votes = sorted(_unopposed([*lessons, *guards]), key=lambda vote: (not vote.spam, vote.key))
    shares = [model.contributions(vote.tokens) for vote in votes]
    shortfalls = [
        _shortfall(vote, float(share.sum()) + model.bias, vote.key in guarding)
        for vote, share in zip(votes, shares, strict=True)
    ]
    if max(shortfalls, default=0.0) <= 0:
        return EMPTY
    return _step(votes, shares, shortfalls)


def _shortfall(vote: Vote, margin: float, is_guard: bool) -> float:
    """How far the overlay must move this message to its side; negative if it has room to spare."""
    lead = margin if vote.spam else -margin
    shortfall = CLEARANCE - lead
    if is_guard:
        return min(shortfall, 0.0)
    if vote.origin is Origin.PASSIVE:
        return shortfall
    shortfall = max(shortfall, shortfall * OVERSHOOT)
    if vote.origin is Origin.CORRECTION:
        return max(shortfall, CORRECTION_STEP)
    return shortfall


def _unopposed(votes: Sequence[Vote]) -> list[Vote]:
    """Tastes change: on each sender, a person's word on the latest message stands.

    With no such word, ham stands. Votes against that are left to the site model.
    """
    word: dict[int, bool] = {}
    for vote in sorted(votes, key=_authority):
        word[vote.sender] = vote.spam
    return [vote for vote in votes if vote.spam == word[vote.sender] or not vote.sender]


def _authority(vote: Vote) -> tuple[bool, int, int, bool]:
    by_person = vote.origin is not Origin.PASSIVE
    return by_person, vote.delivered * by_person, vote.origin, not vote.spam


def _step(
    votes: Sequence[Vote], shares: Sequence[NDArray[np.float64]], shortfalls: Sequence[float]
) -> Overlay:
    """Passive-aggressive steps (Crammer and others, 2006) until each shortfall is made up."""
    features = [_features(vote.tokens, vote.sender) for vote in votes]
    hashes, columns = np.unique(np.concatenate(features), return_inverse=True)
    weights = np.zeros(len(hashes))
    rows = []
    places = np.split(columns, np.cumsum([len(row) for row in features])[:-1])
    for vote, share, shortfall, place in zip(votes, shares, shortfalls, places, strict=True):
        values = _values(vote.tokens) * (1 if vote.spam else -1)
        is_new_word = (share == 0) & (vote.tokens.groups <= max(BODY_GROUPS))
        direction = np.concatenate([values, values * is_new_word * NEW_WORD_SHARE])
        if len(values):
            rows.append((place, np.tile(values, 2), direction, shortfall))
    for _ in range(PASSES):
        settled = True
        for place, values, direction, shortfall in rows:
            if (missing := shortfall - weights[place] @ values) > 1e-3:
                weights[place] += direction * (missing / (direction @ values))
                settled = False
        if settled:
            break
    used = np.abs(weights) > SLIGHTEST_WEIGHT
    return Overlay(hashes[used], weights[used].astype(np.float32))
