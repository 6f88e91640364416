"""Champions on the CPU: a task a pixel, whose kernel values stay in the cache for all of its duels.

A class's rank is its defeats times the number of classes, plus its own number, so the lowest rank wins.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchrs.ops import Kernel
from torchrs.ops.champion import Duels
from torchrs.ops.jit import inline, scratch, threaded
from torchrs.ops.pairwise.cpu import kernel_values
from torchrs.ops.simd import Pointer, Vector, fill, load, minimum, narrow, pointer, smallest, store, total, width


@inline
def _fill_values(values: Pointer, distances: Pointer, gamma: float, starts: Any) -> int:
    """Write a pixel's kernel values, and return the class of its nearest support vector."""
    rbf = Kernel(True, 1, 0.0, False)
    zero = narrow(values)
    nearest_class = 0
    nearest = np.inf
    for c in range(len(starts) - 1):
        least = fill(zero, np.inf)
        for at in range(starts[c], starts[c + 1], width(zero)):
            some = load(distances, at, zero)
            least = minimum(least, some)
            store(values, at, kernel_values(some, rbf, gamma))
        if smallest(least) < nearest:
            nearest = smallest(least)
            nearest_class = c
    return nearest_class


@inline
def _products(weights: Pointer, values: Pointer, start: int, stop: int) -> Vector:
    sums = zero = narrow(values)
    for at in range(start, stop, width(zero)):
        sums = sums + load(weights, at, zero) * load(values, at, zero)
    return sums


@threaded
def _run(
    thread: int, pixel: int, distances: Any, gamma: float, starts: Any, weights: Any, intercepts: Any, errors: Any,
    rounds: int, winners: Any, unbeaten: Any, reals: Any, doubles: Any, whole: Any,
) -> None:  # fmt: skip
    classes, slots = weights.shape
    values = pointer(reals, thread * reals.shape[1])
    decisions = pointer(doubles, thread * doubles.shape[1])
    # The lowest rank that each class may still have.
    ranks = pointer(whole, thread * whole.shape[1])
    played = pointer(ranks, classes)
    for c in range(classes):
        ranks[c] = c
        played[c] = 0
    contender = _fill_values(values, pointer(distances, pixel * slots), gamma, starts)
    leader = 0
    # The highest rank that the leader may have.
    to_beat = classes * classes

    for _ in range(rounds):
        against = pointer(weights, contender * slots)
        for rival in range(classes):
            own = _products(pointer(weights, rival * slots), values, starts[contender], starts[contender + 1])
            other = _products(against, values, starts[rival], starts[rival + 1])
            decisions[rival] = total(own - other) + intercepts[contender, rival]

        wins = defeats = 0
        for rival in range(classes):
            error = errors[contender, rival]
            won = decisions[rival] > error
            wins += won
            defeats += decisions[rival] < -error
            ranks[rival] += classes * (won & (played[rival] == 0))
        played[contender] = 1
        ranks[contender] = defeats * classes + contender
        worst_rank = (classes - 1 - wins) * classes + contender
        if worst_rank < to_beat:
            to_beat = worst_rank
            leader = contender

        contender = -1
        least = np.inf
        for rival in range(classes):
            if ranks[rival] < to_beat and not played[rival]:
                # The decision value counts for less than 1, and a defeat for `classes`, so it only breaks ties.
                order = ranks[rival] - rival + decisions[rival] / (1 + abs(decisions[rival]))
                if order < least:
                    least = order
                    contender = rival
        if contender < 0:
            break

    threats = 0
    for rival in range(classes):
        threats += (ranks[rival] < to_beat) & (rival != leader)
    winners[pixel] = -1 if threats else leader
    unbeaten[pixel] = to_beat < classes


def champion(distances: Tensor, gamma: float, duels: Duels, rounds: int, winners: Tensor, unbeaten: Tensor) -> None:
    pixels = len(distances)
    classes, slots = duels.weights.shape
    reals = scratch(pixels, slots, distances.dtype)
    doubles = scratch(pixels, classes, torch.float64)
    whole = scratch(pixels, 2 * classes, torch.int32)
    _run(pixels, distances, gamma, *duels, rounds, winners, unbeaten, reals, doubles, whole)
