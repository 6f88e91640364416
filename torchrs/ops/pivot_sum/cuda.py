"""Pivot sums in Triton: a thread keeps a query, its sums and its least distance in registers while pivots stream by."""

import triton
import triton.language as tl
from torch import Tensor

from torchrs.core.device import on_device
from torchrs.ops.kernel_sum.cuda import _MAX_OUTPUTS, _RUN, _add_each, _add_weighted
from torchrs.ops.pairwise.cuda import FEW_FEATURES, kernel_values, load_features, measure_held, measure_tile, zero_sums

_ROWS = 32
_PIVOTS = 4


@triton.jit(do_not_specialize=["length", "count", "outputs"])
def _pivot_sum(
    queries: tl.tensor, pivots: tl.tensor, weights: tl.tensor, gammas: tl.tensor, out: tl.tensor, nearest: tl.tensor,
    length: tl.tensor, count: tl.tensor, outputs: tl.tensor, FEATURES: tl.constexpr, OUTPUTS: tl.constexpr,
    PIVOTS: tl.constexpr, ROWS: tl.constexpr,
) -> None:  # fmt: skip
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[None, :]
    first = tl.program_id(1).to(tl.int64) * OUTPUTS
    query = queries + tl.minimum(row, length - 1) * FEATURES
    held = load_features(query, 1, FEATURES if FEATURES <= FEW_FEATURES else 0)
    gamma = tl.load(gammas)
    weights += first * count

    least = tl.full((1, ROWS), float("inf"), gamma.dtype)
    sums = zero_sums(OUTPUTS, (1, ROWS), tl.float64)
    start = count * 0  # a zero of the type that the loop carries
    while start < count:
        run = zero_sums(OUTPUTS, (1, ROWS), gamma.dtype)
        end = tl.minimum(start + _RUN, count)
        while start < end:
            # Past the end, the last pivot is measured again.
            pivot = pivots + tl.minimum(start + tl.arange(0, PIVOTS)[:, None], count - 1) * FEATURES
            if FEATURES <= FEW_FEATURES:
                distances = measure_held(pivot, held, True)
            else:
                distances = measure_tile(pivot, query, 1, FEATURES, True)
            least = tl.minimum(least, tl.min(distances, 0, keep_dims=True))
            values = kernel_values(distances, gamma, True, 1, 0.0)
            run = _add_weighted(run, values, weights + start, count, count - start, outputs - first, False)
            start += PIVOTS
        sums = _add_each(sums, run)
    for part in tl.static_range(OUTPUTS):
        output = first + part + tl.arange(0, 1)[:, None]
        tl.store(out + output * length + row, sums[part], (row < length) & (output < outputs))
    if first == 0:
        tl.store(nearest + row, least, row < length)


def pivot_sum(queries: Tensor, pivots: Tensor, weights: Tensor, gamma: float, sums: Tensor, nearest: Tensor) -> None:
    count, features = pivots.shape
    outputs, length = sums.shape
    groups = triton.cdiv(outputs, _MAX_OUTPUTS.value)
    with on_device(sums):
        _pivot_sum[(triton.cdiv(length, _ROWS), groups)](
            queries, pivots, weights, pivots.new_full((1,), gamma), sums, nearest, length, count, outputs, features,
            triton.cdiv(outputs, groups), _PIVOTS, _ROWS, num_warps=1,
        )  # fmt: skip
