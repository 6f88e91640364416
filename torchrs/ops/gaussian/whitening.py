"""Factoring a batch of small covariance matrices on the CPU, where a call to LAPACK for each would cost more."""

import math
from typing import Any

import torch
from torch import Tensor

from torchrs.core.memory import large_empty
from torchrs.ops.gaussian import whiten_by_library
from torchrs.ops.jit import inline, scratch, threaded
from torchrs.ops.simd import Pointer, Vector, load, narrow, pointer, store, width

# Larger matrices leave the cache, and LAPACK's blocked algorithms win.
_WIDEST_FACTORED = 384
# A task takes as many matrices as make up this cube of their side, which is worth waking a thread for.
_TASK_VOLUME = 1 << 18


@inline
def _combine(rows: Pointer, factors: Pointer, side: int, first: int, last: int) -> Vector:
    """The sum of factors[k] rows[k] for k from `first` to before `last`, where both are columns of a matrix."""
    a = b = c = d = zero = narrow(rows)
    whole = last - (last - first) % 4
    for at in range(first * side, whole * side, 4 * side):
        a = a + load(rows, at, zero) * factors[at]
        b = b + load(rows, at + side, zero) * factors[at + side]
        c = c + load(rows, at + 2 * side, zero) * factors[at + 2 * side]
        d = d + load(rows, at + 3 * side, zero) * factors[at + 3 * side]
    for at in range(whole * side, last * side, side):
        a = a + load(rows, at, zero) * factors[at]
    return (a + b) + (c + d)


@inline
def _copy(target: Pointer, source: Pointer, length: int) -> None:
    zero = narrow(source)
    whole = length - length % width(zero)
    for at in range(0, whole, width(zero)):
        store(target, at, load(source, at, zero))
    for at in range(whole, length):
        target[at] = source[at]


@threaded
def _whiten(thread: int, task: int, covariances: Any, side: int, each: int, out: Any, failed: Any, reals: Any) -> None:
    """Gaussian elimination turns [C | I] into [U | W], where C = U'U and W is the inverse of U'."""
    features = covariances.shape[1]
    upper = pointer(reals, thread * reals.shape[1])
    inverse = pointer(upper, features * side)
    zero = narrow(upper)
    lanes = width(zero)
    for c in range(task * each, min((task + 1) * each, len(out))):
        failed[c] = False
        for i in range(features):
            factors = pointer(upper, i)
            row = pointer(upper, i * side)
            diagonal_block = i - i % lanes
            store(row, (features - 1) // lanes * lanes, zero)
            _copy(
                pointer(row, diagonal_block),
                pointer(covariances, (c * features + i) * features + diagonal_block),
                features - diagonal_block,
            )
            for j in range(diagonal_block, features, lanes):
                store(row, j, load(row, j, zero) - _combine(pointer(upper, j), factors, side, 0, i))
            failed[c] |= not row[i] > 0
            scale = 1 / math.sqrt(row[i])
            for j in range(diagonal_block, features, lanes):
                store(row, j, load(row, j, zero) * scale)

            row = pointer(inverse, i * side)
            for j in range(0, i + 1, lanes):
                store(row, j, _combine(pointer(inverse, j), factors, side, j, i) * -scale)
            row[i] = scale
            target = pointer(out, (c * features + i) * features)
            _copy(target, row, i + 1)
            for j in range(i + 1, features):
                target[j] = 0


def try_whiten(covariances: Tensor) -> tuple[Tensor, Tensor]:
    components, features, _ = covariances.shape
    if features > _WIDEST_FACTORED:
        return whiten_by_library(covariances)
    out = large_empty(covariances.shape, torch.float64)
    failed = out.new_empty(components, dtype=torch.bool)
    # An odd number of cache lines a row spreads a column over all the cache's sets.
    side = 8 * (-(-features // 8) | 1)
    each = max(1, _TASK_VOLUME // side**3)
    tasks = -(-components // each)
    _whiten(tasks, covariances, side, each, out, failed, scratch(tasks, 2 * features * side, torch.float64))
    return out, failed
