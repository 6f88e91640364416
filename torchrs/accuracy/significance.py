"""How sure an accuracy is, and whether two classifiers really differ."""

import numpy as np
from scipy.special import stdtr, stdtrit


def _variance_of_mean(values: np.ndarray, weights: np.ndarray, groups: np.ndarray) -> tuple[float, float, int]:
    """The weighted mean, its variance if whole groups are the independent draws, and the number of groups."""
    shares = weights / weights.sum()
    mean = float(shares @ values)
    _, numbers = np.unique(groups, return_inverse=True)
    residuals = np.bincount(numbers, shares * (values - mean))
    count = len(residuals)
    return mean, float(residuals @ residuals) * count / max(count - 1, 1), count


def accuracy_interval(hits: np.ndarray, weights: np.ndarray, groups: np.ndarray) -> tuple[float, float]:
    """The 95% interval of a weighted accuracy on samples that come in groups, such as polygons.

    It is Wilson's, for as many independent samples as would give the variance between the groups. A hit may also
    be partial, between 0 and 1.
    """
    accuracy, variance, count = _variance_of_mean(hits, weights, groups)
    if count < 2:
        return 0.0, 1.0
    # Groups that are all alike, as when none has an error, show no variance. Each then counts as one sample.
    size = min(accuracy * (1 - accuracy) / variance, len(hits)) if variance > 1e-12 else count
    # The variance is known only as well as there are groups with errors, or with hits. To those is added one more
    # observation, which says that each group is one sample.
    witnesses = min(len(np.unique(groups[hits > 0])), len(np.unique(groups[hits < 1])))
    size = (witnesses + 1) / (witnesses / size + 1 / count)
    spread = stdtrit(count - 1, 0.975) ** 2 / size
    middle = (accuracy + spread / 2) / (1 + spread)
    margin = np.sqrt(spread * accuracy * (1 - accuracy) + spread**2 / 4) / (1 + spread)
    return float(max(middle - margin, 0)), float(min(middle + margin, 1))


def grouped_p_value(first: np.ndarray, second: np.ndarray, weights: np.ndarray, groups: np.ndarray) -> float:
    """The two-sided p-value of the difference between two weighted accuracies, from the same samples' hits."""
    difference, variance, count = _variance_of_mean(first.astype(float) - second, weights, groups)
    if count < 2 or not difference:
        return 1.0
    return float(2 * stdtr(count - 1, -abs(difference) / np.sqrt(max(variance, 1e-24))))
