"""Winners from fewer kernels: pivots settle most duels, and a playoff those of the likely winner that are left."""

import math
import threading
from collections.abc import Iterator

import torch
from torch import Tensor

from torchrs.core.memory import table_budget
from torchrs.ops.expansion import MANY_FEATURES, KernelExpansion
from torchrs.ops.pivot_sum import Approximation, pivot_sum
from torchrs.ops.playoff import BLOCK_SLOTS, playoff
from torchrs.svm.pairs import Pairs
from torchrs.svm.pivots import approximations, on_all_vectors

_SIZES = (32, 64, 128, 192, 256, 384, 512, 768, 1024)
# Beyond this, float32 loses digits of squared distances that matter, and soon overflows on gamma itself.
_LARGEST_GAMMA = 2.0**100
# Costs are counted in arithmetic operations on float32, and float64 counts double. An exponential takes so many.
_EXPONENTIAL = 12
# For one duel of one sample: the steps of the full vote in PyTorch, a verdict, and starting a duel in the playoff.
_DUEL = 450
_VERDICT = 150
_PLAYED_DUEL = 3500
# A kernel value costs so much more in the playoff, where no other sample shares its support vector.
_UNSHARED = 1.6
# Laying out the machines and trying them on a sample.
_START = 2e8
# The set-up may cost this share of what the samples so far, and those known to follow, would cost without it.
_SET_UP_SHARE = 0.35
# Until pivots are seen to pay it may cost only this share, because all of it may be lost.
_RISKED_SHARE = 0.08
# Once pivots pay, more are given up after so many sizes in a row that did not save this share of the cost.
_PATIENCE = 2
_LEAST_SAVING = 0.05
# More pivots are expected to save this share of the most that they could.
_LIKELY_SAVING = 0.3
# Screening must bring the cost below this share.
_WORTHWHILE = 0.85
# So many samples of a chunk choose the number of pivots, and the choice stands for at most so much work.
_TRIAL_SAMPLES = 512
_LONGEST_CHOICE = 1.5e11


class Stages:
    """The pivots and the playoff of an RBF SVM with a machine for each pair. A call changes nothing.

    Args:
        expansion: the sums over each class's support vectors, not expanded.
        intercepts: (pairs, 1).
    """

    def __init__(self, expansion: KernelExpansion, intercepts: Tensor) -> None:
        self.pairs = Pairs.of(expansion, intercepts)
        self._machines = self.pairs.in_blocks()
        self._expansion = expansion
        self._classes = len(expansion.rows)
        self._operation = self.pairs.dtype.itemsize / 4

    def winners(self, approximation: Approximation, features: Tensor) -> Tensor:
        """The class of each sample that surely beats all others, or -1. It wins both the vote and the DAG."""
        queries = self._expansion.queries(features).to(self.pairs.dtype)
        verdicts = pivot_sum(queries, self.pairs.gamma, approximation, self._classes)
        return playoff(queries, self.pairs.gamma, self._machines, self._classes, verdicts)

    def pivot_cost(self, size: int) -> float:
        """The cost of so many pivots for one sample."""
        pairs = len(self.pairs.weights)
        return self._operation * size * (_kernel_cost(self._expansion) + pairs) + _VERDICT * pairs

    def cost(self, approximation: Approximation, features: Tensor) -> float:
        """The mean cost of some samples, including the full vote for those that get no winner."""
        queries = self._expansion.queries(features).to(self.pairs.dtype)
        verdicts = pivot_sum(queries, self.pairs.gamma, approximation, self._classes)
        were_open = verdicts.signs == 0
        is_left = playoff(queries, self.pairs.gamma, self._machines, self._classes, verdicts) < 0
        played = (were_open & (verdicts.signs != 0)).sum(1)
        block_cost = _UNSHARED * self._operation * _kernel_cost(self._expansion) * BLOCK_SLOTS
        duel_costs = _PLAYED_DUEL + block_cost * self._machines.starts.diff()
        remaining = (duel_costs * played).sum() + _full_cost(self._expansion) * is_left.sum()
        return self.pivot_cost(len(approximation.pivots)) + float(remaining) / len(features)


def _kernel_cost(expansion: KernelExpansion) -> int:
    return 2 * expansion.table.shape[1] + _EXPONENTIAL


def _full_cost(expansion: KernelExpansion) -> float:
    classes = len(expansion.rows)
    operation = expansion.table.itemsize / 4
    return operation * len(expansion.table) * (_kernel_cost(expansion) + classes - 1) + _DUEL * math.comb(classes, 2)


def _has_stalled(costs: list[float]) -> bool:
    """Whether the last of some rising sizes were hardly faster than the best before them."""
    earlier = costs[:-_PATIENCE]
    return bool(earlier) and min(costs[-_PATIENCE:]) > (1 - _LEAST_SAVING) * min(earlier)


