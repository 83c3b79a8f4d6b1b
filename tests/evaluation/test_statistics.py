import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import precision_recall_fscore_support

from mmpretrain_mambacnn.evaluation.predictions import Predictions
from mmpretrain_mambacnn.evaluation.statistics import (
    adjust_p_values,
    compute_mcnemar_p_value,
    estimate_score,
)


def create_predictions(is_correct, group_size=1):
    indices = np.arange(len(is_correct))
    probabilities = np.eye(2)[1 - np.asarray(is_correct, int)]
    return Predictions(0 * indices, probabilities, indices // group_size)


@pytest.mark.parametrize("group_size", [1, 4])
def test_interval_width_follows_the_group_count(group_size):
    estimate = estimate_score([create_predictions(np.arange(400) // 4 % 2, group_size)])
    expected = 2 * 1.96 * 50 / (400 / group_size) ** 0.5
    assert estimate.high - estimate.low == pytest.approx(expected, rel=0.1)


def test_interval_of_several_seeds_resamples_their_mean():
    is_correct = np.arange(100) % 2
    estimate = estimate_score([create_predictions(is_correct), create_predictions(1 - is_correct)])
    assert (estimate.low, estimate.mean, estimate.high) == pytest.approx((50, 50, 50))


@pytest.mark.parametrize(("index", "name"), [(0, "precision"), (1, "recall"), (2, "f1")])
def test_resampled_scores_match_sklearn(index, name):
    rng = np.random.default_rng(0)
    labels, predicted = rng.integers(4, size=200), rng.integers(5, size=200)
    predictions = Predictions(labels, np.eye(5)[predicted], ["one group"] * 200)
    expected = 100 * precision_recall_fscore_support(labels, predicted, labels=range(4))[index]
    assert estimate_score([predictions], f"macro_{name}").low == pytest.approx(expected.mean())
    assert estimate_score([predictions], name, 2).high == pytest.approx(expected[2])
    assert estimate_score([predictions], name, 4) is None


def test_interval_matches_scipy_for_independent_images():
    is_correct = np.random.default_rng(0).random(500) < 0.9
    expected = stats.bootstrap([100 * is_correct], np.mean, method="percentile", rng=0)
    estimate = estimate_score([create_predictions(is_correct)])
    assert (estimate.low, estimate.high) == pytest.approx(expected.confidence_interval, abs=0.41)


@pytest.mark.parametrize(("wins", "losses"), [(0, 0), (1, 0), (5, 5), (12, 3), (40, 71)])
@pytest.mark.parametrize("group_size", [1, 4])
def test_p_value_is_the_exact_mcnemar_test_of_whole_groups(wins, losses, group_size):
    outcomes = np.repeat([(1, 0), (0, 1), (1, 1)], group_size * np.array([wins, losses, 20]), 0)
    first, second = (create_predictions(column, group_size) for column in outcomes.T)
    expected = stats.binomtest(wins, wins + losses).pvalue if wins + losses else 1
    assert compute_mcnemar_p_value([first], [second]) == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(3))
def test_p_value_matches_an_exhaustive_permutation_test(seed):
    rng = np.random.default_rng(seed)
    outcomes = rng.random((3, 40)) < [[0.8], [0.8], [0.5]]
    seeds = [create_predictions(row, 4) for row in outcomes]
    differences = (outcomes[0] * 1 + outcomes[1] - 2 * outcomes[2]).reshape(10, 4).sum(1)
    expected = stats.permutation_test([differences], np.sum, permutation_type="samples").pvalue
    assert compute_mcnemar_p_value(seeds[:2], seeds[2:]) == pytest.approx(expected)


def test_holm_correction_is_monotonic_and_capped():
    actual = adjust_p_values([0.04, 0.01, 0.011, 0.6, 0.9])
    assert actual == pytest.approx([0.12, 0.05, 0.05, 1, 1])
    assert adjust_p_values([]) == []
