"""The fitted model: a table of token weights and a bias. Every kind is scored here, by numpy."""

import math
import struct
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from filterd.classifier.features.hashing import GROUP_COUNT, GROUP_SHIFT
from filterd.classifier.features.tokens import TOKENIZER_VERSION, Tokens
from filterd.classifier.senders import NO_SENDERS, Senders
from filterd.classifier.table import Floats, Hashes
from filterd.config import MODEL_KINDS

_MAGIC = b"filterd2"
_HEAD = struct.Struct("<8s4Q5d")
_GROUP_STARTS = np.arange(GROUP_COUNT + 1, dtype=np.int64) << GROUP_SHIFT
# The 3 keeps a group's only token from speaking for a whole group.
_SCALE_BY_SIZE = (np.arange(1024) + 3.0) ** -0.5


@dataclass(frozen=True, slots=True)
class Example:
    tokens: Tokens
    spam: bool
    key: bytes
    sender: int = 0
    weight: float = 1.0
    tokenizer: int = TOKENIZER_VERSION
    delivered: int = 0


def scaled_presence(hashes: Hashes) -> Floats:
    """The more tokens a group has, the less each counts, so length alone decides nothing."""
    starts = hashes.searchsorted(_GROUP_STARTS)
    sizes = starts[1:] - starts[:-1]
    return _SCALE_BY_SIZE.take(sizes, mode="clip").repeat(sizes)


@dataclass(frozen=True, slots=True, eq=False)
class Model:
    kind: str
    ham: int
    spam: int
    bias: float  # The threshold is in it: spam starts at margin 0.
    slope: float  # The log-odds of spam are slope * margin + offset.
    offset: float
    expected_ham_lost: float
    expected_spam_missed: float
    hashes: Hashes  # Sorted, and never empty.
    weights: NDArray[np.float32]
    doubted: frozenset[bytes] = frozenset()  # The keys that the fit left out. Not stored.
    senders: Senders = NO_SENDERS

    @classmethod
    def of(cls, kind: str, hashes: Hashes, weights: Floats, bias: float) -> "Model":
        """A model that can score, with no figures yet."""
        if not len(hashes):
            hashes, weights = np.zeros(1, np.uint32), np.zeros(1)
        return cls(kind, 0, 0, bias, 1.0, 0.0, 0.0, 0.0, hashes, weights.astype(np.float32))

    def values(self, tokens: Tokens) -> Floats:
        """Each token's feature value."""
        if self.kind == "nbsvm":
            return scaled_presence(tokens.hashes)
        if self.kind == "multinomial":
            return tokens.counts.astype(np.float64)
        return np.ones(len(tokens.hashes))

    def contributions(self, tokens: Tokens) -> Floats:
        """Each token's share of the margin."""
        places = self.hashes.searchsorted(tokens.hashes)
        known = self.hashes.take(places, mode="clip") == tokens.hashes
        shares = self.values(tokens)
        shares *= self.weights.take(places, mode="clip")
        shares *= known
        return shares

    def margin(self, tokens: Tokens) -> float:
        return float(self.contributions(tokens).sum()) + self.bias

    def why(self, tokens: Tokens) -> str:
        """What weighed besides the content, in one word; "" if nothing did."""
        return "established" * self.senders.standing(tokens).is_established

    def probability(self, margin: float) -> float:
        return 0.5 + 0.5 * math.tanh((self.slope * margin + self.offset) / 2)

    @property
    def sure_margin(self) -> float:
        """An SVM is sure at a margin of 1. Naive Bayes gives log-odds, and exaggerates them."""
        return 1.0 if self.kind == "nbsvm" else 64.0

    def points(self, margin: float) -> float:
        """0.0 to 9.9, and at least 5.0 exactly when the margin says spam."""
        sureness = math.tanh(margin * (1.6 / self.sure_margin))
        tenths = math.floor(50 + 50 * sureness)
        return (min(tenths, 99) if margin >= 0 else min(tenths, 49)) / 10

    def to_bytes(self) -> bytes:
        sizes = MODEL_KINDS.index(self.kind), self.ham, self.spam, len(self.hashes)
        numbers = (
            self.bias,
            self.slope,
            self.offset,
            self.expected_ham_lost,
            self.expected_spam_missed,
        )
        table = self.hashes.astype("<u4").tobytes() + self.weights.astype("<f4").tobytes()
        return _HEAD.pack(_MAGIC, *sizes, *numbers) + table + self.senders.to_bytes()

    @classmethod
    def from_buffer(cls, data: memoryview) -> "Model":
        """The model in `data`, which is not copied. Raises ValueError if it is not one."""
        if len(data) < _HEAD.size or data[: len(_MAGIC)] != _MAGIC:
            raise ValueError("not a model of this version of filterd")
        _, kind, ham, spam, size, bias, slope, offset, lost, missed = _HEAD.unpack_from(data)
        table = _HEAD.size
        if kind >= len(MODEL_KINDS) or not size or len(data) < table + 8 * size or len(data) % 4:
            raise ValueError("the model is cut short or damaged")
        hashes = np.frombuffer(data, "<u4", size, table)
        weights = np.frombuffer(data, "<f4", size, table + 4 * size)
        numbers = ham, spam, bias, slope, offset, lost, missed
        senders = Senders.from_buffer(data[table + 8 * size :])
        return cls(MODEL_KINDS[kind], *numbers, hashes, weights, senders=senders)
