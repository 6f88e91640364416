"""The winner of the vote among all pairs of classes of an RBF SVM, from the duels of a few contenders.

A contender meets every other class. That gives its own number of defeats, and adds to the known defeats of those
that it beats. The class of the nearest support vector goes first. Next is always the class with the fewest known
defeats, and of several the one that did best against the last contender, until no class can catch up with the leader.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from torchrs.ops import body

# Each class's support vectors fill a multiple of so many slots, which is a whole number of a CPU's vectors.
SLOT_MULTIPLE = 16


class Duels(NamedTuple):
    """The machines of all pairs. A pair's decision value is seen from the class of the row, and favours it if positive.

    That of c against j is intercepts[c, j], plus weights[j] times the kernel values in c's slots, less weights[c]
    times those in j's slots.
    """

    starts: Tensor  # (classes + 1,) int32, where each class's slots begin
    weights: Tensor  # (classes, slots), 0 for padding and in a class's own slots
    intercepts: Tensor  # (classes, classes) float64
    errors: Tensor  # (classes, classes) float64; a duel whose value is no further from 0 could go either way


def champion(distances: Tensor, gamma: float, duels: Duels, rounds: int) -> tuple[Tensor, Tensor]:
    """Find the class with the fewest defeats, and of several the lowest.

    Args:
        distances: (pixels, slots) squared distances, of the weights' dtype.
        rounds: the most contenders for a pixel.

    Returns:
        (pixels,) winners, or -1 where the winner depends on doubtful duels or needs more rounds; and whether each
        winner surely beat all other classes.
    """
    winners = distances.new_empty(len(distances), dtype=torch.int64)
    unbeaten = distances.new_empty(len(distances), dtype=torch.bool)
    if len(distances):
        body(__name__, distances.device).champion(
            distances.contiguous(), float(gamma), duels, rounds, winners, unbeaten
        )
    return winners, unbeaten
