"""Cross-validating SVMs: pairs, folds and gammas as one batch, warm-started along C."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from torchrs.core.arrays import to_tensor
from torchrs.core.folds import Split
from torchrs.core.memory import chunks, table_budget
from torchrs.core.progress import job
from torchrs.svm.dual import Problems, decide, solve, warn_unconverged
from torchrs.svm.kernels import Samples
from torchrs.svm.multiclass import Machines


def held_out_decisions(
    samples: Samples,
    machines: Machines,
    weights: Tensor,
    splits: Sequence[Split],
    Cs: Sequence[float],
    gammas: Sequence[float],
    tol: float,
    max_steps: int,
) -> Iterator[tuple[int, int, Tensor]]:
    """Yield the number of a gamma, the number of a split, and (Cs, machines, test samples) decisions."""
    device = weights.device
    tests = pad_sequence([to_tensor(test, device, torch.int32) for _, test in splits], True, -1)
    training = torch.stack([to_tensor(train, device).bincount(minlength=len(weights)) for train, _ in splits])
    training = training * weights
    gamma_values = torch.tensor(gammas, dtype=torch.float64, device=device)
    trials = torch.arange(len(gammas) * len(splits), device=device)
    ascending = sorted(range(len(Cs)), key=lambda c: Cs[c])

    done, shape = 0, (len(Cs), len(machines), tests.shape[1])
    with job("Cross-validating", len(trials) * len(machines) * len(Cs)) as report:
        for chunk in chunks(len(trials), 8 * shape[0] * shape[1] * shape[2], device, table_budget(device)):
            decisions = torch.empty(len(trials[chunk]), *shape, device=device)
            for copy, machine in machines.batches(len(decisions)):
                split = trials[chunk][copy] % len(splits)
                index, sign, real = machines.members(machine)
                unit_bounds = training[split[:, None], index] * real
                gamma, alpha = gamma_values[trials[chunk][copy] // len(splits)], None
                for position, c in enumerate(ascending):
                    problems = Problems(index, sign, unit_bounds * Cs[c], gamma)
                    if alpha is not None:
                        alpha = _carry_over(alpha, unit_bounds, Cs[ascending[position - 1]], Cs[c])
                    solution = solve(samples, problems, tol, max_steps, alpha)
                    warn_unconverged(solution.converged)
                    decisions[copy, c, machine] = decide(samples, problems, solution, tests[split], tol).float()
                    alpha, done = solution.alpha, done + len(machine)
                    report(done)
            for trial, values in enumerate(decisions, chunk.start):
                gamma_number, split_number = divmod(trial, len(splits))
                yield gamma_number, split_number, values[..., : len(splits[split_number][1])]


def own_decisions(samples: Samples, problems: Problems, fold: Tensor, tol: float, max_steps: int) -> Tensor:
    """(batch, variables) each problem's decision at its own variables, when trained without their (samples,) fold.

    A variable of fold -1 cannot be held out, and is taken to lie on its margin.
    """
    decisions, folds = problems.sign.clone(), fold[problems.members].where(problems.bounds > 0, -1)
    with job("Calibrating", count := int(folds.max()) + 1) as report:
        for number in range(count):
            held = folds == number
            trial = problems._replace(bounds=problems.bounds * ~held)
            solution = solve(samples, trial, tol, max_steps)
            warn_unconverged(solution.converged)
            order = held.argsort(dim=1, descending=True, stable=True)[:, : int(held.sum(1).max())]
            is_held = held.gather(1, order)
            decisions[held] = decide(
                samples, trial, solution, problems.members.gather(1, order).where(is_held, -1), tol
            )[is_held]
            report(number + 1)
    return decisions


def _carry_over(alpha: Tensor, unit_bounds: Tensor, old: float, new: float) -> Tensor:
    """A warm start for a larger C: scaled up where most support vectors press on their bounds, else as it is."""
    bounded = alpha == unit_bounds * old
    pressing = 2 * (bounded & (alpha > 0)).sum(1, keepdim=True) > (alpha > 0).sum(1, keepdim=True)
    scaled = torch.where(bounded, unit_bounds * new, (alpha * (new / old)).minimum(unit_bounds * new))
    return torch.where(pressing, scaled, alpha)
