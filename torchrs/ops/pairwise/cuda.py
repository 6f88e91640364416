"""Measures and kernel values in Triton, for every CUDA body. Nothing here uses TF32.

A tile is one warp wide. Each thread owns a few of its columns and all of its rows, so a row's feature is one
broadcast load, and nothing passes between threads. Only dot products of many features use `tl.dot` instead.
"""

import math
from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from torchrs.core.device import on_device

# Up to so many features of a column stay in registers.
FEW_FEATURES = tl.constexpr(16)
_LOG2_E = tl.constexpr(math.log2(math.e))


@triton.jit
def load_features(samples: tl.tensor, step: tl.tensor, COUNT: tl.constexpr) -> Any:
    """The first features at the addresses `samples`, a tensor each. One tile would spread them over threads."""
    features = ()
    for _ in tl.static_range(COUNT):
        features += (tl.load(samples),)  # type: ignore[assignment]
        samples += step
    return features


@triton.jit
def zero_sums(COUNT: tl.constexpr, shape: tl.tuple, DTYPE: tl.constexpr) -> Any:
    """A tuple of tensors, which unlike one more axis needs no padding to a power of two."""
    sums = ()
    for _ in tl.static_range(COUNT):
        sums += (tl.zeros(shape, DTYPE),)  # type: ignore[assignment]
    return sums


@triton.jit
def add_term(measures: tl.tensor, x: tl.tensor, z: tl.tensor, DIFFERENCES: tl.constexpr) -> tl.tensor:
    """The multiply-add is spelled out, so that every kernel rounds a measure in the same way."""
    x, z = tl.broadcast(x, z)
    return tl.fma(x - z, x - z, measures) if DIFFERENCES else tl.fma(x, z, measures)


@triton.jit
def measure_held(a: tl.tensor, held: tl.tuple, DIFFERENCES: tl.constexpr) -> tl.tensor:
    """Measures between the samples at the addresses `a` and those that `load_features` gave, broadcast together."""
    measures = tl.zeros(tl.broadcast(a, held[0])[1].shape, a.dtype.element_ty)
    for feature in tl.static_range(len(held)):
        measures = add_term(measures, tl.load(a + feature), held[feature], DIFFERENCES)
    return measures


@triton.jit
def measure_tile(
    a: tl.tensor, b: tl.tensor, step: tl.tensor, FEATURES: tl.constexpr, DIFFERENCES: tl.constexpr
) -> tl.tensor:
    """Measures between the samples at the addresses `a` and `b`, broadcast together. b's features lie `step` apart."""
    if FEATURES <= FEW_FEATURES:
        measures = measure_held(a, load_features(b, step, FEATURES), DIFFERENCES)
    else:
        measures = tl.zeros(tl.broadcast(a, b)[0].shape, a.dtype.element_ty)
        for feature in tl.range(FEATURES, loop_unroll_factor=4):
            measures = add_term(measures, tl.load(a + feature), tl.load(b), DIFFERENCES)
            b += step
    return measures


@triton.jit
def dot_tile(a: tl.tensor, b: tl.tensor, FEATURES: tl.constexpr) -> tl.tensor:
    """Dot products between the dense samples at the addresses `a` (rows, 1) and `b` (1, cols)."""
    products = tl.zeros((a.shape[0], b.shape[1]), a.dtype.element_ty)
    for first in range(0, FEATURES, 16):
        feature = first + tl.arange(0, 16)
        x = tl.load(a + feature[None, :], feature[None, :] < FEATURES, 0.0)
        z = tl.load(b + feature[:, None], feature[:, None] < FEATURES, 0.0)
        products = tl.dot(x, z, products, input_precision="ieee", out_dtype=products.dtype)
    return products


@triton.jit
def kernel_values(
    measures: tl.tensor, gamma: tl.tensor, RADIAL: tl.constexpr, DEGREE: tl.constexpr, COEF0: tl.constexpr
) -> tl.tensor:
    if RADIAL:
        if DEGREE == 2:
            # An expanded square can come out just below 0.
            measures = tl.sqrt(tl.maximum(measures, 0.0))
        values = tl.exp2(gamma * -_LOG2_E * measures)
    else:
        base = gamma * measures + COEF0
        values = base
        for _ in tl.static_range(DEGREE - 1):
            values *= base
    return values


def arrange_columns(samples: Tensor, differences: bool) -> tuple[Tensor, bool]:
    """The (samples, features) of a tile's columns, laid out for coalesced loads, and whether to use `dot_tile`."""
    many = samples.shape[1] > FEW_FEATURES.value
    if many and differences:
        return samples.T.contiguous().T, False
    return samples, many


@triton.jit(do_not_specialize=["rows", "cols"], do_not_specialize_on_alignment=["out", "step"])
def _pairwise(
    a: tl.tensor, b: tl.tensor, out: tl.tensor, rows: tl.tensor, cols: tl.tensor, step: tl.tensor,
    STRIDE: tl.constexpr, FEATURES: tl.constexpr, DIFFERENCES: tl.constexpr, DOT: tl.constexpr, ROWS: tl.constexpr,
    COLS: tl.constexpr,
) -> None:  # fmt: skip
    program = tl.program_id(0)
    down = tl.cdiv(rows, ROWS)
    row = (program % down).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    col = (program // down).to(tl.int64) * COLS + tl.arange(0, COLS)[None, :]
    left = a + tl.minimum(row, rows - 1) * FEATURES
    right = b + tl.minimum(col, cols - 1) * STRIDE
    measures = dot_tile(left, right, FEATURES) if DOT else measure_tile(left, right, step, FEATURES, DIFFERENCES)
    tl.store(out + row * cols + col, measures, (row < rows) & (col < cols))


def pairwise(a: Tensor, b: Tensor, radial: bool, out: Tensor) -> None:
    b, dot = arrange_columns(b, radial)
    if dot:
        rows, cols = 64, 512 // a.itemsize
    else:
        rows, cols = 64 // a.itemsize, 128
    warps = 4 if dot else 1
    programs = triton.cdiv(len(a), rows) * triton.cdiv(len(b), cols)
    with on_device(out):
        _pairwise[(programs,)](
            a, b, out, len(a), len(b), b.stride(1), b.stride(0), a.shape[1], radial, dot, rows, cols, num_warps=warps
        )
