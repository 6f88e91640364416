"""Scores of families of discrete features within each class, without ever holding all their tables of counts.

A family is a row of feature positions: a child, then its parents, then -1 as padding.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from torchrs.ops import body


class States(NamedTuple):
    """Discretised samples, sorted by class."""

    values: Tensor  # (features, samples) int32, contiguous
    bounds: Tensor  # (classes + 1,) int64, rising from 0; class c owns samples bounds[c] to bounds[c + 1]
    sizes: Tensor  # (features,) int64, above each feature's highest state


def sums_of_n_log_n(states: States, pairs: Tensor, most_cells: int) -> Tensor:
    """(classes, pairs) float64 sums of n log n, where n counts a class's samples with one combination of states.

    Args:
        pairs: (pairs, 2) int64 features.
        most_cells: at least the product of the sizes of any pair.
    """
    out = pairs.new_empty(len(states.bounds) - 1, len(pairs), dtype=torch.float64)
    if out.numel():
        body(__name__, pairs.device).sums_of_n_log_n(states, pairs.contiguous(), most_cells, out)
    return out


def log_evidence(states: States, families: Tensor, marginals: Tensor, strength: float, most_cells: int) -> Tensor:
    """(classes, families) float64 log chances of a class's child states, given those of the parents.

    The prior is Dirichlet. A combination of states counts for `strength` times the product of their marginals.

    Args:
        families: (classes, families, slots) int64; or (1, families, slots) for all classes. One that is all padding
            gets -inf.
        marginals: (classes, features, states) float64, above 0 for the states that occur.
        most_cells: at least the product of the sizes of any family.
    """
    out = marginals.new_empty(len(marginals), families.shape[1])
    if out.numel():
        compute = body(__name__, out.device).log_evidence
        compute(states, families.contiguous(), marginals.contiguous(), strength, most_cells, out)
    return out
