"""The choice among the ways to an RBF SVM's winners: the screen, the tournament and the full vote."""

import math

import torch
from torch import Tensor

from torchrs.core.estimator import Plan, Prediction
from torchrs.core.memory import chunks
from torchrs.ops.expansion import KernelExpansion
from torchrs.svm import multiclass
from torchrs.svm.screen import Screen, can_screen
from torchrs.svm.tournament import MANY_CLASSES, Tournament, samples_to_repay

# A call counts for so many samples at the least.
_FEW_SAMPLES = 16
# Fewer operations than this in a call do not repay the steps that screening adds.
_LEAST_SCREENED = 5e7


class Vote:
    """Labels for an RBF SVM with a machine for each pair, on one device. Threads can share one.

    Every way gives the same labels, so the choice changes only the time.

    Args:
        expansion: the sums over each class's support vectors.
        counts: (classes,) support vectors.
        intercepts: (pairs, 1).
    """

    def __init__(self, expansion: KernelExpansion, counts: Tensor, intercepts: Tensor, scheme: str) -> None:
        self._expansion = expansion
        self._counts = counts
        self._intercepts = intercepts
        self._scheme = scheme
        self._classes = len(counts)
        self._samples = 0
        self._tournament: Tournament | None = None
        self._tournament_from = samples_to_repay(expansion) if self._classes >= MANY_CLASSES else math.inf
        is_screened = self._classes < MANY_CLASSES and can_screen(expansion)
        self._screen = Screen(expansion, intercepts) if is_screened else None

    def plan(self, samples: int) -> Plan:
        """How to classify so many samples. They count towards the set-up of a faster way, as earlier ones do."""
        self._samples += max(samples, _FEW_SAMPLES)
        pairs = len(self._intercepts)
        screen = self._screen
        if screen is not None and samples * screen.full_cost >= _LEAST_SCREENED:
            return Plan(lambda chunk: self._completed(screen.winners(chunk, self._samples), chunk), 64 + 3 * pairs)
        if self._samples >= self._tournament_from:
            tournament = self._tournament or Tournament(self._expansion, self._counts, self._intercepts, self._scheme)
            self._tournament = tournament
            return Plan(lambda chunk: self._completed(tournament.winners(chunk), chunk), 256)
        return Plan(lambda chunk: Prediction(self._all_duels(chunk)), multiclass.duel_bytes(self._classes))

    def _all_duels(self, features: Tensor) -> Tensor:
        decisions = multiclass.by_pair(self._expansion(features)).add_(self._intercepts)
        return multiclass.winners(decisions, self._classes, self._scheme)

    def _all_duels_in_chunks(self, features: Tensor) -> Tensor:
        parts = chunks(len(features), multiclass.duel_bytes(self._classes), features.device)
        return torch.cat([self._all_duels(features[part]) for part in parts])

    def _completed(self, winners: Tensor | None, features: Tensor) -> Prediction:
        """The full vote takes the samples to which a faster way gave -1, or all if it gave None."""
        if winners is None:
            return Prediction(self._all_duels_in_chunks(features))
        left = (winners < 0).nonzero()[:, 0]
        if len(left):
            winners.index_copy_(0, left, self._all_duels_in_chunks(features.index_select(0, left)))
        return Prediction(winners)
