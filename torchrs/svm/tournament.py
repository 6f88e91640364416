"""Winners among many classes, from the few duels that can change them."""

import math

import torch
from torch import Tensor

from torchrs.core.memory import chunks
from torchrs.ops.champion import SLOT_MULTIPLE, Duels, champion
from torchrs.ops.expansion import KernelExpansion, rounding_error
from torchrs.ops.pairwise import pairwise
from torchrs.svm import multiclass

# From so many classes on, a tournament is faster than all the duels.
MANY_CLASSES = 32
# So many samples of a large chunk show whether most would need all the duels anyway. One pass ends these trials.
_TRIAL_SAMPLES = 16
_LARGE_CHUNK = 16 * _TRIAL_SAMPLES
# In arithmetic operations: laying out one weight, and what a sample saves of the full vote for each pair of classes.
_WEIGHT_SET_UP = 1700
_DUEL_SAVING = 270


def samples_to_repay(expansion: KernelExpansion) -> float:
    """How many samples repay the set-up of a tournament among at least `MANY_CLASSES`."""
    classes = len(expansion.rows)
    vectors = len(expansion.table)
    slots = vectors + classes * SLOT_MULTIPLE / 2
    # The sums of the full vote grow with the classes, and at `MANY_CLASSES` cost as much as a tournament's.
    saving = _DUEL_SAVING * math.comb(classes, 2) + vectors * (classes - MANY_CLASSES)
    return _WEIGHT_SET_UP * classes * slots / saving


class Tournament:
    """Labels for an RBF SVM with a machine for each pair. Threads can share one.

    Args:
        expansion: the sums over each class's support vectors.
        counts: (classes,) support vectors.
        intercepts: (pairs, 1).
    """

    def __init__(self, expansion: KernelExpansion, counts: Tensor, intercepts: Tensor, scheme: str) -> None:
        self._expansion = expansion
        self._scheme = scheme
        classes = len(counts)
        numbers = torch.arange(classes, device=counts.device)
        slots = -(-counts // SLOT_MULTIPLE) * SLOT_MULTIPLE
        starts = torch.cat([slots.new_zeros(1), slots.cumsum(0)])
        owner = numbers.repeat_interleave(slots)
        position = torch.arange(len(owner), device=owner.device) - starts[owner]
        real = position < counts[owner]
        # Padding repeats its class's first support vector, without weight.
        position *= real
        self._table = expansion.table[expansion.rows[owner, position]]

        # In LIBSVM's layout a support vector has no weight for its own class, and each favours the lower class.
        listed = expansion.weights[owner, :, position].to(self._table.dtype).mul_(real[:, None]).T
        weights = listed.new_zeros(classes, len(owner))
        weights[:-1] -= listed * (numbers[:-1, None] < owner)
        weights[1:] += listed * (numbers[1:, None] > owner)

        first, second = multiclass.class_pairs(classes, counts.device)
        offsets = intercepts.new_zeros(classes, classes)
        offsets[first, second] = intercepts[:, 0]
        weight_sums = torch.zeros_like(offsets)
        weight_sums[first, second] = multiclass.by_pair(torch.linalg.vector_norm(expansion.weights, 1, dim=2))
        # Both this and the full vote round, and here a lane adds up an eighth of a class's terms at the most.
        rounding = 2 * rounding_error(self._table) + torch.finfo(self._table.dtype).eps * int(slots.max()) / 8
        self._duels = Duels(starts.int(), weights, offsets - offsets.T, rounding * (weight_sums + weight_sums.T))
        # Beyond this, a pixel is better off with the full vote.
        self._rounds = 8 + classes // 8
        self._has_passed = False

    def winners(self, features: Tensor) -> Tensor | None:
        """The class of each sample, or -1 where only all the duels can tell. None if that is so for most."""
        if not self._has_passed and len(features) >= _LARGE_CHUNK:
            trial = self._play(self._expansion.queries(features[:: len(features) // _TRIAL_SAMPLES]))
            if (trial < 0).float().mean() > 0.5:
                return None
            self._has_passed = True
        parts = chunks(len(features), self._table.itemsize * len(self._table), features.device)
        return torch.cat([self._play(self._expansion.queries(features[part])) for part in parts])

    def _play(self, queries: Tensor) -> Tensor:
        # `kernel_sum` measures in the same way, so even expanded squares round as they do in the full vote.
        distances = pairwise(queries, self._table, radial=not self._expansion.expanded)
        winners, unbeaten = champion(distances, self._expansion.gamma, self._duels, self._rounds)
        # The vote's winner may have dropped out of the DAG, unless it is unbeaten.
        return winners.where(unbeaten, -1) if self._scheme == "dag" else winners
