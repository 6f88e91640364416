"""Simplifying the borders between patches, in one band of a map's rows at a time.

An arc is a border from one junction to the next, or to the top or bottom of the band. It is simplified once, for both
of its sides, by Douglas and Peucker's method. A shortcut is taken only if it passes no other corner over to its other
side (Saalfeld's test), so that borders never cross and no polygon vanishes. Nor may it take a patch under the smallest
area. A band sees only its own part of a patch, so each part keeps that area, or all that it has.
"""

from typing import NamedTuple

import numpy as np

from torchrs.core.compiling import compiled, inlined
from torchrs.patches.labelling import Labeller
from torchrs.patches.runs import Runs
from torchrs.raster.grid import Tile
from torchrs.raster.maps import Codes

# A vertex has a bit for each border that leaves it. Headings are in this order, so that h ^ 2 is the opposite of h.
_EAST, _SOUTH, _WEST, _NORTH = 1, 2, 4, 8
_BORDERS = 15
_WALKED, _ON_TRIAL = 16, 32
_COL_MOVES = (1, 0, -1, 0)
_ROW_MOVES = (0, 1, 0, -1)
# The pixel to the right of each heading, among pixels with a margin of one. That to its left is the heading before's.
_RIGHT_ROWS = (1, 1, 0, 0)
_RIGHT_COLS = (1, 0, 0, 1)
# By a vertex's bits: whether it is anything but a point on a straight border, and whether arcs end at it.
_IS_CORNER = np.array([bits not in (0, _EAST | _WEST, _SOUTH | _NORTH) for bits in range(16)])
_IS_END = np.array([bits.bit_count() not in (0, 2) for bits in range(16)])


class _Allowances(NamedTuple):
    """How much of its area each patch of a band may lose."""

    patches: np.ndarray  # (rows + 2, cols + 2) with a margin. Nodata and the margin are patch 0
    pixels: np.ndarray  # (patches,)

    @classmethod
    def of(cls, band: Codes, shares: np.ndarray | None) -> "_Allowances":
        rows, cols = band.codes.shape
        patches = np.zeros((rows + 2, cols + 2), np.int32)
        if shares is None:
            return cls(patches, np.array([np.inf]))
        runs = Runs.of(Tile(0, 0, rows, cols), band)
        labelled = Labeller(cols).label(runs)
        patches[1:-1, 1:-1] = runs._replace(codes=labelled.patches[labelled.own] + 1).painted("int32", 0)
        pixels = labelled.totals(np.empty(0), runs.lengths.astype(float))
        multiples = labelled.totals(np.empty(0), runs.sums(shares))
        return cls(patches, np.append(np.inf, pixels - pixels / np.maximum(multiples, 1)))


def dropped_vertices(band: Codes, width: float, height: float, shares: np.ndarray | None = None) -> np.ndarray:
    """(rows, cols + 1) which vertices can go, for pixels whose sides are these multiples of the tolerance.

    `shares` are those of `MinArea.shares`, if there is a smallest patch.
    """
    codes = np.pad(band.codes, ((0, 0), (1, 1)))
    has_code = np.pad(band.has_code, ((0, 0), (1, 1)))

    def differs(first: tuple[slice, slice], second: tuple[slice, slice]) -> np.ndarray:
        is_border = (has_code[first] != has_code[second]) | (has_code[first] & (codes[first] != codes[second]))
        return is_border.view(np.uint8)

    rows, cols = band.codes.shape
    vertices = np.zeros((rows + 1, cols + 1), np.uint8)
    down = differs(np.s_[:, 1:], np.s_[:, :-1])
    vertices[:-1] |= down * np.uint8(_SOUTH)
    vertices[1:] |= down * np.uint8(_NORTH)
    across = differs(np.s_[1:, 1:-1], np.s_[:-1, 1:-1])
    vertices[1:-1, :-1] |= across * np.uint8(_EAST)
    vertices[1:-1, 1:] |= across * np.uint8(_WEST)
    corners = np.argwhere(_IS_CORNER[vertices])
    return _simplify(vertices, corners, width, height, _Allowances.of(band, shares))[:-1]


