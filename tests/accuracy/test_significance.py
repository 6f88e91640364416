import numpy as np
import pytest
from scipy import stats

from torchrs.accuracy.significance import accuracy_interval, grouped_p_value

RUNS = 1000


def polygons(random, count, accuracy, likeness):
    """Hits in polygons of uneven sizes, and their groups. `likeness` is the correlation of hits within one."""
    groups = np.repeat(np.arange(count), random.integers(10, 60, count))
    concentration = 1 / likeness - 1
    rates = random.beta(accuracy * concentration, (1 - accuracy) * concentration, count)
    return random.random(len(groups)) < rates[groups], groups


@pytest.mark.parametrize("likeness", [0.01, 0.3, 0.8])
@pytest.mark.parametrize("accuracy", [0.6, 0.9])
@pytest.mark.parametrize("count", [6, 15, 60])
def test_the_interval_holds_the_truth(count, accuracy, likeness):
    random = np.random.default_rng(0)
    intervals = []
    for _ in range(RUNS):
        hits, groups = polygons(random, count, accuracy, likeness)
        intervals.append(accuracy_interval(hits, 1.0 + groups % 2, groups))
    low, high = np.array(intervals).T
    assert np.mean((low <= accuracy) & (accuracy <= high)) >= 0.92
    deviation = np.sqrt(accuracy * (1 - accuracy) * (likeness + 1 / 35) / count)
    assert np.median(high - low) < 12 * deviation


@pytest.mark.parametrize("right", [0, 700, 990, 1000])
def test_independent_samples_get_wilsons_interval(right):
    found = accuracy_interval(np.arange(1000) < right, np.ones(1000), np.arange(1000))
    np.testing.assert_allclose(found, stats.binomtest(right, 1000).proportion_ci(method="wilson"), atol=2e-4)


def test_one_group_says_nothing():
    hits = np.arange(50) < 40
    assert accuracy_interval(hits, np.ones(50), np.zeros(50)) == (0, 1)
    assert grouped_p_value(hits, ~hits, np.ones(50), np.zeros(50)) == 1


def test_equal_groups_get_the_paired_t_test_of_their_means():
    first, second = np.random.default_rng(0).random((2, 12, 20)) < [[[0.8]], [[0.7]]]
    found = grouped_p_value(first.ravel(), second.ravel(), np.ones(240), np.arange(240) // 20)
    assert found == pytest.approx(stats.ttest_rel(first.mean(1), second.mean(1)).pvalue)


def test_hits_may_be_numbers_and_partial():
    hits, groups = polygons(np.random.default_rng(0), 15, 0.8, 0.3)
    weights = np.ones(len(hits))
    assert accuracy_interval(hits.astype(float), weights, groups) == accuracy_interval(hits, weights, groups)
    low, high = accuracy_interval(0.75 * hits, weights, groups)
    assert 0 < low < 0.75 * hits.mean() < high < 1
