"""Verdicts on the duels of an RBF SVM, from sums over a few pivots and a bound on their error."""

from typing import NamedTuple

import torch
from torch import Tensor

from torchrs.ops import body


class Approximation(NamedTuple):
    """The machines of all pairs on one set of pivots. The first three fields have one dtype, and the rest float64.

    A pair's estimate at x is its intercept, plus its weights times exp(-gamma |x - pivot|^2), rounded as by
    `kernel_sum`. With z the nearest pivot and r = sqrt(gamma) |x - z|, its error is at most

        floor + residual min(sqrt(2) r (slope(z) + r), 1).
    """

    pivots: Tensor  # (pivots, features), at least one
    slopes: Tensor  # (pivots,)
    weights: Tensor  # (pairs, pivots)
    intercepts: Tensor  # (pairs,)
    residuals: Tensor  # (pairs,)
    floors: Tensor  # (pairs,)


class Verdicts(NamedTuple):
    """What an approximation says of some queries."""

    signs: Tensor  # (pairs, queries) int8, of the estimates that lie beyond their errors; 0 for the others
    leaders: Tensor  # (queries,) the first class that wins most duels by the estimates
    is_settled: Tensor  # (queries,) int8, 1 where the signs show that the leader beats all other classes


def pivot_sum(queries: Tensor, gamma: float, approximation: Approximation, classes: int) -> Verdicts:
    """Judge the duels of (queries, features), which have the pivots' dtype.

    The pairs are those of at most 128 classes, in LIBSVM's order.
    """
    verdicts = Verdicts(
        queries.new_empty(len(approximation.weights), len(queries), dtype=torch.int8),
        queries.new_empty(len(queries), dtype=torch.int64),
        queries.new_empty(len(queries), dtype=torch.int8),
    )
    if len(queries):
        contiguous = Approximation(*(field.contiguous() for field in approximation))
        body(__name__, queries.device).pivot_sum(queries.contiguous(), float(gamma), contiguous, classes, verdicts)
    return verdicts
