"""Pivot sums on a GPU: `kernel_sum`, and a Triton loop over the pivots for the least distance."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from torchrs.core.device import on_device
from torchrs.ops import Kernel
from torchrs.ops.kernel_sum import kernel_sum
from torchrs.ops.pairwise.cuda import measure_tile

_ROWS = 128
_PIVOTS = 4


@triton.jit(do_not_specialize=["length", "count"])
def _least_distance(
    queries: tl.tensor, pivots: tl.tensor, nearest: tl.tensor, length: tl.tensor, count: tl.tensor,
    FEATURES: tl.constexpr, PIVOTS: tl.constexpr, ROWS: tl.constexpr,
) -> None:  # fmt: skip
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[None, :]
    query = queries + tl.minimum(row, length - 1) * FEATURES
    least = tl.full((1, ROWS), float("inf"), pivots.dtype.element_ty)
    start = count * 0  # a zero of the type that the loop carries
    while start < count:
        # Past the end, the last pivot is measured again.
        pivot = tl.minimum(start + tl.arange(0, PIVOTS)[:, None], count - 1)
        distances = measure_tile(pivots + pivot * FEATURES, query, 1, FEATURES, True)
        least = tl.minimum(least, tl.min(distances, 0, keep_dims=True))
        start += PIVOTS
    tl.store(nearest + row, least, row < length)


def pivot_sum(queries: Tensor, pivots: Tensor, weights: Tensor, gamma: float, sums: Tensor, nearest: Tensor) -> None:
    count, features = pivots.shape
    numbers = torch.arange(count, device=pivots.device)
    sums.copy_(kernel_sum(queries, pivots, numbers[None], weights[None], pivots.new_full((1,), gamma), Kernel())[0])
    with on_device(nearest):
        _least_distance[(triton.cdiv(len(queries), _ROWS),)](
            queries, pivots, nearest, len(queries), count, features, _PIVOTS, _ROWS, num_warps=4
        )
