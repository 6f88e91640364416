"""Pivot sums on the CPU: the loop of `kernel_sum`, which also keeps the least distance and its pivot's slope."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchrs.ops import Kernel
from torchrs.ops.jit import inline, scratch, threaded
from torchrs.ops.kernel_sum.cpu import BLOCK, accumulate, measure_block
from torchrs.ops.pairwise.cpu import fill_tile, kernel_values, tile_width
from torchrs.ops.pivot_sum import Approximation, Verdicts
from torchrs.ops.simd import (
    Pointer,
    Vector,
    fill,
    load,
    maximum,
    minimum,
    pointer,
    sqrt,
    store,
    where,
    wide,
    widen,
    width,
)


@inline
def _write(target: Pointer, values: Vector, count: int, spare: Pointer) -> None:
    """Store the first lanes of a vector of whole numbers, in the target's type."""
    store(spare, 0, values)
    for position in range(count):
        target[position] = np.int32(spare[position])


@inline
def _add(totals: Pointer, row: int, amounts: Vector) -> None:
    at = row * width(amounts)
    store(totals, at, load(totals, at, amounts) + amounts)


@inline
def _best(scores: Pointer, classes: int, zero: Vector) -> Any:
    """The first class with the highest score in each lane, and that score."""
    best = highest = zero
    for c in range(classes):
        own = load(scores, c * width(zero), zero)
        best = where(highest < own, c, best)
        highest = maximum(highest, own)
    return best, highest


@threaded
def _run(
    thread: int, task: int, queries: Any, gamma: float, pivots: Any, slopes: Any, weights: Any, intercepts: Any,
    residuals: Any, floors: Any, numbers: Any, classes: int, signs: Any, leaders: Any, is_settled: Any,
    reals: Any, doubles: Any,
) -> None:  # fmt: skip
    rbf = Kernel(True, 1, 0.0, False)
    zero = wide(pivots)
    lanes = width(zero)
    tile = pointer(reals, thread * reals.shape[1])
    block = pointer(tile, pivots.shape[1] * lanes)
    sums = pointer(doubles, thread * doubles.shape[1])
    start = task * lanes
    filled = min(lanes, len(queries) - start)
    fill_tile(tile, queries, start, filled)

    for pair in range(len(weights)):
        store(sums, pair * lanes, fill(widen(zero), intercepts[pair]))
    least = fill(zero, np.inf)
    slope = zero
    for first in range(0, len(pivots), BLOCK):
        size = min(BLOCK, len(pivots) - first)
        measure_block(block, tile, True, pivots, pointer(numbers, first), size)
        for position in range(size):
            distances = load(block, position * lanes, zero)
            slope = where(distances < least, fill(zero, slopes[first + position]), slope)
            least = minimum(least, distances)
            store(block, position * lanes, kernel_values(distances, rbf, gamma))
        accumulate(sums, block, pointer(weights, first), len(pivots), len(weights), size)

    radius = sqrt(least * gamma)
    reach = widen(minimum(radius * (slope + radius) * math.sqrt(2), 1.0))
    none = widen(zero)
    wins = pointer(sums, len(weights) * lanes)
    # A class's lead is its sure wins less its sure defeats.
    leads = pointer(wins, classes * lanes)
    for row in range(2 * classes):
        store(wins, row * lanes, none)
    pair = 0
    for lower in range(classes):
        for higher in range(lower + 1, classes):
            estimates = load(sums, pair * lanes, none)
            errors = reach * residuals[pair] + floors[pair]
            sure = where(errors < estimates, 1.0, where(estimates < 0.0 - errors, -1.0, none))
            _write(pointer(signs, pair * len(queries) + start), sure, filled, sums)
            _add(leads, lower, sure)
            _add(leads, higher, 0.0 - sure)
            won = where(none < estimates, 1.0, none)
            _add(wins, lower, won)
            _add(wins, higher, 1.0 - won)
            pair += 1
    _write(pointer(leaders, start), _best(wins, classes, none)[0], filled, sums)
    is_unbeaten = _best(leads, classes, none)[1] == classes - 1
    _write(pointer(is_settled, start), where(is_unbeaten, 1.0, none), filled, sums)


def pivot_sum(queries: Tensor, gamma: float, approximation: Approximation, classes: int, verdicts: Verdicts) -> None:
    count, features = approximation.pivots.shape
    lanes = tile_width(queries)
    tasks = -(-len(queries) // lanes)
    numbers = torch.arange(count, dtype=torch.int32, device=queries.device)
    reals = scratch(tasks, (features + BLOCK) * lanes, queries.dtype)
    doubles = scratch(tasks, (len(verdicts.signs) + 2 * classes) * lanes, torch.float64)
    _run(tasks, queries, gamma, *approximation, numbers, classes, *verdicts, reals, doubles)