def can_screen(expansion: KernelExpansion) -> bool:
    """Whether the bounds hold for the machines, and memory has room for a copy of the support vectors in each pair."""
    vectors, features = expansion.table.shape
    if not vectors or features >= MANY_FEATURES or expansion.gamma > _LARGEST_GAMMA:
        return False
    return _spare_bytes(expansion) > 0


def _spare_bytes(expansion: KernelExpansion) -> int:
    """What the pairs' own rows, weights and moments leave of the budget for tables."""
    term_bytes = 32 + 24 * expansion.table.shape[1]
    return table_budget(expansion.table.device) - term_bytes * expansion.weights.numel()


class Screen:
    """`Stages` with the number of pivots that is fastest, if any. Threads can share one.

    It takes on more pivots as the samples pay for them, and from time to time tries them on a sample.
    That choice changes the time and never a label. The arguments are those of `Stages`.

    Attributes:
        full_cost: of the full vote for one sample.
    """

    def __init__(self, expansion: KernelExpansion, intercepts: Tensor) -> None:
        self._expansion = expansion
        self._intercepts = intercepts
        self.full_cost = _full_cost(expansion)
        # The factorisation holds a float64 for each support vector and pivot, and a few for each pair.
        vectors = len(expansion.table)
        fitting = _spare_bytes(expansion) // (8 * vectors) - 6 * len(intercepts)
        self._sizes = [size for size in _SIZES if size <= min(vectors // 2, fitting)]
        self._stages: Stages | None = None
        self._larger: Iterator[Approximation] = iter(())
        self._built: list[Approximation] = []
        self._chosen: Approximation | None = None
        self._work = 0.0
        self._next_choice = math.inf
        self._next_price = _START / _SET_UP_SHARE
        self._choosing = threading.Lock()

    def winners(self, features: Tensor, known_samples: int) -> Tensor | None:
        """The results of `Stages.winners`, or None where the full vote is faster.

        `known_samples` counts these, all earlier ones, and those that are known to follow.
        """
        self._work += len(features) * self.full_cost
        known_work = known_samples * self.full_cost
        is_due = self._work >= self._next_choice or known_work >= self._next_price
        # Other threads go on with the last choice.
        if is_due and self._choosing.acquire(blocking=False):
            try:
                # The factorisation changes in place from call to call, so all calls must agree on this mode.
                with torch.inference_mode():
                    self._choose(features[:: max(1, len(features) // _TRIAL_SAMPLES)], known_work)
            finally:
                self._choosing.release()
        chosen = self._chosen
        return None if chosen is None or self._stages is None else self._stages.winners(chosen, features)

    def _choose(self, trial: Tensor, known_work: float) -> None:
        """Take the approximation that is fastest on some samples, after adding any that may be faster."""
        if self._stages is None:
            self._stages = Stages(self._expansion, self._intercepts)
            self._larger = approximations(self._expansion, self._stages.pairs, self._sizes)
        stages = self._stages
        self._next_choice = self._work + _LONGEST_CHOICE
        self._next_price = math.inf

        best = None
        least = _WORTHWHILE * self.full_cost
        # Few support vectors can all be pivots. That needs no set-up, and leaves next to nothing to do.
        if stages.pivot_cost(len(self._expansion.table)) < least:
            best = on_all_vectors(stages.pairs)
            least = stages.cost(best, trial)
        costs: list[float] = []
        for number, size in enumerate(self._sizes):
            most_saved = least - stages.pivot_cost(size)
            # Too few pivots settle next to nothing, so a level cost does not show that more would fail too.
            pivots_pay = min(costs, default=math.inf) <= least
            if most_saved <= 0 or (pivots_pay and _has_stalled(costs)):
                break
            if number == len(self._built):
                price = self._price(number, most_saved, _SET_UP_SHARE if pivots_pay else _RISKED_SHARE)
                if price > known_work:
                    self._next_price = price
                    break
                larger = next(self._larger, None)
                # An interruption ends the factorisation for good.
                if larger is None:
                    break
                self._built.append(larger)
            costs.append(stages.cost(self._built[number], trial))
            if costs[-1] < least:
                best = self._built[number]
                least = costs[-1]
        self._chosen = best

    def _price(self, number: int, most_saved: float, share: float) -> float:
        """The known work that pays for one of the sizes, which could save at most so much of a sample's cost."""
        size = self._sizes[number]
        spent = self._set_up_cost(self._sizes[number - 1]) if number else 0
        repaid = (self._set_up_cost(size) - spent) * self.full_cost / (_LIKELY_SAVING * most_saved)
        return max(repaid, self._set_up_cost(size) / share)

    def _set_up_cost(self, size: int) -> float:
        """Of all approximations up to a size: f at every support vector, the factorisation, and its many calls."""
        vectors = len(self._expansion.table)
        values = 2 * vectors * self.full_cost
        factorisation = vectors * size * (7 * size + 2000)
        calls = 8e6 * size
        return _START + values + factorisation + calls
