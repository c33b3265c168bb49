"""One owner's corrections, as they act on new mail: by nearest neighbour, on top of the site model.

Each exemplar is a labelled message, as the tokens that set it apart from that owner's ham. A new
message takes the side of the exemplar that it is most like, if it is like any. A sender's good mail
stands beside a junked message of theirs, and keeps the correction from reaching the rest.
"""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from filterd.classifier.features.hashing import GROUP_COUNT, GROUP_SHIFT, Group
from filterd.classifier.features.tokens import Tokens
from filterd.classifier.labels import Label
from filterd.classifier.model import Model
from filterd.classifier.table import Floats, Hashes

# The likeness, from 0 to 1, that an exemplar needs. Unrelated texts lie under 0.05, the numbers of
# a newsletter near 0.25, and one person's headers above 0.6.
SAME_SENDER, OTHER_SENDER, SAME_HEADERS = 0.1, 0.3, 0.5
# Two messages are of a kind if they are this much as alike as that sender's mail usually is.
SAME_KIND = 0.6
CLEARANCE = 0.2  # Of a sure margin: how far a label that nobody looked at moves mail onto its side.

_TEXT, _HEADERS, _WHOLE = range(3)  # The part of a message that an exemplar is matched by.
_GROUPS = (
    (Group.WORD, Group.SHAPE, Group.LINK, Group.SUBJECT, Group.STRUCTURE),
    (Group.ROUTE, Group.FIELD, Group.HABIT),
    (),
)
_PARTS = np.array([np.isin(np.arange(GROUP_COUNT), groups) for groups in _GROUPS])
_MAGIC = b"\xff\xff\xff\xff\0\0\0\2"  # No sorted table of format 1 starts so.
_EXEMPLAR = np.dtype(
    [
        ("key", "V16"),  # Of the labelled message that it speaks for.
        ("sender", "<i8"),  # For a whole message, the digest of its tokens.
        ("margin", "<f4"),  # What it moves mail to, in sure margins.
        ("own", "<f4"),  # The likeness that mail of its sender needs.
        ("stranger", "<f4"),
        ("part", "<u4"),
    ]
)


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

    def adjust(self, margin: float, model: Model, tokens: Tokens, sender: int) -> Adjustment:
        exemplars = self.exemplars
        stranger = np.inf if sender in self.correspondents else exemplars["stranger"]
        needed = np.where(exemplars["sender"] == (sender or -1), exemplars["own"], stranger)
        nearness = self.likeness(tokens) / needed
        nearness[exemplars["sender"] == tokens.digest] = np.inf
        if nearness[nearest := nearness.argmax()] < 1:
            return Adjustment()
        target = float(exemplars["margin"][nearest]) * model.sure_margin
        lift = target - margin if (target - margin) * target > 0 else 0.0
        return Adjustment(lift, bytes(exemplars["key"][nearest]), target > 0)

    def likeness(self, tokens: Tokens) -> Floats:
        """To each exemplar: the cosine, were this message's tokens as rare as the exemplar's."""
        starts = self.hashes.searchsorted(tokens.hashes)
        counts = self.hashes.searchsorted(tokens.hashes, "right") - starts
        found = np.repeat(starts - np.cumsum(counts) + counts, counts) + np.arange(counts.sum())
        shared = np.bincount(self.rows[found], self.weights[found], len(self.exemplars))
        sizes = _PARTS @ np.bincount(tokens.groups, minlength=GROUP_COUNT)
        likeness: Floats = shared / np.sqrt(np.maximum(sizes, 1))[self.exemplars["part"]]
        return likeness

    def to_bytes(self) -> bytes:
        arrays = self.exemplars, self.correspondents, self.hashes, self.weights, self.rows
        sizes = np.array([len(array) for array in arrays[:3]], "<u8")
        return (
            b"".join([_MAGIC, *(array.tobytes() for array in (sizes, *arrays))])
            if sizes[0]
            else b""
        )


