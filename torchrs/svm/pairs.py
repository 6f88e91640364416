"""The machine of each pair of classes on its own, with only the support vectors that have a weight in it."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from torchrs.ops.expansion import KernelExpansion, rounding_error
from torchrs.ops.playoff import BLOCK_SLOTS, PairMachines
from torchrs.svm.multiclass import class_pairs

# This factor on a bound covers the rounding of the bound itself, and of the comparison with it.
SAFETY = 1.001
# A float64 model is screened in float32 if that rounds none of its decision values by more than this.
_MOST_ROUNDING = 0.25
# Nor may `shift` exceed this, because it is of first order and `SAFETY` must cover the rest.
_LARGEST_SHIFT = 2.0**-11
# The exponential of a kernel gives no less than 2 ** -100.
_LEAST_KERNEL = 2.0**-98


class Pairs(NamedTuple):
    """f[pair](x) = intercepts[pair] + sum over t of weights[pair, t] K(x, table[rows[pair, t]]).

    The full vote computes it in the table's dtype, and the screen in `dtype`.
    """

    table: Tensor  # (vectors, features)
    gamma: float
    rows: Tensor  # (pairs, terms), where the terms fill whole blocks
    weights: Tensor  # (pairs, terms) float64, padded at the end with 0
    intercepts: Tensor  # (pairs,)
    dtype: torch.dtype
    shift: float  # times 1 + t, the most that rounding both samples to `dtype` changes exp(-t), as a share of it

    @classmethod
    def of(cls, expansion: KernelExpansion, intercepts: Tensor) -> "Pairs":
        """From the sums over each class's support vectors, and the (pairs, 1) intercepts."""
        first, second = class_pairs(len(expansion.rows), intercepts.device)
        rows = torch.cat([expansion.rows[first], expansion.rows[second]], 1)
        weights = torch.cat([expansion.weights[first, second - 1], expansion.weights[second, first]], 1)
        is_used = weights != 0
        terms = int(is_used.sum(1).max())
        used_first = is_used.argsort(dim=1, descending=True, stable=True)[:, :terms]
        padding = (0, -terms % BLOCK_SLOTS)
        rows, weights = (torch.nn.functional.pad(part.gather(1, used_first), padding) for part in (rows, weights))

        table = expansion.table
        exact = cls(table, expansion.gamma, rows, weights, intercepts[:, 0].contiguous(), table.dtype, 0.0)
        if table.dtype == torch.float32:
            return exact
        radius = math.sqrt(expansion.gamma) * float(torch.linalg.vector_norm(table, dim=1).max())
        rounded = exact._replace(dtype=torch.float32, shift=torch.finfo(torch.float32).eps * (radius + 1))
        rounding = rounded.own_rounding * weights.abs().sum(1).max()
        return rounded if rounded.shift <= _LARGEST_SHIFT and rounding <= _MOST_ROUNDING else exact

    @property
    def own_rounding(self) -> float:
        """The `rounding_error` of a sum in `dtype`, which includes the rounding of the samples to it."""
        return rounding_error(self.table.to(self.dtype)) + self.shift

    def in_blocks(self) -> PairMachines:
        """The machines as `playoff` takes them. A sure sign of theirs is also that of the full vote."""
        weights = self.weights.unflatten(1, (-1, BLOCK_SLOTS))
        is_used = weights[..., 0] != 0
        vectors = self.table.to(self.dtype)[self.rows.view_as(weights)[is_used]]
        blocks = torch.cat([vectors.mT, weights[is_used][:, None].to(vectors.dtype)], 1).contiguous()
        starts = torch.nn.functional.pad(is_used.sum(1).cumsum(0), (1, 0))

        # Of what `rounding_error` counts, only the error of the exponential's argument is not a fixed share of a term.
        # The playoff adds few terms in its dtype, so its own share is 7 units of eps / 2.
        own_eps = torch.finfo(self.dtype).eps
        relative = rounding_error(self.table) + 4 * own_eps + self.shift + rounding_error(self.table.double())
        growth = (self.table.shape[1] + 5) * (torch.finfo(self.table.dtype).eps + own_eps) / 2 + self.shift
        least = _LEAST_KERNEL * float(self.weights.abs().sum())
        return PairMachines(starts.int(), blocks, self.intercepts, least, SAFETY * relative, SAFETY * growth)
