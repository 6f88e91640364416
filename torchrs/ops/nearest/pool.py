"""The CPU search's candidates: an unsorted pool that is cut to its k nearest whenever it fills."""

from typing import Any

import numpy as np

from torchrs.ops.jit import inline
from torchrs.ops.nearest.tree import FAN
from torchrs.ops.simd import (
    Pointer,
    count,
    fill,
    largest,
    load,
    maximum,
    minimum,
    narrow,
    smallest,
    store,
    store_packed,
    where,
)

FARTHEST = np.finfo(np.float32).max


def pool_size(k: int) -> int:
    """Room for the candidates, and for the whole vectors that are written past them."""
    return 2 * k + 4 * FAN


@inline
def _kth(pool: Pointer, size: int, k: int, high: float) -> tuple[float, int]:
    """The k-th smallest of a pool padded with NaN, whose values are at most `high`, and how many reach it."""
    zero = narrow(pool)
    low = np.float32(0)
    under = 0
    reached = size
    while True:
        # Neighbour counts grow faster than linearly with the squared radius, so the guess errs on the high side.
        share = np.float32(k - under + 0.5) / np.float32(reached - under + 1)
        pivot = low + (high - low) * min(max(share, np.float32(0.25)), np.float32(0.9))
        pivot = pivot if pivot < high else low
        inside = 0
        below = zero
        above = fill(zero, FARTHEST)
        for at in range(0, size, FAN):
            values = load(pool, at, zero)
            inside += count(values <= pivot)
            below = maximum(where(values <= pivot, values, zero), below)
            above = minimum(where(pivot < values, values, above), above)
        enough = inside >= k
        # Each end of the bracket moves together with its count.
        high, reached = (largest(below), inside) if enough else (high, reached)
        low, under = (low, under) if enough else (smallest(above), inside)
        if inside == k or low >= high:
            return high, reached


@inline
def _kth_of_few(pool: Pointer, size: int, k: int) -> tuple[float, int]:
    """`_kth` of at most two vectors, by counting the values below each. It has no branch to mispredict."""
    zero = narrow(pool)
    first, second = load(pool, 0, zero), load(pool, FAN, zero)
    below_first = below_second = zero
    for at in range(size):
        below_first = where(pool[at] < first, below_first + 1, below_first)
        below_second = where(pool[at] < second, below_second + 1, below_second)
    near_first = where(below_first < k, first, zero)
    near_second = where(below_second < k, second, zero)
    radius = largest(maximum(near_first, maximum(near_second, zero)))
    return radius, count(first <= radius) + count(second <= radius)


@inline
def cut(pool: Pointer, rows: Pointer, size: int, k: int) -> float:
    """Keep the k nearest of the pool, the earlier rows among equals. Returns their radius."""
    zero = narrow(pool)
    store(pool, size, fill(zero, np.nan))
    if size <= 2 * FAN:
        store(pool, size + FAN, fill(zero, np.nan))
        radius, reached = _kth_of_few(pool, size, k)
    else:
        farthest = zero
        for at in range(0, size, FAN):
            farthest = maximum(load(pool, at, zero), farthest)
        radius, reached = _kth(pool, size, k, largest(farthest))
    for _ in range(reached - k):
        latest = 0
        row = -1
        for at in range(size):
            if pool[at] == radius and rows[at] > row:
                latest = at
                row = rows[at]
        pool[latest] = np.nan
    kept = 0
    for at in range(0, size, FAN):
        kept = append(pool, rows, kept, load(pool, at, zero), load(rows, at, zero), radius)
    return radius


@inline
def append(pool: Pointer, rows: Pointer, size: int, distances: Any, candidates: Any, radius: float) -> int:
    near = distances <= radius
    store_packed(pool, size, near, distances)
    store_packed(rows, size, near, candidates)
    return size + count(near)
