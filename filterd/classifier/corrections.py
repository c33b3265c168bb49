"""Fitting an overlay: which of an owner's labels become exemplars, and how far each reaches."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from filterd.classifier.features.hashing import GROUP_SHIFT, Group, pack
from filterd.classifier.features.tokens import Tokens
from filterd.classifier.labels import Label
from filterd.classifier.model import Model
from filterd.classifier.overlay import EMPTY, EXEMPLAR, HEADERS, PARTS, TEXT, WHOLE, Overlay
from filterd.classifier.table import Floats

# The likeness, from 0 to 1, that an exemplar needs. Unrelated texts lie under 0.05, the numbers of
# a newsletter near 0.25, and one person's headers above 0.6.
SAME_SENDER, OTHER_SENDER, SAME_HEADERS = 0.1, 0.3, 0.5
# Two messages are of a kind if they are this much as alike as that sender's mail usually is.
SAME_KIND = 0.6
CLEARANCE = 0.2  # Of a sure margin: how far a label that nobody looked at moves mail onto its side.
_BULK_FIELDS = [
    (Group.FIELD, f"has:{name}") for name in ("list-id", "list-unsubscribe", "precedence")
]
_BULK_MARKS = np.frombuffer(pack([*_BULK_FIELDS, (Group.WORD, "unsubscribe")]), "<u4")


class _Exemplar(NamedTuple):
    label: Label
    key: bytes = b""
    margin: float = 0.0
    own: float = SAME_SENDER
    stranger: float = np.inf
    part: int = TEXT


class _Rarity:
    """How rare each token is in the owner's ham."""

    def __init__(self, ham: Sequence[Tokens]) -> None:
        every = np.concatenate([np.zeros(1, np.uint32), *(tokens.hashes for tokens in ham)])
        self._hashes, self._counts = np.unique(every, return_counts=True)
        self._size = len(ham)

    def overlay(self, exemplars: Sequence[_Exemplar], senders: Sequence[int] = ()) -> Overlay:
        table, parts = [], [(np.zeros(0, np.uint32), np.zeros(0), np.zeros(0))]
        for row, (label, key, margin, own, stranger, part) in enumerate(exemplars):
            hashes = label.tokens.hashes[PARTS[part][label.tokens.hashes >> GROUP_SHIFT]]
            places = self._hashes.searchsorted(hashes).clip(max=len(self._hashes) - 1)
            seen = self._counts[places] * (self._hashes[places] == hashes)
            weights = np.log((self._size + 3) / (seen + 1)) ** 2
            mass = max(weights.sum(), 1e-9)
            sender = label.tokens.digest if part == WHOLE else label.sender
            # A few common words are no mark by which to know a stranger's mail.
            table.append((key, sender, margin, own, stranger + 50 / mass, part))
            parts.append((hashes, weights * len(hashes) ** 0.5 / mass, np.full(len(hashes), row)))
        hashes, weights, rows = map(np.concatenate, zip(*parts, strict=True))
        order = hashes.argsort(kind="stable")
        return Overlay(
            np.array(table, EXEMPLAR),
            np.array(sorted(senders), "<i8"),
            *(hashes[order], weights[order].astype("<f4"), rows[order].astype("<u4")),
        )

    def likeness(self, labels: Sequence[Label]) -> Floats:
        """Of each to each other; 0 to itself."""
        overlay = self.overlay([_Exemplar(label) for label in labels])
        table = np.array([overlay.likeness(label.tokens) for label in labels])
        return (table + table.T) / 2 * (1 - np.eye(len(labels)))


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
        _Exemplar(one, one.key, _side(one) * (one.is_deliberate or CLEARANCE), part=WHOLE)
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
    """Of one sender's mail."""
    junked = [label for label in sorted(own, key=lambda one: one.id) if label.spam]
    likeness = rarity.likeness(own) if 0 < len(junked) < len(own) else np.zeros((0, 0))
    ruling = _rulings(own, likeness)
    kept = [n for n, ruler in ruling.items() if not ruler.spam]
    if not 0 < len(kept) < len(own):
        for n, label in enumerate(own):
            if (ruler := ruling[n]).is_deliberate:
                stranger = OTHER_SENDER if ruler is label and label.spam else np.inf
                yield _Exemplar(label, ruler.key, _side(ruler), stranger=stranger)
            if label.is_deliberate:  # People write of anything, but always in the same way.
                yield _Exemplar(label, ruler.key, _side(ruler), SAME_HEADERS, part=HEADERS)
        return
    # The sender has mail of both kinds. If a junked message stands alone, what the good mail has
    # too, such as a footer, is no mark of it; and mail must be well like the good to pass for it.
    is_alone = all(label.spam for n, label in enumerate(own) if n not in kept)
    hashes, counts = np.unique(
        np.concatenate([own[n].tokens.hashes for n in kept]), return_counts=True
    )
    common = hashes[(counts >= len(kept) / 2) & is_alone]
    usual = dict(zip(kept, _usual(likeness, kept) * is_alone, strict=True))
    for n, label in enumerate(own):
        if (ruler := ruling[n]).spam:
            marks = ~np.isin(label.tokens.hashes, common)
            apart = label._replace(
                tokens=Tokens(label.tokens.hashes[marks], label.tokens.counts[marks])
            )
            yield _Exemplar(
                apart, ruler.key, 1.0, stranger=OTHER_SENDER if ruler is label else np.inf
            )
        else:
            key, margin = (ruler.key, -1.0) if ruler.is_deliberate else (junked[-1].key, -CLEARANCE)
            yield _Exemplar(label, key, margin, max(SAME_SENDER, 0.4 * usual[n]))


