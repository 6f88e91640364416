"""The CPU search's candidates: an unsorted pool that is cut to its k nearest whenever it fills.

A candidate's row travels as a tag: the float32 whose bits are the row plus `TAG_OFFSET`. Tags sort as their rows do,
so the vector operations that compare distances also break their ties.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchrs.ops.jit import inline, scratch
from torchrs.ops.simd import (
    Pointer,
    Vector,
    count,
    fill,
    largest,
    load,
    maximum,
    minimum,
    narrow,
    pointer,
    smallest,
    store,
    store_packed,
    where,
)

# The lanes of a vector of float32.
LANES = 16
FARTHEST = np.finfo(np.float32).max
# The bits of 1.0, which keep tags clear of the subnormal numbers.
TAG_OFFSET = 0x3F800000
_LANE_NUMBERS = np.arange(LANES, dtype=np.float32)


class Pool(NamedTuple):
    """Room for candidates, and for the whole vectors that are written past them."""

    distances: Pointer
    tags: Pointer
    spare: Pointer  # for `cut`


def to_tags(rows: Tensor) -> Tensor:
    return (rows.int() + TAG_OFFSET).view(torch.float32)


def allocate_pools(tasks: int, k: int, each: int = 1) -> Tensor:
    """Scratch with so many rows for each thread. A row's pool holds twice k candidates, and `LANES` vectors more."""
    room = (2 * k // LANES + LANES + 5) * LANES
    return scratch(tasks, each * 3 * room, torch.float32).view(-1, 3 * room)


@inline
def pool_at(pools: np.ndarray, row: int) -> Pool:
    room = pools.shape[1] // 3
    start = pointer(pools, row * pools.shape[1])
    return Pool(start, pointer(start, room), pointer(start, 2 * room))


@inline
def lane_numbers() -> Vector:
    return load(pointer(_LANE_NUMBERS, 0), 0, narrow(_LANE_NUMBERS))


@inline
def append(pool: Pool, size: int, chosen: Any, distances: Vector, tags: Vector) -> int:
    """Add the chosen lanes to a pool of this size, and return its new size."""
    store_packed(pool.distances, size, chosen, distances)
    store_packed(pool.tags, size, chosen, tags)
    return size + count(chosen)


@inline
def _load_keys(keys: Pointer, at: int, size: int) -> Vector:
    """NaN past the last key, so that no comparison holds there."""
    return where(lane_numbers() < size - at, load(keys, at, narrow(keys)), np.nan)


@inline
def _bracket(keys: Pointer, size: int, k: int) -> tuple[float, float]:
    """Bounds with low < the k-th smallest key <= high, a sixteenth of the keys' range apart."""
    zero = narrow(keys)
    least = fill(zero, FARTHEST)
    most = zero
    for at in range(0, size, LANES):
        some = _load_keys(keys, at, size)
        least = minimum(some, least)
        most = maximum(some, most)
    top = largest(most)
    bounds = top - lane_numbers() * ((top - smallest(least)) * np.float32(1 / LANES))

    # Each lane counts the keys up to its bound, in four sums that do not wait for each other.
    for at in range(size, size + 3):
        keys[at] = np.nan
    a = b = c = d = zero
    for at in range(0, size, 4):
        a = where(keys[at] <= bounds, a + 1, a)
        b = where(keys[at + 1] <= bounds, b + 1, b)
        c = where(keys[at + 2] <= bounds, c + 1, c)
        d = where(keys[at + 3] <= bounds, d + 1, d)
    is_short = (a + b) + (c + d) < k
    return largest(where(is_short, bounds, -1)), smallest(where(is_short, FARTHEST, bounds))


@inline
def _kth(keys: Pointer, size: int, k: int, spare: Pointer) -> tuple[float, int, int]:
    """The k-th smallest key, how many keys equal it, and how many of those are among the k smallest.

    The keys inside a bracket of it are bracketed again, until they fit in one vector or are all equal.
    """
    while size > LANES:
        low, high = _bracket(keys, size, k)
        left = 0
        for at in range(0, size, LANES):
            some = _load_keys(keys, at, size)
            k -= count(some <= low)
            is_inside = where(low < some, some, np.nan) <= high
            store_packed(spare, left, is_inside, some)
            left += count(is_inside)
        if left == size:
            return high, size, k
        keys = spare
        size = left

    some = _load_keys(keys, 0, size)
    below = zero = narrow(keys)
    for at in range(size):
        below = where(keys[at] < some, below + 1, below)
    kth = largest(maximum(where(below < k, some, zero), zero))
    return kth, count(some == kth), k - count(some < kth)


@inline
def cut(pool: Pool, size: int, k: int) -> float:
    """Keep the k nearest of the pool in their order, the earlier rows among equals. Returns their radius."""
    zero = narrow(pool.distances)
    radius, tied, wanted = _kth(pool.distances, size, k, pool.spare)
    last_tag = FARTHEST
    if tied > wanted:
        found = 0
        for at in range(0, size, LANES):
            is_tied = _load_keys(pool.distances, at, size) == radius
            store_packed(pool.spare, found, is_tied, load(pool.tags, at, zero))
            found += count(is_tied)
        last_tag, _, _ = _kth(pool.spare, tied, wanted, pool.spare)
    kept = 0
    for at in range(0, size, LANES):
        distances = _load_keys(pool.distances, at, size)
        tags = load(pool.tags, at, zero)
        without_late_ties = where(distances == radius, where(tags <= last_tag, distances, np.nan), distances)
        kept = append(pool, kept, without_late_ties <= radius, distances, tags)
    return radius


@inline
def copy_out(pool: Pool, k: int, distances: Pointer, tags: Pointer) -> None:
    zero = narrow(distances)
    whole = k & -LANES
    for at in range(0, whole, LANES):
        store(distances, at, load(pool.distances, at, zero))
        store(tags, at, load(pool.tags, at, zero))
    for at in range(whole, k):
        distances[at] = pool.distances[at]
        tags[at] = pool.tags[at]
