"""Nearest neighbours on the CPU: a walk down the tree, nearest box first.

Samples within the current radius go into an unsorted pool. When the pool fills, it is cut to its k nearest,
which shrinks the radius. Samples that no tree can prune are scanned into the same pool.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchrs.core.memory import chunks, table_budget
from torchrs.ops.jit import inline, scratch, threaded
from torchrs.ops.nearest.tree import FAN, Tree, build
from torchrs.ops.pairwise import pairwise
from torchrs.ops.simd import (
    Pointer,
    count,
    fill,
    first,
    largest,
    load,
    maximum,
    minimum,
    narrow,
    pack,
    pointer,
    smallest,
    store,
    where,
)

__all__ = ["build", "search"]

_TASK_QUERIES = 32
_FARTHEST = np.finfo(np.float32).max
# Rounding in the projection must not rule out a box: distances to boxes are shortened by this share, and
# gaps by this share of the query's length.
_SLACK = 2e-6


@inline
def _kth(pool: Pointer, size: int, k: int, high: float) -> tuple[float, int]:
    """The k-th smallest of a pool padded with NaN, whose values are at most `high`, and how many reach it."""
    zero = narrow(pool)
    low, under, reached = np.float32(0), 0, size
    while True:
        # Neighbour counts grow faster than linearly with the squared radius, so the guess errs on the high side.
        share = np.float32(k - under + 0.5) / np.float32(reached - under + 1)
        pivot = low + (high - low) * min(max(share, np.float32(0.25)), np.float32(0.9))
        pivot = pivot if pivot < high else low
        inside, below, above = 0, zero, fill(zero, _FARTHEST)
        for at in range(0, size, FAN):
            values = load(pool, at, zero)
            inside += count(values <= pivot)
            below = maximum(where(values <= pivot, values, zero), below)
            above = minimum(where(pivot < values, values, above), above)
        enough = inside >= k
        high, reached = (largest(below), inside) if enough else (high, reached)
        low, under = (low, under) if enough else (smallest(above), inside)
        if inside == k or low >= high:
            return high, reached


@inline
def _cut(pool: Pointer, rows: Pointer, size: int, k: int) -> float:
    """Keep the k nearest of the pool, the earlier rows among equals. Returns their radius."""
    zero = narrow(pool)
    store(pool, size, fill(zero, np.nan))
    farthest = zero
    for at in range(0, size, FAN):
        farthest = maximum(load(pool, at, zero), farthest)
    radius, reached = _kth(pool, size, k, largest(farthest))
    for _ in range(reached - k):
        latest, row = 0, -1
        for at in range(size):
            if pool[at] == radius and rows[at] > row:
                latest, row = at, rows[at]
        pool[latest] = np.nan
    kept = 0
    for at in range(0, size, FAN):
        kept = _append(pool, rows, kept, load(pool, at, zero), load(rows, at, zero), radius)
    return radius


@inline
def _append(pool: Pointer, rows: Pointer, size: int, distances: Any, candidates: Any, radius: float) -> int:
    near = distances <= radius
    store(pool, size, pack(near, distances))
    store(rows, size, pack(near, candidates))
    return size + count(near)


@inline
def _to_boxes(boxes: Pointer, point: Pointer, axes: int, slack: float) -> Any:
    distances = zero = narrow(boxes)
    for axis in range(axes):
        low, high = load(boxes, 2 * axis * FAN, zero), load(boxes, (2 * axis + 1) * FAN, zero)
        gap = maximum(maximum(low - point[axis], point[axis] - high) - slack, 0)
        distances = distances + gap * gap
    return distances * (1 - 50 * _SLACK)


@inline
def _to_samples(leaf: Pointer, query: Pointer, features: int) -> Any:
    even = odd = zero = narrow(leaf)
    for f in range(0, features - 1, 2):
        a, b = load(leaf, f * FAN, zero) - query[f], load(leaf, (f + 1) * FAN, zero) - query[f + 1]
        even, odd = even + a * a, odd + b * b
    if features & 1:
        a = load(leaf, (features - 1) * FAN, zero) - query[features - 1]
        even = even + a * a
    return even + odd


@inline
def _project(query: Pointer, axes: np.ndarray, point: Pointer) -> float:
    """Write the query's coordinates on the axes, and return the slack that covers their rounding."""
    length = 0.0
    for axis in range(len(axes)):
        direction, coordinate = pointer(axes, axis * axes.shape[1]), 0.0
        for f in range(axes.shape[1]):
            coordinate += np.float64(direction[f]) * query[f]
        point[axis] = coordinate
        length += abs(coordinate)
    return length * _SLACK