class WeightTable(NamedTuple):
    """An overlay as format 1 stored it, in a state or an export: weights by sender and token."""

    data: memoryview

    def adjust(self, margin: float, model: Model, tokens: Tokens, sender: int) -> Adjustment:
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
    if not data:
        return EMPTY
    if data[:8] != _MAGIC:
        return WeightTable(data)
    sizes = np.frombuffer(data, "<u8", 3, 8).tolist()
    arrays, start = [], 32
    kinds: list[DTypeLike] = [_EXEMPLAR, "<i8", "<u4", "<f4", "<u4"]
    for kind, size in zip(kinds, sizes + sizes[2:] * 2, strict=True):
        arrays.append(np.frombuffer(data, kind, size, start))
        start += arrays[-1].nbytes
    return Overlay(*arrays)


class _Exemplar(NamedTuple):
    label: Label
    key: bytes = b""
    margin: float = 0.0
    own: float = SAME_SENDER
    stranger: float = np.inf
    part: int = _TEXT


class _Rarity:
    """How rare each token is in the owner's ham."""

    def __init__(self, ham: Sequence[Tokens]) -> None:
        every = np.concatenate([np.zeros(1, np.uint32), *(tokens.hashes for tokens in ham)])
        self._hashes, self._counts = np.unique(every, return_counts=True)
        self._size = len(ham)

    def overlay(self, exemplars: Sequence[_Exemplar], senders: Sequence[int] = ()) -> Overlay:
        table, parts = [], [(np.zeros(0, np.uint32), np.zeros(0), np.zeros(0))]
        for row, (label, key, margin, own, stranger, part) in enumerate(exemplars):
            hashes = label.tokens.hashes[_PARTS[part][label.tokens.hashes >> GROUP_SHIFT]]
            places = self._hashes.searchsorted(hashes).clip(max=len(self._hashes) - 1)
            seen = self._counts[places] * (self._hashes[places] == hashes)
            weights = np.log((self._size + 3) / (seen + 1)) ** 2
            mass = max(weights.sum(), 1e-9)
            sender = label.tokens.digest if part == _WHOLE else label.sender
            # A few common words are no mark by which to know a stranger's mail.
            table.append((key, sender, margin, own, stranger + 50 / mass, part))
            parts.append((hashes, weights * len(hashes) ** 0.5 / mass, np.full(len(hashes), row)))
        hashes, weights, rows = map(np.concatenate, zip(*parts, strict=True))
        order = hashes.argsort(kind="stable")
        return Overlay(
            np.array(table, _EXEMPLAR),
            np.array(sorted(senders), "<i8"),
            *(hashes[order], weights[order].astype("<f4"), rows[order].astype("<u4")),
        )

    def likeness(self, labels: Sequence[Label]) -> Floats:
        """Of each to each other; 0 to itself."""
        overlay = self.overlay([_Exemplar(label) for label in labels])
        table = np.array([overlay.likeness(label.tokens) for label in labels])
        return (table + table.T) / 2 * (1 - np.eye(len(labels)))


EMPTY = _Rarity([]).overlay([])


def fit_overlay(
    model: Model, labels: Sequence[Label], sent: Counter[tuple[int, bool]], ham: Sequence[Tokens]
) -> Overlay:
    """`sent` counts all the owner's labels by sender and class. `ham` shows what is ordinary."""
    labels = sorted(labels, key=lambda label: label.key)
    acts = sorted((label for label in labels if label.is_deliberate), key=lambda label: label.id)
    clear = CLEARANCE * model.sure_margin
    overruled = [  # A textbook model stays the textbook's for the site.
        label
        for label in labels
        if not label.is_deliberate
        and (label.owner or model.kind == "nbsvm")
        and model.margin(label.tokens) * _side(label) < clear
    ]
    if not acts and not overruled:
        return EMPTY
    # Whatever becomes of its kind, a label holds for that very message.
    exact = {label.tokens.digest: label for label in (*overruled, *acts)}
    exemplars = [
        _Exemplar(one, one.key, _side(one) * (one.is_deliberate or CLEARANCE), part=_WHOLE)
        for _, one in sorted(exact.items())
    ]
    rarity, corrected = _Rarity(ham), {label.sender for label in acts}
    by_sender = defaultdict(list)
    for label in labels:
        if label.sender in corrected and (label.is_deliberate or not label.spam):
            by_sender[label.sender].append(label)
    exemplars += [one for own in by_sender.values() for one in _corrections(own, rarity)]
    unopposed = [one for one in overruled if not sent[one.sender, not one.spam]]
    exemplars += _unlooked_at(unopposed, rarity, sent)
    return rarity.overlay(exemplars, [sender for sender, spam in sent if sender and not spam])


