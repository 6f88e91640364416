"""What validation holds out together: a polygon, or else a square block of pixels."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import shapely

from torchrs.core.folds import block_numbers, block_side
from torchrs.raster.grid import Grid
from torchrs.raster.labels.pixels import Labelled
from torchrs.samples.links import linked_groups

# Pixels between scenes that share no ground.
_APART = 1 << 16


class Source(NamedTuple):
    """One of the scenes whose pixels follow each other."""

    grid: Grid
    end: int  # of its pixels
    original: int  # the position of the first scene that is the same picture, which may be its own


def groups_of(pixels: Labelled, side: int | None = None) -> np.ndarray:
    """(pixels,) group numbers; those of blocks are negative."""
    return np.where(pixels.polygons >= 0, pixels.polygons, -1 - block_numbers(pixels.rows, pixels.cols, side))


def common_places(pixels: Labelled, scenes: Sequence[Source]) -> tuple[np.ndarray, np.ndarray]:
    """The rows and columns on one grid of the pixels of several scenes.

    That is the first georeferenced grid. A scene without georeferencing shares ground only with the same picture.
    """
    ends = [scene.end for scene in scenes]
    members = [(scene.grid, slice(start, scene.end)) for scene, start in zip(scenes, [0, *ends], strict=False)]
    side = block_side(pixels.rows[: ends[0]], pixels.cols[: ends[0]])
    places = np.column_stack([pixels.cols, pixels.rows]) + 0.5
    located = [(grid, own) for grid, own in members if grid.georeferenced]
    for grid, own in located[1:]:
        common, _ = located[0]
        places[own] = common.to_pixels(grid.to_ground(places[own]), grid.crs)
    cols, rows = np.floor(np.nan_to_num(places).clip(-(2**30), 2**30)).astype(np.int64).T
    # Each plain picture is moved well below all the scenes that have a place already, by whole blocks.
    bottom = max((int(rows[own].max()) for _, own in located), default=None)
    shifts: dict[int, int] = {}
    for scene, (grid, own) in zip(scenes, members, strict=True):
        if not grid.georeferenced:
            below = 0 if bottom is None else ((max(bottom, 0) + _APART) // side + 1) * side
            rows[own] += shifts.setdefault(scene.original, below)
            bottom = max(int(rows[own].max()), bottom or 0)
    return rows, cols


def joint_groups(pixels: Labelled, scenes: Sequence[Source]) -> np.ndarray:
    """Groups across scenes, on their `common_places`. Polygons of different scenes are one if their boxes meet."""
    ends = [scene.end for scene in scenes]
    side = block_side(pixels.rows[: ends[0]], pixels.cols[: ends[0]])
    placed = Labelled(*common_places(pixels, scenes), pixels.codes, pixels.polygons.copy())
    drawn = np.flatnonzero(pixels.polygons >= 0)
    if len(drawn):
        placed.polygons[drawn] = _joined_polygons(placed.select(drawn), np.searchsorted(ends, drawn, side="right"))
    return groups_of(placed, side)


def _joined_polygons(pixels: Labelled, scenes: np.ndarray) -> np.ndarray:
    """New polygon numbers for pixels of several scenes, shared by polygons of one class whose boxes meet."""
    _, examples, numbers = np.unique((scenes << 32) + pixels.polygons, return_index=True, return_inverse=True)
    order = np.argsort(numbers)
    points = np.column_stack([pixels.cols, pixels.rows])[order]
    boxes = shapely.envelope(shapely.multipoints(points, indices=numbers[order]))
    first, second = shapely.STRtree(boxes).query(boxes)
    owners = scenes[examples]
    codes = pixels.codes[examples]
    same = (owners[first] != owners[second]) & (codes[first] == codes[second])
    return linked_groups(len(boxes), first[same], second[same])[numbers]
