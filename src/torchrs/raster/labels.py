"""Labelled pixels, from a vector file or a raster, streamed tile by tile."""

import logging
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from typing import NamedTuple, Self

import numpy as np

from torchrs.core.errors import TorchrsError
from torchrs.core.files import PathLike
from torchrs.raster.datasets import explained, is_raster, open_raster
from torchrs.raster.grid import Grid, Tile
from torchrs.raster.legend import MAX_CODE, Legend
from torchrs.raster.writer import stored_legend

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

    @staticmethod
    def join(*parts: "Labelled") -> "Labelled":
        return Labelled(*(np.concatenate(fields) for fields in zip(*parts, strict=True)))

    def by_tile(self, size: int) -> list[np.ndarray]:
        """The positions of the pixels in each square tile that has any, row by row."""
        cells = (self.rows // size << 32) + self.cols // size
        order = np.argsort(cells, kind="stable")
        return np.split(order, np.flatnonzero(np.diff(cells[order])) + 1) if len(order) else []

    @property
    def extent(self) -> Tile:
        row, col = int(self.rows.min()), int(self.cols.min())
        return Tile(row, col, int(self.rows.max()) - row + 1, int(self.cols.max()) - col + 1)


class Labels:
    """Labels on a grid. Iterating gives their pixels, one tile's at a time, and fills `dropped`."""

    legend: Legend
    dropped: Counter[str]

    def __iter__(self) -> Iterator[Labelled]:
        raise NotImplementedError

    def report_dropped(self) -> None:
        for reason, count in (+self.dropped).items():
            log.warning(f"Left out, {reason}: {count:,}")


class MapReader(ExitStack):
    """A raster of class codes, optionally seen on another grid. Use it in a `with` block.

    0 means no class, unless the file declares another nodata value.
    """

    def __init__(self, path: PathLike, grid: Grid | None = None) -> None:
        super().__init__()
        self._path, self._target = path, grid

    def __enter__(self) -> Self:
        with ExitStack() as opening:
            dataset = opening.enter_context(open_raster(self._path))
            if dataset.count != 1:
                raise TorchrsError(f"{self._path} has {dataset.count} bands, but a raster of class codes has one.")
            self.legend, self.grid = stored_legend(dataset), self._target or Grid.of(dataset)
            self._nodata = dataset.nodata or 0
            self._view = opening.enter_context(self.grid.align(dataset, src_nodata=self._nodata, nodata=self._nodata))
            self.push(opening.pop_all())
        return self

    def read(self, tile: Tile) -> tuple[np.ndarray, np.ndarray]:
        """(rows, cols) codes, and whether each pixel has one."""
        with explained(f"read {self._path}"):
            values = self._view.read(1, window=self.grid.window(tile), masked=True)
        has_code = (values.data != self._nodata) & np.isfinite(values.data) & ~np.ma.getmaskarray(values)
        numbers = np.where(has_code, values.data, 0).astype(np.float64)
        if (wrong := (numbers != numbers.round()) | (np.abs(numbers) > MAX_CODE)).any():
            raise TorchrsError(
                f"{self._path} holds {numbers[wrong][0]:g}, which is not a class code. Codes are whole numbers:"
                " resample labels by nearest neighbour, and declare the file's nodata value."
            )
        return numbers.astype(np.int64), has_code

    def at(self, pixels: Labelled) -> tuple[np.ndarray, np.ndarray]:
        """As `read`, for some pixels of one tile."""
        tile = pixels.extent
        codes, has_code = self.read(tile)
        place = pixels.rows - tile.row, pixels.cols - tile.col
        return codes[place], has_code[place]


class RasterLabels(Labels):
    def __init__(self, path: PathLike, grid: Grid) -> None:
        self.path, self._grid, self.dropped = path, grid, Counter()
        with MapReader(path, grid) as reader:
            self.legend = reader.legend

    def __iter__(self) -> Iterator[Labelled]:
        with MapReader(self.path, self._grid) as reader:
            for tile in self._grid.tiles(TILE_SIZE):
                codes, has_code = reader.read(tile)
                rows, cols = np.nonzero(has_code)
                if len(rows):
                    yield Labelled(rows + tile.row, cols + tile.col, codes[rows, cols], np.full(len(rows), -1))


def open_labels(
    path: PathLike, grid: Grid, field: str | None = None, layer: str | None = None, known: Legend | None = None
) -> Labels:
    """Open polygons, lines, points or a raster. Classes given as text take their codes from `known`."""
    if is_raster(path):
        if field or layer:
            raise TorchrsError(f"{path} is a raster, whose values are the classes. Leave out --field and --layer.")
        return RasterLabels(path, grid)
    from torchrs.raster.vectors import VectorLabels

    return VectorLabels(path, grid, field, layer, known or Legend())


def scattered(grid: Grid, count: int, code: int, seed: int) -> Iterator[Labelled]:
    """About `count` distinct pixels drawn evenly from the whole grid, all with one code."""
    random, share = np.random.default_rng(seed), min(1.0, count / (grid.rows * grid.cols))
    for tile in grid.tiles(TILE_SIZE):
        size = tile.rows * tile.cols
        rows, cols = np.divmod(random.choice(size, random.binomial(size, share), replace=False), tile.cols)
        if len(rows):
            yield Labelled(rows + tile.row, cols + tile.col, np.full(len(rows), code), np.full(len(rows), -1))
