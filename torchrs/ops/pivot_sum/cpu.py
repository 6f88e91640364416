"""Pivot sums on the CPU: the loop of `kernel_sum`, which also keeps the least distance."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchrs.ops import Kernel
from torchrs.ops.jit import scratch, threaded
from torchrs.ops.kernel_sum.cpu import _BLOCK, _accumulate, _measure_block
from torchrs.ops.pairwise.cpu import fill_tile, kernel_values, tile_width
from torchrs.ops.simd import fill, load, minimum, pointer, store, wide, widen, width


@threaded
def _run(
    thread: int, task: int, queries: Any, pivots: Any, numbers: Any, weights: Any, gamma: float, out: Any,
    nearest: Any, reals: Any, doubles: Any,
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

    for o in range(len(weights)):
        store(sums, o * lanes, widen(zero))
    least = fill(zero, np.inf)
    for p in range(0, len(pivots), _BLOCK):
        size = min(_BLOCK, len(pivots) - p)
        _measure_block(block, tile, True, pivots, pointer(numbers, p), size)
        for at in range(0, size * lanes, lanes):
            distances = load(block, at, zero)
            least = minimum(least, distances)
            store(block, at, kernel_values(distances, rbf, gamma))
        for o in range(len(weights)):
            _accumulate(pointer(sums, o * lanes), block, pointer(weights, o * len(pivots) + p), size)

    store(block, 0, least)
    for position in range(filled):
        nearest[start + position] = block[position]
    for o in range(len(weights)):
        target = pointer(out, o * len(queries) + start)
        for position in range(filled):
            target[position] = sums[o * lanes + position]


def pivot_sum(queries: Tensor, pivots: Tensor, weights: Tensor, gamma: float, sums: Tensor, nearest: Tensor) -> None:
    lanes = tile_width(pivots)
    tasks = -(-len(queries) // lanes)
    numbers = torch.arange(len(pivots), dtype=torch.int32)
    reals = scratch(tasks, (pivots.shape[1] + _BLOCK) * lanes, pivots.dtype)
    doubles = scratch(tasks, len(weights) * lanes, torch.float64)
    _run(tasks, queries, pivots, numbers, weights, gamma, sums, nearest, reals, doubles)