@compiled
def _simplify(
    vertices: np.ndarray, corners: np.ndarray, width: float, height: float, allowances: _Allowances
) -> np.ndarray:
    """`corners` are the (row, col) of every corner and junction."""
    dropped = np.zeros(vertices.shape, np.bool_)
    arc = np.empty((len(corners) + 1, 2), np.int64)
    ends = np.empty(len(corners) + 1, np.int64)
    # The shortcuts so far, by their ends. Two between the same ends would leave nothing between them.
    taken = {np.int64(-1)}
    # Whatever is left after the arcs between junctions is a loop.
    for takes_loops in (False, True):
        for corner in range(len(corners)):
            row, col = corners[corner, 0], corners[corner, 1]
            if _IS_END[vertices[row, col] & _BORDERS] == takes_loops:
                continue
            for heading in range(4):
                if not vertices[row, col] >> heading & 1:
                    continue
                count = _walk(vertices, row, col, heading, arc)
                right = allowances.patches[row + _RIGHT_ROWS[heading], col + _RIGHT_COLS[heading]]
                left = allowances.patches[row + _RIGHT_ROWS[(heading + 3) & 3], col + _RIGHT_COLS[(heading + 3) & 3]]
                first = 0
                ends[0] = count - 1
                pending = 1
                while pending and count > 2:
                    last = ends[pending - 1]
                    moved = _area_cut_off(arc, first, last)
                    is_allowed = -allowances.pixels[left] <= moved <= allowances.pixels[right]
                    split = 0
                    if last > first + 1:
                        split = _split(vertices, arc, first, last, width, height, is_allowed, taken)
                    if split:
                        ends[pending] = split
                        pending += 1
                        continue
                    allowances.pixels[right] -= moved
                    allowances.pixels[left] += moved
                    for between in range(first + 1, last):
                        dropped[arc[between, 0], arc[between, 1]] = True
                    first = last
                    pending -= 1
    return dropped


@inlined
def _walk(vertices: np.ndarray, row: int, col: int, heading: int, arc: np.ndarray) -> int:
    """Put the corners of an arc into `arc` and count them. An arc that has been walked before has none."""
    arc[0, 0], arc[0, 1] = row, col
    count = 1
    while True:
        row += _ROW_MOVES[heading]
        col += _COL_MOVES[heading]
        if vertices[row, col] & _WALKED:
            return 0
        bits = vertices[row, col] & _BORDERS
        if _IS_CORNER[bits]:
            arc[count, 0], arc[count, 1] = row, col
            count += 1
        if _IS_END[bits]:
            return count
        vertices[row, col] |= _WALKED
        if row == arc[0, 0] and col == arc[0, 1]:
            return count
        if _IS_CORNER[bits]:
            heading = (heading + 1) & 3 if bits >> ((heading + 1) & 3) & 1 else (heading + 3) & 3


@inlined
def _area_cut_off(arc: np.ndarray, first: int, last: int) -> float:
    """The pixels that a shortcut moves from the right of an arc to its left."""
    twice_area = 0
    for corner in range(first + 1, last):
        y0, x0 = arc[corner, 0] - arc[first, 0], arc[corner, 1] - arc[first, 1]
        y1, x1 = arc[corner + 1, 0] - arc[first, 0], arc[corner + 1, 1] - arc[first, 1]
        twice_area += x0 * y1 - x1 * y0
    return twice_area / 2