def _side(label: Label) -> int:
    return 1 if label.spam else -1


def _corrections(own: list[Label], rarity: _Rarity) -> Iterator[_Exemplar]:
    """Of one sender's mail. A person's latest act on each kind of it holds for that kind."""
    acts = sorted((n for n, one in enumerate(own) if one.is_deliberate), key=lambda n: own[n].id)
    junked = [own[act].key for act in acts if own[act].spam]
    ruling = {n: label for n, label in enumerate(own) if not label.is_deliberate}
    likeness = rarity.likeness(own) if 0 < len(junked) < len(own) else np.zeros((0, 0))
    for act in acts:
        if opposed := [n for n, label in ruling.items() if label.spam != own[act].spam]:
            ruling |= dict.fromkeys(_same_kind(likeness, act, opposed), own[act])
            # The rescue of any mail that a change of taste had junked takes all of it back.
            nearest = ruling[max(ruling, key=likeness[act].__getitem__)]
            followers = [n for n, label in ruling.items() if label is nearest]
            if nearest.spam and not own[act].spam and len(followers) > 1:
                ruling |= dict.fromkeys(followers, own[act])
        ruling[act] = own[act]
    is_unanimous = len({label.spam for label in ruling.values()}) == 1
    for n, label in enumerate(own):
        if (ruler := ruling[n]).is_deliberate:
            stranger = OTHER_SENDER if ruler is label and label.spam else np.inf
            yield _Exemplar(label, ruler.key, _side(ruler), stranger=stranger)
            if ruler is label and is_unanimous:  # People write of anything, but in the same way.
                yield _Exemplar(label, label.key, _side(label), SAME_HEADERS, part=_HEADERS)
        elif junked:
            yield _Exemplar(label, junked[-1], -CLEARANCE)


def _same_kind(likeness: Floats, act: int, others: list[int]) -> list[int]:
    """Which of `others` are of the kind of `act`: those like it, and those like most of these."""
    among = likeness[np.ix_(others, others)]
    usual = np.sort(among)[:, 3 * len(others) // 4] if len(others) > 1 else np.full(1, 0.4)
    needed = SAME_KIND * np.maximum(usual, 1.5 * SAME_SENDER)
    alike = likeness[act, others] >= needed
    if alike.sum() < min(len(others) / 5, 3):
        return []
    return list(itertools.compress(others, alike | (among[:, alike].mean(axis=1) >= 0.75 * needed)))


def _unlooked_at(
    labels: list[Label], rarity: _Rarity, sent: Counter[tuple[int, bool]]
) -> Iterator[_Exemplar]:
    """Of labels given in bulk, which the site model overrules. Spam needs a second label."""
    yield from (_Exemplar(one, one.key, -CLEARANCE) for one in labels if not one.spam)
    if spam := [label for label in labels if label.spam]:
        for label, likeness in zip(spam, rarity.likeness(spam), strict=True):
            if likeness.max() >= OTHER_SENDER:
                yield _Exemplar(label, label.key, CLEARANCE, stranger=OTHER_SENDER)
            if sent[label.sender, True] > 1:
                yield _Exemplar(label, label.key, CLEARANCE, SAME_HEADERS, part=_HEADERS)
