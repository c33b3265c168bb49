import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest
from sklearn import metrics

from filterd.evaluation.figures import Confusion, percent, proportion, roc_complement

MARGINS = st.lists(st.integers(-4, 4).map(float), min_size=1, max_size=12)


def test_rates_equal_scikit_learns():
    truths, verdicts = np.random.default_rng(0).random((2, 200)) < [[0.3], [0.45]]
    ours = Confusion.count(truths.tolist(), verdicts.tolist())
    assert [[ours.tn, ours.fp], [ours.fn, ours.tp]] == metrics.confusion_matrix(
        truths, verdicts
    ).tolist()
    for name in "accuracy", "precision", "recall", "f1":
        expected = getattr(metrics, f"{name}_score")(truths, verdicts)
        assert getattr(ours, name) == pytest.approx(expected)


def test_a_class_that_was_not_tested_has_no_error_rate():
    only_ham = Confusion(tp=0, fp=0, tn=3, fn=0)
    assert (only_ham.spam_missed, only_ham.precision, only_ham.ham_lost.value) == (None, 0, 0)


@pytest.mark.parametrize(("hits", "total"), [(0, 830), (1, 830), (15, 379), (5, 5)])
def test_intervals_are_exact_binomial_ones(hits, total):
    ours = proportion(hits, total)
    assert (ours.low, ours.high) == pytest.approx(tuple(binomtest(hits, total).proportion_ci()))


@given(MARGINS, MARGINS)
def test_roc_area_equals_scikit_learns_with_ties(ham, spam):
    ours = roc_complement(np.array(ham), np.array(spam))
    area = metrics.roc_auc_score([0] * len(ham) + [1] * len(spam), ham + spam)
    assert ours.value == pytest.approx(1 - area)
    assert 0 <= ours.low <= ours.value <= ours.high <= 1
    assert ours.low < ours.high


def test_the_roc_interval_holds_the_truth_about_95_times_in_100():
    dice = np.random.default_rng(0)
    truth = 0.07865  # Two unit normals, 2 apart.
    found = [roc_complement(dice.normal(0, 1, 150), dice.normal(2, 1, 80)) for _ in range(1000)]
    assert 930 <= sum(one.low <= truth <= one.high for one in found) <= 970


def test_a_tiny_rate_does_not_print_as_none():
    assert list(map(percent, [0, 0.9883, 0.00015, 0.0000031])) == [
        "0.00%", "98.83%", "0.015%", "0.00031%",
    ]  # fmt: skip
