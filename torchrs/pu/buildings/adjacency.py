"""The adjacency graph of a segmentation. These loops run on the host."""

from typing import NamedTuple

import numpy as np

from torchrs.core.compiling import compiled


class Regions(NamedTuple):
    """As the attributes of `Segments`."""

    labels: np.ndarray
    area: np.ndarray
    centre: np.ndarray
    rim: np.ndarray


class Borders(NamedTuple):
    """As the attributes of `Segments`. A border is made of sides of pixels."""

    ends: np.ndarray
    length: np.ndarray
    normal: np.ndarray
    sides: np.ndarray  # (2, sides) the flat positions of the two pixels at each
    of_side: np.ndarray  # (sides,) the border of each


@compiled
def _regions(given: np.ndarray, valid: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    rows, cols = given.shape
    # Each segment's area, the sums of its rows and of its columns, and its rim.
    sums = np.zeros((given.max() + 1, 4), np.int64)
    for row in range(rows):
        for col in range(cols):
            if valid[row, col]:
                own = np.uint32(given[row, col])
                sums[own, 0] += 1
                sums[own, 1] += row
                sums[own, 2] += col
                inside = 0 < row < rows - 1 and 0 < col < cols - 1
                if not (
                    inside and valid[row - 1, col] & valid[row + 1, col] & valid[row, col - 1] & valid[row, col + 1]
                ):
                    sums[own, 3] += 1
    numbers = np.empty(len(sums), np.int32)
    count = 0
    for segment in range(len(sums)):
        numbers[segment] = count
        for column in range(4):
            sums[count, column] = sums[segment, column]
        count += sums[segment, 0] > 0
    labels = np.empty((rows, cols), np.int64)
    for row in range(rows):
        for col in range(cols):
            labels[row, col] = numbers[given[row, col]] if valid[row, col] else count
    return labels, sums[:count]


def regions(labels: np.ndarray, valid: np.ndarray) -> Regions:
    """Number the (rows, cols) segments that have valid pixels from 0, and measure them."""
    numbered, sums = _regions(np.ascontiguousarray(labels, np.int32), np.ascontiguousarray(valid))
    area, row, col, rim = sums.T
    centre = np.stack([row, col]) / area
    return Regions(numbered, area.astype(np.float32), centre.astype(np.float32), rim.astype(np.float32))


@compiled
def _sides(labels: np.ndarray, count: int) -> np.ndarray:
    rows, cols = labels.shape
    flat = labels.ravel()
    total = 0
    for row in range(rows):
        for col in range(1, cols):
            total += labels[row, col] != labels[row, col - 1]
    for at in range(cols, len(flat)):
        total += flat[at] != flat[at - cols]
    # Each place is written before it is known to be a side, which takes no branch.
    sides = np.empty((2, total + 1), np.int32)
    found = 0
    for row in range(rows):
        for step, start in ((1, row * cols + 1), (cols, max(row, 1) * cols)):
            for at in range(start, (row + 1) * cols):
                sides[0, found] = at - step
                sides[1, found] = at
                found += (flat[at] != flat[at - step]) & (max(flat[at], flat[at - step]) < count)
    return sides[:, :found]


@compiled
def _borders(labels: np.ndarray, count: int, sides: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    flat = labels.ravel()
    of_side = np.empty(sides.shape[1], np.int64)
    # A border's two segments, length, normal, and the next border of its lower segment.
    table = np.empty((sides.shape[1], 6), np.int32)
    first_border = np.full(count, -1, np.int32)
    # Most sides belong to a border that was met a moment ago.
    recent = np.zeros(1 << 14, np.int32)
    table[:1] = -1
    found = 0
    for side in range(sides.shape[1]):
        before = flat[sides[0, side]]
        after = flat[sides[1, side]]
        low = min(before, after)
        high = max(before, after)
        slot = (low * 40503 + high) & (len(recent) - 1)
        border = recent[slot]
        if (table[border, 0] != low) | (table[border, 1] != high):
            border = first_border[low]
            while border >= 0 and table[border, 1] != high:
                border = table[border, 5]
            if border < 0:
                border = found
                found += 1
                table[border, 0] = low
                table[border, 1] = high
                table[border, 2] = table[border, 3] = table[border, 4] = 0
                table[border, 5] = first_border[low]
                first_border[low] = border
            recent[slot] = border
        of_side[side] = border
        is_across = sides[1, side] - sides[0, side] != labels.shape[1]
        table[border, 2] += 1
        table[border, 3 + is_across] += 2 * (after > before) - 1
    return table[:found], of_side


def borders(labels: np.ndarray, count: int) -> Borders:
    """The borders among (rows, cols) segments that are numbered below `count`."""
    sides = _sides(labels, count)
    table, of_side = _borders(labels, count, sides)
    ends = table[:, :2].astype(np.int64)
    return Borders(ends, table[:, 2].astype(np.float32), table[:, 3:5].astype(np.float32), sides, of_side)


@compiled
def segments_at(labels: np.ndarray, centre: np.ndarray, starts: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """(steps, starts) the segment at each of (steps, 2) from some of the (2, segments) centres, or else that one."""
    rows, cols = labels.shape
    found = np.empty((len(steps), len(starts)), np.int64)
    for step in range(len(steps)):
        for at, start in enumerate(starts):
            row = int(np.rint(centre[0, start] + steps[step, 0]))
            col = int(np.rint(centre[1, start] + steps[step, 1]))
            met = labels[row, col] if 0 <= row < rows and 0 <= col < cols else start
            found[step, at] = met if met < centre.shape[1] else start
    return found
