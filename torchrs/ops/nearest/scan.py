"""The CPU search among samples that no tree can prune: every distance, and then a selection."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchrs.core.memory import chunks, table_budget
from torchrs.ops.jit import threaded
from torchrs.ops.nearest.pool import FARTHEST, LANES, allocate_pools, append, copy_out, cut, own_pool, to_tags
from torchrs.ops.pairwise import pairwise
from torchrs.ops.simd import load, narrow, pointer


def padded(samples: Tensor) -> Tensor:
    """Whole vectors of samples. A distance of NaN joins no pool."""
    return pad(samples, (0, 0, 0, -len(samples) % LANES), value=torch.nan)


@threaded
def _select(thread: int, q: int, table: Any, column_tags: Any, distances: Any, tags: Any, pools: Any) -> None:
    """The k smallest of a row of the table."""
    pool = own_pool(pools, thread)
    k = tags.shape[1]
    zero = narrow(table)
    radius = FARTHEST
    size = 0
    for at in range(0, table.shape[1], LANES):
        values = load(pointer(table, q * table.shape[1]), at, zero)
        size = append(pool, size, values <= radius, values, load(pointer(column_tags, 0), at, zero))
        if size >= 2 * k + LANES:
            radius = cut(pool, size, k)
            size = k
    cut(pool, size, k)
    copy_out(pool, k, pointer(distances, q * k), pointer(tags, q * k))


def scan(samples: Tensor, queries: Tensor, distances: Tensor, tags: Tensor) -> None:
    """Search `padded` samples."""
    column_tags = to_tags(torch.arange(len(samples), device=samples.device))
    # `pairwise` rearranges the samples on each call, which takes a few hundred queries to repay.
    budget = min(512 * 4 * len(samples), table_budget(samples.device))
    for chunk in chunks(len(queries), 4 * len(samples), samples.device, budget):
        table = pairwise(queries[chunk], samples)
        pools = allocate_pools(len(table), tags.shape[1])
        _select(len(table), table, column_tags, distances[chunk], tags[chunk], pools)
