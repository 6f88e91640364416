"""Choosing C and gamma for a large problem by successive halving: each fold tries fewer candidates than the last."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchrs.core.arrays import to_numpy, to_tensor
from torchrs.core.folds import Split, best_on_grid
from torchrs.core.memory import chunks, table_budget
from torchrs.core.progress import job
from torchrs.svm.dual import Problems, Solution
from torchrs.svm.multiclass import Training, winners
from torchrs.svm.path import decide_path, solve_path
from torchrs.svm.validation import pack

# Up to these sizes the whole grid takes seconds, and a fold has too few tests to drop candidates by.
_FEW_SAMPLES = 6000
_FEW_VARIABLES = 100_000
# Ranking candidates needs only the signs of decisions. This tolerance also keeps the shared distances in float32.
_RANKING_TOL = 1 / 64
# A candidate that trails the leader by so many standard errors is dropped.
_HOPELESS = 2.0


class _Solved(NamedTuple):
    """A batch of machines, each solved for one gamma and every C."""

    column: Tensor  # (batch,) the position of the gamma
    machine: Tensor  # (batch,)
    problems: Problems
    path: list[Solution]


def is_large(training: Training) -> bool:
    """Whether halving is worth its small risk of missing the best candidate."""
    return len(training.weights) > _FEW_SAMPLES or int(training.machines.sizes.sum()) > _FEW_VARIABLES


def halve(
    training: Training,
    splits: Sequence[Split],
    groups: np.ndarray | None,
    Cs: Sequence[float],
    gammas: Sequence[float],
    tol: float,
    max_steps: int,
) -> tuple[int, ...]:
    """The positions of the best C and gamma.

    After each fold the worse half of the gammas is dropped, and so is every candidate that is clearly behind.
    """
    tol = max(tol, _RANKING_TOL)
    if groups is None:
        groups = np.arange(len(training.weights))
    alive = np.ones((len(Cs), len(gammas)), bool)
    # (Cs, gammas, groups tested so far) how many samples each candidate got right.
    hits = np.zeros((*alive.shape, 0))
    with job("Cross-validating", len(splits)) as report:
        for done, (train, test) in enumerate(splits, 1):
            # The smaller values of C stay, as the starts for the larger ones.
            rows = np.flatnonzero(np.array(Cs) <= np.array(Cs)[alive.any(1)].max())
            columns = np.flatnonzero(alive.any(0))
            fold = _Fold(training, train, test, np.take(Cs, rows).tolist(), tol, max_steps)
            correct = np.zeros((*alive.shape, len(test)))
            correct[np.ix_(rows, columns)] = fold.correct(np.take(gammas, columns).tolist())
            hits = np.concatenate([hits, _sum_by_group(correct, groups[test])], 2)
            leader = best_on_grid(np.where(alive, hits.sum(2), -1))
            alive = _survivors(alive, hits, leader)
            report(done)
            if alive.sum() == 1:
                break
    return leader


def _sum_by_group(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    order = np.argsort(groups, kind="stable")
    _, starts = np.unique(groups[order], return_index=True)
    return np.add.reduceat(values[..., order], starts, axis=-1)


def _survivors(alive: np.ndarray, hits: np.ndarray, leader: tuple[int, ...]) -> np.ndarray:
    """(Cs, gammas) the candidates that go on to the next fold."""
    kept_gammas = math.ceil(alive.any(0).sum() / 2)
    # The samples of one polygon are right or wrong together, so the standard error is taken over groups.
    behind = hits[leader] - hits
    alive = alive & (behind.sum(2) <= _HOPELESS * np.linalg.norm(behind, axis=2))

    best_hits = np.where(alive, hits.sum(2), -1).max(0)
    from_leader = np.abs(np.arange(len(best_hits)) - leader[1])
    best_first = np.lexsort([from_leader, -best_hits])
    alive[:, best_first[kept_gammas:]] = False
    return alive


class _Fold:
    """Trains on some rows of the samples, and tests on others."""

    def __init__(
        self, training: Training, train: np.ndarray, test: np.ndarray, Cs: list[float], tol: float, max_steps: int
    ) -> None:
        self.samples, self.machines, weights = training
        self.device = weights.device
        self.weights = weights * to_tensor(np.bincount(train, minlength=len(weights)), self.device)
        self.test = to_tensor(test, self.device)
        self.is_test = torch.zeros_like(weights, dtype=torch.bool).index_fill_(0, self.test, True)
        self.Cs = Cs
        self.tol = tol
        self.max_steps = max_steps

    def correct(self, gammas: list[float]) -> np.ndarray:
        """(Cs, gammas, tests) whether each candidate gives each test sample its own class."""
        gamma_bytes = 8 * (len(Problems._fields) + len(self.Cs)) * int(self.machines.sizes.sum())
        budget = table_budget(self.device)
        # A DAG cannot be walked until all its machines are solved.
        can_tally = self.machines.scheme == "ovo"
        correct = self._correct_by_tally if can_tally and gamma_bytes > budget else self._correct
        parts = []
        for chunk in chunks(len(gammas), gamma_bytes, self.device, budget):
            parts.append(correct(self.weights.new_tensor(gammas[chunk])))
        return to_numpy(torch.cat(parts, 1))

    def _correct_by_tally(self, gammas: Tensor) -> Tensor:
        """`_correct` for one gamma, where its solutions do not fit in memory. Each batch votes and is forgotten."""
        votes = torch.zeros(self.machines.classes, len(self.Cs), len(self.test), device=self.device)
        for batch in self._batches(gammas):
            first = self.machines.first[batch.machine]
            second = self.machines.second[batch.machine]
            for chunk in chunks(len(self.test), 24 * len(first) * len(self.Cs), self.device, table_budget(self.device)):
                won = (self._decide(batch, self.test[chunk].repeat(len(first), 1)) > 0).float()
                votes[..., chunk].index_add_(0, first, won).index_add_(0, second, 1 - won)
        return (votes.argmax(0) == self.machines.labels[self.test])[:, None]

    def _correct(self, gammas: Tensor) -> Tensor:
        batches = list(self._batches(gammas))
        # A sample that all its own class's machines get right must win, so only the others need every machine.
        in_doubt = self.is_test.new_zeros(len(gammas), len(self.is_test))
        for batch in batches:
            in_doubt[self._mistakes(batch)] = True
        doubtful = pack(torch.arange(len(self.is_test), device=self.device).expand_as(in_doubt), in_doubt)

        correct = self.is_test.new_ones(len(self.Cs), *in_doubt.shape)
        row_bytes = 24 * len(self.machines) * len(gammas) * len(self.Cs)
        for chunk in chunks(doubtful.shape[1], row_bytes, self.device, table_budget(self.device)):
            rows = doubtful[:, chunk]
            is_right = self._winners(batches, rows) == self.machines.labels[rows]
            column, position = (rows >= 0).nonzero().unbind(1)
            correct[:, column, rows[column, position]] = is_right[:, column, position]
        return correct[..., self.test]

    def _batches(self, gammas: Tensor) -> Iterator[_Solved]:
        for column, machine in self.machines.batches(len(gammas), 24 * len(self.Cs)):
            yield self._solve(gammas, column, machine)

    def _solve(self, gammas: Tensor, column: Tensor, machine: Tensor) -> _Solved:
        members, sign, real = self.machines.members(machine)
        problems = Problems(members, sign, self.weights[members] * real, gammas[column])
        path = solve_path(
            self.samples, problems, self.Cs, self.tol, self.max_steps, skip_stalled=True, carry_residuals=True
        )
        return _Solved(column, machine, problems, path)

    def _decide(self, batch: _Solved, rows: Tensor) -> Tensor:
        return decide_path(self.samples, batch.problems, self.Cs, batch.path, rows, self.tol)

    def _mistakes(self, batch: _Solved) -> tuple[Tensor, Tensor]:
        """The gammas and the rows at which a machine puts a test sample of its own on the wrong side, for any C."""
        members, sign, real = self.machines.members(batch.machine)
        is_own_test = self.is_test[members] & real
        rows = pack(members, is_own_test)
        problem, position = (rows >= 0).nonzero().unbind(1)
        margins = self._decide(batch, rows)[problem, :, position] * sign[is_own_test][:, None]
        is_wrong = (margins <= 0).any(1)
        return batch.column[problem[is_wrong]], members[is_own_test][is_wrong]

    def _winners(self, batches: list[_Solved], rows: Tensor) -> Tensor:
        """(Cs, gammas, rows) the classes chosen at each gamma's (gammas, rows) of the samples."""
        decisions = torch.empty(len(self.machines), len(self.Cs), *rows.shape, device=self.device)
        for batch in batches:
            decisions[batch.machine, :, batch.column] = self._decide(batch, rows[batch.column]).float()
        return winners(decisions.flatten(1), self.machines.classes, self.machines.scheme).view(decisions.shape[1:])
