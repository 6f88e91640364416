"""Winners from fewer kernels: pivots settle most duels, and the support vectors only those that are left and matter."""

import math
import threading

import torch
from torch import Tensor

from torchrs.core.arrays import matmul
from torchrs.core.memory import table_budget
from torchrs.ops.expansion import KernelExpansion
from torchrs.svm import multiclass
from torchrs.svm.pivots import Approximation, approximations

_SIZES = (32, 64, 96, 128, 192, 256, 384, 512, 768, 1024)
# Costs are counted in arithmetic operations, of which an exponential takes so many.
_EXPONENTIAL = 12
# What the steps in PyTorch cost for one duel of one sample.
_DUEL = 400
# Screening adds to that, so it cannot pay where the duels already make up more than this share of the cost.
_MOST_DUEL_SHARE = 0.15
# A chunk of fewer kernel values does not repay the calls that screening adds.
LEAST_KERNELS = 10_000_000
# The set-up may cost this share of what the samples so far, and those known to follow, would cost without it.
_SET_UP_SHARE = 0.2
# The first sizes only show whether more are worth having, so they wait until so many could be paid for.
_FIRST_PAID = 256
# Screening must bring the cost below this share.
_WORTHWHILE = 0.8
# So many samples of a chunk choose the number of pivots, and the choice stands for at most so much work.
_TRIAL_SAMPLES = 512
_LONGEST_CHOICE = 1.5e11
# Decision values are of the order of 1, so a bound settles few duels while |w - v| is above this.
_USELESS_RESIDUAL = 3.0


