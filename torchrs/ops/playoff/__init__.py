"""The class that beats all others in an RBF SVM, by playing only those of its duels that have no sure verdict.

The leader is the first contender. A contender that is beaten gives way to the class that beat it. A duel needs only
the support vectors of its own machine, which are a small share of all.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from torchrs.ops import body
from torchrs.ops.pivot_sum import Verdicts

# The support vectors in a block, which is a whole number of pairs of a CPU's vectors.
BLOCK_SLOTS = 32


class PairMachines(NamedTuple):
    """The machines of all pairs, in LIBSVM's order. Each has its own copy of its support vectors, in whole blocks.

    A duel is too close to call if its value is no further from 0 than `least_error` plus, for each of its terms
    weight exp(-t), the term's size times (`relative_error` + `error_growth` t).
    """

    starts: Tensor  # (pairs + 1,) int32, where each machine's blocks begin
    blocks: Tensor  # (blocks, features + 1, BLOCK_SLOTS); after the features comes the weight, which is 0 for padding
    intercepts: Tensor  # (pairs,) float64
    least_error: float
    relative_error: float
    error_growth: float


def playoff(queries: Tensor, gamma: float, machines: PairMachines, classes: int, verdicts: Verdicts) -> Tensor:
    """(queries,) the class that surely beats all others, or -1 where none is found.

    Terms are computed in the blocks' dtype, and no more than two are added before they join a float64 sum.

    Args:
        queries: (queries, features), of the blocks' dtype.
        verdicts: contiguous. The sign of each duel that is played goes into them.
    """
    winners = queries.new_empty(len(queries), dtype=torch.int64)
    if len(queries):
        body(__name__, queries.device).playoff(queries.contiguous(), float(gamma), machines, classes, verdicts, winners)
    return winners
