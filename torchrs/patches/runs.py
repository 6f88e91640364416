"""Strips of a map as runs: stretches of one code along a row. The work on runs grows with detail, not with size.

A place counts pixels row by row, in rows that end in one extra pixel of nodata. So no run of a class spans two rows,
and a place also names the vertex at the top left of its pixel, for every vertex of the row.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from torchrs.raster.grid import Grid, Tile
from torchrs.raster.maps import Codes
from torchrs.raster.outputs.geotiff import BLOCK

# The code of nodata.
NO_CODE = -(2**31)
# The work on a strip of this size takes about 100 MB if no pixel is like its neighbours.
_STRIP_PIXELS = 1 << 19
_WINDOW_PIXELS = 1 << 22


def strips_of(tile: Tile, rows: int | None = None) -> list[Tile]:
    """A tile cut into strips of whole rows, from the top. By default their size suits the work."""
    if rows is None:
        rows = math.ceil(tile.rows / math.ceil(tile.pixels / _STRIP_PIXELS))
    tops = range(tile.row, tile.bottom, rows)
    return [Tile(top, tile.col, min(rows, tile.bottom - top), tile.cols) for top in tops]


def windows_of(grid: Grid) -> list[Tile]:
    """What is read and written at a time: a row of a GeoTIFF's blocks, or for a very wide map an even part of one."""
    rows = BLOCK
    while rows > 1 and rows * grid.cols > _WINDOW_PIXELS:
        rows //= 2
    return strips_of(grid.extent, rows)


class Runs(NamedTuple):
    """The runs of a strip of whole rows."""

    tile: Tile
    starts: np.ndarray  # (runs + 1,) int32 places in the strip; the last is its end
    codes: np.ndarray  # (runs,) int32

    @classmethod
    def of(cls, tile: Tile, pixels: Codes) -> "Runs":
        codes, has_code = pixels
        stride = tile.cols + 1
        is_start = np.ones(tile.rows * stride + 1, bool)
        within_rows = is_start[:-1].reshape(tile.rows, stride)[:, 1:-1]
        np.not_equal(codes[:, 1:], codes[:, :-1], out=within_rows)
        has_nodata = not has_code.all()
        if has_nodata:
            within_rows &= has_code[:, 1:]
            within_rows |= has_code[:, 1:] != has_code[:, :-1]
        starts = np.flatnonzero(is_start).astype(np.int32)

        rows = starts[:-1] // stride
        first_pixels = starts[:-1] - rows
        run_codes = codes.take(first_pixels, mode="clip").astype(np.int32)
        if has_nodata:
            run_codes[~has_code.take(first_pixels, mode="clip")] = NO_CODE
        row_ends = starts.searchsorted(np.arange(tile.cols, tile.rows * stride, stride, dtype=np.int32))
        run_codes[row_ends] = NO_CODE
        return cls(tile, starts, run_codes)

    @property
    def stride(self) -> int:
        return self.tile.cols + 1

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.starts)

    def sums(self, values: np.ndarray) -> np.ndarray:
        """(runs,) sums of a value for each row, as (rows,), or for each pixel, as (rows, cols)."""
        if values.ndim == 2:
            return np.add.reduceat(np.pad(values, ((0, 0), (0, 1))).ravel(), self.starts[:-1])
        first_runs = self.starts.searchsorted(self.stride * np.arange(self.tile.rows + 1, dtype=np.int32))
        return self.lengths * values.repeat(np.diff(first_runs))

    def painted(self, dtype: np.dtype | str, nodata: float) -> np.ndarray:
        """(rows, cols) codes."""
        values = self.codes.astype(dtype)
        values[self.codes == NO_CODE] = nodata
        return values.repeat(self.lengths).reshape(self.tile.rows, self.stride)[:, :-1]


def runs_in(tile: Tile, pixels: Codes) -> Iterator[Runs]:
    """The strips of a tile of whole rows."""
    for strip in strips_of(tile):
        rows, _ = strip.within(tile)
        yield Runs.of(strip, Codes(pixels.codes[rows], pixels.has_code[rows]))
