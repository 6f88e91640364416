"""Footprints along the sides of pixels, traced tile by tile and joined across seams."""

from typing import NamedTuple

import numpy as np
import shapely
from scipy.ndimage import label

from torchrs.raster.drawing import polygons_of
from torchrs.raster.grid import Grid, Tile


class Footprint(NamedTuple):
    outline: shapely.Polygon  # in pixels
    area: float  # square metres
    confidence: float  # as traced, its pixels' mean score; once finished, its chance of being right


class Tracer:
    """Turns the tiles of a mask, given row by row, into whole footprints. Only those still open are held."""

    def __init__(self, grid: Grid) -> None:
        self._grid = grid
        self._open: list[Footprint] = []

    @property
    def first_open_row(self) -> float:
        """The top of the highest footprint that may yet grow."""
        return min((part.outline.bounds[1] for part in self._open), default=np.inf)

    def add(self, tile: Tile, mask: np.ndarray, confidence: np.ndarray, pixel_areas: np.ndarray) -> list[Footprint]:
        """Take (rows, cols) images and `Grid.pixel_areas`, and return the footprints that are now complete."""
        parts, count = label(mask)
        ground = np.broadcast_to(pixel_areas.reshape(tile.rows, -1), mask.shape)[mask]
        area = np.bincount(parts[mask], ground, count + 1)
        total = np.bincount(parts[mask], ground * confidence[mask], count + 1)
        outlines, numbers = polygons_of(parts, tile)
        left, top, right, bottom = shapely.bounds(outlines).T
        is_inside = (left > tile.col) & (top > tile.row) & (right < tile.right) & (bottom < tile.bottom)
        complete: list[Footprint] = []
        for outline, number, is_complete in zip(outlines, numbers, is_inside, strict=True):
            part = Footprint(outline, area[number], total[number] / area[number])
            (complete if is_complete else self._open).append(part)
        if tile.right == self._grid.cols:
            joined = _join(self._open)
            self._open = []
            for part in joined:
                _, _, _, bottom = part.outline.bounds
                may_grow = bottom == tile.bottom and bottom < self._grid.rows
                if may_grow:
                    self._open.append(part)
                else:
                    complete.append(part)
        return complete


def _join(parts: list[Footprint]) -> list[Footprint]:
    """Unite the parts that share a stretch of seam. Their corners are whole numbers, so they meet exactly."""
    if not parts:
        return []
    outlines = np.array([part.outline for part in parts])
    part_areas = np.array([part.area for part in parts])
    part_totals = np.array([part.area * part.confidence for part in parts])
    wholes = shapely.get_parts(shapely.union_all(outlines))
    part, whole = shapely.STRtree(wholes).query(shapely.point_on_surface(outlines), "within")
    areas = np.bincount(whole, part_areas[part])
    totals = np.bincount(whole, part_totals[part])
    return [Footprint(*row) for row in zip(shapely.simplify(wholes, 0), areas, totals / areas, strict=True)]
