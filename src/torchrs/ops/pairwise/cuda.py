"""Measures and kernel values in Triton, for every CUDA body. Nothing here uses TF32."""

import triton
import triton.language as tl
from torch import Tensor

from torchrs.core.device import on_device

_BLOCK = 64


@triton.jit
def measure_tile(a: tl.tensor, b: tl.tensor, FEATURES: tl.constexpr, DIFFERENCES: tl.constexpr) -> tl.tensor:
    """(rows, cols) measures between the samples that start at the addresses `a` (rows,) and `b` (cols,)."""
    result = tl.zeros((a.shape[0], b.shape[0]), a.dtype.element_ty)
    for feature in range(FEATURES):
        x, z = tl.load(a + feature)[:, None], tl.load(b + feature)[None, :]
        if DIFFERENCES:
            result += (x - z) * (x - z)
        else:
            result += x * z
    return result


@triton.jit
def kernel_values(
    measures: tl.tensor, gamma: tl.tensor, RADIAL: tl.constexpr, DEGREE: tl.constexpr, COEF0: tl.constexpr
) -> tl.tensor:
    if RADIAL:
        values = tl.exp(-gamma * measures)
    else:
        base = gamma * measures + COEF0
        values = base
        for _ in tl.static_range(DEGREE - 1):
            values *= base
    return values


@triton.jit
def _pairwise(
    a: tl.tensor, b: tl.tensor, out: tl.tensor, rows: tl.tensor, cols: tl.tensor,
    FEATURES: tl.constexpr, DIFFERENCES: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    program, across = tl.program_id(0).to(tl.int64), tl.cdiv(cols, BLOCK)
    row = program // across * BLOCK + tl.arange(0, BLOCK)
    col = program % across * BLOCK + tl.arange(0, BLOCK)
    left, right = a + tl.minimum(row, rows - 1) * FEATURES, b + tl.minimum(col, cols - 1) * FEATURES
    inside = (row < rows)[:, None] & (col < cols)[None, :]
    tl.store(out + row[:, None] * cols + col[None, :], measure_tile(left, right, FEATURES, DIFFERENCES), inside)


def pairwise(a: Tensor, b: Tensor, radial: bool, out: Tensor) -> None:
    programs = triton.cdiv(len(a), _BLOCK) * triton.cdiv(len(b), _BLOCK)
    with on_device(out):
        _pairwise[(programs,)](a, b, out, len(a), len(b), a.shape[1], radial, _BLOCK)