def _rulings(own: list[Label], likeness: Floats) -> dict[int, Label]:
    """For each message, the label that holds: a person's latest act on mail of its kind."""
    ruling = {n: label for n, label in enumerate(own) if not label.is_deliberate}
    has_ordinary = bool(ruling)
    for act in sorted(set(range(len(own))) - set(ruling), key=lambda n: own[n].id):
        if opposed := [n for n, ruler in ruling.items() if ruler.spam != own[act].spam]:
            nearest = max(ruling, key=likeness[act].__getitem__)
            followers = [n for n, ruler in ruling.items() if ruler is ruling[nearest]]
            # The rescue of any mail that a change of taste had junked takes all of it back.
            turned = followers if nearest in opposed and not own[act].spam and followers[1:] else []
            # Beside a sender's ordinary mail, an act may have singled out its own kind already.
            least = SAME_KIND * likeness[act, nearest] * has_ordinary
            is_letter = (
                bool(own[act].spam) and not np.isin(_BULK_MARKS, own[act].tokens.hashes).any()
            )
            kind = _same_kind(likeness, act, opposed, is_letter)
            turned += [n for n in kind if not own[n].is_deliberate or likeness[act, n] >= least]
            ruling |= dict.fromkeys(turned, own[act])
        ruling[act] = own[act]
    return ruling


def _usual(likeness: Floats, some: list[int]) -> Floats:
    """How like each of these is to its second nearest: the nearest may be a mere copy."""
    among = np.sort(likeness[np.ix_(some, some)])
    return among[:, -min(2, len(some) - 1)] if len(some) > 1 else np.full(1, 0.4)


def _same_kind(likeness: Floats, act: int, others: list[int], is_letter: bool) -> list[int]:
    """Which of `others` are of the kind of `act`: if a few are like it, all that they lead to."""
    among, to_act = likeness[np.ix_(others, others)], likeness[act, others]
    near = _usual(likeness, others)
    typical = np.minimum(near, np.sort(among)[:, 3 * len(others) // 4]) if others[1:] else near
    # A greeting and a signature make a hacked account's mail somewhat like its owner's.
    least = OTHER_SENDER if is_letter else SAME_KIND * SAME_SENDER
    if (to_act >= np.maximum(SAME_KIND * typical, least)).sum() < min(len(others) / 5, 3):
        return []
    needed = SAME_KIND * np.maximum(near, SAME_SENDER)
    kind = (to_act >= needed) | (to_act == to_act.max())
    while (joining := ~kind & (among[:, kind].max(axis=1) >= needed)).any():
        kind |= joining
    return list(itertools.compress(others, kind))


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
                yield _Exemplar(label, label.key, CLEARANCE, SAME_HEADERS, part=HEADERS)
