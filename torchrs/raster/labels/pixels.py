"""Labelled pixels, and the interface of whatever gives them tile by tile."""

import logging
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from torchrs.raster.blocks import Need, Window
from torchrs.raster.grid import Grid, Tile
from torchrs.raster.legend import Legend

log = logging.getLogger("torchrs")
TILE_SIZE = 512


class Labelled(NamedTuple):
    """Some labelled pixels; each array is (pixels,)."""

    rows: np.ndarray
    cols: np.ndarray
    codes: np.ndarray
    polygons: np.ndarray  # the number of the polygon or line that a pixel comes from, or -1

    def select(self, pixels: np.ndarray) -> "Labelled":
        return Labelled(*(field[pixels] for field in self))

    def pick(self, values: np.ndarray, tile: Tile) -> np.ndarray:
        """(..., pixels) at these pixels, from the (..., rows, cols) of a tile that holds them."""
        return values[..., self.rows - tile.row, self.cols - tile.col]

    @property
    def size(self) -> int:
        return len(self.rows)

    @staticmethod
    def in_tile(tile: Tile, places: np.ndarray, codes: np.ndarray) -> "Labelled":
        """Pixels that belong to no polygon, from their positions in a flattened tile."""
        rows, cols = np.divmod(places, tile.cols)
        return Labelled(rows + tile.row, cols + tile.col, codes.astype(np.int64), np.full(len(rows), -1))

    @staticmethod
    def none() -> "Labelled":
        return Labelled(*np.empty((4, 0), np.int64))

    @staticmethod
    def join(*parts: "Labelled") -> "Labelled":
        return Labelled(*(np.concatenate(fields) for fields in zip(*parts, strict=True)))

    def by_tile(self, size: int) -> dict[tuple[int, int], np.ndarray]:
        """The positions of the pixels in each square tile that has any, by the tile's corner and row by row."""
        cells = (self.rows // size << 32) + self.cols // size
        order = np.argsort(cells, kind="stable")
        groups = np.split(order, np.flatnonzero(np.diff(cells[order])) + 1) if len(order) else []
        return {(int(self.rows[own[0]]) // size * size, int(self.cols[own[0]]) // size * size): own for own in groups}

    @property
    def extent(self) -> Tile:
        return Tile.holding(self.rows, self.cols)


class Labels:
    """Labels on a grid, as a `Source` of `Labelled` pixels. Reading them fills `dropped`."""

    grid: Grid
    legend: Legend
    dropped: Counter[str]
    needs: Sequence[Need] = ()
    # For each polygon number, the position of its feature in the file.
    features: np.ndarray = np.empty(0, np.int64)

    def other_codes(self) -> list[dict[int, int]]:
        """Where the classes are text: for each field that numbers them, its number for each of their codes."""
        return []

    def cover(self, pixels: Labelled) -> np.ndarray:
        """(pixels,) the share of each pixel that its polygon covers. The pixels of lines count as whole."""
        return np.ones(pixels.size)

    @property
    def tiles(self) -> list[Tile]:
        """The windows to read them in, row by row."""
        return self.grid.tiles(TILE_SIZE)

    def assemble(self, window: Window) -> Labelled:
        raise NotImplementedError

    def report_dropped(self) -> None:
        for reason, count in self.dropped.items():
            if count:
                log.warning(f"Left out, {reason}: {count:,}")


class ScatteredLabels(Labels):
    """About `count` distinct pixels drawn evenly from the whole grid, all with one code."""

    def __init__(self, grid: Grid, count: int, code: int, seed: int) -> None:
        self.grid = grid
        self.legend = Legend.of({code: ""})
        self.dropped = Counter()
        self._share = min(1.0, count / grid.extent.pixels)
        self._random = np.random.default_rng(seed)

    def assemble(self, window: Window) -> Labelled:
        tile = window.tile
        count = self._random.binomial(tile.pixels, self._share)
        places = self._random.choice(tile.pixels, count, replace=False)
        return Labelled.in_tile(tile, places, np.full(count, self.legend.codes[0]))
