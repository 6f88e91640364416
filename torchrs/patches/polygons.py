"""A map as polygons in a vector file."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

import numpy as np

from torchrs.core.files import PathLike
from torchrs.core.limits import MAX_CLASSES
from torchrs.patches.areas import ClassTotals
from torchrs.patches.maps import PatchResult, patch_result, read_strips
from torchrs.patches.runs import NO_CODE, Runs, runs_in, strips_of
from torchrs.patches.simplifying import dropped_vertices
from torchrs.patches.sizes import MinArea, Tolerance
from torchrs.patches.tracing import Outlines, Tracer
from torchrs.raster.grid import Grid, Tile
from torchrs.raster.legend import Legend
from torchrs.raster.maps import CodeRaster, Codes
from torchrs.raster.outputs.base import Layers, Output
from torchrs.raster.outputs.geopackage import RaggedPolygons
from torchrs.raster.outputs.geotiff import map_type
from torchrs.raster.outputs.styles import categorised_fill
from torchrs.raster.outputs.vectors import check_vector_crs, check_vector_name, vector_layer

log = logging.getLogger("torchrs")
_LAYER = "map"
# Borders are simplified in bands of about so many pixels. They follow from the map's width alone, and not from the
# tiles or the memory limit, because a border keeps a vertex wherever it passes from one band to the next.
_BAND_PIXELS = 1 << 22
_LEAST_BAND_ROWS = 32


class Polygons(Output):
    """Writes a polygon for each patch of a map. It takes tiles of a layer by `write`, or else strips by `add`.

    Attributes:
        totals: what the file holds of each class.
    """

    path: PathLike

    def __init__(
        self,
        path: PathLike,
        layer: str,
        grid: Grid,
        legend: Legend,
        tolerance: Tolerance | None = None,
        overwrite: bool = False,
        min_area: MinArea | None = None,
    ) -> None:
        """Simplifying takes no polygon under `min_area`. Merging the patches that are under it is for the caller."""
        check_vector_name(path)
        check_vector_crs(path, grid)
        if tolerance is not None:
            tolerance.check(grid)
        self.path = path
        self.layers = (layer,)
        self.totals = ClassTotals()
        self._grid = grid
        self._legend = legend
        self._names = legend.names_by_code
        self._tolerance = tolerance
        self._overwrite = overwrite
        self._min_area = min_area
        self._tracer = Tracer(grid)
        self._has_simplified = False
        self._row_of_tiles: list[np.ndarray] = []
        # The rows that wait for the rest of their band.
        self._band_rows = max(_BAND_PIXELS // grid.cols, _LEAST_BAND_ROWS)
        self._band_top = 0
        self._waiting: list[np.ndarray] = []

    def __repr__(self) -> str:
        return repr(("polygons", self.layers, self._legend, self._tolerance))

    @contextmanager
    def open(self, tile_size: int) -> Iterator[Self]:
        area_field = "area_m2" if self._grid.has_areas else "area_px"
        fields = {"code": np.int32, "name": object, area_field: np.float64}
        with vector_layer(self.path, _LAYER, fields, self._grid, self._overwrite) as self._layer:
            yield self

    def write(self, tile: Tile, layers: Layers) -> int:
        """Take a tile whose nodata value is that of a GeoTIFF with this legend."""
        self._row_of_tiles.append(np.array(layers[self.layers[0]][0]))
        if tile.right == self._grid.cols:
            _, nodata = map_type(self._legend.codes)
            for strip in strips_of(Tile(tile.row, 0, tile.rows, self._grid.cols)):
                rows = slice(strip.row - tile.row, strip.bottom - tile.row)
                codes = np.hstack([part[rows] for part in self._row_of_tiles])
                self.add(Runs.of(strip, Codes(codes, codes != nodata)))
            self._row_of_tiles = []
        return 0

    def add(self, runs: Runs) -> None:
        """Take the next strip."""
        if self._tolerance is None:
            self._store(self._tracer.add(runs))
            return
        self._waiting.append(runs.painted("int32", NO_CODE))
        while self._band_top < self._grid.rows:
            band = self._grid.clip(Tile(self._band_top, 0, self._band_rows, self._grid.cols))
            if band.bottom > runs.tile.bottom:
                break
            codes = np.concatenate(self._waiting)
            self._waiting = [codes[band.rows :].copy()]
            self._band_top = band.bottom
            self._add_simplified(band, codes[: band.rows], self._tolerance)

    def _add_simplified(self, band: Tile, codes: np.ndarray, tolerance: Tolerance) -> None:
        pixels = Codes(codes, codes != NO_CODE)
        shares = None if self._min_area is None else self._min_area.shares(self._grid, band)
        dropped = dropped_vertices(pixels, *tolerance.pixel_sides(self._grid, band), shares)
        self._has_simplified |= bool(dropped.any())
        for runs in runs_in(band, pixels):
            rows, _ = runs.tile.within(band)
            self._store(self._tracer.add(runs, dropped[rows].ravel(), is_pinned=runs.tile.row == band.row))

    def _store(self, outlines: Outlines) -> None:
        self.totals.add_polygons(outlines.codes, outlines.pixels, outlines.areas)
        found, positions = np.unique(outlines.codes, return_inverse=True)
        names = np.array([self._names.get(code, "") for code in found.tolist()], object)
        polygons = RaggedPolygons(outlines.vertices, outlines.ring_starts, outlines.polygon_starts)
        self._layer.add(polygons, outlines.codes, names.take(positions), outlines.areas)

    def finish(self) -> None:
        self._store(self._tracer.finish())
        if self._tolerance is not None and not self._has_simplified:
            log.warning("Simplifying changed no outline. It takes a distance of about a pixel or more.")
        legend = self._legend.only(self.totals.pixels)
        # With more codes than this it is a map of segments, which no legend helps to read.
        self._layer.finish(categorised_fill(legend, "code") if len(legend.codes) <= MAX_CLASSES else None)


def write_polygons(
    raster: CodeRaster,
    path: PathLike,
    legend: Legend,
    min_area: MinArea | None = None,
    tolerance: Tolerance | None = None,
    overwrite: bool = False,
) -> PatchResult:
    """Write a map's patches to a vector file. The legend need not have every code of the map."""
    output = Polygons(path, "map", raster.grid, legend, tolerance, overwrite, min_area)
    before = ClassTotals()
    with output.open(0), read_strips(raster, min_area, before, folder=Path(path).resolve().parent) as strips:
        for runs in strips:
            output.add(runs)
        output.finish()
        if not output.totals.pixels:
            raise raster.empty_error()
    return patch_result(path, raster.grid, legend, before, output.totals)
