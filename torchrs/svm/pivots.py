"""RBF machines approximated on a few of their support vectors, the pivots, within a known error.

A machine is f(x) = <w, phi(x)> + b, and its approximation g has the weight vector v in the span of the pivots. For
any pivot z and t = 2 gamma |x - z|^2, phi(x) is the sum of three orthogonal parts: exp(-t / 2) phi(z), a derivative
of phi at z of length at most sqrt(t), and a rest of squared length 1 - exp(-t) (1 + t), which is at most t^2 / 2. So

    |f(x) - g(x)| <= |f(z) - g(z)| + |grad (f - g)(z)| |x - z| + |w - v| t / sqrt(2).

The error is also never above |w - v|. Among the pivots the gradient is small, so the bound is nearly of second order.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from torchrs.core.arrays import to_numpy, to_tensor
from torchrs.ops import Kernel
from torchrs.ops.expansion import KernelExpansion, rounding_error
from torchrs.ops.kernel_sum import kernel_sum
from torchrs.ops.pairwise import pairwise
from torchrs.ops.pivot_sum import Approximation
from torchrs.svm.multiclass import by_pair
from torchrs.svm.pairs import SAFETY, Pairs

# It keeps the pivots' weights small, and with them their rounding errors.
_RIDGE = 1e-6
# Pivots are chosen so many at a time from a pool of candidates, so that most of the work is in matrix products.
BLOCK = 32
_POOL = 192


def on_all_vectors(pairs: Pairs) -> Approximation:
    """The machines themselves, whose only error is rounding."""
    table = pairs.table.to(pairs.dtype)
    weights = pairs.weights.new_zeros(len(pairs.weights), len(table)).scatter_add_(1, pairs.rows, pairs.weights)
    slopes = table.new_zeros(len(table))
    residuals = torch.zeros_like(pairs.intercepts)
    floors = SAFETY * (rounding_error(pairs.table) + pairs.own_rounding) * pairs.weights.abs().sum(1)
    return Approximation(table, slopes, weights.to(table.dtype), pairs.intercepts, residuals, floors)


def approximations(expansion: KernelExpansion, pairs: Pairs, sizes: Sequence[int]) -> Iterator[Approximation]:
    """Approximations on each number of pivots in turn, by a pivoted Cholesky factorisation that goes on as needed.

    The sizes must be rising multiples of `BLOCK`, and fewer than the support vectors.
    """
    dtype = pairs.dtype
    table = pairs.table.double()
    gamma = pairs.gamma
    values = by_pair(_sums(table, table, expansion.rows, expansion.weights, gamma))
    square_norms = (values.gather(1, pairs.rows) * pairs.weights).sum(1)
    weight_sums = pairs.weights.abs().sum(1)
    # A gradient at z comes from the moment, which is the sum of weight K(z, s) s over the support vectors s.
    moment_weights = table[pairs.rows].mT * pairs.weights[:, None]
    moments = moment_weights[..., :0]
    diameter = 2 * torch.linalg.vector_norm(table, dim=1).max()
    factorisation = _Factorisation(table, gamma, values, sizes[-1])

    for size in sizes:
        while len(factorisation.chosen) < size:
            factorisation.extend()
        chosen = factorisation.chosen
        pivots = table[chosen]
        targets = values[:, chosen]
        lower = factorisation.factor[:size, chosen].T.tril()
        own_weights = torch.cholesky_solve(targets.T, lower).T.to(dtype).contiguous()

        # The errors are those of the weights as rounded, so the bound holds however well they were fitted.
        fitted = own_weights.double()
        among = _kernel_matrix(pivots, pivots, gamma)
        errors = targets - fitted @ among
        fitted_sums = fitted.abs().sum(1)
        both_sums = weight_sums + fitted_sums
        setup_rounding = rounding_error(table) * both_sums
        squares = square_norms - (fitted * (targets + errors)).sum(1)
        residuals = (squares.clamp(min=0) + 2 * setup_rounding * both_sums).sqrt()
        # The full vote and the estimate both round. Rounded samples also misplace the nearest pivot a little.
        rounding = rounding_error(pairs.table) * weight_sums + pairs.own_rounding * fitted_sums
        floors = errors.abs().amax(1) + setup_rounding + rounding + 4 * pairs.shift * residuals

        new_moments = _sums(pivots[moments.shape[2] :], table, pairs.rows, moment_weights, gamma)
        moments = torch.cat([moments, new_moments], 2)
        directions = moments - (fitted[:, None] * pivots.T) @ among - errors[:, None] * pivots.T
        lengths = directions.square().sum(1).sqrt() + 2 * diameter * setup_rounding[:, None]
        # A machine without support vectors has neither a gradient nor a residual.
        slopes = (math.sqrt(2 * gamma) * lengths / residuals[:, None]).nan_to_num(0).amax(0)
        yield Approximation(
            pivots.to(dtype), slopes.to(dtype), own_weights, pairs.intercepts, SAFETY * residuals, SAFETY * floors
        )


def _sums(queries: Tensor, table: Tensor, rows: Tensor, weights: Tensor, gamma: float) -> Tensor:
    return kernel_sum(queries, table, rows, weights, table.new_full((len(rows),), gamma), Kernel())


def _kernel_matrix(a: Tensor, b: Tensor, gamma: float) -> Tensor:
    return pairwise(a, b).mul_(-gamma).exp_()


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
