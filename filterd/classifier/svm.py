"""The `nbsvm` learner: three linear SVMs over Naive-Bayes-scaled tokens, averaged into one table.

One SVM over everything leans on whatever parts the classes most easily, usually the route, and
fails when that changes. Here the text, its opening and the header must each decide alone.
"""

import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_matrix
from sklearn.exceptions import ConvergenceWarning
from sklearn.svm import LinearSVC

from filterd.classifier.features.hashing import GROUP_COUNT, GROUP_SHIFT, Group
from filterd.classifier.model import Example, scaled_presence
from filterd.classifier.table import Floats, Mask, columns
from filterd.classifier.vocabulary import Vocabulary


class View(NamedTuple):
    """What one SVM sees, and how."""

    share: float  # Of the score.
    scales: dict[int, float]  # For each group of tokens.
    cost: float  # The SVM's C.
    rarity: float  # The power of a token's rarity in its scale.
    innocence: float  # The scale of tokens that point to ham: a spammer can add them at no cost.
    bayes: float  # How much of the plain Naive Bayes weight is added.


_TEXT_SCALES = {
    Group.WORD: 1,
    Group.STEM: 1.3,
    Group.SHAPE: 0.85,
    Group.LINK: 0.6,
    Group.SUBJECT: 0.7,
}
_OPENING_SCALES = {Group.OPENING: 1.5, Group.SUBJECT: 1}
_HEADER_SCALES = {
    Group.SENDER: 1,
    Group.RECIPIENT: 1.3,
    Group.ROUTE: 1.3,
    Group.FIELD: 0.55,
    Group.HABIT: 1.9,
    Group.STRUCTURE: 0.1,
    Group.FAILURE: 0.7,
    Group.APPEARANCE: 0.8,
}
TEXT = View(0.3, _TEXT_SCALES, cost=5, rarity=0.25, innocence=0.12, bayes=0.003)
OPENING = View(0.28, _OPENING_SCALES, cost=1, rarity=0.5, innocence=1, bayes=0.003)
HEADER = View(0.42, _HEADER_SCALES, cost=1, rarity=0.4, innocence=0.64, bayes=0)

_RATIO_POWER = 0.4
_PSEUDO_COUNT = 0.5
_FEW_EXAMPLES = 150  # With a class this small, a view discounts innocence only half as much.


class SvmFitter:
    """Holds the examples as matrices, so that fits on many subsets of them are cheap."""

    def __init__(
        self, examples: Sequence[Example], vocabulary: Vocabulary, smoothing: float
    ) -> None:
        self._spam = np.array([example.spam for example in examples])
        self._importance = np.array([example.weight for example in examples])
        self._smoothing = smoothing
        rows = [example.tokens.hashes for example in examples]
        self.hashes, places = columns(np.concatenate(rows))
        values = np.concatenate([scaled_presence(row).astype(np.float32) for row in rows])
        starts = np.cumsum([0, *map(len, rows)], dtype=np.int32)
        table = csr_matrix((values, places, starts), (len(rows), len(self.hashes)))
        allowed = vocabulary.allows(self.hashes)
        self._views = []
        for view in TEXT, OPENING, HEADER:
            by_group = np.array([view.scales.get(group, 0) for group in range(GROUP_COUNT)])
            scales = by_group[self.hashes >> GROUP_SHIFT] * allowed
            if len(seen := np.flatnonzero(scales)):
                self._views.append((view, seen, scales[seen], table[:, seen]))
        self._shares = sum(view.share for view, *_ in self._views)
        self.reads_headers = any(view is HEADER for view, *_ in self._views)

    def fit(self, rows: Mask) -> tuple[Floats, Floats, Floats]:
        """Fitted on `rows`: a weight for each of `hashes`, the bias, and every example's score.

        The last two are in two parts, for the body and for the header.
        """
        weights, bias, scores = np.zeros(len(self.hashes)), np.zeros(2), np.zeros((len(rows), 2))
        for view, seen, scales, matrix in self._views:
            own, intercept = self._fit_view(view, scales, matrix[rows], rows)
            share, part = view.share / self._shares, int(view is HEADER)
            weights[seen] += share * own
            bias[part] += share * intercept
            scores[:, part] += share * (matrix @ own.astype(np.float32))
        return weights, bias, scores + bias

    def _fit_view(
        self, view: View, scales: Floats, matrix: csr_matrix, rows: Mask
    ) -> tuple[Floats, float]:
        spam, importance = self._spam[rows], self._importance[rows]
        sizes = np.bincount(spam, importance)
        smaller = sizes.min()
        in_ham, in_spam = (
            _frequencies(matrix, [importance * ~spam, importance * spam]) / sizes[:, None]
        )
        # The smaller class sets the smoothing: absence from a few messages proves little.
        floor = _PSEUDO_COUNT * self._smoothing / smaller
        ratios = np.log((in_spam + floor) / (in_ham + floor))
        rarity = np.log(1 / ((in_ham + in_spam) / 2 + 0.01) + 0.2) / 3
        emphasis = scales * np.abs(ratios) ** _RATIO_POWER * rarity**view.rarity
        emphasis[ratios < 0] *= 1 - (1 - view.innocence) * smaller / (smaller + _FEW_EXAMPLES)
        matrix.data = emphasis[matrix.indices] * matrix.data
        balance = np.sqrt(smaller / sizes)[spam.astype(np.intp)]
        # Stopping early costs no accuracy, and bounds the time that wrong labels can take.
        svm = LinearSVC(C=view.cost, dual=True, tol=0.1, max_iter=40, random_state=0)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            svm.fit(matrix, spam, importance * balance)
        return svm.coef_[0] * emphasis + view.bayes * scales * ratios, float(svm.intercept_[0])


def _frequencies(matrix: csr_matrix, classes: list[Floats]) -> Floats:
    """For each class, given as row weights, how many of its rows have each column."""
    ones = np.ones(matrix.nnz, np.float32)
    presence = csr_matrix((ones, matrix.indices, matrix.indptr), matrix.shape)
    return np.array([presence.T @ rows.astype(np.float32) for rows in classes], np.float64)
