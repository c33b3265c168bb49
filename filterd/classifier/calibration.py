"""From out-of-fold scores to a threshold, a probability and a view on which labels are wrong."""

import math

import numpy as np
from sklearn.linear_model import LogisticRegression

from filterd.classifier.table import Floats, Mask

_USUAL_LOSS = 0.001
_DOUBT_WAY = 0.8  # Of the way from the median of a label's class to that of the other.
_FEWEST_STRAYS = 2
_RIGHT_FOR_WRONG = 4  # A wrong label harms a fit more than a missing one.
# So few labels may all be slips. They may not cost more than this share of the catch.
_FEW_LABELS, _MOST_COST = 10, 0.02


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


def threshold(ham: Floats, spam: Floats, loss: float, cautious: bool) -> float:
    """The score that about `loss` of real ham will reach."""
    typical_ham, typical_spam = float(np.median(ham)), float(np.median(spam))
    span = max(typical_spam - typical_ham, 0.0)
    floor = _caution(typical_spam, min(len(ham), len(spam))) if cautious else 0.0
    floor -= 0.15 * span * max(math.log10(loss / _USUAL_LOSS), -0.5)

    ham = np.sort(ham)[::-1]
    wanted = _tail(ham, spam, loss)
    if len(ham) > 10 * _FEW_LABELS:
        affordable = float(np.quantile(spam, min((spam < floor).mean() + _MOST_COST, 1)))
        wanted = min(wanted, max(affordable, _tail(ham[_FEW_LABELS:], spam, loss)))
    return max(wanted + 1e-6, floor)


def _tail(ham: Floats, spam: Floats, loss: float) -> float:
    """`ham` is highest first. The very highest is passed over, since it may be a lone stray."""
    allowed = len(ham) * loss
    rank = min(max(int(allowed), 1), len(ham) - 1)
    seen = float(ham[rank])
    if allowed >= rank:
        return seen
    # Too few ham to see that far. Extend their tail as an exponential, but not deep into the spam.
    decay = _tail_shape(ham)[1]
    limit = float(np.quantile(spam, min(0.15, 3 / len(ham))))
    return max(seen, min(seen + decay * math.log((rank + 1) / allowed), limit))


def _tail_shape(scores: Floats) -> tuple[float, float]:
    """Where the top tenth starts, and the distance over which the tail thins by a factor of e."""
    lower, edge = np.quantile(scores, [0.6, 0.9])
    return float(edge), float(edge - lower) / math.log(4)


def _caution(typical_spam: float, smaller_class: int) -> float:
    """The lowest threshold allowed.

    Out-of-fold ham is like the ham that was learned. A first newsletter is not: it scores between
    the classes, the more so the less has been learned.
    """
    share = min(0.37 + 6 / smaller_class, 0.7)
    return min(max(share * typical_spam, 0.0), 0.27 + 60 / max(smaller_class, 430))


def log_odds(margins: Floats, spam: Mask, prior: float | None) -> tuple[float, float]:
    """The slope and offset that turn a margin into the log-odds of spam (Platt, 1999)."""
    spam_size, ham_size = int(spam.sum()), int((~spam).sum())
    targets = np.where(spam, (spam_size + 1) / (spam_size + 2), 1 / (ham_size + 2))
    curve = LogisticRegression(C=100).fit(
        np.tile(margins, 2)[:, None],
        np.repeat([True, False], len(spam)),
        sample_weight=np.concatenate([targets, 1 - targets]),
    )
    shift = math.log(prior / (1 - prior) * ham_size / spam_size) if prior else 0.0
    return max(float(curve.coef_[0, 0]), 0.01), float(curve.intercept_[0]) + shift
