"""Gaussian mixtures on the CPU: a block of samples is scored and summed while it is in the cache."""

import math
from typing import Any

import torch
from torch import Tensor

from torchrs.core.memory import large_empty, table_budget
from torchrs.ops.gaussian import Gaussians
from torchrs.ops.gaussian.whitening import try_whiten
from torchrs.ops.jit import inline, scratch, threaded
from torchrs.ops.pairwise.cpu import LOG2_E, fill_tile, locate, measure_four, tile_width
from torchrs.ops.simd import (
    TARGET_FEATURES,
    Pointer,
    Vector,
    count,
    exp2,
    fill,
    load,
    maximum,
    minimum,
    narrow,
    pointer,
    store,
    store_packed,
    total,
    where,
    wide,
    width,
)

__all__ = ["add_log", "log_densities", "moments", "try_whiten"]

_BLOCK = 512
# Rows a little longer than a block do not all land in the same cache sets.
_ROW = _BLOCK + 16
_FARTHEST = 1e36
_NEGLIGIBLE = 1e-18
_HALVINGS = tuple((power, 2.0**power) for power in (64, 32, 16, 8, 4, 2, 1))
# Only AVX-512 has the registers for sixteen narrow sums.
_HOLDS_SIXTEEN = "+avx512f" in TARGET_FEATURES


@inline
def _distances(tile: Pointer, spare: Pointer, means: Any, whiteners: Any, c: int) -> Vector:
    """Squared Mahalanobis distances of a tile from component c."""
    features = means.shape[1]
    rows = whiteners.shape[1]
    mean = pointer(means, c * features)
    matrix = pointer(whiteners, c * rows * features)
    result = zero = wide(tile)
    if rows == 1:
        for f in range(features):
            z = (load(tile, f * width(zero), zero) - mean[f]) * matrix[f]
            result = result + z * z
        return result
    for f in range(features):
        store(spare, f * width(zero), load(tile, f * width(zero), zero) - mean[f])
    for row in range(0, rows, 4):
        top = pointer(matrix, row * features)
        four = top, pointer(top, features), pointer(top, 2 * features), pointer(top, 3 * features)
        p, q, r, s = measure_four(spare, four, min(row + 4, features), False)
        result = result + (p * p + q * q) + (r * r + s * s)
    return result


@inline
def _mix(tile: Pointer, spare: Pointer, shares: Pointer, stride: int, gaussians: Any, b: int) -> tuple[Vector, Vector]:
    """Write each component's density over the highest into `shares`. Returns that highest score, and their sum."""
    bounds, means, whiteners, offsets = gaussians
    sums = zero = wide(tile)
    highest = fill(zero, -math.inf)
    for k in range(bounds[b + 1] - bounds[b]):
        c = bounds[b] + k
        scores = offsets[c] - 0.5 * minimum(_distances(tile, spare, means, whiteners, c), _FARTHEST)
        highest = maximum(highest, scores)
        store(shares, k * stride, scores)
    for k in range(bounds[b + 1] - bounds[b]):
        share = exp2((load(shares, k * stride, zero) - highest) * LOG2_E)
        sums = sums + share
        store(shares, k * stride, share)
    return highest, sums


@inline
def add_log(highest: Vector, sums: Vector, most_halvings: int) -> Vector:
    """highest + log(sums), for sums from 1 to 4 ** most_halvings, which is a power of two up to 64."""
    # Halving brings the sums near 1, where the series of 2 atanh((s - 1) / (s + 1)) is short.
    for power, factor in _HALVINGS:
        if power > most_halvings:
            continue
        large = fill(sums, factor / math.sqrt(2)) <= sums
        sums = where(large, sums * (1 / factor), sums)
        highest = where(large, highest + power * math.log(2), highest)
    ratio = (sums - 1.0) / (sums + 1.0)
    series = fill(sums, 0.0)
    for odd in range(19, 0, -2):
        series = series * (ratio * ratio) + 2 / odd
    return highest + ratio * series


@threaded
def _log_densities(
    thread: int, task: int, samples: Any, bounds: Any, means: Any, whiteners: Any, offsets: Any, out: Any, reals: Any
) -> None:
    features = samples.shape[1]
    batch = out.shape[1]
    lanes = width(wide(samples))
    tile = pointer(reals, thread * reals.shape[1])
    spare = pointer(tile, features * lanes)
    shares = pointer(tile, 2 * features * lanes)
    for start in range(task * _BLOCK, min((task + 1) * _BLOCK, len(samples)), lanes):
        filled = min(lanes, len(samples) - start)
        fill_tile(tile, samples, start, filled)
        for b in range(batch):
            highest, sums = _mix(tile, spare, shares, lanes, (bounds, means, whiteners, offsets), b)
            store(spare, 0, add_log(highest, sums, 16) if bounds[b + 1] - bounds[b] > 1 else highest)
            for position in range(filled):
                out[start + position, b] = spare[position]


