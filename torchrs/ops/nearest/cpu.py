"""Nearest neighbours on the CPU: a walk down the tree, nearest box first.

Samples within the current radius join a pool, whose cuts shrink the radius.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchrs.ops.jit import inline, scratch, threaded
from torchrs.ops.nearest.pool import (
    FARTHEST,
    TAG_OFFSET,
    Pool,
    allocate_pools,
    append,
    copy_out,
    cut,
    lane_numbers,
    pool_at,
)
from torchrs.ops.nearest.scan import scan, to_tiles
from torchrs.ops.nearest.tree import AXES, FAN, Tree, grow, share_in_reach
from torchrs.ops.simd import (
    Pointer,
    Vector,
    count,
    first,
    lane,
    load,
    maximum,
    narrow,
    pointer,
    smallest,
    store,
    total,
    where,
)

_TASK_QUERIES = 64
# Rounding in the projection must not rule out a box: distances to boxes are shortened by this share, and
# gaps by this share of the query's length.
_SLACK = 2e-6
# Leaves of more bytes than this do not stay in the cache, unless queries that need the same ones follow each other.
_CACHED_BYTES = 1 << 20
# Beyond so many bytes, the leaves that a walk visits come from memory, and a scan may be faster.
_STREAMED_BYTES = 4 << 20
# A scan reads a leaf this many times as fast as a walk does, and each visit of a walk costs so many features more.
_SCAN_SPEED = 3
_VISIT_FEATURES = 48
# Growing a tree takes as long as scanning so many features of each sample.
_GROWTH_FEATURES = 25_000
_PROBES = 16
_USUAL_NEIGHBOURS = 32


class _Nodes(NamedTuple):
    """A `Tree` as pointers."""

    axes: Pointer
    boxes: Pointer
    levels: Pointer
    leaves: Pointer
    tags: Pointer
    features: int
    sides: int  # the axes of a box
    depth: int


@inline
def _nodes(axes: Any, boxes: Any, levels: Any, leaves: Any, tags: Any) -> _Nodes:
    return _Nodes(
        pointer(axes, 0), pointer(boxes, 0), pointer(levels, 0), pointer(leaves, 0), pointer(tags, 0),
        len(axes), boxes.shape[1], len(levels),
    )  # fmt: skip


@inline
def _project(tree: _Nodes, query: Pointer, point: Pointer) -> float:
    """Write the query's coordinates on the axes, and return the slack that covers their rounding."""
    coordinates = zero = narrow(tree.axes)
    for f in range(tree.features):
        coordinates = coordinates + load(tree.axes, f * AXES, zero) * query[f]
    for axis in range(AXES):
        point[axis] = lane(coordinates, axis)
    return total(maximum(coordinates, zero - coordinates)) * _SLACK


@inline
def _to_children(tree: _Nodes, level: int, node: int, point: Pointer, slack: float) -> Vector:
    """Distances to the boxes of a node's children."""
    boxes = pointer(tree.boxes, (tree.levels[level] + node) * tree.sides * 2 * FAN)
    distances = zero = narrow(boxes)
    for axis in range(tree.sides):
        low = load(boxes, 2 * axis * FAN, zero)
        high = load(boxes, (2 * axis + 1) * FAN, zero)
        gap = maximum(maximum(low - point[axis], point[axis] - high) - slack, 0)
        distances = distances + gap * gap
    return distances * (1 - 50 * _SLACK)


@inline
def _visit(tree: _Nodes, leaf: int, query: Pointer, radius: float, pool: Pool, size: int) -> int:
    """Add a leaf's samples within the radius to the pool, and return its new size."""
    features = tree.features
    samples = pointer(tree.leaves, leaf * features * FAN)
    even = odd = zero = narrow(samples)
    for f in range(0, features - 1, 2):
        a = load(samples, f * FAN, zero) - query[f]
        b = load(samples, (f + 1) * FAN, zero) - query[f + 1]
        even = even + a * a
        odd = odd + b * b
    if features & 1:
        a = load(samples, (features - 1) * FAN, zero) - query[features - 1]
        even = even + a * a
    distances = even + odd
    return append(pool, size, distances <= radius, distances, load(tree.tags, leaf * FAN, zero))


@inline
def _list_in_reach(distances: Vector, radius: float, children: Pointer) -> int:
    """Write the numbers of the children within the radius, nearest first, and return how many there are."""
    in_reach = count(distances <= radius)
    if in_reach <= 1:
        children[0] = first(distances <= radius)
        return in_reach
    ranks = zero = narrow(children)
    for child in range(FAN):
        is_nearer = where(lane(distances, child) < distances, zero + 1, zero)
        is_earlier = where(child < lane_numbers(), zero + 1, zero)
        ranks = ranks + where(lane(distances, child) == distances, is_earlier, is_nearer)
    for child in range(FAN):
        children[np.int32(lane(ranks, child))] = child
    return in_reach


