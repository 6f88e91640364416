"""The outer loops around SMO, chiefly for problems too large for one launch.

Each round takes the variables that violate the KKT conditions most, solves for them with the others held
still, and brings every residual up to date with one fused kernel sum.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from torchrs.core.device import check_interval
from torchrs.core.progress import job
from torchrs.ops import Kernel
from torchrs.ops.smo import smo
from torchrs.svm.rows import Duals, Rows

# A round ends when its own gap falls to this share of the whole problem's.
_ROUND_GAP = 0.1
# A launch cannot be interrupted, so it is kept to about a second a problem.
_LAUNCH_STEPS = 2_000_000


def _movable(duals: Duals) -> tuple[Tensor, Tensor]:
    """Residuals of the variables that can rise, and negated ones of those that can fall; elsewhere -inf."""
    rising = duals.residual.where(duals.beta < duals.high, -math.inf)
    return rising, (-duals.residual).where(duals.beta > duals.low, -math.inf)


def gap_ends(duals: Duals) -> tuple[Tensor, Tensor]:
    """The largest residual that can rise and the smallest that can fall."""
    rising, falling = _movable(duals)
    return rising.amax(1), -falling.amax(1)


def solve_whole(table: Tensor, kernel: Kernel, duals: Duals, tol: float, max_steps: int) -> Tensor:
    """Improve small duals in place, each as one working set. Returns the steps of each."""
    tolerance = torch.full_like(duals.gamma, tol)
    done = min(max_steps, _LAUNCH_STEPS)
    steps = smo(table, *duals, tolerance, kernel, done)
    while done < max_steps:
        live = (steps == done).nonzero()[:, 0]
        if not len(live):
            break
        part = duals.select(live)
        more = min(max_steps - done, _LAUNCH_STEPS)
        with job(f"Solving, step {done:,}", len(steps)) as report:
            report(len(steps) - len(live))
            steps[live] += smo(table, *part, tolerance[live], kernel, more)
        duals.update(live, part)
        done += more
    return steps


def _choose(rising: Tensor, falling: Tensor, kept: Tensor, size: int) -> Tensor:
    """Fill the working set, beyond the `kept` variables, with the worst violators from both ends."""
    chosen = kept
    share = (size - kept.shape[1]) // 2
    for scores in (rising, falling):
        # Variables that cannot move must still rank above those already chosen.
        open_scores = scores.clamp(min=-1e300).scatter_(1, chosen, -math.inf)
        chosen = torch.cat([open_scores.topk(share, sorted=False).indices, chosen], 1)
    return chosen


class _Progress(NamedTuple):
    """How many problems are unfinished, and the most that any of those has of each other field."""

    unfinished: int
    gap: float
    steps: int
    free: int  # variables in the last working set


def _progress(unfinished: Tensor, gap: Tensor, steps: Tensor, free: Tensor) -> _Progress:
    """Read the state of (batch,) problems from their device, with one wait."""
    largest = torch.stack([gap, steps.double(), free.double()]).where(unfinished, 0).amax(1)
    count, largest_gap, most_steps, most_free = torch.cat([unfinished.sum()[None], largest]).tolist()
    return _Progress(int(count), largest_gap, int(most_steps), int(most_free))


def solve_by_working_sets(rows: Rows, duals: Duals, tol: float, max_steps: int) -> Tensor:
    """Improve the duals in place until each gap is below `tol`. Returns the steps of each."""
    steps = torch.zeros_like(duals.gamma, dtype=torch.int64)
    live = torch.arange(len(steps), device=steps.device)
    part = duals.select(live)
    # The last working set with its free variables first, and how many those are.
    recent = duals.members[:, :0]
    free_counts = torch.zeros_like(steps)
    rounds_to_check = 0
    with job("Solving", math.log(2 / tol)) as report:
        while True:
            rising, falling = _movable(part)
            gap = rising.amax(1) + falling.amax(1)
            unfinished = (gap >= tol) & (steps[live] < max_steps)
            if not rounds_to_check:
                progress = _progress(unfinished, gap, steps[live], free_counts)
                if progress.unfinished < len(live):
                    duals.update(live, part)
                    if not progress.unfinished:
                        return steps
                    going_on = unfinished.argsort(descending=True, stable=True)[: progress.unfinished]
                    live, recent, unfinished = live[going_on], recent[going_on], unfinished[going_on]
                    rising, falling, gap = rising[going_on], falling[going_on], gap[going_on]
                    part = duals.select(live)
                report(max(0.0, math.log(2 / progress.gap)))
                # Keeping the free variables stops the rounds from undoing each other's work.
                keep = min(progress.free, rows.working_set // 2)
                # The rounds before the next check must not be able to pass `max_steps` between them.
                round_steps = min(max_steps - progress.steps, _LAUNCH_STEPS)
                rounds_to_check = min(check_interval(gap.device), (max_steps - progress.steps) // round_steps)

            chosen = _choose(rising, falling, recent[:, :keep], rows.working_set)
            small = part.gather(chosen)
            before = small.beta.clone()
            # A problem that has finished since the last check stands still.
            round_gap = (gap * _ROUND_GAP).clamp(min=tol / 2).where(unfinished, math.inf)
            steps.index_add_(0, live, rows.solve(small, chosen, round_gap, round_steps))
            part.beta.scatter_(1, chosen, small.beta)
            part.residual.sub_(rows.sums(part, chosen, small.beta - before))

            free = (small.low < small.beta) & (small.beta < small.high)
            recent = chosen.gather(1, free.argsort(dim=1, descending=True, stable=True))
            free_counts = free.sum(1)
            rounds_to_check -= 1
