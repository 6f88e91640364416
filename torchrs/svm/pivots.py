"""RBF machines approximated on a few of their support vectors, the pivots, within a known error.

A machine is f(x) = <w, phi(x)> + b, and its approximation g has the weight vector v in the span of the pivots. For
any pivot z, phi(x) is K(x, z) phi(z) plus a part of length sqrt(1 - K(x, z)^2), so

    |f(x) - g(x)| <= |f(z) - g(z)| + |w - v| sqrt(1 - K(x, z)^2).
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchrs.core.arrays import to_numpy, to_tensor
from torchrs.ops import Kernel
from torchrs.ops.expansion import KernelExpansion, rounding_error
from torchrs.ops.kernel_sum import kernel_sum
from torchrs.ops.pairwise import pairwise
from torchrs.ops.pivot_sum import pivot_sum
from torchrs.svm.multiclass import by_pair

# It keeps the pivots' weights small, and with them their rounding errors.
_RIDGE = 1e-6
# Pivots are chosen so many at a time from a pool of candidates, so that most of the work is in matrix products.
BLOCK = 32
_POOL = 192
# This factor on a bound covers the rounding of the bound itself, and of the comparison with it.
_SAFETY = 1.001


class Approximation(NamedTuple):
    """The machines of all pairs on one set of pivots."""

    pivots: Tensor  # (pivots, features)
    weights: Tensor  # (pairs, pivots)
    gamma: float
    intercepts: Tensor  # (pairs, 1)
    residuals: Tensor  # (pairs, 1) |w - v|
    floors: Tensor  # (pairs, 1) the largest error at a pivot, plus the rounding of both f and g

    def __call__(self, queries: Tensor) -> tuple[Tensor, Tensor]:
        """(pairs, samples) float32 estimates of the decision values, and bounds on their errors."""
        sums, nearest = pivot_sum(queries, self.pivots, self.weights, self.gamma)
        outside = nearest.mul_(-2 * self.gamma).expm1_().neg_().sqrt_().float()
        return sums.add_(self.intercepts).float(), (self.residuals * outside).add_(self.floors)


def approximations(expansion: KernelExpansion, intercepts: Tensor, sizes: Sequence[int]) -> Iterator[Approximation]:
    """Approximations on each number of pivots in turn, by a pivoted Cholesky factorisation that goes on as needed.

    The sizes must be rising multiples of `BLOCK`, and fewer than the support vectors.
    """
    table = expansion.table.double()
    gamma = expansion.gamma
    rows, weights = expansion.rows, expansion.weights
    values = by_pair(kernel_sum(table, table, rows, weights, table.new_full((len(rows),), gamma), Kernel()))
    square_norms = _square_norms(values, rows, weights)
    weight_sums = by_pair(weights.abs().sum(2))
    factorisation = _Factorisation(table, gamma, values, sizes[-1])

    for size in sizes:
        while len(factorisation.chosen) < size:
            factorisation.extend()
        chosen = factorisation.chosen
        targets = values[:, chosen]
        lower = factorisation.factor[:size, chosen].T.tril()
        own_weights = torch.cholesky_solve(targets.T, lower).T.to(expansion.table.dtype).contiguous()

        # The errors are those of the weights as rounded, so the bound holds however well they were fitted.
        fitted = own_weights.double()
        at_pivots = fitted @ _kernel_matrix(table[chosen], table[chosen], gamma)
        both_sums = weight_sums + fitted.abs().sum(1)
        squares = square_norms - (fitted * (2 * targets - at_pivots)).sum(1)
        residuals = (squares.clamp(min=0) + 2 * rounding_error(table) * both_sums.square()).sqrt()
        rounding = (rounding_error(expansion.table) + rounding_error(table)) * both_sums
        floors = (targets - at_pivots).abs().amax(1) + rounding
        yield Approximation(
            expansion.table[chosen],
            own_weights,
            gamma,
            intercepts,
            _SAFETY * residuals.float()[:, None],
            _SAFETY * floors.float()[:, None],
        )


def _kernel_matrix(a: Tensor, b: Tensor, gamma: float) -> Tensor:
    return pairwise(a, b).mul_(-gamma).exp_()


def _square_norms(values: Tensor, rows: Tensor, weights: Tensor) -> Tensor:
    """|w|^2 of each pair: its weights times its (pairs, vectors) values at the support vectors."""
    classes = len(rows)
    spread = values.new_zeros(classes, classes - 1, values.shape[1])
    spread.scatter_add_(2, rows[:, None].expand_as(weights), weights)
    return (by_pair(spread) * values).sum(1)


class _Factorisation:
    """A partial Cholesky factor of the kernel matrix plus the ridge. Each pivot cuts the sum of |w - v|^2 most."""

    def __init__(self, table: Tensor, gamma: float, values: Tensor, most: int) -> None:
        self.chosen = torch.empty(0, dtype=torch.int64, device=table.device)
        self.factor = table.new_empty(most, len(table))
        self._table = table
        self._gamma = gamma
        # What the pivots leave unexplained of each vector's values, and of its own squared length.
        self._errors = values.clone()
        self._diagonal = table.new_full((len(table),), 1 + _RIDGE)
        self._random = np.random.default_rng(0)

    def extend(self) -> None:
        """Add a block of pivots."""
        done = len(self.chosen)
        earlier = self.factor[:done]
        pool = self._draw_pool()
        known = earlier[:, pool]
        among = _kernel_matrix(self._table[pool], self._table[pool], self._gamma).addmm_(known.T, known, alpha=-1)
        among.diagonal().add_(_RIDGE)
        picks = to_tensor(_pick(to_numpy(among), to_numpy(self._errors[:, pool])), pool.device)
        pivots = pool[picks]

        lower = torch.linalg.cholesky(among[picks][:, picks])
        columns = _kernel_matrix(self._table[pivots], self._table, self._gamma)
        columns.addmm_(known[:, picks].T, earlier, alpha=-1)
        columns[torch.arange(BLOCK, device=pivots.device), pivots] += _RIDGE
        block = torch.linalg.solve_triangular(lower, columns, upper=False)
        explained = torch.linalg.solve_triangular(lower, self._errors[:, pivots].T, upper=False)
        self._errors.addmm_(explained.T, block, alpha=-1)
        self._diagonal -= block.square().sum(0)
        self.factor[done : done + BLOCK] = block
        self.chosen = torch.cat([self.chosen, pivots])

    def _draw_pool(self) -> Tensor:
        """Candidates, drawn in proportion to their gain. The very best lie side by side, and would add little."""
        gains = self._errors.square().sum(0) / self._diagonal.clamp(min=_RIDGE)
        keys = gains / to_tensor(self._random.exponential(size=len(gains)), gains.device)
        keys[self.chosen] = -1
        return keys.topk(min(_POOL, len(keys) - len(self.chosen))).indices


def _pick(among: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """A block of greedy pivots, from what is unexplained of a pool's kernel matrix and (pairs, pool) values."""
    factor = np.empty((BLOCK, len(among)))
    diagonal = among.diagonal().copy()
    picks = np.empty(BLOCK, np.int64)
    for step in range(BLOCK):
        gains = np.square(errors).sum(0) / np.maximum(diagonal, _RIDGE)
        gains[picks[:step]] = -1
        pick = picks[step] = gains.argmax()
        length = np.sqrt(diagonal[pick])
        factor[step] = (among[pick] - factor[:step, pick] @ factor[:step]) / length
        errors = errors - np.outer(errors[:, pick] / length, factor[step])
        diagonal -= np.square(factor[step])
    return picks
