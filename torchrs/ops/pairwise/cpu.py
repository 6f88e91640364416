"""Measures and kernel values on tiles, for every CPU body.

A tile holds one wide vector of samples, feature by feature, so that a vector load takes one feature of many
samples.
"""

import math
from typing import Any

from torch import Tensor

from torchrs.ops import Kernel
from torchrs.ops.jit import inline, scratch, threaded
from torchrs.ops.simd import WIDE_BYTES, Pointer, Vector, exp2, load, maximum, pointer, sqrt, store, wide, width

LOG2_E = math.log2(math.e)
_TASK_ROWS = 1024


def tile_width(table: Tensor) -> int:
    """Samples in a tile."""
    return WIDE_BYTES // table.itemsize


@inline
def place(tiles: Pointer, position: int, sample: Pointer, features: int) -> None:
    """Write a sample into a run of tiles."""
    lanes = width(wide(tiles))
    column = locate(tiles, position, features)
    for feature in range(features):
        column[feature * lanes] = sample[feature]


@inline
def fill_tile(tile: Pointer, samples: Any, start: int, filled: int) -> None:
    """Write so many samples into a tile. The last one fills the rest."""
    features = samples.shape[1]
    for position in range(width(wide(tile))):
        place(tile, position, pointer(samples, (start + min(position, filled - 1)) * features), features)


@inline
def locate(tiles: Pointer, position: int, features: int) -> Pointer:
    """Where the first feature of a sample lies in a run of tiles."""
    within = position & (width(wide(tiles)) - 1)
    return pointer(tiles, (position - within) * features + within)


@inline
def measure(column: Pointer, point: Pointer, features: int, radial: bool, zero: Vector) -> Vector:
    """Measure one point against the samples of a tile from `column` on, as many as `zero` has lanes."""
    lanes = width(wide(column))
    result = zero
    if radial:
        for feature in range(features):
            difference = load(column, feature * lanes, zero) - point[feature]
            result = result + difference * difference
    else:
        for feature in range(features):
            result = result + load(column, feature * lanes, zero) * point[feature]
    return result


@inline
def _add_square(total: Vector, values: Vector) -> Vector:
    return total + values * values


@inline
def four_rows(table: Pointer, first: int, rows: int, features: int) -> Any:
    """Points for `measure_four`, from row `first` of a table on. Past its end, the last row stands in."""
    last = rows - 1
    return (
        pointer(table, first * features),
        pointer(table, min(first + 1, last) * features),
        pointer(table, min(first + 2, last) * features),
        pointer(table, min(first + 3, last) * features),
    )


@inline
def measure_four(tile: Pointer, points: Any, features: int, radial: bool) -> Any:
    """Measure four points against a whole tile. Sharing each load keeps the arithmetic units full."""
    a = b = c = d = zero = wide(tile)
    p, q, r, s = points
    if radial:
        for f in range(features):
            x = load(tile, f * width(zero), zero)
            # One difference at a time, because AVX2 has too few registers for all four.
            a = _add_square(a, x - p[f])
            b = _add_square(b, x - q[f])
            c = _add_square(c, x - r[f])
            d = _add_square(d, x - s[f])
    else:
        for f in range(features):
            x = load(tile, f * width(zero), zero)
            a, b, c, d = a + x * p[f], b + x * q[f], c + x * r[f], d + x * s[f]
    return a, b, c, d


@inline
def kernel_values(measures: Vector, kernel: Kernel, gamma: float) -> Vector:
    """Turn measures into kernel values."""
    if kernel.radial:
        if kernel.degree == 2:
            # An expanded square can come out just below 0.
            measures = sqrt(maximum(measures, 0.0))
        return exp2(measures * (-LOG2_E * gamma))
    base = values = measures * gamma + kernel.coef0
    for _ in range(1, kernel.degree):
        values = values * base
    return values


@inline
def _write(target: Pointer, vector: Vector, lanes: int, spare: Pointer) -> None:
    if lanes == width(vector):
        store(target, 0, vector)
    else:
        store(spare, 0, vector)
        for position in range(lanes):
            target[position] = spare[position]


@threaded
def _run(thread: int, task: int, a: Any, b: Any, radial: bool, out: Any, tiles: Any) -> None:
    features = a.shape[1]
    lanes = width(wide(a))
    tile = pointer(tiles, thread * tiles.shape[1])
    # Consecutive tasks lie far apart, so that threads do not fault on the same pages of the output.
    across, down = divmod(task, -(-len(a) // _TASK_ROWS))
    row, col = down * _TASK_ROWS, across * lanes
    cols = min(lanes, len(b) - col)
    last = min(row + _TASK_ROWS, len(a)) - 1
    fill_tile(tile, b, col, cols)
    spare = pointer(tile, features * lanes)
    for i in range(row, last + 1, 4):
        measures = measure_four(tile, four_rows(pointer(a, 0), i, last + 1, features), features, radial)
        # A row that was measured again is written again.
        j, k, m = min(i + 1, last), min(i + 2, last), min(i + 3, last)
        _write(pointer(out, i * len(b) + col), measures[0], cols, spare)
        _write(pointer(out, j * len(b) + col), measures[1], cols, spare)
        _write(pointer(out, k * len(b) + col), measures[2], cols, spare)
        _write(pointer(out, m * len(b) + col), measures[3], cols, spare)


def pairwise(a: Tensor, b: Tensor, radial: bool, out: Tensor) -> None:
    down = -(-len(a) // _TASK_ROWS)
    across = -(-len(b) // tile_width(a))
    tasks = down * across
    _run(tasks, a, b, radial, out, scratch(tasks, (a.shape[1] + 1) * tile_width(a), a.dtype))
