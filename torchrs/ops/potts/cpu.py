"""Potts updates on the CPU. They move down the field together, each just behind the one before, and so share the cache.

An update's lag is how often the parity of the rows has changed before it, and it runs that many rows behind the first.
Each thread takes a strip, whose inner edges draw back by the lag. The wedges that this leaves are filled in afterwards.
"""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, get_num_threads

from torchrs.ops.jit import inline, scratch, threaded
from torchrs.ops.potts import ALIGNMENT, Update
from torchrs.ops.simd import Pointer, Vector, exp2, fill, load, maximum, narrow, pointer, store, width

# So many updates move together, which bounds the rows that they keep in the cache.
_TOGETHER = 64


@inline
def _weight(weights: Pointer, neighbour: int, cell: int, line: int, zero: Vector) -> Vector:
    return load(weights, neighbour * line + cell, zero) if line else fill(zero, weights[neighbour])


@inline
def _update_line(
    beliefs: Any, evidence: Any, weights: Any, present: Any, cells: int, row: int, parity: int, scale: float,
    fields: Pointer,
) -> None:  # fmt: skip
    """Update the pixels of one row that have one parity."""
    _, _, classes, line = beliefs.shape
    zero = narrow(beliefs)
    lanes = width(zero)
    half = classes * line
    number = 2 * (row + 1) + parity
    own = pointer(beliefs, number * half)
    known = pointer(evidence, number * half)
    mask = pointer(present, number * line)
    # Weights that are the same everywhere are just eight numbers, and have no lines.
    weight_line = line if len(weights) > 8 else 0
    bonds = pointer(weights, 8 * number * weight_line)
    # The neighbours on the left and right are in the row's other half.
    left = -half if parity else half - 1
    right = left + 1
    down = 2 * half

    for cell in range(0, cells, lanes):
        top = fill(zero, -math.inf)
        for c in range(classes):
            here = pointer(own, c * line + cell)
            above = load(here, left - down, zero) * _weight(bonds, 0, cell, weight_line, zero)
            above = above + load(here, -down, zero) * _weight(bonds, 1, cell, weight_line, zero)
            above = above + load(here, right - down, zero) * _weight(bonds, 2, cell, weight_line, zero)
            beside = load(known, c * line + cell, zero)
            beside = beside + load(here, left, zero) * _weight(bonds, 3, cell, weight_line, zero)
            beside = beside + load(here, right, zero) * _weight(bonds, 4, cell, weight_line, zero)
            below = load(here, left + down, zero) * _weight(bonds, 5, cell, weight_line, zero)
            below = below + load(here, down, zero) * _weight(bonds, 6, cell, weight_line, zero)
            below = below + load(here, right + down, zero) * _weight(bonds, 7, cell, weight_line, zero)
            field = above + beside + below
            store(fields, c * lanes, field)
            top = maximum(top, field)
        total = zero
        for c in range(classes):
            odds = exp2((load(fields, c * lanes, zero) - top) * scale)
            store(fields, c * lanes, odds)
            total = total + odds
        factor = load(mask, cell, zero) / total
        for c in range(classes):
            store(own, c * line + cell, load(fields, c * lanes, zero) * factor)


@threaded
def _run(
    thread: int, task: int, beliefs: Any, evidence: Any, weights: Any, present: Any, cells: int, steps: Any,
    scales: Any, strips: Any, reals: Any,
) -> None:  # fmt: skip
    fields = pointer(reals, thread * reals.shape[1])
    top, top_slope, bottom, bottom_slope = strips[task]
    longest_lag = steps[-1, 2]
    for front in range(top, bottom + 2 * longest_lag):
        for step in range(len(steps)):
            row_parity, col_parity, lag = steps[step]
            row = front - lag
            if row % 2 == row_parity and top + top_slope * lag <= row < bottom + bottom_slope * lag:
                _update_line(beliefs, evidence, weights, present, cells, row, col_parity, scales[step], fields)


def _strips_and_wedges(rows: int, longest_lag: int) -> tuple[np.ndarray, np.ndarray]:
    """Two (parts, 4) tables of top, top slope, bottom and bottom slope. An edge moves down by its slope each lag."""
    count = max(1, min(get_num_threads(), rows // max(2 * longest_lag, 1)))
    borders = [rows * number // count for number in range(count + 1)]
    strips = [(top, int(top > 0), bottom, -int(bottom < rows)) for top, bottom in pairwise(borders)]
    wedges = [(border, -1, border, 1) for border in borders[1:-1]]
    return np.array(strips), np.array(wedges)


def potts_updates(
    beliefs: Tensor, evidence: Tensor, weights: Tensor, present: Tensor, cells: int, updates: Sequence[Update]
) -> None:
    for start in range(0, len(updates), _TOGETHER):
        row_parities, col_parities, temperatures = zip(*updates[start : start + _TOGETHER], strict=True)
        lags = np.abs(np.diff(row_parities, prepend=row_parities[0])).cumsum()
        steps = np.column_stack([row_parities, col_parities, lags])
        scales = (1 / math.log(2) / np.array(temperatures)).astype(np.float32)
        for parts in _strips_and_wedges(len(beliefs) - 2, int(lags[-1])):
            if len(parts):
                reals = scratch(len(parts), ALIGNMENT * beliefs.shape[2], torch.float32)
                _run(len(parts), beliefs, evidence, weights.flatten(), present, cells, steps, scales, parts, reals)
