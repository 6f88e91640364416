"""The CPU search among samples that no tree can prune. A block of queries meets one tile of samples after another."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from torchrs.ops.jit import inline, threaded
from torchrs.ops.nearest.pool import FARTHEST, LANES, Pool, allocate_pools, append, copy_out, cut, pool_at, to_tags
from torchrs.ops.pairwise.cpu import four_rows, measure_four, tile_width
from torchrs.ops.simd import Pointer, Vector, count, load, narrow, pointer, store, width

# So many queries share each read of the samples.
_TASK_QUERIES = 64
# How far a query's pool has come.
_PROGRESS = np.dtype([("size", np.int32), ("radius", np.float32)])


def to_tiles(samples: Tensor) -> Tensor:
    """(tiles, features, samples of a tile). The padding is NaN, and so joins no pool."""
    size = tile_width(samples)
    padded = pad(samples, (0, 0, 0, -len(samples) % size), value=torch.nan)
    return padded.view(-1, size, samples.shape[1]).transpose(1, 2).contiguous()


@inline
def _offer(pool: Pool, progress: Any, k: int, distances: Vector, tags: Pointer) -> None:
    """Add a tile's samples within the radius to a query's pool."""
    if not count(distances <= progress.radius):
        return
    zero = narrow(tags)
    store(pool.spare, 0, distances)
    for at in range(0, width(distances), LANES):
        some = load(pool.spare, at, zero)
        progress.size = append(pool, progress.size, some <= progress.radius, some, load(tags, at, zero))
    if progress.size >= 2 * k + LANES:
        progress.radius = cut(pool, progress.size, k)
        progress.size = k


@threaded
def _run(
    thread: int, task: int, tiles: Any, tile_tags: Any, queries: Any, distances: Any, tags: Any, pools: Any,
    progress: Any,
) -> None:  # fmt: skip
    features = queries.shape[1]
    k = tags.shape[1]
    start = task * _TASK_QUERIES
    length = min(_TASK_QUERIES, len(queries) - start)
    own = thread * _TASK_QUERIES
    for q in range(length):
        progress[own + q].size = 0
        progress[own + q].radius = FARTHEST

    block = pointer(queries, start * features)
    for tile in range(len(tiles)):
        samples = pointer(tiles, tile * features * tiles.shape[2])
        sample_tags = pointer(tile_tags, tile * tiles.shape[2])
        for q in range(0, length, 4):
            points = four_rows(pointer(block, 0), q, length, features)
            measures = measure_four(samples, points, features, True)
            for at in range(min(4, length - q)):
                _offer(pool_at(pools, own + q + at), progress[own + q + at], k, measures[at], sample_tags)

    for q in range(length):
        pool = pool_at(pools, own + q)
        cut(pool, progress[own + q].size, k)
        copy_out(pool, k, pointer(distances, (start + q) * k), pointer(tags, (start + q) * k))


def scan(tiles: Tensor, queries: Tensor, distances: Tensor, tags: Tensor) -> None:
    tasks = -(-len(queries) // _TASK_QUERIES)
    tile_tags = to_tags(torch.arange(len(tiles) * tiles.shape[2], device=tiles.device))
    pools = allocate_pools(tasks, tags.shape[1], _TASK_QUERIES)
    _run(tasks, tiles, tile_tags, queries, distances, tags, pools, np.empty(len(pools), _PROGRESS))
