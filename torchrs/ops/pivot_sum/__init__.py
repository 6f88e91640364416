"""RBF sums over a few pivots, together with the distance to the nearest of them."""

import torch
from torch import Tensor

from torchrs.ops import body


def pivot_sum(queries: Tensor, pivots: Tensor, weights: Tensor, gamma: float) -> tuple[Tensor, Tensor]:
    """sums[o, q] = sum over p of weights[o, p] exp(-gamma |queries[q] - pivots[p]|^2), rounded as by `kernel_sum`.

    Args:
        queries: (queries, features), of the pivots' dtype.
        pivots: (pivots, features), at least one.
        weights: (outputs, pivots), of the pivots' dtype.

    Returns:
        (outputs, queries) float64 sums, and (queries,) squared distances to the nearest pivot.
    """
    sums = pivots.new_empty(len(weights), len(queries), dtype=torch.float64)
    nearest = pivots.new_empty(len(queries))
    if len(queries):
        body(__name__, pivots.device).pivot_sum(
            queries.contiguous(), pivots.contiguous(), weights.contiguous(), float(gamma), sums, nearest
        )
    return sums, nearest
