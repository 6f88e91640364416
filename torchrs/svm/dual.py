"""Solving a batch of C-SVM duals of any sizes."""

import warnings
from collections.abc import Sequence
from typing import NamedTuple

import torch
from sklearn.exceptions import ConvergenceWarning
from torch import Tensor

from torchrs.ops import Kernel
from torchrs.ops.kernel_sum import kernel_sum
from torchrs.ops.smo import max_variables
from torchrs.svm.kernels import KernelTable, choose_precision
from torchrs.svm.rows import Duals, row_sources
from torchrs.svm.working_set import gap_ends, solve_by_working_sets, solve_whole

MAX_STEPS = 100_000_000


class Problems(NamedTuple):
    """A batch of duals: maximise sum(alpha) - |w|^2 / 2, with 0 <= alpha <= bounds and sum(sign alpha) = 0."""

    members: Tensor  # (batch, variables) rows of the samples; valid even where masked
    sign: Tensor  # (batch, variables) float64, +1 or -1
    bounds: Tensor  # (batch, variables) float64; 0 masks a variable
    gamma: Tensor  # (batch,) float64


class Solution(NamedTuple):
    """The decision function of problem b is sum over i of y[b, i] alpha[b, i] K(x_i, x) + bias[b]."""

    alpha: Tensor  # (batch, variables) float64
    bias: Tensor  # (batch,)
    gap: Tensor  # (batch,) the largest violation of the KKT conditions
    steps: Tensor  # (batch,) SMO steps
    converged: Tensor  # (batch,) whether the gap is below the tolerance


def precision(samples: KernelTable, problems: Problems, tol: float) -> torch.dtype:
    """The dtype in which the problems' kernel values are computed."""
    largest_term = float(problems.bounds.max()) * samples.largest_value(problems.gamma)
    return choose_precision(largest_term, problems.bounds.shape[1], tol)


def _expansion_weight(problems: Problems, tol: float) -> float:
    """The `weight` for `may_expand`: a working set at its bounds, and more where `tol` is below the default."""
    return float(problems.bounds.max()) * min(problems.bounds.shape[1], 1024) ** 0.5 * 1e-3 / tol


def _table(samples: KernelTable, problems: Problems, tol: float) -> tuple[Tensor, Kernel]:
    dtype = precision(samples, problems, tol)
    return samples.table(dtype, float(problems.gamma.max()), _expansion_weight(problems, tol))


def solve(
    samples: KernelTable,
    problems: Problems,
    tol: float,
    max_steps: int = MAX_STEPS,
    alpha: Tensor | None = None,
    residual: Tensor | None = None,
) -> Solution:
    """Solve the problems, from a feasible `alpha` if one is given. Biases are for the centred samples.

    A caller who knows the start's (batch, variables) `residual` saves computing it. It is updated in place.
    """
    table, kernel = _table(samples, problems, tol)
    index, sign, bounds, gamma = problems
    limits = sign * bounds
    beta = torch.zeros_like(sign) if alpha is None else sign * alpha
    duals = Duals(
        index, low=limits.clamp(max=0), high=limits.clamp(min=0), beta=beta, residual=sign.clone(), gamma=gamma
    )
    if residual is not None:
        duals = duals._replace(residual=residual)
    elif alpha is not None:
        if _needs_float64(samples, duals, tol).any():
            _recompute_residuals(duals, sign, samples.exact, samples.kernel)
        else:
            _recompute_residuals(duals, sign, table, kernel)

    most = max_variables(table.device)
    if index.shape[1] <= most:
        steps = solve_whole(table, kernel, duals, tol, max_steps)
    else:
        steps = torch.zeros_like(gamma, dtype=torch.int64)
        is_large = bounds[:, most:].any(1)
        small = (~is_large).nonzero()[:, 0]
        part = duals.select(small, most)
        steps[small] = solve_whole(table, kernel, part, tol, max_steps)
        duals.update(small, part)
        _solve_large(samples, problems, duals, is_large, steps, tol, max_steps)
        if table.dtype == torch.float32:
            inexact = is_large & _needs_float64(samples, duals, tol)
            if inexact.any():
                # What is left to do after this is small, and so are its rounding errors.
                part = duals.select(inexact)
                _recompute_residuals(part, sign[inexact], samples.exact, samples.kernel)
                duals.update(inexact, part)
                _solve_large(samples, problems, duals, inexact, steps, tol, max_steps)

    top, bottom = gap_ends(duals)
    gap = (top - bottom).clamp(min=0)
    return Solution(beta.abs(), _bias(duals, top, bottom), gap, steps, gap < tol)


def _solve_large(
    samples: KernelTable, problems: Problems, duals: Duals, chosen: Tensor, steps: Tensor, tol: float, max_steps: int
) -> None:
    """Improve the (batch,) chosen duals by working sets, adding to their `steps`."""
    table, kernel = _table(samples, problems, tol)
    sources = row_sources(table, kernel, duals, chosen.nonzero()[:, 0], _expansion_weight(problems, tol))
    for group, rows in sources:
        part = duals.select(group, rows.variables)
        steps[group] += solve_by_working_sets(rows, part, tol, max_steps - int(steps[group].max()))
        duals.update(group, part)


def _needs_float64(samples: KernelTable, duals: Duals, tol: float) -> Tensor:
    """Which problems' kernel sums in float32 could be off by half of `tol`."""
    size = torch.linalg.vector_norm(duals.beta, dim=1) * samples.largest_value(duals.gamma)
    return 10 * torch.finfo(torch.float32).eps * size > tol / 2


def _recompute_residuals(duals: Duals, sign: Tensor, table: Tensor, kernel: Kernel) -> None:
    sums = kernel_sum(table, table, duals.members, duals.beta[:, None], duals.gamma, kernel, duals.members)
    torch.sub(sign, sums[:, 0], out=duals.residual)


def _bias(duals: Duals, top: Tensor, bottom: Tensor) -> Tensor:
    """LIBSVM's rule: the mean residual of the free variables, or without any the middle of the gap.

    A problem that lacks a class has only one end to its gap, and so decides for the class that it has.
    """
    free = (duals.low < duals.beta) & (duals.beta < duals.high)
    ends = torch.stack([top, bottom])
    middle = ends.nan_to_num(0, 0, 0).sum(0) / ends.isfinite().sum(0).clamp(min=1)
    count = free.sum(1)
    return torch.where(count > 0, (duals.residual * free).sum(1) / count, middle)


def decide(samples: KernelTable, problems: Problems, solutions: Sequence[Solution], rows: Tensor, tol: float) -> Tensor:
    """(batch, solutions, rows) decision values at (batch, rows) of the samples, padded at the end with -1.

    The solutions, which may be for smaller bounds, share each kernel value.
    """
    table, kernel = _table(samples, problems, tol)
    beta = torch.stack([solution.alpha for solution in solutions], 1).mul_(problems.sign[:, None])
    bias = torch.stack([solution.bias for solution in solutions], 1)
    sums = kernel_sum(table, table, problems.members, beta, problems.gamma, kernel, rows)
    return sums.add_(bias[..., None])


def warn_unconverged(converged: Tensor) -> None:
    """Say so if any problem ran out of steps."""
    failed = int((~converged).sum())
    if failed:
        warnings.warn(
            f"{failed:,} of {converged.numel():,} SVM problems stopped before converging. Standardise the"
            " features, lower C, or raise tol or max_iter.",
            ConvergenceWarning,
            stacklevel=2,
        )
