"""One owner's corrections, as they act on new mail: by nearest neighbour, on top of the site model.

Each exemplar is a labelled message, as the tokens that set it apart from that owner's ham. A new
message takes the side of the exemplar that it is most like, if it is like any. A sender's good mail
stands beside a junked message of theirs, and keeps the correction from reaching the rest.
"""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from filterd.classifier.features.hashing import GROUP_COUNT, Group
from filterd.classifier.features.tokens import Tokens
from filterd.classifier.known import NOBODY, Known
from filterd.classifier.model import Model
from filterd.classifier.table import Floats, Hashes

TEXT, HEADERS, WHOLE = range(3)  # The part of a message that an exemplar is matched by.
_GROUPS = (
    (Group.WORD, Group.SHAPE, Group.LINK, Group.SUBJECT, Group.STRUCTURE),
    (Group.ROUTE, Group.FIELD, Group.HABIT),
    (),
)
PARTS = np.array([np.isin(np.arange(GROUP_COUNT), groups) for groups in _GROUPS])
_MAGIC = b"\xff\xff\xff\xff\0\0\0\2"  # No sorted table of format 1 starts so.
_KNOWN_MAGIC = b"\xff\xff\xff\xff\0\0\0\3"  # Before the known senders, if there are any.
EXEMPLAR = np.dtype(
    [
        ("key", "V16"),  # Of the labelled message that it speaks for.
        ("sender", "<i8"),  # For a whole message, the digest of its tokens.
        ("margin", "<f4"),  # What it moves mail to, in sure margins.
        ("own", "<f4"),  # The likeness that mail of its sender needs.
        ("stranger", "<f4"),
        ("part", "<u4"),
    ]
)
_ARRAYS: list[DTypeLike] = [EXEMPLAR, "<i8", "<u4", "<f4", "<u4"]


class Adjustment(NamedTuple):
    margin: float = 0.0  # To add.
    key: bytes = b""  # Of the label behind it.
    spam: bool = False  # Unlike that label, if the message is of a kind that it leaves alone.


@dataclass(frozen=True, slots=True, eq=False)
class Overlay:
    exemplars: NDArray[np.void]
    correspondents: NDArray[np.int64]  # Senders of the owner's ham, who may well quote a spam.
    hashes: Hashes  # Sorted; one for each token of each exemplar.
    weights: NDArray[np.float32]
    rows: NDArray[np.uint32]
    known: Known = field(default=NOBODY, kw_only=True)

    def adjust(
        self, margin: float, model: Model, tokens: Tokens, sender: int, is_known: bool = False
    ) -> Adjustment:
        """No label on another sender's mail reaches mail that `is_known`."""
        if (nearest := self._nearest(tokens, sender, is_known)) is None:
            return Adjustment()
        target = float(nearest["margin"]) * model.sure_margin
        lift = target - margin if (target - margin) * target > 0 else 0.0
        return Adjustment(lift, bytes(nearest["key"]), target > 0)

    def rescues(self, tokens: Tokens, sender: int) -> bool | None:
        """Whether a person has called such mail ham. None if no label reaches it."""
        nearest = self._nearest(tokens, sender)
        return None if nearest is None else bool(nearest["margin"] <= -1)

    def _nearest(self, tokens: Tokens, sender: int, is_known: bool = False) -> np.void | None:
        if not len(exemplars := self.exemplars):
            return None
        stranger = np.inf if is_known or sender in self.correspondents else exemplars["stranger"]
        needed = np.where(exemplars["sender"] == (sender or -1), exemplars["own"], stranger)
        nearness = self.likeness(tokens) / needed
        nearness[exemplars["sender"] == tokens.digest] = np.inf
        return exemplars[nearness.argmax()] if nearness.max() >= 1 else None

    def likeness(self, tokens: Tokens) -> Floats:
        """To each exemplar: the cosine, were this message's tokens as rare as the exemplar's."""
        starts = self.hashes.searchsorted(tokens.hashes)
        counts = self.hashes.searchsorted(tokens.hashes, "right") - starts
        found = np.repeat(starts - np.cumsum(counts) + counts, counts) + np.arange(counts.sum())
        shared = np.bincount(self.rows[found], self.weights[found], len(self.exemplars))
        sizes = PARTS @ np.bincount(tokens.groups, minlength=GROUP_COUNT)
        likeness: Floats = shared / np.sqrt(np.maximum(sizes, 1))[self.exemplars["part"]]
        return likeness

    def to_bytes(self) -> bytes:
        arrays = self.exemplars, self.correspondents, self.hashes, self.weights, self.rows
        sizes = np.array([len(array) for array in arrays[:3]], "<u8")
        known = b"" if self.known.is_empty else _KNOWN_MAGIC + self.known.to_bytes()
        if not sizes[0]:
            return known
        return b"".join([known, _MAGIC, *(array.tobytes() for array in (sizes, *arrays))])


EMPTY = Overlay(*(np.zeros(0, kind) for kind in _ARRAYS))


class WeightTable(NamedTuple):
    """An overlay as format 1 stored it, in a state or an export: weights by sender and token."""

    data: memoryview
    known: Known = NOBODY

    def adjust(
        self, margin: float, model: Model, tokens: Tokens, sender: int, is_known: bool = False
    ) -> Adjustment:
        hashes, weights = np.frombuffer(self.data, "<u4").reshape(2, -1)
        wanted = np.array([tokens.hashes ^ np.uint32(sender & 0xFFFF_FFFF | 1), tokens.hashes])
        places = hashes.searchsorted(wanted).clip(max=len(hashes) - 1)
        shares = (weights.view("<f4")[places] * (hashes[places] == wanted)).sum(axis=0)
        return Adjustment(float(shares @ np.bincount(tokens.groups)[tokens.groups] ** -0.5))

    def to_bytes(self) -> bytes:
        return bytes(self.data)


AnyOverlay = Overlay | WeightTable


def read_overlay(data: memoryview) -> AnyOverlay:
    """Raises ValueError."""
    if data[:8] == _KNOWN_MAGIC:
        known, rest = Known.read(data[8:])
        return replace(_read_exemplars(rest), known=known)
    return _read_exemplars(data) if data[:8] in (b"", _MAGIC) else WeightTable(data)


def _read_exemplars(data: memoryview) -> Overlay:
    if not data:
        return EMPTY
    sizes = np.frombuffer(data, "<u8", 3, 8).tolist()
    arrays, start = [], 32
    for kind, size in zip(_ARRAYS, sizes + sizes[2:] * 2, strict=True):
        arrays.append(np.frombuffer(data, kind, size, start))
        start += arrays[-1].nbytes
    return Overlay(*arrays)