@inline
def _walk(query: Pointer, tree: Any, k: int, waiting: Pointer, pool: Pointer, rows: Pointer) -> None:
    """Leave the k nearest at the front of the pool. `waiting` holds each level's distances to unvisited boxes."""
    axes, boxes, levels, leaves, leaf_rows = tree
    zero, features, depth = narrow(pool), axes.shape[1], len(levels)
    point = pointer(waiting, depth * FAN)
    slack = _project(query, axes, point)
    radius, size, full = _FARTHEST, 0, k + FAN
    level, node = 0, 0
    unvisited = _to_boxes(pointer(boxes, 0), point, len(axes), slack)
    while True:
        nearest = smallest(unvisited)
        if not nearest <= radius:
            if level == 0:
                break
            level, node = level - 1, node // FAN
            unvisited = load(waiting, level * FAN, zero)
            continue
        chosen = first(unvisited == nearest)
        unvisited = where(load(point, FAN, zero) == chosen, np.inf, unvisited)
        child = node * FAN + chosen
        if level < depth - 1:
            store(waiting, level * FAN, unvisited)
            level, node = level + 1, child
            unvisited = _to_boxes(pointer(boxes, (levels[level] + node) * len(axes) * 2 * FAN), point, len(axes), slack)
            continue
        distances = _to_samples(pointer(leaves, child * features * FAN), query, features)
        size = _append(pool, rows, size, distances, load(pointer(leaf_rows, 0), child * FAN, zero), radius)
        if size >= full:
            radius, size, full = _cut(pool, rows, size, k), k, k + max(k // 2, 8)
    if size > k:
        _cut(pool, rows, size, k)


@threaded
def _run(
    thread: int, task: int, axes: Any, boxes: Any, levels: Any, leaves: Any, leaf_rows: Any, queries: Any,
    distances: Any, rows: Any, reals: Any, whole: Any,
) -> None:  # fmt: skip
    k = rows.shape[1]
    waiting, found = pointer(reals, thread * reals.shape[1]), pointer(whole, thread * whole.shape[1])
    pool = pointer(waiting, (len(levels) + 2) * FAN)
    for position in range(FAN):
        waiting[(len(levels) + 1) * FAN + position] = position
    tree = axes, boxes, levels, leaves, leaf_rows
    for q in range(task * _TASK_QUERIES, min((task + 1) * _TASK_QUERIES, len(queries))):
        _walk(pointer(queries, q * queries.shape[1]), tree, k, waiting, pool, found)
        for at in range(k):
            distances[q, at], rows[q, at] = pool[at], found[at]


@threaded
def _select(
    thread: int, q: int, table: Any, numbers: Any, distances: Any, rows: Any, reals: Any, whole: Any
) -> None:  # fmt: skip
    """The k smallest of a row of the table."""
    pool, found = pointer(reals, thread * reals.shape[1]), pointer(whole, thread * whole.shape[1])
    k, zero, radius, size = rows.shape[1], narrow(table), _FARTHEST, 0
    for at in range(0, table.shape[1], FAN):
        values = load(pointer(table, q * table.shape[1]), at, zero)
        size = _append(pool, found, size, values, load(pointer(numbers, 0), at, zero), radius)
        if size >= 2 * k + FAN:
            radius, size = _cut(pool, found, size, k), k
    _cut(pool, found, size, k)
    for at in range(k):
        distances[q, at], rows[q, at] = pool[at], found[at]


def search(index: Tree | Tensor, queries: Tensor, distances: Tensor, rows: Tensor) -> None:
    pool = 2 * rows.shape[1] + 4 * FAN
    if isinstance(index, Tree):
        tasks = -(-len(queries) // _TASK_QUERIES)
        reals = scratch(tasks, (len(index.levels) + 2) * FAN + pool, torch.float32)
        _run(tasks, *index, queries, distances, rows, reals, scratch(tasks, pool, torch.int32))
        return
    numbers = torch.arange(len(index), dtype=torch.int32, device=index.device)
    # `pairwise` rearranges the samples on each call, which takes a few hundred queries to repay.
    budget = min(512 * 4 * len(index), table_budget(index.device))
    for chunk in chunks(len(queries), 4 * len(index), index.device, budget):
        table = pairwise(queries[chunk], index)
        space = (scratch(len(table), pool, dtype) for dtype in (torch.float32, torch.int32))
        _select(len(table), table, numbers, distances[chunk], rows[chunk], *space)
