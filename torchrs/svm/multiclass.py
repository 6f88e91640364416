"""Many classes from binary machines: which problems to solve, and how their decisions pick a winner."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from torchrs.core.memory import table_budget
from torchrs.ops.softmax import first_highest
from torchrs.svm.dual import Problems
from torchrs.svm.kernels import KernelTable

SCHEMES = ("ovo", "ovr", "dag")
# Working memory of the solver for one variable of one problem.
VARIABLE_BYTES = 200


def class_pairs(classes: int, device: torch.device) -> Tensor:
    """(2, pairs) in LIBSVM's order: 0 against 1, 0 against 2, and so on."""
    return torch.triu_indices(classes, classes, 1, device=device)


def duel_bytes(classes: int) -> int:
    """Working memory of all the duels of one sample."""
    return 24 * classes**2


def one_vs_rest(scheme: str, classes: int) -> bool:
    """Whether there is a machine a class. With two classes every scheme is the same single pair."""
    return scheme == "ovr" and classes > 2


def to_signs(is_positive: Tensor) -> Tensor:
    """Float64 +1 where a mask or a 0/1 label is set, and -1 elsewhere."""
    return is_positive.double() * 2 - 1


class Machines:
    """The binary problems over (samples,) labels: one a pair of classes, or one a class against the rest."""

    def __init__(self, labels: Tensor, classes: int, scheme: str) -> None:
        self.labels = labels
        self.classes = classes
        self.scheme = scheme
        self.order = labels.argsort(stable=True)
        self._counts = labels.bincount(minlength=classes)
        self._starts = self._counts.cumsum(0) - self._counts
        self.against_rest = one_vs_rest(scheme, classes)
        if self.against_rest:
            self.first = torch.arange(classes, device=labels.device)
            self.sizes = torch.full_like(self.first, len(labels))
        else:
            self.first, self.second = class_pairs(classes, labels.device)
            self.sizes = self._counts[self.first] + self._counts[self.second]

    def __len__(self) -> int:
        return len(self.first)

    def batches(self, copies: int = 1, more_bytes: int = 0) -> Iterator[tuple[Tensor, Tensor]]:
        """Cut `copies` of every machine into batches that fit in memory, as (copy, machine) numbers.

        Large problems come first, so that threads finish together and a batch needs little padding. The caller
        keeps `more_bytes` for each variable.
        """
        sizes, numbers = self.sizes.repeat(copies).sort(descending=True, stable=True)
        start = 0
        while start < len(sizes):
            problem_bytes = (VARIABLE_BYTES + more_bytes) * int(sizes[start])
            stop = start + max(1, table_budget(sizes.device) // problem_bytes)
            batch = numbers[start:stop]
            yield batch // len(self), batch % len(self)
            start = stop

    def members(self, machines: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The samples of some machines, their signs, and which of them are not padding; (machines, variables)."""
        sizes = self.sizes[machines, None]
        first = self.first[machines, None]
        position = torch.arange(int(sizes.max()), device=sizes.device)
        real = position < sizes
        if self.against_rest or self.classes == 2:
            index = position.repeat(len(machines), 1)
        else:
            # In the samples sorted by class, a problem takes its first class's run and then its second's.
            beyond_first = position - self._counts[first]
            in_first = self._starts[first] + position
            in_second = self._starts[self.second[machines, None]] + beyond_first
            index = self.order[torch.where(beyond_first < 0, in_first, in_second) * real]
        return index, to_signs(self.labels[index] == first), real

    def problems(self, machines: Tensor, bounds: Tensor, gamma: float) -> Problems:
        """The duals of some machines, given each sample's bound."""
        index, sign, real = self.members(machines)
        return Problems(index, sign, bounds[index] * real, bounds.new_full(machines.shape, gamma))


class Training(NamedTuple):
    """What every fit on one data set shares."""

    samples: KernelTable
    machines: Machines
    weights: Tensor  # (samples,) the factor on C


def by_pair(sums: Tensor) -> Tensor:
    """(pairs, ...) from the sums over each class's support vectors in LIBSVM's layout, (classes, classes - 1, ...)."""
    first, second = class_pairs(len(sums), sums.device)
    flat = sums.flatten(0, 1)
    rows = sums.shape[1]
    from_first = flat.index_select(0, first * rows + second - 1)
    from_second = flat.index_select(0, second * rows + first)
    return from_first.add_(from_second)


def tally(for_first: Tensor, for_second: Tensor, classes: int) -> Tensor:
    """Add up (pairs, samples) amounts for the first and the second class of each pair: (classes, samples)."""
    first, second = class_pairs(classes, for_first.device)
    totals = for_first.new_zeros(classes, for_first.shape[1])
    return totals.index_add_(0, first, for_first).index_add_(0, second, for_second)


def votes(decisions: Tensor, classes: int) -> Tensor:
    """(classes, samples) pairs won. As in LIBSVM, a decision of exactly 0 goes to the second class."""
    won = torch.gt(decisions, 0, out=torch.empty_like(decisions)).float()
    return tally(won, 1 - won, classes)


def winners(decisions: Tensor, classes: int, scheme: str) -> Tensor:
    """The class of each sample, from (machines, samples) decisions. Ties go to the lowest class."""
    if scheme == "dag" or classes == 2:
        return _walk_dag(decisions, classes)
    return first_highest(decisions if one_vs_rest(scheme, classes) else votes(decisions, classes))


def _pair_number(first: Tensor, second: Tensor, classes: int) -> Tensor:
    """The position in `class_pairs` of each pair, whose first class must be the lower."""
    return first * (2 * classes - first - 3) // 2 + second - 1


def _walk_dag(decisions: Tensor, classes: int) -> Tensor:
    """DAGSVM: the first class left meets the last, and the loser is dropped."""
    first = torch.zeros_like(decisions[:1], dtype=torch.int64)
    for distance in range(classes - 1, 0, -1):
        first_loses = decisions.gather(0, _pair_number(first, first + distance, classes)) <= 0
        first += first_loses
    return first[0]


def margins(decisions: Tensor, winners: Tensor, classes: int) -> Tensor:
    """The smallest decision value of each winner against another class, from (pairs, samples)."""
    rival = torch.arange(classes - 1, device=winners.device)[:, None]
    # Counting skips the winner itself.
    rival = rival + (rival >= winners)
    values = decisions.gather(0, _pair_number(rival.minimum(winners), rival.maximum(winners), classes))
    return values.where(winners < rival, -values).amin(0)
