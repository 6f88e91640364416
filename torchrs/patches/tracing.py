"""Tracing the outlines of patches, strip by strip. Only the outlines of patches that are still open are held.

An outline is walked with its patch to the right, in a picture whose rows run down. It is stored as steps: one for each
vertex where it turns or three outlines meet, with the heading in which it leaves. Neighbours therefore have the same
vertices along the border that they share. The steps of a patch, in the order of their places, are enough to link its
rings when it is complete.
"""

from typing import NamedTuple

import numpy as np

from torchrs.core.compiling import compiled, inlined
from torchrs.patches.labelling import Labeller, Meetings, renumbered
from torchrs.patches.runs import NO_CODE, Runs
from torchrs.raster.grid import Grid, Tile

_EAST, _SOUTH, _WEST, _NORTH = range(4)
# A step is one number: its place in the map, two bits of heading, and one bit that is set if its vertex is left out.
_PLACE_SHIFT = 3
_NONE_DROPPED = np.empty(0, bool)


class Outlines(NamedTuple):
    """Whole patches as polygons. The first ring of each is its shell, and a ring's last vertex is its first.

    On the ground, shells run anticlockwise and holes clockwise, as GeoJSON and Simple Features have them.
    """

    codes: np.ndarray  # (polygons,)
    pixels: np.ndarray  # (polygons,)
    areas: np.ndarray  # (polygons,) of the polygons as drawn, in square metres; in pixels without a CRS
    vertices: np.ndarray  # (vertices, 2) of col and row
    ring_starts: np.ndarray  # (rings + 1,) in `vertices`
    polygon_starts: np.ndarray  # (polygons + 1,) among the rings


class _Lists(NamedTuple):
    """A linked list of steps for each patch."""

    heads: np.ndarray  # -1 for an empty list
    tails: np.ndarray
    counts: np.ndarray


class Tracer:
    """Takes the strips of a map from the top. Patches come out in the order of their last pixels."""

    def __init__(self, grid: Grid) -> None:
        self._grid = grid
        corner, right, below = grid.to_ground(np.array([[0.0, 0], [1, 0], [0, 1]]))
        # It is so in a north-up map, whose rows run against its y.
        self._is_mirrored = np.linalg.det([right - corner, below - corner]) < 0
        self._labeller = Labeller(grid.cols)
        self._pixels = np.empty(0, np.int64)
        self._areas = np.empty(0)
        self._lists = _Lists(*np.empty((3, 0), np.int64))
        # The room for all lists. What is not in use is a list too.
        self._steps = np.empty(0, np.int64)
        self._links = np.empty(0, np.int32)
        self._first_free = -1

    def add(self, runs: Runs, dropped: np.ndarray = _NONE_DROPPED, is_pinned: bool = False) -> Outlines:
        """The patches that end above the strip's last row.

        `dropped` marks the strip's places whose vertices are left out. With `is_pinned`, outlines get a vertex where
        they cross the top of the strip.
        """
        labelled = self._labeller.label(runs)
        lengths = runs.lengths.astype(np.int64)
        pixel_areas = self._grid.pixel_areas(runs.tile) if runs.tile.row < self._grid.rows else None
        pixels = labelled.totals(self._pixels, lengths)
        areas = labelled.totals(self._areas, lengths.astype(float) if pixel_areas is None else runs.sums(pixel_areas))

        pinned_places = runs.stride if is_pinned else 0
        steps, owners = _find_steps(
            labelled.meetings, labelled.patches, runs.tile.row * runs.stride, pinned_places, dropped
        )
        self._make_room(len(steps))
        lists = _Lists(*np.full((3, len(pixels)), [[-1], [-1], [0]], np.int64))
        self._first_free = _extend(
            lists, self._lists, labelled.carried, steps, owners, self._steps, self._links, self._first_free
        )
        complete = _in_order_of_ending(labelled.patches, labelled.is_open)
        steps, self._first_free = _take(lists, complete, self._steps, self._links, self._first_free)

        is_open = labelled.is_open
        self._labeller.carry(renumbered(is_open), labelled.patch_codes[is_open])
        self._pixels = pixels[is_open]
        self._areas = areas[is_open]
        self._lists = _Lists(*(column[is_open] for column in lists))
        if not is_open.any():
            self._steps, self._links, self._first_free = self._steps[:0].copy(), self._links[:0].copy(), -1

        counts = lists.counts[complete]
        _sort_each(steps, counts)
        vertices, ring_starts, polygon_starts, drawn = _link(steps, counts, runs.stride)
        if self._is_mirrored:
            _reverse_rings(vertices, ring_starts)
        areas = areas[complete] * (drawn / pixels[complete])
        return Outlines(labelled.patch_codes[complete], pixels[complete], areas, vertices, ring_starts, polygon_starts)

    def finish(self) -> Outlines:
        """The patches that reach the map's last row."""
        below = Tile(self._grid.rows, 0, 1, self._grid.cols)
        return self.add(Runs(below, np.array([0, below.cols + 1], np.int32), np.array([NO_CODE], np.int32)))

    def _make_room(self, steps: int) -> None:
        size = len(self._steps)
        needed = int(self._lists.counts.sum()) + steps
        if needed <= size:
            return
        grown = needed * 5 // 4
        self._steps = np.concatenate([self._steps, np.empty(grown - size, np.int64)])
        self._links = np.concatenate([self._links, np.arange(size + 1, grown + 1, dtype=np.int32)])
        self._links[-1] = self._first_free
        self._first_free = size


