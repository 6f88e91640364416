"""How a raster is stored, and how its pixels lie on a scene's grid."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

import numpy as np
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.transform import Affine
from rasterio.vrt import WarpedVRT

from torchrs.raster.arrays import ArrayRaster
from torchrs.raster.cubes import split_cube_path
from torchrs.raster.datasets import (
    Dataset,
    Raster,
    explained,
    in_gdal,
    keep_open,
    open_raster,
    path_within,
    without_alpha,
)
from torchrs.raster.grid import Grid, Tile
from torchrs.raster.lookup import look_up, needs_lookup, pixel_of

# In place of a band number: where a file has data, by its stored mask or by where it was warped to.
COVERAGE = 0
# A file with finer pixels than this many to one of the grid's is warped, so that no window of it is ever large.
_MOST_THINNING = 2
_ANY_CRS = "+proj=cea +datum=WGS84"


@dataclass(frozen=True)
class RasterFile:
    """A description of a raster, which holds nothing open. Two of the same raster are equal."""

    raster: Raster
    grid: Grid = field(compare=False)
    dtypes: tuple[str, ...] = field(compare=False)
    driver: str = field(compare=False)
    block_shape: tuple[int, int] = field(compare=False)
    has_mask: bool = field(compare=False)  # a stored one, or GDAL's NODATA_VALUES, beside any nodata value
    has_overviews: bool = field(compare=False)
    # The only pixels that can be read, where the raster is one chunk of a lazy array.
    held: Tile | None = field(default=None, compare=False)

    @classmethod
    def of(cls, raster: Raster, dataset: Dataset) -> Self:
        raster = os.fspath(raster) if isinstance(raster, os.PathLike) else raster
        has_mask = dataset.mask_flag_enums[0] in ([MaskFlags.per_dataset], [MaskFlags.per_dataset, MaskFlags.nodata])
        has_overviews = not isinstance(dataset, ArrayRaster) and bool(dataset.overviews(1))
        block_shape = dataset.block_shapes[0]
        return cls(raster, Grid.of(dataset), dataset.dtypes, dataset.driver, block_shape, has_mask, has_overviews)

    def __str__(self) -> str:
        return str(self.raster)

    @property
    def is_local_geotiff(self) -> bool:
        return self.driver == "GTiff" and os.path.exists(str(self.raster))

    def relative_to(self, folder: str) -> Self:
        """The same file for a process with another working folder."""
        if not isinstance(self.raster, str):
            return self
        if os.path.exists(self.raster) or split_cube_path(self.raster):
            return replace(self, raster=os.path.join(folder, self.raster))
        if part := path_within(self.raster):
            path = os.path.join(folder, part[0])
            return replace(self, raster=self.raster[: part.start()] + path + self.raster[part.end() :])
        return self


class AlignedFile:
    """A file as seen on a grid, by nearest neighbour.

    Where the file's rows and columns run along the grid's, its own pixels are decoded and then picked. Any other
    file is warped, by GDAL if it can, and its "own" pixels are then those of the grid.
    """

    def __init__(self, file: RasterFile, grid: Grid, warp: bool = False) -> None:
        self.file = file
        self.grid = grid
        self.is_resampled = not grid.whole.coincides(file.grid)
        # From the whole grid's pixels to the file's own.
        self._mapping = Affine.identity()
        self.is_warped = False
        self._is_looked_up = False
        if self.is_resampled:
            grid.whole.check_overlap(file.grid, str(file))
            mapping = ~file.grid.transform * grid.whole.transform
            same_crs = not (grid.crs and file.grid.crs) or grid.crs == file.grid.crs
            self._is_looked_up = needs_lookup(file.grid, grid.whole)
            is_parallel = not self._is_looked_up and same_crs and mapping.b == mapping.d == 0
            self.is_warped = warp or not is_parallel or max(abs(mapping.a), abs(mapping.e)) > _MOST_THINNING
            if not self.is_warped:
                self._mapping = mapping
        self.own_extent = grid.whole.extent if self.is_warped else file.grid.extent
        self.has_coverage = self.is_warped or file.has_mask

    def own_pixels(self, window: Tile) -> tuple[np.ndarray, np.ndarray]:
        """The file's row for each row of a window, and its column for each column. They may lie outside it."""
        place, mapping = self.grid.in_whole(window), self._mapping
        rows = (place.row + 0.5 + np.arange(place.rows)) * mapping.e + mapping.f
        cols = (place.col + 0.5 + np.arange(place.cols)) * mapping.a + mapping.c
        return pixel_of(rows).astype(np.int64), pixel_of(cols).astype(np.int64)

    def own_window(self, window: Tile) -> Tile:
        """The file's pixels that a window needs. They may overhang it."""
        if self._mapping.is_identity:
            return self.grid.in_whole(window)
        return Tile.holding(*self.own_pixels(window))

    def resampled(self, values: np.ndarray, window: Tile) -> np.ndarray:
        """(bands, rows, cols) of a window, from those of its `own_window`."""
        if self._mapping.is_identity:
            return values
        rows, cols = self.own_pixels(window)
        return values.take(cols - cols.min(), 2).take(rows - rows.min(), 1)

    def inside(self, window: Tile) -> np.ndarray:
        """(rows, cols) which pixels of a window lie both in the grid and in the file."""
        rows, cols = self.own_pixels(window)
        in_rows = _within(rows, self.own_extent.rows) & _within(np.arange(window.row, window.bottom), self.grid.rows)
        in_cols = _within(cols, self.own_extent.cols) & _within(np.arange(window.col, window.right), self.grid.cols)
        inside = np.empty(window.shape, bool)
        inside[:] = in_cols
        inside[~in_rows] = False
        return inside

    def open(self, stack: ExitStack, overviews: bool = True) -> Dataset:
        """A handle for `decode`, which one thread at a time may use. Without `overviews`, it never reads those."""
        options = {} if overviews or not self.file.has_overviews else {"OVERVIEW_LEVEL": "NONE"}
        dataset = keep_open(open_raster(self.file.raster, **options), stack)
        if not self.is_warped or self._is_looked_up:
            return dataset
        if isinstance(dataset, ArrayRaster):
            dataset = keep_open(in_gdal(dataset), stack)
        if ColorInterp.alpha in dataset.colorinterp:
            dataset = without_alpha(dataset, stack)
        own, target = self.file.grid, self.grid.whole
        # Where one CRS is unknown it is taken to be the other, and where both are, any will do.
        crs = target.crs or own.crs or _ANY_CRS
        # GDAL takes the identity for no georeferencing at all.
        source_transform = own.transform if own.georeferenced else Affine.translation(1e-9, 0)
        view = WarpedVRT(
            dataset, src_crs=own.crs or crs, src_transform=source_transform, crs=crs, transform=target.transform,
            width=target.cols, height=target.rows, tolerance=0.001, add_alpha=True,
        )  # fmt: skip
        return keep_open(view, stack)

    def decode(
        self, dataset: Dataset, numbers: Sequence[int], tile: Tile, shape: tuple[int, int] | None = None
    ) -> np.ndarray:
        """(bands, rows, cols) of a tile of the file's own pixels; with `shape`, reduced to that size.

        `numbers` are bands of one dtype, or `COVERAGE` alone.
        """
        with explained(f"read {self.file}, which may be damaged or truncated"):
            if not self._is_looked_up:
                return self._read(dataset, numbers, tile, shape)
            dtype = bool if numbers[0] == COVERAGE else self.file.dtypes[numbers[0] - 1]
            result = np.zeros((len(numbers), *(shape or tile.shape)), dtype)
            return look_up(partial(self._read, dataset, numbers), self.file.grid, self.grid.whole, tile, result)

    def _read(
        self, dataset: Dataset, numbers: Sequence[int], tile: Tile, shape: tuple[int, int] | None = None
    ) -> np.ndarray:
        """(bands, rows, cols) of a tile of the handle's pixels."""
        if numbers[0] != COVERAGE:
            dtype = self.file.dtypes[numbers[0] - 1]
            return dataset.read(list(numbers), window=tile.window, out_shape=shape, out_dtype=dtype)
        if self.is_warped and not self._is_looked_up:
            return dataset.read([dataset.count], window=tile.window, out_shape=shape) > 0
        if not self.file.has_mask:
            return np.ones((1, *(shape or tile.shape)), bool)
        return dataset.read_masks(1, window=tile.window, out_shape=shape)[None] > 0


def _within(positions: np.ndarray, size: int) -> np.ndarray:
    return (positions >= 0) & (positions < size)