class Screen:
    """Labels for an RBF SVM with a machine for each pair. Threads can share one.

    It takes on more pivots as the samples pay for them, and from time to time tries on a sample
    which number is fastest, if any. That choice changes the time and never a label.

    Args:
        expansion: the sums over each class's support vectors, not expanded.
        intercepts: (pairs, 1).
    """

    def __init__(self, expansion: KernelExpansion, intercepts: Tensor, scheme: str) -> None:
        self._expansion = expansion
        self._intercepts = intercepts
        self._scheme = scheme
        self._classes = len(expansion.rows)
        self._first, self._second = multiclass.class_pairs(self._classes, intercepts.device)
        identity = torch.eye(self._classes, dtype=torch.float32, device=intercepts.device)
        self._sides = identity[:, self._first] - identity[:, self._second]
        self._class_vectors = expansion.weights.any(1).sum(1)
        vectors, features = expansion.table.shape
        self._kernel_cost = 2 * features + _EXPONENTIAL
        self._full_cost = vectors * (self._kernel_cost + self._classes - 1) + _DUEL * len(intercepts)
        # The factorisation holds a float64 for each support vector and pivot, and a few for each pair.
        most = min(vectors // 2, table_budget(intercepts.device) // (8 * vectors) - 6 * len(intercepts))
        self._sizes = [size for size in _SIZES if size <= most]
        self._larger = approximations(expansion, intercepts, self._sizes)
        self._built: list[Approximation] = []
        self.chosen: Approximation | None = None
        self._work = 0.0
        self._next_choice = _LONGEST_CHOICE
        self._next_price = 0.0
        self._choosing = threading.Lock()

    def winners(self, features: Tensor, to_come: int = 0) -> Tensor | None:
        """The class of each sample, or None where all the kernels are the faster way. So many more will follow."""
        if _DUEL * len(self._intercepts) > _MOST_DUEL_SHARE * self._full_cost:
            return None
        self._work += len(features) * self._full_cost
        known_work = self._work + to_come * self._full_cost
        is_due = self._work >= self._next_choice or known_work >= self._next_price
        # Other threads go on with the last choice.
        if is_due and self._choosing.acquire(blocking=False):
            try:
                self._choose(features[:: max(1, len(features) // _TRIAL_SAMPLES)], known_work)
            finally:
                self._choosing.release()
        chosen = self.chosen
        return None if chosen is None else self.winners_by(chosen, features)

    def winners_by(self, approximation: Approximation, features: Tensor) -> Tensor:
        """The class of each sample, with the help of one approximation."""
        verdicts = self._verdicts(approximation, features)
        winners = self._unbeaten(verdicts)
        left = (winners < 0).nonzero()[:, 0]
        if len(left):
            verdicts = verdicts.index_select(1, left)
            open_duels = self._open_duels(verdicts)
            exact = self._decisions(features.index_select(0, left), self._duellists(open_duels))
            decisions = exact.where(open_duels, verdicts)
            winners.index_copy_(0, left, multiclass.winners(decisions, self._classes, self._scheme))
        return winners

    def _verdicts(self, approximation: Approximation, features: Tensor) -> Tensor:
        """(pairs, samples) 1 where the first class surely wins, -1 where the second does, and else 0."""
        estimates, bounds = approximation(self._expansion.queries(features))
        return torch.gt(estimates.abs(), bounds, out=bounds).copysign_(estimates)

    def _unbeaten(self, verdicts: Tensor) -> Tensor:
        """The class that surely beats all others, or -1. It wins both the vote and the DAG."""
        leads = matmul(self._sides, verdicts)
        is_unbeaten = leads.sub_(self._classes - 2).clamp_(min=0)
        numbers = torch.arange(1, self._classes + 1, dtype=leads.dtype, device=leads.device)
        return matmul(numbers[None], is_unbeaten)[0].sub_(1).long()

    def _open_duels(self, verdicts: Tensor) -> Tensor:
        """(pairs, samples) which duels have no verdict and may change the winner."""
        undecided = verdicts == 0
        if self._scheme == "dag":
            return undecided
        # A class's lead is its wins less its defeats, which ranks the classes as their votes do.
        leads = matmul(self._sides, verdicts)
        doubts = matmul(self._sides.abs(), 1 - verdicts.abs())
        contends = leads + doubts >= (leads - doubts).amax(0)
        return undecided & (contends.index_select(0, self._first) | contends.index_select(0, self._second))

    def _duellists(self, duels: Tensor) -> Tensor:
        """(classes, samples) which classes take part in some (pairs, samples) duels."""
        return matmul(self._sides.abs(), duels.float()) > 0

    def _decisions(self, features: Tensor, needed: Tensor) -> Tensor:
        """(pairs, samples) decision values, to the last digit where (classes, samples) marks both classes."""
        # Each class lists its samples from place 1 on. The others all go to place 0, which is dropped.
        places = needed.cumsum(1) * needed
        numbers = torch.arange(len(features), device=features.device).expand_as(places)
        lists = places.new_full((self._classes, max(int(places.max()), 1) + 1), -1).scatter_(1, places, numbers)
        sums = self._expansion(features, lists[:, 1:])
        sources = places.sub_(1).clamp_(min=0)[:, None].expand(-1, self._classes - 1, -1)
        return multiclass.by_pair(sums.gather(2, sources)).add_(self._intercepts)

    def _choose(self, trial: Tensor, known_work: float) -> None:
        """Take the approximation that is fastest on some samples, after adding any that may be faster."""
        best = None
        least = _WORTHWHILE * self._full_cost
        prices = {size: self._set_up_cost(max(size, _FIRST_PAID)) / _SET_UP_SHARE for size in self._sizes}
        affordable = [size for size, price in prices.items() if price <= known_work]
        self._next_choice = self._work + _LONGEST_CHOICE
        self._next_price = min((price for price in prices.values() if price > known_work), default=math.inf)
        for number, size in enumerate(affordable):
            if self._screening_cost(size) >= least:
                break
            if number == len(self._built):
                if self._is_too_few(affordable[-1]):
                    break
                # An interruption ends the factorisation for good.
                if (larger := next(self._larger, None)) is None:
                    break
                self._built.append(larger)
            cost = self._screening_cost(size) + self._remaining_cost(self._built[number], trial)
            if cost < least:
                best = self._built[number]
                least = cost
        self.chosen = best

    def _is_too_few(self, size: int) -> bool:
        """Whether so many pivots would settle little, even if the residuals kept falling at their latest rate."""
        if len(self._built) < 2:
            return False
        earlier, latest = self._built[-2:]
        steps_left = (size - len(latest.pivots)) / (len(latest.pivots) - len(earlier.pivots))
        forecast = latest.residuals * (latest.residuals / earlier.residuals) ** steps_left
        return bool(forecast.median() > _USELESS_RESIDUAL)

    def _screening_cost(self, size: int) -> float:
        pairs = len(self._intercepts)
        return size * (self._kernel_cost + pairs) + _DUEL * pairs

    def _remaining_cost(self, approximation: Approximation, trial: Tensor) -> float:
        """The mean cost of what an approximation leaves to do for a sample."""
        verdicts = self._verdicts(approximation, trial)
        is_left = self._unbeaten(verdicts) < 0
        needed = self._duellists(self._open_duels(verdicts)) & is_left
        kernels = float((self._class_vectors * needed.sum(1)).sum())
        duels = float(is_left.sum()) * len(verdicts)
        return (kernels * (self._kernel_cost + self._classes - 1) + 4 * _DUEL * duels) / len(trial)

    def _set_up_cost(self, size: int) -> float:
        """Of all approximations up to a size: f at every support vector, the factorisation, and its many calls."""
        vectors = len(self._expansion.table)
        return 3 * vectors * self._full_cost + vectors * size * (7 * size + 1000) + 6e6 * size
