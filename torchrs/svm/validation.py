"""Cross-validating SVMs: pairs, folds and gammas as one batch, warm-started along C."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchrs.core.arrays import to_tensor
from torchrs.core.folds import Split
from torchrs.core.memory import chunks, table_budget
from torchrs.core.progress import job
from torchrs.svm.dual import MAX_STEPS, Problems, Solution
from torchrs.svm.kernels import KernelTable
from torchrs.svm.multiclass import VARIABLE_BYTES, Training
from torchrs.svm.path import decide_path, solve_path


class HeldOut(NamedTuple):
    """A batch of solved problems, and what they say of rows that they were not trained on."""

    solutions: list[Solution]  # one for each C
    decisions: Tensor  # (batch, Cs, tests) float64; meaningless at padding


def solve_held_out(
    samples: KernelTable,
    problems: Problems,
    tests: Tensor,
    tol: float,
    max_steps: int = MAX_STEPS,
    Cs: Sequence[float] = (1.0,),
    on_solved: Callable[[int], None] = lambda count: None,
    skip_stalled: bool = False,
) -> HeldOut:
    """Solve a batch of problems, and evaluate each at its own held-out rows.

    Args:
        problems: they must leave out their `tests`, or give them a bound of 0.
        tests: (batch, tests) rows of the samples, padded at the end with -1.
        Cs, on_solved, skip_stalled: as in `solve_path`.
    """
    solutions = solve_path(samples, problems, Cs, tol, max_steps, on_solved, skip_stalled)
    return HeldOut(solutions, decide_path(samples, problems, Cs, solutions, tests, tol))


def pack(rows: Tensor, chosen: Tensor) -> Tensor:
    """The `chosen` ones of (batch, any) rows, in their order and padded at the end with -1."""
    chosen_first = chosen.argsort(dim=1, descending=True, stable=True)[:, : int(chosen.sum(1).max())]
    return rows.where(chosen, -1).gather(1, chosen_first)


def pad_tests(splits: Sequence[Split], device: torch.device) -> Tensor:
    """(splits, most test samples) rows, padded at the end with -1."""
    rows = np.full((len(splits), max(len(test) for _, test in splits)), -1)
    for row, (_, test) in zip(rows, splits, strict=True):
        row[: len(test)] = test
    return to_tensor(rows, device)


def grid_decisions(
    training: Training,
    splits: Sequence[Split],
    Cs: Sequence[float],
    gammas: Sequence[float],
    tol: float,
    max_steps: int,
    skip_stalled: bool = False,
) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield the (trials, tests) rows of `pad_tests`, and the (machines, trials, Cs, tests) decisions at them.

    The trials are each split of the first gamma, then of the second, and so on. They come a few at a time.
    """
    samples, machines, weights = training
    device = weights.device
    tests = pad_tests(splits, device)
    times_in_training = np.stack([np.bincount(train, minlength=len(weights)) for train, _ in splits])
    split_weights = to_tensor(times_in_training, device) * weights
    trial_splits = torch.arange(len(splits), device=device).repeat(len(gammas))
    trial_gammas = weights.new_tensor(gammas).repeat_interleave(len(splits))
    trial_bytes = 16 * len(machines) * len(Cs) * tests.shape[1]

    done = 0
    with job("Cross-validating", len(trial_splits) * len(machines) * len(Cs)) as report:

        def report_solved(count: int) -> None:
            nonlocal done
            done += count
            report(done)

        for chunk in chunks(len(trial_splits), trial_bytes, device, table_budget(device)):
            trials = chunk.stop - chunk.start
            decisions = torch.empty(len(machines), trials, len(Cs), tests.shape[1], device=device)
            for trial, machine in machines.batches(trials, 24 * len(Cs)):
                split = trial_splits[chunk.start + trial]
                index, sign, real = machines.members(machine)
                bounds = split_weights[split[:, None], index] * real
                problems = Problems(index, sign, bounds, trial_gammas[chunk.start + trial])
                held_out = solve_held_out(
                    samples, problems, tests[split], tol, max_steps, Cs, report_solved, skip_stalled
                )
                decisions[machine, trial] = held_out.decisions.float()
                del held_out
            yield tests[trial_splits[chunk]], decisions


def out_of_fold_decisions(samples: KernelTable, problems: Problems, fold: Tensor, tol: float, max_steps: int) -> Tensor:
    """(batch, variables) each problem's decision at its own variables, when trained without their (samples,) fold.

    A variable of fold -1 cannot be held out, and is taken to lie on its margin.
    """
    device = fold.device
    decisions = problems.sign.clone()
    folds = fold[problems.members].where(problems.bounds > 0, -1)
    numbers = torch.arange(int(folds.max()) + 1, device=device)
    for chunk in chunks(len(numbers), VARIABLE_BYTES * folds.numel(), device, table_budget(device)):
        # A trial is one problem without one fold: (folds x batch, variables).
        held = (folds == numbers[chunk, None, None]).flatten(0, 1)
        copies = chunk.stop - chunk.start
        trials = Problems(*(torch.cat([field] * copies) for field in problems))
        trials = trials._replace(bounds=trials.bounds * ~held)

        tests = pack(trials.members, held)
        values = solve_held_out(samples, trials, tests, tol, max_steps).decisions[:, 0]
        trial, variable = held.nonzero().unbind(1)
        problem = trial % len(folds)
        decisions[problem, variable] = values[tests >= 0]
    return decisions