@inline
def _add_four(sums: Any, factor: Vector, vectors: Any) -> Any:
    p, q, r, s = vectors
    return sums[0] + factor * p, sums[1] + factor * q, sums[2] + factor * r, sums[3] + factor * s


@inline
def _load_four(rows: Pointer, at: int) -> Any:
    zero = narrow(rows)
    return (
        load(rows, at, zero),
        load(rows, at + _ROW, zero),
        load(rows, at + 2 * _ROW, zero),
        load(rows, at + 3 * _ROW, zero),
    )


@inline
def _flush_four(target: Pointer, sums: Any) -> None:
    target[0] += total(sums[0])
    target[1] += total(sums[1])
    target[2] += total(sums[2])
    target[3] += total(sums[3])


@inline
def _add_four_by_four(target: Pointer, side: int, left: Pointer, right: Pointer, size: int) -> None:
    """Add the dot products of four rows with four others to a corner of a matrix."""
    zero = narrow(left)
    a = b = c = d = (zero, zero, zero, zero)
    for at in range(0, size, width(zero)):
        p, q, r, s = _load_four(left, at)
        others = _load_four(right, at)
        a = _add_four(a, p, others)
        b = _add_four(b, q, others)
        c = _add_four(c, r, others)
        d = _add_four(d, s, others)
    _flush_four(target, a)
    _flush_four(pointer(target, side), b)
    _flush_four(pointer(target, 2 * side), c)
    _flush_four(pointer(target, 3 * side), d)


@inline
def _add_two_by_two(target: Pointer, side: int, left: Pointer, right: Pointer, size: int) -> None:
    a = b = c = d = zero = narrow(left)
    for at in range(0, size, width(zero)):
        p, q = load(left, at, zero), load(left, at + _ROW, zero)
        x, y = load(right, at, zero), load(right, at + _ROW, zero)
        a, b, c, d = a + p * x, b + p * y, c + q * x, d + q * y
    target[0] += total(a)
    target[1] += total(b)
    target[side] += total(c)
    target[side + 1] += total(d)


@inline
def _add_products(target: Pointer, side: int, rows: Pointer, shares: Pointer, size: int, weighted: Pointer) -> None:
    """Add rows diag(shares) rows' to the lower triangle of a (side, side) matrix, four rows at a time."""
    zero = narrow(rows)
    for i in range(0, side, 4):
        for row in range(4):
            for at in range(0, size, width(zero)):
                store(weighted, row * _ROW + at, load(rows, (i + row) * _ROW + at, zero) * load(shares, at, zero))
        for j in range(0, i + 4, 4 if _HOLDS_SIXTEEN else 2):
            corner = pointer(target, i * side + j)
            right = pointer(rows, j * _ROW)
            if _HOLDS_SIXTEEN:
                _add_four_by_four(corner, side, weighted, right, size)
            else:
                _add_two_by_two(corner, side, weighted, right, size)
                _add_two_by_two(pointer(corner, 2 * side), side, pointer(weighted, 2 * _ROW), right, size)


@inline
def _add_squares(target: Pointer, side: int, rows: Pointer, shares: Pointer, size: int) -> None:
    """Add the weighted squares of each row to a (2, side) matrix, above its weighted values."""
    zero = narrow(rows)
    for row in range(side):
        squares = values = zero
        for at in range(0, size, width(zero)):
            x = load(rows, row * _ROW + at, zero)
            weighted = x * load(shares, at, zero)
            squares = squares + weighted * x
            values = values + weighted
        target[row] += total(squares)
        target[side + row] += total(values)


@inline
def _gather(rows: Pointer, tiles: Pointer, shares: Pointer, size: int, mean: Pointer, features: int) -> int:
    """Rows of x - mean, for the samples whose share counts. Moves their shares to the front."""
    zero = narrow(tiles)
    lanes = width(wide(tiles))
    kept = 0
    for at in range(0, size, width(zero)):
        share = load(shares, at, zero)
        counted = fill(zero, _NEGLIGIBLE) < share
        if count(counted) == 0:
            continue
        column = locate(tiles, at, features)
        for f in range(features):
            store_packed(rows, f * _ROW + kept, counted, load(column, f * lanes, zero) - mean[f])
        store_packed(shares, kept, counted, share)
        kept += count(counted)
    store(shares, kept, zero)
    for f in range(features):
        store(rows, f * _ROW + kept, zero)
    return kept


