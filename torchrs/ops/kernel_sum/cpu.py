"""Kernel sums on the CPU: a tile of queries meets a block of centres at a time, inside the L1 cache."""

from typing import Any

import torch
from torch import Tensor

from torchrs.ops import Kernel
from torchrs.ops.jit import inline, scratch, threaded
from torchrs.ops.pairwise.cpu import kernel_values, measure_four, place, tile_width
from torchrs.ops.simd import Pointer, load, pointer, prefetch, store, wide, widen, width

BLOCK = 32


@inline
def _gather_block(block: Pointer, rows: Pointer, consecutive: bool, table: Any, centres: Pointer, size: int) -> None:
    """Precomputed measures of a tile's rows against `size` centres, a vector each."""
    zero = wide(table)
    for c in range(size):
        measures = pointer(table, centres[c] * table.shape[1])
        if consecutive:
            store(block, c * width(zero), load(measures, rows[0], zero))
        else:
            for position in range(width(zero)):
                block[c * width(zero) + position] = measures[rows[position]]


@inline
def measure_block(block: Pointer, tile: Pointer, differences: bool, table: Any, centres: Pointer, size: int) -> None:
    """Measures of a tile against `size` centres, a vector each."""
    features = table.shape[1]
    lanes = width(wide(table))
    for c in range(0, size, 4):
        points = (
            pointer(table, centres[c] * features),
            pointer(table, centres[min(c + 1, size - 1)] * features),
            pointer(table, centres[min(c + 2, size - 1)] * features),
            pointer(table, centres[min(c + 3, size - 1)] * features),
        )
        four = measure_four(tile, points, features, differences)
        store(block, c * lanes, four[0])
        store(block, (c + 1) * lanes, four[1])
        store(block, (c + 2) * lanes, four[2])
        store(block, (c + 3) * lanes, four[3])


@inline
def _accumulate(sums: Pointer, block: Pointer, weights: Pointer, size: int) -> None:
    even = odd = zero = wide(block)
    lanes = width(zero)
    for c in range(0, size - 1, 2):
        even = even + load(block, c * lanes, zero) * weights[c]
        odd = odd + load(block, (c + 1) * lanes, zero) * weights[c + 1]
    if size & 1:
        even = even + load(block, (size - 1) * lanes, zero) * weights[size - 1]
    store(sums, 0, load(sums, 0, zero) + widen(even + odd))


@inline
def _accumulate_two(sums: Pointer, block: Pointer, weights: Pointer, others: Pointer, size: int) -> None:
    """`_accumulate` for two outputs. They share each load, and give narrow vectors enough sums to work on at once."""
    even = odd = other_even = other_odd = zero = wide(block)
    lanes = width(zero)
    for c in range(0, size - 1, 2):
        values = load(block, c * lanes, zero)
        even = even + values * weights[c]
        other_even = other_even + values * others[c]
        values = load(block, (c + 1) * lanes, zero)
        odd = odd + values * weights[c + 1]
        other_odd = other_odd + values * others[c + 1]
    if size & 1:
        values = load(block, (size - 1) * lanes, zero)
        even = even + values * weights[size - 1]
        other_even = other_even + values * others[size - 1]
    store(sums, 0, load(sums, 0, zero) + widen(even + odd))
    store(sums, lanes, load(sums, lanes, zero) + widen(other_even + other_odd))


@inline
def accumulate(sums: Pointer, block: Pointer, weights: Pointer, stride: int, outputs: int, size: int) -> None:
    """Add `size` vectors of kernel values to each output's vector of sums. Their weights lie `stride` apart."""
    lanes = width(wide(block))
    for o in range(0, outputs - 1, 2):
        own = pointer(weights, o * stride)
        _accumulate_two(pointer(sums, o * lanes), block, own, pointer(own, stride), size)
    if outputs & 1:
        last = outputs - 1
        _accumulate(pointer(sums, last * lanes), block, pointer(weights, last * stride), size)


@threaded
def _run(
    thread: int, task: int, queries: Any, table: Any, centres: Any, weights: Any, counts: Any, gamma: Any,
    rows: Any, radial: bool, degree: int, coef0: float, precomputed: bool, differences: bool, out: Any,
    reals: Any, doubles: Any, whole: Any,
) -> None:  # fmt: skip
    kernel = Kernel(radial, degree, coef0, precomputed)
    tile = pointer(reals, thread * reals.shape[1])
    chosen = pointer(whole, thread * whole.shape[1])
    batch, outputs, length = out.shape
    zero = wide(table)
    features = 0 if kernel.precomputed else table.shape[1]
    lanes = width(zero)
    block = pointer(tile, features * lanes)
    sums = pointer(doubles, thread * doubles.shape[1])

    # Without `rows`, one tile serves the whole batch.
    owner, start = divmod(task, -(-length // lanes))
    start *= lanes
    filled = 0
    while filled < min(lanes, length - start):
        row = rows[owner, start + filled] if len(rows) else start + filled
        if row < 0:
            break
        chosen[filled] = row
        filled += 1
    if filled == 0:
        return
    consecutive = True
    for position in range(lanes):
        chosen[position] = chosen[min(position, filled - 1)]
        consecutive &= chosen[position] == chosen[0] + position
        place(tile, position, pointer(queries, chosen[position] * features), features)

    for b in range(owner, owner + 1 if len(rows) else batch):
        for o in range(outputs):
            store(sums, o * lanes, widen(zero))
        for c in range(0, counts[b], BLOCK):
            size = min(BLOCK, counts[b] - c)
            some = pointer(centres, b * centres.shape[1] + c)
            if precomputed:
                for ahead in range(c + BLOCK, min(c + 2 * BLOCK, counts[b])):
                    prefetch(pointer(table, centres[b, ahead] * table.shape[1]), chosen[0])
                _gather_block(block, chosen, consecutive, table, some, size)
            else:
                measure_block(block, tile, differences, table, some, size)
            for at in range(0, size * lanes, lanes):
                store(block, at, kernel_values(load(block, at, zero), kernel, gamma[b]))
            own_weights = pointer(weights, b * outputs * centres.shape[1] + c)
            accumulate(sums, block, own_weights, centres.shape[1], outputs, size)
        for o in range(outputs):
            target = pointer(out, (b * outputs + o) * length + start)
            for position in range(filled):
                target[position] = sums[o * lanes + position]


def kernel_sum(
    queries: Tensor,
    table: Tensor,
    centres: Tensor,
    weights: Tensor,
    counts: Tensor,
    gamma: Tensor,
    kernel: Kernel,
    differences: bool,
    rows: Tensor | None,
    out: Tensor,
) -> None:
    batch, outputs, length = out.shape
    lanes = tile_width(table)
    tasks = -(-length // lanes) * (1 if rows is None else batch)
    vectors = (0 if kernel.precomputed else table.shape[1]) + BLOCK
    if rows is None:
        # An empty array stands for all rows, so that one compiled loop serves both.
        rows = centres[:0]
    reals = scratch(tasks, vectors * lanes, table.dtype)
    doubles = scratch(tasks, outputs * lanes, torch.float64)
    whole = scratch(tasks, lanes, torch.int32)
    _run(tasks, queries, table, centres, weights, counts, gamma, rows, *kernel, differences, out, reals, doubles, whole)
