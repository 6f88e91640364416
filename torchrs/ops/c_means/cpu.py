"""The sums of c-means on the CPU: a block of samples is measured, weighed and summed while it is in the cache."""

import math
from typing import Any

import torch
from torch import Tensor

from torchrs.core.memory import table_budget
from torchrs.ops.c_means import LEAST_WEIGHT
from torchrs.ops.gaussian.cpu import add_log
from torchrs.ops.jit import inline, scratch, threaded
from torchrs.ops.pairwise.cpu import LOG2_E, fill_tile, four_rows, measure_four
from torchrs.ops.simd import Pointer, Vector, exp2, fill, load, maximum, minimum, pointer, store, total, wide, width

_BLOCK = 512
# Fewer products than this are not worth waking another thread for.
_LEAST_SPLIT = 1 << 17
_NEAREST = 1.2e-38
_FARTHEST_RATIO = 1e30


@inline
def _inverse_power(values: Vector, exponent: float) -> Vector:
    """values ** -exponent, for values of at least 1."""
    return exp2(add_log(fill(values, 0.0), values, 64) * (-LOG2_E * exponent))


@inline
def _measure(distances: Pointer, tile: Pointer, centres: Any, run: int) -> Vector:
    """Write a tile's squared distances from each centre, a block apart. Returns the least."""
    _, clusters, features = centres.shape
    nearest = fill(wide(tile), math.inf)
    for k in range(0, clusters, 4):
        four = four_rows(pointer(centres, run * clusters * features), k, clusters, features)
        p, q, r, s = measure_four(tile, four, features, True)
        store(distances, k * _BLOCK, p)
        store(distances, (k + 1) * _BLOCK, q)
        store(distances, (k + 2) * _BLOCK, r)
        store(distances, (k + 3) * _BLOCK, s)
        nearest = minimum(nearest, minimum(minimum(p, q), minimum(r, s)))
    return nearest


@inline
def _weigh(weights: Pointer, distances: Pointer, clusters: int, nearest: Vector, m: float, real: Vector) -> None:
    """Write u^m of a tile for each centre, and 0 in the lanes that hold no `real` sample."""
    nearest = maximum(nearest, _NEAREST)
    sums = zero = fill(nearest, 0.0)
    for at in range(0, clusters * _BLOCK, _BLOCK):
        distance = maximum(load(distances, at, zero), _NEAREST)
        ratio = share = nearest / distance
        if m != 2:
            share = _inverse_power(minimum(distance / nearest, _FARTHEST_RATIO), 1 / (m - 1))
        sums = sums + share
        # The share is the ratio to the power of 1 / (m - 1), so this is its m-th power.
        store(weights, at, share * ratio)
    scale = 1.0 / (sums * sums) if m == 2 else _inverse_power(sums, m)
    for at in range(0, clusters * _BLOCK, _BLOCK):
        store(weights, at, maximum(load(weights, at, zero) * scale, LEAST_WEIGHT) * real)


@inline
def _add(target: Pointer, tiles: Pointer, features: int, weights: Pointer, distances: Pointer, length: int) -> None:
    """Add a block's terms to the sums of one centre."""
    mass = cost = zero = wide(tiles)
    lanes = width(zero)
    for at in range(0, length, lanes):
        mass = mass + load(weights, at, zero)
        cost = cost + load(weights, at, zero) * load(distances, at, zero)
    target[features] += total(mass)
    target[features + 1] += total(cost)
    for f in range(features):
        weighted = zero
        for at in range(0, length, lanes):
            weighted = weighted + load(weights, at, zero) * load(tiles, at * features + f * lanes, zero)
        target[f] += total(weighted)


@threaded
def _run(thread: int, split: int, samples: Any, centres: Any, m: float, wanted: Any, out: Any, reals: Any) -> None:
    runs, clusters, features = centres.shape
    splits = len(out) // runs
    zero = wide(samples)
    lanes = width(zero)
    tiles = pointer(reals, thread * reals.shape[1])
    real = pointer(tiles, features * _BLOCK)
    weights = pointer(real, _BLOCK)
    distances = pointer(weights, clusters * _BLOCK)
    for run in range(runs):
        if wanted[run]:
            out[split * runs + run] = 0
    for start in range(split * _BLOCK, len(samples), splits * _BLOCK):
        length = min(_BLOCK, len(samples) - start)
        for at in range(_BLOCK):
            real[at] = at < length
        for at in range(0, length, lanes):
            fill_tile(pointer(tiles, at * features), samples, start + at, length - at)
        for run in range(runs):
            if not wanted[run]:
                continue
            for at in range(0, length, lanes):
                nearest = _measure(pointer(distances, at), pointer(tiles, at * features), centres, run)
                _weigh(pointer(weights, at), pointer(distances, at), clusters, nearest, m, load(real, at, zero))
            for k in range(clusters):
                target = pointer(out, ((split * runs + run) * clusters + k) * (features + 2))
                _add(target, tiles, features, pointer(weights, k * _BLOCK), pointer(distances, k * _BLOCK), length)


def c_means_sums(samples: Tensor, centres: Tensor, m: float, wanted: Tensor, out: Tensor) -> None:
    _, clusters, features = centres.shape
    # Each split has its own sums, so that the result does not depend on which thread took it.
    worthwhile = min(len(samples) // _BLOCK, len(samples) * centres.numel() // _LEAST_SPLIT)
    splits = max(1, min(4 * torch.get_num_threads(), worthwhile, table_budget(out.device) // out.nbytes))
    reals = scratch(splits, (features + 2 * clusters + 4) * _BLOCK, torch.float32)
    if splits == 1:
        _run(1, samples, centres, m, wanted, out, reals)
        return
    sums = out.new_zeros(splits, *out.shape)
    sums[0] = out
    _run(splits, samples, centres, m, wanted, sums.flatten(0, 1), reals)
    torch.sum(sums, 0, out=out)
