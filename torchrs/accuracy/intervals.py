"""95% intervals from a stratified sample that hold where a count is small or 0.

An interval of 1.96 standard errors has no width when a stratum shows no error, though one unlucky point in a large
stratum may stand for more ground than a rare class has.
"""

from typing import NamedTuple

import numpy as np

_TAIL = 0.025


class Interval(NamedTuple):
    estimate: float
    low: float
    high: float

    @property
    def limits(self) -> np.ndarray:
        return np.array([self.low, self.high])

    @property
    def below(self) -> float:
        return self.estimate - self.low

    @property
    def above(self) -> float:
        return self.high - self.estimate


def area_of_hits(areas: np.ndarray, hits: np.ndarray, points: np.ndarray) -> Interval:
    """The area that some points stand for, from the (strata,) areas, counts of those points and counts of all points.

    For one stratum this is Clopper and Pearson's interval. For several, each limit supposes one more point in the
    stratum where it would move the estimate most, as Fay and Feuer's interval for weighted rates does.
    """
    total = areas.sum()
    if total == 0:
        return Interval(0, 0, 0)
    weights = areas / total
    estimate = areas @ (hits / points)
    low = total * (1 - _highest_share(weights, points - hits, points)) if hits.any() else 0
    high = total * _highest_share(weights, hits, points)
    return Interval(estimate, min(low, estimate), max(high, estimate))


def _highest_share(weights: np.ndarray, hits: np.ndarray, points: np.ndarray) -> float:
    """The upper limit of a weighted mean of shares. Each has a beta distribution, and the mean is given one too."""
    # SciPy takes as long to import as all the rest of `assess`.
    from scipy.special import betaincinv

    if (hits == points).all():
        return 1
    gains = weights * (1 - hits / points) / (points + 1)
    extra = np.arange(len(weights)) == gains.argmax()
    sizes = points + extra
    shares = (hits + extra) / sizes
    mean = weights @ shares
    variance = weights**2 @ (shares * (1 - shares) / (sizes + 1))
    size = mean * (1 - mean) / variance - 1
    return float(betaincinv(mean * size, (1 - mean) * size, 1 - _TAIL))


def sum_of(first: Interval, second: Interval) -> Interval:
    """The sum of independent estimates. On each side, their distances to the limits add as standard errors do."""
    estimate = first.estimate + second.estimate
    below = np.hypot(first.below, second.below)
    above = np.hypot(first.above, second.above)
    return Interval(estimate, estimate - below, estimate + above)


def share_of(part: Interval, rest: Interval) -> Interval:
    """part / (part + rest), for independent estimates that are not both 0."""
    estimate = part.estimate / (part.estimate + rest.estimate)
    low = _lowest_share(part, rest)
    high = 1 - _lowest_share(rest, part)
    return Interval(estimate, min(low, estimate), max(high, estimate))


def _lowest_share(part: Interval, rest: Interval) -> float:
    """The share s at which the lower limit of (1 - s) part - s rest, found as in `sum_of`, is 0."""
    if part.low == 0:
        return 0
    # The odds s / (1 - s) are a root of a quadratic.
    constant = part.estimate**2 - part.below**2
    product = part.estimate * rest.estimate
    leading = rest.estimate**2 - rest.above**2
    return constant / (constant + product + np.sqrt(max(product**2 - leading * constant, 0)))
