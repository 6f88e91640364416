"""Scores for a swarm's features: (particles, samples, features) in, and (particles,) out, higher being better."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from torchrs.core.arrays import to_numpy, to_tensor
from torchrs.core.folds import Split, resolve_splits
from torchrs.core.memory import chunks, table_budget
from torchrs.filters.separability import bhattacharyya, overall, standardised
from torchrs.ops import Kernel
from torchrs.ops.kernel_sum import kernel_sum
from torchrs.svm import solve_batch
from torchrs.svm.multiclass import Machines, margins, winners

FITNESSES = ("svm", "bhattacharyya")
FOLDS = 3
# The SVM that judges particles. Its gamma is GAMMA over the number of features, which are standardised.
C, GAMMA = 4.0, 0.5
# Ranking particles needs less precision than a final model.
_TOL = 0.05
_RIDGE = 0.1
SOFT = True


def make_fitness(name: str, labels: Tensor, groups: object) -> Callable[[Tensor], Tensor]:
    """One of `FITNESSES`, for (samples,) classes counted from 0. Folds keep `groups` whole."""
    if name == "svm" and (splits := resolve_splits(FOLDS, to_numpy(labels), groups)):
        return partial(svm_accuracy, labels=labels, splits=splits)
    # With one sample a class, nothing can be held out.
    return lambda features: overall(bhattacharyya(features, labels, _RIDGE))


def svm_accuracy(features: Tensor, labels: Tensor, splits: Sequence[Split]) -> Tensor:
    """The share of held-out samples that each particle's SVM gets right.

    Particles x folds x pairs of classes are one batch, unless that would not fit in memory.
    """
    device, (particles, samples, width) = features.device, features.shape
    machines = Machines(labels, int(labels.max()) + 1, "ovo")
    table = standardised(features).flatten(0, 1)
    tests = pad_sequence([to_tensor(test, device) for _, test in splits], True, -1)
    training = torch.stack([to_tensor(train, device).bincount(minlength=samples) for train, _ in splits])
    trials = torch.arange(particles * len(splits), device=device)
    fold, offset = trials % len(splits), (trials // len(splits) * samples)[:, None]
    correct = table.new_empty(len(trials), dtype=torch.float64)
    for chunk in chunks(len(trials), 40 * len(machines) * tests.shape[1], device, table_budget(device)):
        held_out = tests[fold[chunk]]
        rows = (held_out + offset[chunk]).where(held_out >= 0, -1)
        decisions = table.new_empty(len(machines), *rows.shape)
        for copy, machine in machines.batches(len(rows)):
            index, sign, real = machines.members(machine)
            bounds = C * training[fold[chunk][copy, None], index] * real
            index, gamma = index + offset[chunk][copy], table.new_full(copy.shape, GAMMA / width)
            solution = solve_batch(table, sign, bounds, index=index, gamma=gamma, tol=_TOL, device=device)
            sums = kernel_sum(table, table, index, (sign * solution.alpha)[:, None], gamma, Kernel(), rows[copy])
            decisions[machine, copy] = (sums[:, 0] + solution.bias[:, None]).to(table.dtype)
        hits = winners(decisions.flatten(1), machines.classes, "ovo").view_as(rows) == labels[held_out]
        if SOFT:
            hits = (
                (3 * margins(decisions.flatten(1), labels[held_out].flatten(), machines.classes))
                .sigmoid()
                .view_as(rows)
            )
        correct[chunk] = (hits * (held_out >= 0)).sum(1).double()
    return correct.view(particles, -1).sum(1) / (tests >= 0).sum()