@inline
def _mirror(matrix: Pointer, side: int) -> None:
    """Copy the lower triangle to the upper."""
    for i in range(side):
        for j in range(i):
            matrix[j * side + i] = matrix[i * side + j]


@threaded
def _moments(
    thread: int, task: int, samples: Any, spans: Any, bounds: Any, means: Any, whiteners: Any, offsets: Any,
    weights: Any, likelihoods: Any, out: Any, reals: Any,
) -> None:  # fmt: skip
    splits, components, height, side = out.shape
    b, split = divmod(task, splits)
    features = samples.shape[1]
    zero = wide(samples)
    lanes = width(zero)
    size = bounds[b + 1] - bounds[b]
    tiles = pointer(reals, thread * reals.shape[1])
    spare = pointer(tiles, features * _BLOCK)
    rows = pointer(spare, features * lanes)
    weighted = pointer(rows, side * _ROW)
    shares = pointer(rows, (side + 4) * _ROW)
    for at in range(features * _ROW, side * _ROW):
        rows[at] = 1

    first_sums = pointer(out, (split * components + bounds[b]) * height * side)
    for at in range(size * height * side):
        first_sums[at] = 0
    likelihood = 0.0
    for start in range(spans[b, 0] + split * _BLOCK, spans[b, 1], splits * _BLOCK):
        length = min(_BLOCK, spans[b, 1] - start)
        for at in range(0, length, lanes):
            tile = pointer(tiles, at * features)
            filled = min(lanes, length - at)
            fill_tile(tile, samples, start + at, filled)
            highest, sums = _mix(tile, spare, pointer(shares, at), _ROW, (bounds, means, whiteners, offsets), b)
            store(spare, 0, zero)
            for position in range(filled):
                spare[position] = weights[b, start + at + position] if len(weights) else 1
            likelihood += total(add_log(highest, sums, 16) * load(spare, 0, zero))
            scale = load(spare, 0, zero) / sums
            for k in range(size):
                store(shares, k * _ROW + at, load(shares, k * _ROW + at, zero) * scale)
        for k in range(size):
            c = bounds[b] + k
            own = pointer(shares, k * _ROW)
            kept = _gather(rows, tiles, own, length, pointer(means, c * features), features)
            target = pointer(first_sums, k * height * side)
            if height == 2:
                _add_squares(target, side, rows, own, kept)
            elif kept:
                _add_products(target, side, rows, own, kept, weighted)
    likelihoods[split, b] = likelihood
    if height > 2:
        for k in range(size):
            _mirror(pointer(first_sums, k * side * side), side)


def _padded(gaussians: Gaussians) -> Gaussians:
    """Whiteners as one row, or as a multiple of four."""
    whiteners = gaussians.whiteners
    if whiteners.ndim == 2:
        return gaussians._replace(whiteners=whiteners[:, None])
    missing_rows = -whiteners.shape[1] % 4
    if not missing_rows:
        return gaussians
    return gaussians._replace(whiteners=torch.nn.functional.pad(whiteners, (0, 0, 0, missing_rows)))


def _most_components(gaussians: Gaussians) -> int:
    return int(gaussians.bounds.diff().max())


def log_densities(samples: Tensor, gaussians: Gaussians, out: Tensor) -> None:
    tasks = -(-len(samples) // _BLOCK)
    vectors = 2 * samples.shape[1] + _most_components(gaussians)
    reals = scratch(tasks, vectors * tile_width(samples), out.dtype)
    _log_densities(tasks, samples, *_padded(gaussians), out, reals)


def moments(
    samples: Tensor, spans: Tensor, gaussians: Gaussians, full: bool, weights: Tensor | None, longest: int
) -> tuple[Tensor, Tensor]:
    components, features = gaussians.means.shape
    batch = len(spans)
    side = features // 4 * 4 + 4
    height = side if full else 2
    # Each split has its own sums, so that the result does not depend on which thread took it.
    wanted = -(-4 * torch.get_num_threads() // batch)
    blocks = -(-longest // _BLOCK)
    affordable = table_budget(samples.device) // (8 * components * height * side)
    splits = max(1, min(wanted, blocks, affordable))
    out = large_empty((splits, components, height, side), torch.float64)
    likelihoods = out.new_empty(splits, batch)
    room = (2 * side + 4 + _most_components(gaussians)) * _ROW + side * tile_width(samples)
    if weights is None:
        # An empty array stands for ones, so that one compiled loop serves both.
        weights = samples[:0]
    tasks = batch * splits
    _moments(tasks, samples, spans, *_padded(gaussians), weights, likelihoods, out, scratch(tasks, room, samples.dtype))
    rows = features + 1 if full else 2
    sums = out.sum(0) if splits > 1 else out[0]
    return likelihoods.sum(0), sums[:, :rows, : features + 1]
