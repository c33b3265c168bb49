"""The fitted model: a table of token weights and a bias. Every kind is scored here, by numpy."""

import math
import struct
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from filterd.classifier.hashing import GROUP_COUNT, GROUP_SHIFT
from filterd.classifier.tokens import TOKENIZER_VERSION, Tokens
from filterd.config.settings import MODEL_KINDS

_MAGIC = b"filterd1"
_HEAD = struct.Struct("<8s4Q5d")


@dataclass(frozen=True, slots=True)
class Example:
    tokens: Tokens
    spam: bool
    key: bytes
    trusted: bool = False  # A person's correction, which is never doubted.
    weight: float = 1.0
    tokenizer: int = TOKENIZER_VERSION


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
    group_scales: NDArray[np.float64]  # 0 for a group that the model does not use.
    hashes: NDArray[np.uint32]  # Sorted, and never empty.
    weights: NDArray[np.float32]

    def values(self, tokens: Tokens) -> NDArray[np.float64]:
        """Each token's feature value."""
        groups = (tokens.hashes >> GROUP_SHIFT).astype(np.intp)
        if self.kind == "multinomial":
            return self.group_scales[groups] * tokens.counts
        if self.kind != "nbsvm":
            return self.group_scales[groups]
        sizes = np.bincount(groups, minlength=GROUP_COUNT)
        return (self.group_scales / np.sqrt(sizes + 1.0))[groups]

    def contributions(self, tokens: Tokens) -> NDArray[np.float64]:
        """Each token's share of the margin."""
        places = self.hashes.searchsorted(tokens.hashes)
        known = self.hashes.take(places, mode="clip") == tokens.hashes
        return self.values(tokens) * (self.weights.take(places, mode="clip") * known)

    def margin(self, tokens: Tokens) -> float:
        return float(self.contributions(tokens).sum()) + self.bias

    def probability(self, margin: float) -> float:
        return 0.5 + 0.5 * math.tanh((self.slope * margin + self.offset) / 2)

    def points(self, margin: float) -> float:
        """0.0 to 9.9, and at least 5.0 exactly when the margin says spam."""
        tenths = math.floor(50 + 50 * math.tanh(margin if self.kind == "nbsvm" else margin / 20))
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
        arrays = (
            self.group_scales.astype("<f8"),
            self.hashes.astype("<u4"),
            self.weights.astype("<f4"),
        )
        return _HEAD.pack(_MAGIC, *sizes, *numbers) + b"".join(array.tobytes() for array in arrays)

    @classmethod
    def from_buffer(cls, data: memoryview) -> "Model":
        """The model in `data`, which is not copied. Raises ValueError if it is not one."""
        if len(data) < _HEAD.size or data[: len(_MAGIC)] != _MAGIC:
            raise ValueError("not a model of this version of filterd")
        _, kind, ham, spam, size, bias, slope, offset, lost, missed = _HEAD.unpack_from(data)
        table = _HEAD.size + 8 * GROUP_COUNT
        if kind >= len(MODEL_KINDS) or not size or len(data) != table + 8 * size:
            raise ValueError("the model is cut short or damaged")
        scales = np.frombuffer(data, "<f8", GROUP_COUNT, _HEAD.size)
        hashes = np.frombuffer(data, "<u4", size, table)
        weights = np.frombuffer(data, "<f4", size, table + 4 * size)
        return cls(
            MODEL_KINDS[kind], ham, spam, bias, slope, offset, lost, missed, scales, hashes, weights
        )
