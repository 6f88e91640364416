"""Softmax on the CPU. Classes are too few to fill a vector, so a vector holds one class of many samples."""

import math
from typing import Any

import torch
from torch import Tensor

from torchrs.core.arrays import is_planar
from torchrs.ops.jit import inline, scratch, threaded
from torchrs.ops.pairwise.cpu import LOG2_E, place, tile_width
from torchrs.ops.simd import Pointer, exp2, fill, load, maximum, minimum, pointer, smallest, store, where, wide, width

_TASK_SAMPLES = 2048


@inline
def _rank(tile: Pointer, offsets: Any, largest: float) -> Any:
    """Add the offsets to a tile. Returns the highest sums, and their classes."""
    winners = zero = wide(tile)
    highest = fill(zero, -math.inf)
    for c in range(len(offsets)):
        sums = minimum(maximum(load(tile, c * width(zero), zero) + offsets[c], -math.inf), largest)
        store(tile, c * width(zero), sums)
        winners = where(highest < sums, c, winners)
        highest = maximum(highest, sums)
    return highest, winners


@inline
def _share(tile: Pointer, classes: int, highest: Any, lead: float) -> Any:
    """Turn a tile's sums into shares. Returns how many come within `lead` of the highest."""
    total = close = zero = wide(tile)
    for at in range(0, classes * width(zero), width(zero)):
        logs = (load(tile, at, zero) - highest) * LOG2_E
        odds = where(logs <= -100, zero, exp2(logs))
        total = total + odds
        store(tile, at, odds)
    top = 1.0 / total
    for at in range(0, classes * width(zero), width(zero)):
        share = load(tile, at, zero) * top
        close = where(top - lead < share, close + 1, close)
        store(tile, at, share)
    return close


@inline
def _read(tile: Pointer, scores: Pointer, classes: int, plane_size: int, start: int, filled: int) -> None:
    """Write so many samples into a tile. The last one fills the rest. Scores in rows have a `plane_size` of 0."""
    zero = wide(tile)
    lanes = width(zero)
    if not plane_size:
        for position in range(lanes):
            place(tile, position, pointer(scores, (start + min(position, filled - 1)) * classes), classes)
    elif filled == lanes:
        for c in range(classes):
            store(tile, c * lanes, load(scores, c * plane_size + start, zero))
    else:
        for c in range(classes):
            for position in range(lanes):
                tile[c * lanes + position] = scores[c * plane_size + start + min(position, filled - 1)]


@inline
def _write(shares: Pointer, tile: Pointer, classes: int, plane_size: int, start: int, filled: int) -> None:
    lanes = width(wide(tile))
    for c in range(classes):
        if plane_size:
            for position in range(filled):
                shares[c * plane_size + start + position] = tile[c * lanes + position]
        else:
            for position in range(filled):
                shares[(start + position) * classes + c] = tile[c * lanes + position]


@threaded
def _run(
    thread: int, task: int, scores: Any, planar: bool, offsets: Any, largest: float, lead: float, winners: Any,
    shares: Any, doubtful: Any, reals: Any,
) -> None:  # fmt: skip
    samples = len(winners)
    classes = len(offsets)
    values = pointer(scores, 0)
    plane_size = samples if planar else 0
    zero = wide(scores)
    tile = pointer(reals, thread * reals.shape[1])
    lanes = width(zero)
    spare = pointer(tile, classes * lanes)
    for start in range(task * _TASK_SAMPLES, min((task + 1) * _TASK_SAMPLES, samples), lanes):
        filled = min(lanes, samples - start)
        _read(tile, values, classes, plane_size, start, filled)
        highest, best = _rank(tile, offsets, largest)
        if smallest(highest) == -math.inf:
            _read(tile, values, classes, plane_size, start, filled)
            for at in range(0, classes * lanes, lanes):
                store(tile, at, where(highest == -math.inf, zero, load(tile, at, zero)))
            highest, best = _rank(tile, offsets, largest)
        store(spare, 0, best)
        for position in range(filled):
            winners[start + position] = spare[position]
        if len(doubtful):
            store(spare, 0, _share(tile, classes, highest, lead))
            for position in range(filled):
                doubtful[start + position] = spare[position] > 1
            _write(pointer(shares, 0), tile, classes, plane_size, start, filled)


def softmax(scores: Tensor, offsets: Tensor, lead: float | None) -> tuple[Tensor, Tensor | None, Tensor | None]:
    samples, classes = scores.shape
    tasks = -(-samples // _TASK_SAMPLES)
    wanted = 0 if lead is None else samples
    winners = scores.new_empty(samples, dtype=torch.int64)
    planar = is_planar(scores)
    shares = scores.new_empty((classes, wanted) if planar else (wanted, classes), dtype=torch.float32)
    doubtful = scores.new_empty(wanted, dtype=torch.bool)
    reals = scratch(tasks, (classes + 1) * tile_width(scores), scores.dtype)
    largest = torch.finfo(scores.dtype).max
    _run(tasks, scores.T if planar else scores, planar, offsets, largest, lead or 0.0, winners, shares, doubtful, reals)
    return (winners, None, None) if lead is None else (winners, shares.T if planar else shares, doubtful)