@inline
def _walk(tree: _Nodes, query: Pointer, k: int, waiting: Pointer, pool: Pool) -> None:
    """Leave the k nearest at the front of the pool.

    `waiting` holds a vector for each level, of the distances to its unvisited boxes, and then the query's coordinates.
    """
    zero = narrow(waiting)
    point = pointer(waiting, tree.depth * FAN)
    slack = _project(tree, query, point)
    bottom = tree.depth - 1
    radius = FARTHEST
    size = 0
    level = 0
    node = 0
    unvisited = _to_children(tree, level, node, point, slack)
    while True:
        if level == bottom and radius < FARTHEST:
            # Once there is a radius, it serves for all of a node's leaves, so that none waits for another.
            children = pointer(waiting, bottom * FAN)
            for at in range(_list_in_reach(unvisited, radius, children)):
                size = _visit(tree, node * FAN + int(children[at]), query, radius, pool, size)
            if size >= k + max(k // 2, 8):
                radius = cut(pool, size, k)
                size = k
        elif count(unvisited <= radius):
            chosen = first(unvisited == smallest(unvisited))
            unvisited = where(lane_numbers() == chosen, np.inf, unvisited)
            if level < bottom:
                store(waiting, level * FAN, unvisited)
                level += 1
                node = node * FAN + chosen
                unvisited = _to_children(tree, level, node, point, slack)
            else:
                size = _visit(tree, node * FAN + chosen, query, radius, pool, size)
                if size >= 2 * k:
                    radius = cut(pool, size, k)
                    size = k
            continue
        if level == 0:
            break
        level -= 1
        node //= FAN
        unvisited = load(waiting, level * FAN, zero)
    if size > k:
        cut(pool, size, k)


@threaded
def _run(
    thread: int, task: int, axes: Any, boxes: Any, levels: Any, leaves: Any, leaf_tags: Any, queries: Any,
    order: Any, distances: Any, tags: Any, paths: Any, pools: Any,
) -> None:  # fmt: skip
    k = tags.shape[1]
    tree = _nodes(axes, boxes, levels, leaves, leaf_tags)
    waiting = pointer(paths, thread * paths.shape[1])
    pool = pool_at(pools, thread)
    for at in range(task * _TASK_QUERIES, min((task + 1) * _TASK_QUERIES, len(queries))):
        q = order[at]
        _walk(tree, pointer(queries, q * tree.features), k, waiting, pool)
        copy_out(pool, k, pointer(distances, q * k), pointer(tags, q * k))


@threaded
def _find_homes(
    thread: int, task: int, axes: Any, boxes: Any, levels: Any, leaves: Any, leaf_tags: Any, queries: Any,
    homes: Any, paths: Any,
) -> None:  # fmt: skip
    """The node above the leaves that each query's walk comes to first."""
    tree = _nodes(axes, boxes, levels, leaves, leaf_tags)
    point = pointer(paths, thread * paths.shape[1])
    for q in range(task * _TASK_QUERIES, min((task + 1) * _TASK_QUERIES, len(queries))):
        slack = _project(tree, pointer(queries, q * tree.features), point)
        node = 0
        for level in range(tree.depth - 1):
            distances = _to_children(tree, level, node, point, slack)
            node = node * FAN + first(distances == smallest(distances))
        homes[q] = node


def _search_tree(tree: Tree, queries: Tensor, distances: Tensor, tags: Tensor) -> None:
    tasks = -(-len(queries) // _TASK_QUERIES)
    paths = scratch(tasks, (len(tree.levels) + 1) * FAN, torch.float32)
    order = np.arange(len(queries))
    if tree.leaves.nbytes > _CACHED_BYTES:
        homes = np.empty(len(queries), np.int32)
        _find_homes(tasks, *tree, queries, homes, paths)
        order = homes.argsort()
    _run(tasks, *tree, queries, order, distances, tags, paths, allocate_pools(tasks, tags.shape[1]))


def _share_visited(tree: Tree, probes: Tensor) -> float:
    """The share of the leaves that a search for a usual number of neighbours must visit."""
    distances = probes.new_empty(len(probes), min(_USUAL_NEIGHBOURS, len(tree.leaves)))
    _search_tree(tree, probes, distances, torch.empty_like(distances))
    return share_in_reach(tree, probes.numpy(), distances.amax(1).numpy())


def build(samples: Tensor, queries: float) -> Tree | Tensor:
    """A tree, or tiles for a scan if that is faster."""
    features = samples.shape[1]
    if samples.nbytes > _CACHED_BYTES and queries * features < _GROWTH_FEATURES:
        return to_tiles(samples)
    tree = grow(samples)
    if tree is None:
        return to_tiles(samples)
    if tree.leaves.nbytes <= _STREAMED_BYTES:
        return tree
    probes = samples[:: max(1, len(samples) // _PROBES)].contiguous()
    walk_time = _share_visited(tree, probes) * (features + _VISIT_FEATURES)
    return tree if walk_time < features / _SCAN_SPEED else to_tiles(samples)


def search(index: Tree | Tensor, queries: Tensor, distances: Tensor, rows: Tensor) -> None:
    tags = rows.view(torch.float32)
    if isinstance(index, Tree):
        _search_tree(index, queries, distances, tags)
    else:
        scan(index, queries, distances, tags)
    rows.sub_(TAG_OFFSET)
