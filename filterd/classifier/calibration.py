"""From out-of-fold scores to a threshold, a probability and a view on which labels are wrong."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression

from filterd.classifier.table import Floats, Mask

_USUAL_LOSS = 0.001
_DOUBT_WAY = 0.8  # Of the way from the median of a label's class to that of the other.
_FEWEST_STRAYS = 2
_RIGHT_FOR_WRONG = 4  # A wrong label harms a fit more than a missing one.
# So few labels may all be slips. They may not cost more than this share of the catch.
_FEW_LABELS, _MOST_COST = 10, 0.02
_EXTENSION_COST = 2.5  # Of the spam, as a share: this many in the number of ham.
_FREE_SHARE, _FREE_SHARE_ALONE = 0.007, 0.05  # Of the spam, left below a threshold.
_HEAVY_TAIL = 3  # The highest ham thin out this much more slowly than the upper middle.
# Floors, as shares of the typical spam's score: always; and more while a kind is unknown, if its
# sender is not signed and if it is. That fades by a factor of e with each _KNOWN senders.
_FLOOR, _ALONE_FLOOR, _CAUTION, _KNOWN = 0.08, 0.24, (0.32, 0.955), 15
_ALONE_MORE, _KNOWN_ALONE = 0.11, 150  # The body alone needs more room, and this many messages.


def doubtful(scores: Floats, spam: Mask, plausible: Mask) -> Mask:
    """Labels that are probably wrong; none unless their class shows that it holds wrong ones.

    The evidence is "ham" that scores like most spam. Without it a high score marks hard ham, which
    is the most worth learning. `plausible` is what the last look did not doubt.
    """
    doubted = np.zeros(len(spam), bool)
    for own, signed in (~spam, scores), (spam, -scores):
        home = np.median(signed[own & plausible])
        low, away = np.quantile(signed[~own & plausible], [0.25, 0.5])
        cut = home + _DOUBT_WAY * (away - home)
        strays = (signed[own] > max(low, cut)).sum()
        # Where the classes overlap widely, a score says little about a label.
        if low > home and _FEWEST_STRAYS <= strays < own.sum() / 2:
            doubted |= own & (
                signed > min(cut, _too_often_wrong(signed[own], signed[~own & plausible], cut))
            )
    return doubted


def _too_often_wrong(own: Floats, other: Floats, cut: float) -> float:
    """The score above which one label in four is wrong. Strays score as `other` does."""
    strays = (own > cut).sum() / (other > cut).mean()
    highest = np.sort(own)[::-1]
    wrong_above = strays * (1 - np.sort(other).searchsorted(highest) / len(other))
    return float(highest[np.argmax(_RIGHT_FOR_WRONG * wrong_above - np.arange(len(own)))])


def threshold(ham: Floats, spam: Floats, loss: float, all_ham: int, free: float | None) -> float:
    """The score that about `loss` of real ham of this kind will reach.

    Above `free`, the few highest ham may cost little of the catch.
    """
    if not len(ham):
        return -math.inf
    ham = np.sort(ham)[::-1]
    limit = float(np.quantile(spam, min(0.15, _EXTENSION_COST / all_ham)))
    wanted = _tail(ham, limit, loss)
    if free is not None and all_ham > 10 * _FEW_LABELS:
        affordable = float(np.quantile(spam, min((spam < free).mean() + _MOST_COST, 1)))
        rest = ham[min(_FEW_LABELS, len(ham) // 2) :]
        wanted = min(wanted, max(affordable, _tail(rest, limit, loss)))
    return wanted + 1e-6


def _tail(ham: Floats, limit: float, loss: float) -> float:
    """`ham` is highest first. The mean of three neighbours moves less with the draw of folds."""
    allowed = len(ham) * loss
    rank = min(max(int(allowed), 1), len(ham) - 1)
    seen = float(ham[max(rank - 1, 0) : rank + 2].mean())
    if allowed >= rank:
        return seen
    # Too few ham to see that far. Extend their tail as an exponential, but not deep into the spam.
    lower, edge = np.quantile(ham, [0.6, 0.9])
    decay = _HEAVY_TAIL * float(edge - lower) / math.log(4)
    return max(seen, min(seen + decay * math.log((rank + 1) / allowed), limit))


def one_threshold(scores: Floats, spam: Mask, loss: float) -> float:
    """For texts that have no header, and so no kind."""
    ham = scores[~spam]
    floor = _leeway(ham, scores[spam], loss)
    return max(threshold(ham, scores[spam], loss, len(ham), floor), floor)


def for_each_kind(
    scores: Floats,
    spam: Mask,
    kinds: NDArray[np.intp],
    senders: Sequence[int],
    loss: float,
    alone: bool,
) -> list[tuple[float, float]]:
    """If not signed, and if signed. `senders` counts those of ham; `alone` is for the body alone.

    Held-out ham is like the ham that was learned, and a first newsletter is not. So the fewer
    senders of a kind are known, the nearer to typical spam its threshold stays, or beyond it.
    """
    of_ham, of_spam, table = scores[~spam] + _ALONE_MORE * alone, scores[spam], []
    typical = max(float(np.median(of_spam)), 0.0)
    least = typical * (_ALONE_FLOOR if alone else _FLOOR) + _leeway(of_ham, of_spam, loss)
    free = None if alone else least + typical * _CAUTION[0]
    for kind, count in enumerate(senders):
        ham = of_ham[kinds[~spam] == kind]
        needed = threshold(ham, of_spam, loss, len(of_ham), free)
        if len(of_spam) >= 1000:  # Where the classes lie far apart, caution is cheap.
            like = of_spam if alone else of_spam[kinds[spam] == kind]
            share = (_FREE_SHARE_ALONE if alone else _FREE_SHARE) * min(_USUAL_LOSS / loss, 1)
            needed = max(needed, float(np.quantile(like if len(like) >= 50 else of_spam, share)))
        unknown = math.exp(-min(count / _KNOWN, len(ham) / _KNOWN_ALONE if alone else math.inf))
        unsigned, signed = (least + typical * caution * unknown for caution in _CAUTION)
        table.append((max(needed, unsigned), max(needed, signed)))
    return table


def _leeway(ham: Floats, spam: Floats, loss: float) -> float:
    """How the setting moves a floor."""
    span = max(float(np.median(spam) - np.median(ham)), 0.0)
    return -0.15 * span * max(math.log10(loss / _USUAL_LOSS), -0.5)


def log_odds(margins: Floats, spam: Mask, prior: float | None) -> tuple[float, float]:
    """The slope and offset that turn a margin into the log-odds of spam (Platt, 1999)."""
    spam_size, ham_size = int(spam.sum()), int((~spam).sum())
    targets = np.where(spam, (spam_size + 1) / (spam_size + 2), 1 / (ham_size + 2))
    # The factor weakens the penalty, whose own parameter has a new name from scikit-learn 1.10.
    curve = LogisticRegression(solver="lbfgs").fit(
        np.tile(margins, 2)[:, None],
        np.repeat([True, False], len(spam)),
        sample_weight=100 * np.concatenate([targets, 1 - targets]),
    )
    shift = math.log(prior / (1 - prior) * ham_size / spam_size) if prior else 0.0
    return max(float(curve.coef_[0, 0]), 0.01), float(curve.intercept_[0]) + shift
