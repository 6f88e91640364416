"""Kernel sums in Triton: a program keeps the sums of a block of queries in registers while centres stream by."""

import triton
import triton.language as tl
from torch import Tensor

from torchrs.core.device import on_device
from torchrs.ops import Kernel
from torchrs.ops.pairwise.cuda import kernel_values, measure_tile

_ROWS = 128
_CENTRES = 16
_MAX_OUTPUTS = 16


@triton.jit
def _kernel_sum(
    queries: tl.tensor, table: tl.tensor, centres: tl.tensor, weights: tl.tensor, counts: tl.tensor,
    gammas: tl.tensor, rows: tl.tensor, out: tl.tensor, length: tl.tensor, outputs: tl.tensor, room: tl.tensor,
    stride: tl.tensor, FEATURES: tl.constexpr, RADIAL: tl.constexpr, DEGREE: tl.constexpr, COEF0: tl.constexpr,
    PRECOMPUTED: tl.constexpr, DIFFERENCES: tl.constexpr, INDEXED: tl.constexpr, ROWS: tl.constexpr,
    CENTRES: tl.constexpr, OUTPUTS: tl.constexpr,
) -> None:  # fmt: skip
    program, blocks = tl.program_id(0).to(tl.int64), tl.cdiv(length, ROWS)
    b = program // blocks
    position = program % blocks * ROWS + tl.arange(0, ROWS)
    output = tl.program_id(1) * OUTPUTS + tl.arange(0, OUTPUTS)
    if INDEXED:
        row = tl.load(rows + b * length + position, position < length, -1).to(tl.int64)
    else:
        row = tl.where(position < length, position, -1)
    real = row >= 0
    row = tl.maximum(row, 0)
    gamma, count = tl.load(gammas + b), tl.load(counts + b)

    sums = tl.zeros((OUTPUTS, ROWS), tl.float64)
    start = count * 0
    while start < count:
        at = start + tl.arange(0, CENTRES)
        centre = table + tl.load(centres + b * room + at, at < count, 0).to(tl.int64) * stride
        if PRECOMPUTED:
            measures = tl.load(centre[:, None] + row[None, :], (at < count)[:, None], 0.0)
        else:
            measures = measure_tile(centre, queries + row * FEATURES, FEATURES, DIFFERENCES)
        values = kernel_values(measures, gamma, RADIAL, DEGREE, COEF0)
        wanted = (at < count)[:, None] & (output < outputs)[None, :]
        factors = tl.load(weights + (b * outputs + output[None, :]) * room + at[:, None], wanted, 0.0)
        sums += tl.sum(factors[:, :, None] * values[:, None, :], 0).to(tl.float64)
        start += CENTRES
    target = out + (b * outputs + output[:, None]) * length + position[None, :]
    tl.store(target, sums, (output < outputs)[:, None] & real[None, :])


def kernel_sum(
    queries: Tensor, table: Tensor, centres: Tensor, weights: Tensor, counts: Tensor, gamma: Tensor,
    kernel: Kernel, differences: bool, rows: Tensor | None, out: Tensor,
) -> None:  # fmt: skip
    batch, outputs, length = out.shape
    group = min(triton.next_power_of_2(outputs), _MAX_OUTPUTS)
    grid = (batch * triton.cdiv(length, _ROWS), triton.cdiv(outputs, group))
    with on_device(out):
        _kernel_sum[grid](
            queries, table, centres, weights, counts, gamma, centres if rows is None else rows, out, length,
            outputs, centres.shape[1], table.shape[1], 0 if kernel.precomputed else table.shape[1], *kernel,
            differences, rows is not None, _ROWS, _CENTRES, group,
        )  # fmt: skip
