"""Nearest neighbours in Triton, in three launches that never store a query's distance to every sample.

The samples are cut into groups of consecutive rows, and only each group's least distance is kept. The k nearest
samples lie in the k groups with the least minima, because any other sample has k samples before it, one in each of
those. So only these groups are measured again. Both selections take the earlier among equals, and the work is the
same whatever the ties or the order of the samples.
"""

import math
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.nn.functional import pad

from torchrs.core.device import on_device
from torchrs.core.memory import chunks
from torchrs.ops.nearest import smallest
from torchrs.ops.pairwise import pairwise
from torchrs.ops.pairwise.cuda import measure_tile

_QUERIES = 8
_GROUPS = 128
# The most values that one program's registers hold for a selection.
_MAX_LANES = 8192
_LAST = tl.constexpr(2**31 - 1)


@triton.jit(do_not_specialize=["count", "size"], do_not_specialize_on_alignment=["queries"])
def _minima(
    queries: tl.tensor, members: tl.tensor, out: tl.tensor, count: tl.tensor, groups: tl.tensor, size: tl.tensor,
    FEATURES: tl.constexpr, QUERIES: tl.constexpr, GROUPS: tl.constexpr,
) -> None:  # fmt: skip
    """`members` is (size, features, groups), so that a thread owns whole groups."""
    query = tl.program_id(0).to(tl.int64) * QUERIES + tl.arange(0, QUERIES)[:, None]
    group = tl.program_id(1) * GROUPS + tl.arange(0, GROUPS)[None, :]
    points = queries + tl.minimum(query, count - 1) * FEATURES
    least = tl.full((QUERIES, GROUPS), float("inf"), tl.float32)
    while size > 0:
        least = tl.minimum(least, measure_tile(points, members + group, groups, FEATURES, True))
        members += FEATURES * groups
        size -= 1
    tl.store(out + query * groups + group, least, query < count)


@triton.jit
def _select(distances: tl.tensor, real: tl.tensor, k: tl.tensor) -> Any:
    """Which lanes hold the k least distances, and their places among those k, in the order of the lanes."""
    # Distances sort as their bits do. Bisection finds a bound with k keys below it, or else the k-th key itself.
    keys = tl.where(real, distances.to(tl.int32, bitcast=True) & _LAST, _LAST)
    bound = k * 0  # a zero of the type that the loop carries
    below = k * 0
    bit = tl.full((), 1 << 30, tl.int32)
    while (bit > 0) & (below < k):
        count = tl.sum((keys < bound + bit).to(tl.int32))
        bound = tl.where(count <= k, bound + bit, bound)
        below = tl.where(count <= k, count, below)
        bit >>= 1
    # One scan counts both kinds of key: the tied in its upper half, and the lesser in its lower.
    counts = tl.cumsum(tl.where(keys == bound, 1 << 16, (keys < bound).to(tl.int32)), 0)
    tied = counts >> 16
    spare = k - below
    taken = (keys < bound) | ((keys == bound) & (tied <= spare))
    place = (counts & 0xFFFF) + tl.minimum(tied, spare) - 1
    return taken, place


@triton.jit(do_not_specialize=["k"])
def _choose_groups(minima: tl.tensor, out: tl.tensor, groups: tl.tensor, k: tl.tensor, LANES: tl.constexpr) -> None:
    query = tl.program_id(0).to(tl.int64)
    group = tl.arange(0, LANES)
    taken, place = _select(tl.load(minima + query * groups + group, group < groups, 0.0), group < groups, k)
    tl.store(out + query * k + place, group, taken)


@triton.jit(do_not_specialize=["k"], do_not_specialize_on_alignment=["queries", "distances", "rows"])
def _choose_rows(
    queries: tl.tensor, columns: tl.tensor, chosen: tl.tensor, distances: tl.tensor, rows: tl.tensor,
    step: tl.tensor, k: tl.tensor, FEATURES: tl.constexpr, SIZE: tl.constexpr, LANES: tl.constexpr,
) -> None:  # fmt: skip
    """`columns` is (features, samples), so that a group's members lie side by side."""
    query = tl.program_id(0).to(tl.int64)
    lane = tl.arange(0, LANES)
    real = lane // SIZE < k
    row = tl.load(chosen + query * k + lane // SIZE, real, 0) * SIZE + lane % SIZE
    measured = measure_tile(queries + query * FEATURES, columns + row, step, FEATURES, True)
    taken, place = _select(measured, real, k)
    tl.store(distances + query * k + place, measured, taken)
    tl.store(rows + query * k + place, row, taken)


def _group_size(samples: int, features: int, k: int) -> int:
    """Balance the samples / size minima against the k * size candidates, whose cost grows with the features."""
    balanced = 2 ** round(math.log2(samples / k / max(1, features / 16)) / 2)
    least = 1 if samples < 2 * k else 2
    fits_registers = triton.next_power_of_2(triton.cdiv(samples, _MAX_LANES))
    return max(int(balanced), least, fits_registers)


def _lanes(values: int) -> dict[str, int]:
    lanes = max(_GROUPS, triton.next_power_of_2(values))
    return {"LANES": lanes, "num_warps": max(1, lanes // 512)}


def build(samples: Tensor, queries: float) -> Tensor:
    return samples


def search(samples: Tensor, queries: Tensor, distances: Tensor, rows: Tensor) -> None:
    count, features = samples.shape
    k = rows.shape[1]
    device = samples.device
    size = _group_size(count, features, k)
    if k * size > _MAX_LANES:
        numbers = torch.arange(count, device=device)
        for chunk in chunks(len(queries), 12 * count, device):
            distances[chunk], rows[chunk] = smallest(pairwise(queries[chunk], samples), numbers, k)
        return

    groups = triton.cdiv(count, size * _GROUPS) * _GROUPS
    columns = pad(samples.T, (0, groups * size - count), value=math.inf).contiguous()
    members = columns.view(features, groups, size).permute(2, 0, 1).contiguous()
    with on_device(rows):
        for chunk in chunks(len(queries), 4 * (groups + k), device):
            part = queries[chunk]
            length = chunk.stop - chunk.start
            minima = part.new_empty(length, groups)
            chosen = rows.new_empty(length, k)
            _minima[(triton.cdiv(length, _QUERIES), groups // _GROUPS)](
                part, members, minima, length, groups, size, features, _QUERIES, _GROUPS, num_warps=1
            )
            _choose_groups[(length,)](minima, chosen, groups, k, **_lanes(groups))
            _choose_rows[(length,)](
                part, columns, chosen, distances[chunk], rows[chunk], groups * size, k, features, size,
                **_lanes(k * size),
            )  # fmt: skip
