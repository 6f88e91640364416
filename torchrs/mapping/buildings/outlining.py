"""From traced footprints to finished ones."""

from typing import Any

import numpy as np
import shapely

from torchrs.mapping.buildings.tracing import Footprint, Tracer
from torchrs.pu.buildings.outlines import fit_outlines, largest_part
from torchrs.pu.buildings.ranking import chance_of_match
from torchrs.raster.compass import Compass
from torchrs.raster.drawing import burn, near, polygons_of
from torchrs.raster.grid import Grid, Tile

# A fitted outline stays within this many metres of its pixels' bounding box.
_REACH_METRES = 3
# Neighbours are this many pixels apart, so that they are also apart in a mask.
_GAP = 1.01


class Outliner:
    """Takes the tiles of a mask row by row, and gives finished footprints. The tiles' size changes nothing.

    Footprints are finished in the order of their lowest rows, and each gives way to the earlier ones and to nodata.

    Args:
        outline: one of `OUTLINES`.
        pixel_size: in metres, where it overrules the georeferencing.
    """

    def __init__(self, grid: Grid, outline: str, min_area: float, pixel_size: float | None) -> None:
        self._grid = grid
        self._outline = outline
        self._min_area = min_area
        self._pixel_size = pixel_size
        self._compass = Compass(grid)
        self._reach = 1 + _REACH_METRES / (pixel_size or self._compass.pixel_size or 1)
        self._tracer = Tracer(grid)
        self._waiting: list[Footprint] = []
        # Finished outlines and patches of nodata, for as long as a later footprint or a tile may meet them.
        self._finished: list[shapely.Polygon] = []
        self._nodata: list[shapely.Polygon] = []
        self._trees: tuple[shapely.STRtree, ...] = ()
        self._tile_rows = 0
        # No footprint that is yet to be finished reaches above this row.
        self.settled_row = 0.0

    def __repr__(self) -> str:
        return repr((self._outline, self._min_area, self._pixel_size))

    def pixel_areas(self, tile: Tile) -> np.ndarray:
        """As `Grid.pixel_areas`."""
        areas = self._grid.pixel_areas(tile) if self._pixel_size is None else None
        return np.full(tile.rows, (self._pixel_size or 1) ** 2) if areas is None else areas

    def add(self, tile: Tile, mask: np.ndarray, confidence: np.ndarray) -> list[Footprint]:
        """Take (rows, cols) images, in which the mask is 1 on buildings and above that on nodata."""
        self._waiting += self._tracer.add(tile, mask == 1, confidence, self.pixel_areas(tile))
        is_nodata = mask > 1
        if is_nodata.any():
            self._nodata.extend(polygons_of(is_nodata.view(np.uint8), tile)[0])
        if tile.right < self._grid.cols:
            return []

        self._tile_rows = max(self._tile_rows, tile.rows)
        self._forget_above(self.settled_row - self._tile_rows - 2 * _GAP)
        is_last = tile.bottom == self._grid.rows
        left, top, right, bottom = shapely.bounds(np.array([one.outline for one in self._waiting], object)).T
        order = np.lexsort((right, top, left, bottom))
        is_ready = is_last | (bottom + self._reach < tile.bottom)
        finished = self._finish([self._waiting[at] for at in order if is_ready[at]])
        self._waiting = [self._waiting[at] for at in order if not is_ready[at]]
        first_open_row = min([tile.bottom, self._tracer.first_open_row, *top[~is_ready]])
        self.settled_row = np.inf if is_last else first_open_row - self._reach
        self._trees = shapely.STRtree(self._finished), shapely.STRtree(self._nodata)
        return finished

    def draw(self, tile: Tile, nodata: int) -> np.ndarray:
        """The (rows, cols) mask of a tile, as soon as it lies above `settled_row`."""
        mask = np.zeros(tile.shape, np.uint8)
        for tree, code in zip(self._trees, (1, nodata), strict=True):
            burn(tree.geometries[near(tree, tile)], tile, mask, code)
        return mask

    def _forget_above(self, row: float) -> None:
        """Let go of the shapes that end above a row."""
        self._finished = [shape for shape in self._finished if shape.bounds[3] > row]
        self._nodata = [shape for shape in self._nodata if shape.bounds[3] > row]

    def _finish(self, traced: list[Footprint]) -> list[Footprint]:
        if not traced:
            return []
        pixels = _without_seams(np.array([one.outline for one in traced]))
        frames = self._compass.frames(shapely.bounds(pixels)[:, :2], self._pixel_size)
        traced_areas = np.array([one.area for one in traced])
        chances = chance_of_match(pixels, frames, np.array([one.confidence for one in traced]))
        pixel_areas = traced_areas / shapely.area(pixels)
        least = np.round(self._min_area / pixel_areas, 6)
        outlines = pixels
        if self._outline != "pixels":
            outlines = self._kept_inside(fit_outlines(pixels, frames, self._outline), pixels)
            outlines = self._kept_apart(outlines, least)
        areas = pixel_areas * shapely.area(outlines)
        kept = np.flatnonzero((shapely.area(outlines) >= least) & (areas > 0))
        self._finished.extend(outlines[kept])
        return [Footprint(outlines[at], round(areas[at], 6), round(chances[at], 4)) for at in kept]

    def _kept_inside(self, outlines: np.ndarray, pixels: np.ndarray) -> np.ndarray:
        """Outlines cut to the scene's valid pixels, and to the reach of their own."""
        limits = shapely.bounds(pixels) + self._reach * np.array([-1, -1, 1, 1])
        boxes = shapely.box(*limits.clip(0, [self._grid.cols, self._grid.rows] * 2).T)
        for at in np.flatnonzero(~shapely.covers(boxes, outlines)):
            outlines[at] = largest_part(outlines[at].intersection(boxes[at]))
        nodata = shapely.STRtree(self._nodata)
        for at in np.unique(nodata.query(outlines, "intersects")[0]):
            around = shapely.box(*np.floor(limits[at, :2]), *np.ceil(limits[at, 2:]))
            patches = shapely.get_parts(shapely.intersection(nodata.geometries[nodata.query(around)], around))
            whole = shapely.union_all(patches[shapely.area(patches) > 0])
            outlines[at] = _without(outlines[at], _without_seams(whole))
        return outlines

    def _kept_apart(self, outlines: np.ndarray, least: np.ndarray) -> np.ndarray:
        """Outlines that each keep clear of those before, but for any that have less than their `least` pixels."""
        start = len(self._finished)
        every = np.array([*self._finished, *outlines], object)
        later, earlier = shapely.STRtree(every).query(outlines, "dwithin", _GAP)
        later += start
        in_order = earlier < later
        for own, other in sorted(zip(later[in_order], earlier[in_order], strict=True)):
            is_kept = other < start or every[other].area >= least[other - start]
            if is_kept and every[own].dwithin(every[other], _GAP):
                every[own] = _without(every[own], every[other].buffer(_GAP, join_style="mitre", mitre_limit=2))
        return every[start:]


def _without_seams(shapes: Any) -> Any:
    """Shapes along the sides of pixels, with the same corners in the same order whatever tiles they came from."""
    return shapely.normalize(shapely.simplify(shapely.normalize(shapes), 0, preserve_topology=False))


def _without(outline: shapely.Polygon, other: shapely.Geometry) -> shapely.Polygon:
    """What is left of an outline beside another shape, less the corners that lie on a straight side."""
    return largest_part(outline.difference(other)).simplify(0.005)
