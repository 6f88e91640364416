"""Solving a batch of problems for several values of C, each from the solution of the last."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
from torch import Tensor

from torchrs.svm.dual import Problems, Solution, decide, solve, warn_unconverged
from torchrs.svm.kernels import KernelTable

# A problem has stalled if one C took this many steps for each variable, and this many in all ...
_SLOW_STEPS_A_VARIABLE = 10
_SLOW_STEPS = 10_000
# ... and yet lowered its loss by less than this share.
_LEAST_GAIN = 0.005


def solve_path(
    samples: KernelTable,
    problems: Problems,
    Cs: Sequence[float],
    tol: float,
    max_steps: int,
    on_solved: Callable[[int], None] = lambda count: None,
    skip_stalled: bool = False,
    carry_residuals: bool = False,
) -> list[Solution]:
    """A solution for each of `Cs`, which are factors on the bounds.

    Args:
        on_solved: is called after each C, with the number of problems.
        skip_stalled: a problem that has stalled keeps its solution for all larger C, as an approximation.
        carry_residuals: do not compute the residuals afresh for each C. Their rounding errors then grow with C,
            which only a loose `tol` allows.
    """
    first_C = min(Cs)
    residual = problems.sign.clone()
    path = {first_C: solve(samples, _with_C(problems, first_C), tol, max_steps, residual=residual)}
    warn_unconverged(path[first_C].converged)
    on_solved(len(problems.gamma))

    is_open = torch.ones_like(problems.gamma, dtype=torch.bool)
    for old_C, C in pairwise(sorted(Cs)):
        old = path[old_C]
        # A solution that touches no upper bound is also the solution for every larger C.
        is_bounded = ((old.alpha > 0) & (old.alpha == problems.bounds * old_C)).any(1)
        is_open &= is_bounded | ~old.converged
        path[C] = Solution(*(field.clone() for field in old))
        if is_open.any():
            part = Problems(*(field[is_open] for field in problems))
            start, growth = _warm_start(old.alpha[is_open], part.bounds, old_C, C)
            if carry_residuals:
                # The kernel sums, which are the signs less the residuals, grow with alpha.
                carried = part.sign - growth * (part.sign - residual[is_open])
                solved = solve(samples, _with_C(part, C), tol, max_steps, start, carried)
                residual[is_open] = carried
            else:
                solved = solve(samples, _with_C(part, C), tol, max_steps, start)
            for field, values in zip(path[C], solved, strict=True):
                field[is_open] = values
        if skip_stalled:
            is_open &= ~_has_stalled(problems, old, old_C, path[C], C)
        warn_unconverged(path[C].converged)
        on_solved(len(problems.gamma))
    return [path[C] for C in Cs]


def decide_path(
    samples: KernelTable, problems: Problems, Cs: Sequence[float], path: Sequence[Solution], rows: Tensor, tol: float
) -> Tensor:
    """(batch, Cs, rows) decision values at (batch, rows) of the samples, padded at the end with -1."""
    # The precision that the largest bounds need serves all the solutions.
    return decide(samples, _with_C(problems, max(Cs)), path, rows, tol)


def _with_C(problems: Problems, C: float) -> Problems:
    return problems._replace(bounds=problems.bounds * C)


def _warm_start(alpha: Tensor, unit_bounds: Tensor, old_C: float, new_C: float) -> tuple[Tensor, Tensor]:
    """A start for a larger C, and the (batch, 1) factor by which it exceeds alpha.

    Alpha is scaled up where most support vectors are at their bounds, and otherwise stays as it is.
    """
    is_support = alpha > 0
    at_bound = alpha == unit_bounds * old_C
    mostly_bounded = 2 * (at_bound & is_support).sum(1, keepdim=True) > is_support.sum(1, keepdim=True)
    bounds = unit_bounds * new_C
    scaled = torch.where(at_bound, bounds, (alpha * (new_C / old_C)).minimum(bounds))
    growth = torch.where(mostly_bounded, alpha.new_tensor(new_C / old_C), 1)
    return torch.where(mostly_bounded, scaled, alpha), growth


def _has_stalled(problems: Problems, old: Solution, old_C: float, new: Solution, new_C: float) -> Tensor:
    """(batch,) whether the larger C took many steps and fitted the samples hardly better.

    That happens where classes overlap in few features, and each further C would take several times as many steps.
    At the optimum, sum(alpha) / C is the hinge loss plus |w|^2 / C.
    """
    variables = problems.bounds.count_nonzero(1)
    is_slow = new.steps > (_SLOW_STEPS_A_VARIABLE * variables).clamp(min=_SLOW_STEPS)
    old_loss = old.alpha.sum(1) / old_C
    new_loss = new.alpha.sum(1) / new_C
    return is_slow & (new_loss > (1 - _LEAST_GAIN) * old_loss)