def _sort_each(steps: np.ndarray, counts: np.ndarray) -> None:
    """Sort the steps of each patch. They are out of order only where parts of it met after their first strip."""
    ends = counts.cumsum()
    is_descent = steps[1:] < steps[:-1]
    is_descent[ends[:-1] - 1] = False
    for patch in np.unique(ends.searchsorted(np.flatnonzero(is_descent), "right")):
        steps[ends[patch] - counts[patch] : ends[patch]].sort()


@compiled
def _find_steps(
    meetings: Meetings, patches: np.ndarray, first_place: int, pinned_places: int, dropped: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A strip's steps in order, and the patch of each."""
    starts, upper, lower = meetings
    steps = np.empty(4 * len(upper), np.int64)
    owners = np.empty(4 * len(upper), np.int32)
    count = 0
    north_west = south_west = np.int32(-1)
    for meeting in range(1, len(upper)):
        north_east, south_east = patches[upper[meeting]], patches[lower[meeting]]
        place = starts[meeting]
        runs_down = north_west == south_west and north_east == south_east
        runs_across = north_west == north_east and south_west == south_east
        if not runs_across and (not runs_down or place < pinned_places):
            is_dropped = len(dropped) > 0 and dropped[place]
            step = (first_place + place) << _PLACE_SHIFT | is_dropped
            # The pixel to the right of each heading, and the one to its left.
            rights = (south_east, south_west, north_west, north_east)
            lefts = (north_east, south_east, south_west, north_west)
            for heading in range(4):
                steps[count] = step | heading << 1
                owners[count] = rights[heading]
                count += (rights[heading] >= 0) & (rights[heading] != lefts[heading])
        north_west, south_west = north_east, south_east
    return steps[:count], owners[:count]


@inlined
def _append(lists: _Lists, links: np.ndarray, patch: int, head: int, tail: int, count: int) -> None:
    if lists.heads[patch] < 0:
        lists.heads[patch] = head
    else:
        links[lists.tails[patch]] = head
    lists.tails[patch] = tail
    lists.counts[patch] += count


@compiled
def _extend(
    lists: _Lists, earlier: _Lists, carried: np.ndarray, new_steps: np.ndarray, owners: np.ndarray,
    steps: np.ndarray, links: np.ndarray, first_free: int,
) -> int:  # fmt: skip
    """Fill the patches' lists with those of their carried parts, and then with new steps. Gives the first free slot."""
    for part in range(len(carried)):
        _append(lists, links, carried[part], earlier.heads[part], earlier.tails[part], earlier.counts[part])
    for position in range(len(new_steps)):
        slot = first_free
        first_free = links[slot]
        steps[slot] = new_steps[position]
        _append(lists, links, owners[position], slot, slot, 1)
    return first_free


@compiled
def _in_order_of_ending(patches: np.ndarray, is_open: np.ndarray) -> np.ndarray:
    """The patches that are not open, in the order of their last runs."""
    is_passed = is_open.copy()
    order = np.empty(len(is_open), np.int32)
    first = len(order)
    for patch in patches[::-1]:
        if patch >= 0 and not is_passed[patch]:
            is_passed[patch] = True
            first -= 1
            order[first] = patch
    return order[first:]


@compiled
def _take(
    lists: _Lists, patches: np.ndarray, steps: np.ndarray, links: np.ndarray, first_free: int
) -> tuple[np.ndarray, int]:
    """The steps of some patches, one patch after another, and the first free slot now that their lists are free."""
    total = 0
    for patch in patches:
        total += lists.counts[patch]
    taken = np.empty(total, np.int64)
    count = 0
    for patch in patches:
        slot = lists.heads[patch]
        for _ in range(lists.counts[patch]):
            taken[count] = steps[slot]
            slot = links[slot]
            count += 1
        links[lists.tails[patch]] = first_free
        first_free = lists.heads[patch]
    return taken, first_free


@inlined
def _heading(step: int) -> int:
    return step >> 1 & 3


@inlined
def _onward(steps: np.ndarray, arriving: int, first: int, end: int) -> int:
    """The step that follows another, given the first step at the vertex where that arrives.

    A vertex has two steps where a patch touches itself at a corner. Turning left there makes two rings that touch,
    which is valid, and not one ring that touches itself.
    """
    has_two = first + 1 < end and steps[first + 1] >> _PLACE_SHIFT == steps[first] >> _PLACE_SHIFT
    turns_left = _heading(steps[first]) == (_heading(steps[arriving]) + 3) & 3
    return first + 1 if has_two and not turns_left else first


@inlined
def _find_successors(
    steps: np.ndarray, start: int, end: int, stride: int, successors: np.ndarray, last_in_col: np.ndarray
) -> None:
    """Link one patch's steps. Each leads to the patch's next or last vertex in its row or its column."""
    previous = first = start
    while first < end:
        place = steps[first] >> _PLACE_SHIFT
        following = first + 1
        if following < end and steps[following] >> _PLACE_SHIFT == place:
            following += 1
        col = place % stride
        above = last_in_col[col]
        if above >= start:
            for step in (above, above + 1):
                is_at_vertex = steps[step] >> _PLACE_SHIFT == steps[above] >> _PLACE_SHIFT
                if is_at_vertex and _heading(steps[step]) == _SOUTH:
                    successors[step] = _onward(steps, step, first, end)
        for step in range(first, following):
            heading = _heading(steps[step])
            if heading != _SOUTH:
                vertex = following if heading == _EAST else previous if heading == _WEST else above
                successors[step] = _onward(steps, step, vertex, end)
        last_in_col[col] = previous = first
        first = following


@compiled
def _link(steps: np.ndarray, counts: np.ndarray, stride: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The vertices, ring starts and polygon starts of patches with so many steps each, and their areas in pixels."""
    # A ring has at least four steps, and repeats one vertex.
    vertices = np.empty((len(steps) * 5 // 4, 2), np.int32)
    ring_starts = np.zeros(len(steps) // 4 + 1, np.int64)
    polygon_starts = np.zeros(len(counts) + 1, np.int64)
    areas = np.empty(len(counts))
    successors = np.empty(len(steps), np.int32)
    last_in_col = np.full(stride, -1, np.int64)
    count = rings = end = 0
    for patch in range(len(counts)):
        start, end = end, end + counts[patch]
        _find_successors(steps, start, end, stride, successors, last_in_col)
        twice_area = 0
        # The first step is at the top left of the patch, and so on its shell.
        for first in range(start, end):
            if successors[first] < 0:
                continue
            step = first
            while successors[step] >= 0:
                row, col = divmod(steps[step] >> _PLACE_SHIFT, stride)
                vertices[count, 0] = col
                vertices[count, 1] = row
                count += 1 - (steps[step] & 1)
                successor = successors[step]
                successors[step] = -1
                step = successor
            vertices[count, 0] = vertices[ring_starts[rings], 0]
            vertices[count, 1] = vertices[ring_starts[rings], 1]
            for vertex in range(ring_starts[rings], count):
                twice_area += np.int64(vertices[vertex, 0]) * vertices[vertex + 1, 1]
                twice_area -= np.int64(vertices[vertex, 1]) * vertices[vertex + 1, 0]
            count += 1
            rings += 1
            ring_starts[rings] = count
        polygon_starts[patch + 1] = rings
        areas[patch] = twice_area / 2
    return vertices[:count], ring_starts[: rings + 1], polygon_starts, areas


@compiled
def _reverse_rings(vertices: np.ndarray, ring_starts: np.ndarray) -> None:
    for ring in range(len(ring_starts) - 1):
        first, last = ring_starts[ring], ring_starts[ring + 1] - 1
        while first < last:
            for axis in range(2):
                vertices[first, axis], vertices[last, axis] = vertices[last, axis], vertices[first, axis]
            first += 1
            last -= 1
