"""SLIC superpixels (Achanta et al.): k-means on colour and position. These loops run on the host.

A cluster starts as a cell of a square grid, and a pixel chooses among those of its own cell and the eight around it.
"""

import numpy as np

from torchrs.core.compiling import compiled
from torchrs.ops.jit import inline
from torchrs.ops.simd import fill, load, minimum, narrow, pointer, store, where, width
from torchrs.pu.buildings.unions import components, patches

_ROUNDS = 3
# The difference in colour that counts as much as the width of a cell.
_COMPACTNESS = 0.105
# A patch smaller than this share of a cell joins a neighbour.
_LEAST_SHARE = 0.3
# A pixel's features are three of colour, its row and its column.
_FEATURES = 5
# Rows are padded by this many pixels, so that whole vectors can be read at their ends.
_PADDING = 16
# The mean of a cluster that no pixel may choose.
_FAR = 1e9


@inline
def _spread(means: np.ndarray, side: int, spread: np.ndarray) -> None:
    """Repeat each of (cells, features) means across its cell's columns of (features, cols)."""
    for feature in range(_FEATURES):
        target = pointer(spread, feature * spread.shape[1])
        for cell in range(len(means)):
            for at in range(0, side, width(narrow(spread))):
                store(target, cell * side + at, fill(narrow(spread), means[cell, feature]))


@inline
def _choose(line: np.ndarray, spread: np.ndarray, top: int, side: int, cells: int, steps: np.ndarray) -> None:
    """For a (features, cols) row of pixels, how far the number of the nearest cluster is from that of the own cell."""
    zero = narrow(line)
    pixels = pointer(line, 0)
    means = pointer(spread, 0)
    for col in range(0, line.shape[1] - _PADDING, width(zero)):
        least = fill(zero, np.inf)
        best = zero
        for down in range(3):
            for right in range(3):
                start = (top + down) % 3 * _FEATURES * spread.shape[2] + col + right * side
                distance = zero
                for feature in range(_FEATURES):
                    own = load(pixels, feature * line.shape[1] + col, zero)
                    difference = own - load(means, start + feature * spread.shape[2], zero)
                    distance = distance + difference * difference
                best = where(distance < least, fill(zero, down * cells + right), best)
                least = minimum(distance, least)
        store(pointer(steps, 0), col, best)


@compiled
def _cluster(colour: np.ndarray, side: int) -> np.ndarray:
    """(rows, cols) the cluster of each pixel of (3, rows, cols). The grid has a margin of empty cells."""
    _, rows, cols = colour.shape
    grid_rows = -(-rows // side) + 2
    grid_cols = -(-cols // side) + 2
    clusters = np.empty((rows, cols), np.int32)
    sums = np.zeros((grid_rows * grid_cols, _FEATURES + 1), np.float32)
    means = np.empty((grid_rows, grid_cols, _FEATURES), np.float32)
    spread = np.zeros((3, _FEATURES, grid_cols * side + 2 * _PADDING), np.float32)
    line = np.zeros((_FEATURES, cols + _PADDING), np.float32)
    line[4] = np.arange(cols + _PADDING) * (_COMPACTNESS / side)
    cell_of_col = (np.arange(cols) // side).astype(np.uint32)
    # In the first round, every pixel takes its own cell.
    steps = np.full(cols + _PADDING, grid_cols + 1, np.float32)
    for turn in range(_ROUNDS + 1):
        for row in range(rows):
            top = row // side
            for channel in range(3):
                for col in range(cols):
                    line[channel, col] = colour[channel, row, col]
            line[3] = row * (_COMPACTNESS / side)
            if turn:
                if row % side == 0:
                    for grid_row in range(top + 2 if top else 0, top + 3):
                        _spread(means[grid_row], side, spread[grid_row % 3])
                _choose(line, spread, top, side, grid_cols, steps)
            own = clusters[row]
            for col in range(cols):
                own[col] = top * grid_cols + cell_of_col[col] + np.int32(steps[col])
            if turn < _ROUNDS:
                for col in range(cols):
                    # With no sign, an index needs no check for counting from the end.
                    chosen = np.uint32(own[col])
                    for feature in range(_FEATURES):
                        sums[chosen, feature] += line[feature, col]
                    sums[chosen, _FEATURES] += np.float32(1)
        flat_means = means.reshape(-1, _FEATURES)
        for cluster in range(len(sums)):
            size = sums[cluster, _FEATURES]
            for feature in range(_FEATURES):
                flat_means[cluster, feature] = sums[cluster, feature] / size if size else _FAR
        sums[:] = 0
    return clusters


@compiled
def _nearest_in_colour(numbers: np.ndarray, colour: np.ndarray, least: float) -> np.ndarray:
    """(patches, 2) each patch, and the neighbour that it joins if it is small: the most alike, large ones first."""
    rows, cols = numbers.shape
    count = numbers.max() + 1
    sizes = np.zeros(count, np.int32)
    for number in numbers.ravel():
        sizes[number] += 1
    links = np.empty((count, 2), np.int64)
    links[:, 0] = links[:, 1] = np.arange(count)
    closest = np.full(count, np.inf, np.float32)
    for row in range(rows):
        for col in range(cols):
            own = numbers[row, col]
            if sizes[own] >= least:
                continue
            for y, x in ((row - 1, col), (row, col - 1), (row, col + 1), (row + 1, col)):
                if 0 <= y < rows and 0 <= x < cols and numbers[y, x] != own:
                    other = numbers[y, x]
                    distance = 100.0 * (sizes[other] < least)
                    for channel in range(3):
                        distance += (colour[channel, y, x] - colour[channel, row, col]) ** 2
                    if distance < closest[own]:
                        closest[own] = distance
                        links[own, 1] = other
    return links


def slic(colour: np.ndarray, side: int) -> np.ndarray:
    """(rows, cols) connected segments of about `side` pixels a side, from float32 (3, rows, cols)."""
    numbers = patches(_cluster(colour, side))
    links = _nearest_in_colour(numbers, colour, _LEAST_SHARE * side**2)
    return components(len(links), links, np.ones(len(links), bool)).astype(np.int32).take(numbers)