@compiled
def _split(
    vertices: np.ndarray, arc: np.ndarray, first: int, last: int, width: float, height: float, is_allowed: bool,
    taken: set[int],
) -> int:  # fmt: skip
    """The corner at which a part of an arc must be split, or 0 if a straight line now stands for it."""
    across = (arc[last, 1] - arc[first, 1]) * width
    down = (arc[last, 0] - arc[first, 0]) * height
    squared_length = max(across**2 + down**2, 1e-30)
    farthest = first + 1
    most = 0.0
    for corner in range(first + 1, last):
        x = (arc[corner, 1] - arc[first, 1]) * width
        y = (arc[corner, 0] - arc[first, 0]) * height
        along = min(max((x * across + y * down) / squared_length, 0.0), 1.0)
        squared_distance = (x - along * across) ** 2 + (y - along * down) ** 2
        if squared_distance > most:
            farthest, most = corner, squared_distance
    if most > 1 + 1e-9 or not is_allowed:
        return farthest
    one = arc[first, 0] * vertices.shape[1] + arc[first, 1]
    other = arc[last, 0] * vertices.shape[1] + arc[last, 1]
    shortcut = min(one, other) * vertices.size + max(one, other)
    if one == other or shortcut in taken or _runs_along_another(vertices, arc, first, last):
        return farthest
    for corner in range(first, last + 1):
        vertices[arc[corner, 0], arc[corner, 1]] ^= _ON_TRIAL
    is_blocked = _passes_a_corner(vertices, arc, first, last)
    for corner in range(first, last + 1):
        vertices[arc[corner, 0], arc[corner, 1]] ^= _ON_TRIAL
    if is_blocked:
        return farthest
    taken.add(shortcut)
    return 0


@inlined
def _runs_along_another(vertices: np.ndarray, arc: np.ndarray, first: int, last: int) -> bool:
    """Whether a shortcut would lie on another border, or on the band's edge, where the next band may have one."""
    row, col = arc[first, 0], arc[first, 1]
    down, across = arc[last, 0] - row, arc[last, 1] - col
    if down and across:
        return False
    if not down and (row == 0 or row == len(vertices) - 1):
        return True
    border = _EAST if across > 0 else _WEST if across < 0 else _SOUTH if down > 0 else _NORTH
    is_own = (arc[first + 1, 0] - row) * down + (arc[first + 1, 1] - col) * across > 0
    return vertices[row, col] & border != 0 and not is_own


@inlined
def _passes_a_corner(vertices: np.ndarray, arc: np.ndarray, first: int, last: int) -> bool:
    """Whether any other corner lies on a shortcut, or between it and the part of the arc that it stands for."""
    start_row, start_col = arc[first, 0], arc[first, 1]
    down, across = arc[last, 0] - start_row, arc[last, 1] - start_col
    # Only vertices in the part's box, and no further to either side of the shortcut than the part goes, can be.
    top = bottom = start_row
    left = right = start_col
    least = most = 0
    for corner in range(first + 1, last + 1):
        row, col = arc[corner, 0], arc[corner, 1]
        top, bottom = min(top, row), max(bottom, row)
        left, right = min(left, col), max(right, col)
        side = (col - start_col) * down - (row - start_row) * across
        least, most = min(least, side), max(most, side)
    for row in range(top, bottom + 1):
        from_col, to_col = left, right
        if down:
            one = start_col + (least + (row - start_row) * across) // down
            other = start_col + (most + (row - start_row) * across) // down
            from_col, to_col = max(left, min(one, other)), min(right, max(one, other))
        for col in range(from_col, to_col + 1):
            is_other = _IS_CORNER[vertices[row, col] & _BORDERS] and not vertices[row, col] & _ON_TRIAL
            if is_other and _is_enclosed(arc, first, last, row, col):
                return True
    return False


@inlined
def _is_enclosed(arc: np.ndarray, first: int, last: int, row: int, col: int) -> bool:
    """Whether a vertex is on the ring that a part of an arc makes with its shortcut, or that ring winds round it."""
    winding = 0
    previous = last
    for corner in range(first, last + 1):
        y0, x0 = arc[previous, 0] - row, arc[previous, 1] - col
        y1, x1 = arc[corner, 0] - row, arc[corner, 1] - col
        cross = x0 * y1 - x1 * y0
        if cross == 0 and x0 * x1 + y0 * y1 <= 0:
            return True
        if y0 <= 0 < y1 and cross > 0:
            winding += 1
        elif y1 <= 0 < y0 and cross < 0:
            winding -= 1
        previous = corner
    return winding != 0
