"""The bench's figures against scikit-learn's and SciPy's."""

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy.stats import pearsonr
from sklearn import metrics as reference
from sklearn.calibration import calibration_curve

from groundling.lab.benches import metrics
from groundling.lab.stats import agreement, auroc_difference, calibration_errors, estimate, resample

ROWS = st.lists(
    st.tuples(st.integers(0, 8), st.booleans(), st.integers(0, 3)), min_size=2, max_size=30
)


@given(ROWS)
def test_ranking_figures_agree_with_scikit_learn_with_ties_and_weights(rows):
    scores, wrong, weights = map(np.array, zip(*rows, strict=True))
    assume(weights[wrong].any() and weights[~wrong].any())
    ours = metrics.ranking(scores, wrong, weights[None].astype(float))
    trapezoid = metrics.ranking(scores, wrong, weights[None].astype(float), True)["pr_auc"]
    y, x = wrong.repeat(weights), scores.repeat(weights)
    precision, recall, _ = reference.precision_recall_curve(y, x)
    alarms, caught, _ = reference.roc_curve(y, x, drop_intermediate=False)
    assert ours["auroc"] == pytest.approx(reference.roc_auc_score(y, x))
    assert ours["pr_auc"] == pytest.approx(reference.average_precision_score(y, x))
    assert trapezoid == pytest.approx(reference.auc(recall, precision))
    assert ours["recall_at_10"] == pytest.approx(caught[alarms <= 0.1].max())
    f1 = 2 * precision * recall / np.maximum(precision + recall, 1e-12)
    assert ours["best_f1"] == pytest.approx(f1.max())


def test_correlation_and_calibration_agree_with_the_libraries():
    random = np.random.default_rng(0)
    risks, ones = random.random(500), np.ones((1, 500))
    wrong = random.random(500) < risks**2
    assert metrics.pearson(risks, wrong * 1.0, ones) == pytest.approx(pearsonr(risks, wrong)[0])
    rates, means = calibration_curve(wrong, risks, n_bins=10)
    bins = metrics.reliability(risks, wrong)
    assert np.allclose([[b["wrong"], b["risk"]] for b in bins], np.c_[rates, means])
    expected = np.average(abs(rates - means), weights=[b["of"] for b in bins])
    assert calibration_errors(risks, wrong, ones) == pytest.approx(expected)


def test_a_constant_score_has_no_correlation_and_covers_at_the_base_rate():
    scores, wrong = np.full(8, 0.3), np.arange(8) < 2
    assert np.isnan(metrics.pearson(scores, wrong * 1.0, np.ones((1, 8))))
    assert [at["accuracy"] for at in metrics.coverage(scores, wrong)] == pytest.approx([0.75] * 10)


def test_coverage_keeps_the_least_risky_first():
    curve = metrics.coverage(np.arange(10.0), np.arange(10) >= 5)
    assert [curve[i]["accuracy"] for i in (4, 7, 9)] == pytest.approx([1, 5 / 8, 0.5])


def test_copies_within_a_group_do_not_narrow_the_interval():
    random = np.random.default_rng(1)
    wrong = np.arange(60) % 2 == 0
    scores = random.normal(size=60) + wrong

    def interval(copies):
        x, y, groups = (np.repeat(each, copies) for each in (scores, wrong, np.arange(60)))
        drawn = resample(lambda weights: metrics.ranking(x, y, weights), groups)
        return estimate(drawn["auroc"])["interval"]

    assert interval(5) == interval(1)
    assert 0.15 < np.diff(interval(1))[0] < 0.35


def test_a_paired_difference_is_tighter_than_either_figure():
    random = np.random.default_rng(2)
    wrong = np.arange(200) % 2 == 0
    scores = random.normal(size=200) + wrong
    found = auroc_difference(scores + 0.1 * wrong, scores, wrong, np.arange(200))
    assert 0 < found["interval"][0] < found["value"] < found["interval"][1] < 0.04


def test_agreement_on_three_labels_is_krippendorffs():
    # Of 8 values (a: 3, b: 3, c: 2), 2 ordered pairs differ; by chance, 42 / 7 would.
    assert agreement(["aa", "bb", "cc", "ab"]) == pytest.approx((0.75, 1 - 2 / 6))
