"""Cutting rows of attached buildings where the image shows a straight border. These steps run on the host.

A party wall runs along one of a building's two main directions, and right across it. Nearly all of its pixels lie
on a dark line, or between two hues. A change of lightness alone is no border, since the slopes of one roof differ so.
"""

import numpy as np
from scipy.ndimage import find_objects

from torchrs.core.compiling import compiled
from torchrs.ops.jit import inline
from torchrs.pu.buildings.footprints import PART_M2

# The roofs are sampled this far to either side of a wall.
_REACH_METRES = 1.2
# The least difference in hue, and the least depth of a line in lightness.
_HUE = 0.18
_DARK_LINE = 0.11
# The least share of a wall that shows a border.
_SHOWN = 0.85
# A wall is as long as a house is deep, and two are at least a house's width apart.
_SHORTEST_METRES, _LONGEST_METRES = 7, 18
_APART_METRES = 4
# A row is longer than it is deep.
_DEPTH_SHARE = 0.8
# A wall is about as long as the row is deep elsewhere, in the logarithm of their ratio.
_EVEN = 0.15
# The columns of a building's profile, which has a row for each line of pixels across it.
_PIXELS, _SHOWING, _CONTRAST = 0, 1, 2


@inline
def _border_at(
    labels: np.ndarray, colour: np.ndarray, row: int, col: int, far: tuple[int, int], near: tuple[int, int]
) -> tuple[bool, float]:
    """Whether a pixel is at a border, and how sharp it is there. `far` and `near` are steps across the border."""
    rows, cols = labels.shape
    if not (abs(far[0]) <= row < rows - abs(far[0]) and abs(far[1]) <= col < cols - abs(far[1])):
        return False, 0.0
    before = row - far[0], col - far[1]
    after = row + far[0], col + far[1]
    if labels[before] != labels[row, col] or labels[after] != labels[row, col]:
        return False, 0.0
    previous = row - near[0], col - near[1]
    following = row + near[0], col + near[1]
    hue_step = sharp_step = 0.0
    for channel in (1, 2):
        hue_step += (colour[channel, before[0], before[1]] - colour[channel, after[0], after[1]]) ** 2
        sharp_step += abs(colour[channel, previous[0], previous[1]] - colour[channel, following[0], following[1]])
    roofs = min(colour[0, before[0], before[1]], colour[0, after[0], after[1]])
    line = min(colour[0, previous[0], previous[1]], colour[0, row, col], colour[0, following[0], following[1]])
    return hue_step > _HUE**2 or roofs - line > _DARK_LINE, sharp_step + max(roofs - colour[0, row, col], 0)


@inline
def _number_parts(profile: np.ndarray, metres: float, parts: np.ndarray) -> None:
    """Fill (lines,) with the number of cuts before each line. The clearest walls are taken first."""
    lengths = profile[:, _PIXELS] * metres
    is_wall = (profile[:, _SHOWING] > _SHOWN * profile[:, _PIXELS]) & (lengths > _SHORTEST_METRES)
    # A border along the row is a ridge or a gutter.
    longest = min(_LONGEST_METRES, _DEPTH_SHARE * np.count_nonzero(lengths) * metres)
    walls = np.flatnonzero(is_wall & (lengths < longest))
    parts[:] = 0
    for wall in walls[np.argsort(-profile[walls, _CONTRAST] / lengths[walls])]:
        own = np.flatnonzero((parts == parts[wall]) & (lengths > 0))
        width = min(wall - own[0], own[-1] - wall) * metres
        area = min(lengths[own[0] : wall].sum(), lengths[wall : own[-1] + 1].sum()) * metres
        if width >= _APART_METRES and area >= PART_M2 and abs(np.log(lengths[wall] / np.median(lengths[own]))) < _EVEN:
            parts[wall:] += 1


@compiled
def _cut(labels: np.ndarray, colour: np.ndarray, boxes: np.ndarray, angles: np.ndarray, metres: float) -> np.ndarray:
    result = labels.copy()
    unused = labels.max() + 1
    reach = max(_REACH_METRES / metres, 3)
    most_gaps = (1 - _SHOWN) * _LONGEST_METRES / metres
    for at in range(len(boxes)):
        number, top, bottom, left, right = boxes[at]
        lines = 2 * (bottom - top + right - left) + 1
        parts = np.empty((2, lines), np.int64)
        down = np.sin(np.array([angles[at], angles[at] + np.pi / 2]))
        across = np.cos(np.array([angles[at], angles[at] + np.pi / 2]))
        for axis in range(2):
            far = round(reach * down[axis]), round(reach * across[axis])
            near = round(down[axis]), round(across[axis])
            profile = np.zeros((lines, 3))
            for row in range(top, bottom):
                for col in range(left, right):
                    if labels[row, col] == number:
                        line = int((row - top) * down[axis] + (col - left) * across[axis] + lines / 2)
                        # Most lines soon have more gaps than the longest wall may.
                        if profile[line, _PIXELS] - profile[line, _SHOWING] <= most_gaps:
                            shows, contrast = _border_at(labels, colour, row, col, far, near)
                            profile[line, _SHOWING] += shows
                            profile[line, _CONTRAST] += contrast
                        profile[line, _PIXELS] += 1
            _number_parts(profile, metres, parts[axis])
        if parts[0, -1] or parts[1, -1]:
            axis = int(parts[1, -1] > parts[0, -1])
            for row in range(top, bottom):
                for col in range(left, right):
                    if labels[row, col] == number:
                        line = int((row - top) * down[axis] + (col - left) * across[axis] + lines / 2)
                        result[row, col] = unused + parts[axis, line]
            unused += parts[axis, -1] + 1
    return result


def cut_at_party_walls(labels: np.ndarray, colour: np.ndarray, angles: np.ndarray, metres: float) -> np.ndarray:
    """(rows, cols) numbered buildings, with new numbers for the parts of those that are cut.

    Args:
        colour: (3, rows, cols) lightness and two of hue.
        angles: (numbers,) each building's main direction, from the rows towards down; NaN to leave it whole.
        metres: the side of a pixel.
    """
    boxes = [
        (number, box[0].start, box[0].stop, box[1].start, box[1].stop)
        for number, box in enumerate(find_objects(labels), 1)
        if box is not None and not np.isnan(angles[number])
    ]
    table = np.array(boxes, np.int64).reshape(-1, 5)
    return _cut(labels, colour, table, angles[table[:, 0]], metres)
