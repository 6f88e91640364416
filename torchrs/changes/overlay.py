"""Two maps on one grid, read as the pair of classes that each pixel has."""

import logging
import math
from collections.abc import Iterator
from copy import copy
from typing import NamedTuple

import numpy as np

from torchrs.accuracy.areas import HECTARE
from torchrs.core.budget import host_budget
from torchrs.core.errors import TorchrsError
from torchrs.patches.runs import NO_CODE, Runs, strips_of, windows_of
from torchrs.raster.blocks import Window
from torchrs.raster.grid import Grid, Tile
from torchrs.raster.maps import CodeRaster, Codes
from torchrs.tiles.reading import read

log = logging.getLogger("torchrs")
# A key holds a byte for each map's class.
_SLOTS = 256
_KEYS = _SLOTS**2
# NumPy widens keys to 64 bits to count them or look them up. So many at a time stay in the processor's cache.
_CHUNK_PIXELS = 1 << 17
# So much of the overlay waits in memory until it is written. The rest is read again.
_HELD_BYTES = 512 << 20
# The second map's grid is used if its pixels are smaller than this share of the first's.
_FINER = 0.9
# The grid is cut to the other map if that covers less than this share of it.
_LEAST_COVER = 0.25


def common_grid(before: CodeRaster, after: CodeRaster) -> Grid:
    """The grid of the finer map, or of the first if their pixels are alike."""
    first, second = before.grid, after.grid
    if first.coincides(second):
        return first if first.is_located else second
    if not (first.is_located and second.is_located):
        raise TorchrsError(
            f"{before} is {first.cols} x {first.rows} pixels and {after} is {second.cols} x {second.rows}."
            " Without georeferencing on both they must be the same size."
        )
    shared = first.cover(second.bounds, second.crs)
    if shared.is_empty:
        raise TorchrsError(f"{before} ({first.describe()}) does not overlap {after} ({second.describe()}).")
    finer, other = before, after
    if _relative_pixel_area(second, first, shared) < _FINER:
        finer, other = after, before
        shared = second.cover(first.bounds, first.crs)
    log.info(f"The grids differ, so {other} is resampled to that of {finer}, by nearest neighbour.")
    is_corner = 0 < shared.pixels < _LEAST_COVER * finer.grid.extent.pixels
    return finer.grid.part(shared) if is_corner else finer.grid


def _relative_pixel_area(grid: Grid, reference: Grid, tile: Tile) -> float:
    """The area of a grid's pixels in those of a reference, in the middle of one of the reference's tiles."""
    middle = np.array([tile.col + tile.cols / 2, tile.row + tile.rows / 2])
    corners = grid.to_pixels(reference.to_ground(middle + np.array([[0, 0], [1, 0], [0, 1]])), reference.crs)
    (a, b), (c, d) = corners[1:] - corners[0]
    return 1 / abs(a * d - b * c)


class _Slots:
    """Gives each code of a map a byte: the code itself in a map of bytes, and otherwise its order of appearance."""

    def __init__(self, raster: CodeRaster) -> None:
        self._raster = raster
        self._is_bytes = raster.file.dtypes[0] == "uint8"
        self._slots = {code: code for code in range(_SLOTS)} if self._is_bytes else {}

    @property
    def codes(self) -> list[int]:
        """The code of each slot."""
        return list(self._slots)

    def of(self, tile: Tile, pixels: Codes) -> np.ndarray:
        """(rows, cols) uint8."""
        if self._is_bytes:
            return pixels.codes
        runs = Runs.of(tile, pixels)
        found = np.unique(runs.codes)
        for code in found[found != NO_CODE].tolist():
            self._slots.setdefault(code, len(self._slots))
            if len(self._slots) > _SLOTS:
                raise TorchrsError(f"{self._raster} has over {_SLOTS} classes, which is the limit. Is it an image?")
        slots = np.array([self._slots.get(code, 0) for code in found.tolist()], np.uint8)
        return runs._replace(codes=slots[found.searchsorted(runs.codes)]).painted("uint8", 0)


class Keys(NamedTuple):
    """A window of the overlay."""

    tile: Tile
    keys: np.ndarray  # (rows, cols) uint16, the slots of the first map's class and of the second's
    is_shared: np.ndarray | None  # (rows, cols) where both maps have a class; None if that is everywhere

    def chunks(self) -> Iterator[tuple[Tile, slice]]:
        """Strips of the window, each with its rows in the arrays."""
        for strip in strips_of(self.tile, math.ceil(_CHUNK_PIXELS / self.tile.cols)):
            yield strip, strip.within(self.tile)[0]


class Amount(NamedTuple):
    pixels: int
    area: float  # hectares, or pixels without a CRS


class Overlay:
    """A `Source` of `Keys`. Call `measure`, and after it `painted`."""

    def __init__(self, before: CodeRaster, after: CodeRaster) -> None:
        self.grid = common_grid(before, after)
        self._maps = copy(before), copy(after)
        for raster in self._maps:
            raster.grid = self.grid
        self.needs = [*before.needs, *after.needs]
        self._slots = _Slots(before), _Slots(after)
        self.windows = windows_of(self.grid)
        self._held: list[Keys] = []
        self._keys: dict[tuple[int, int], int] = {}

    def assemble(self, window: Window) -> Keys:
        first, second = (raster.assemble(window) for raster in self._maps)
        keys = self._slots[0].of(window.tile, first).astype(np.uint16)
        keys <<= 8
        keys |= self._slots[1].of(window.tile, second)
        is_shared = first.has_code & second.has_code
        return Keys(window.tile, keys, None if is_shared.all() else is_shared)

    def measure(self, hold: bool) -> dict[tuple[int, int], Amount]:
        """How much has each pair of codes, before and after. `hold` keeps what `painted` needs, as far as it fits."""
        pixels = np.zeros(_KEYS, np.int64)
        areas = np.zeros(_KEYS)
        room = host_budget(_HELD_BYTES) if hold else 0
        with read(self, self.windows, title="Comparing") as parts:
            for part in parts:
                for strip, rows in part.chunks():
                    counts, covered = self._count(strip, part, rows)
                    pixels[: len(counts)] += counts
                    areas[: len(counts)] += covered
                room -= part.keys.nbytes + (0 if part.is_shared is None else part.is_shared.nbytes)
                if room > 0:
                    self._held.append(part)
        first, second = (slots.codes for slots in self._slots)
        self._keys = {(first[key // _SLOTS], second[key % _SLOTS]): key for key in np.flatnonzero(pixels).tolist()}
        return {pair: Amount(int(pixels[key]), float(areas[key])) for pair, key in self._keys.items()}

    def _count(self, strip: Tile, part: Keys, rows: slice) -> tuple[np.ndarray, np.ndarray]:
        """The pixels and the area of each key, up to the highest in a strip."""
        is_shared = ... if part.is_shared is None else part.is_shared[rows]
        keys = part.keys[rows][is_shared].ravel()
        counts = np.bincount(keys)
        areas = self.grid.pixel_areas(strip)
        if areas is None:
            return counts, counts
        if areas.ndim == 1 and not np.ptp(areas):
            return counts, counts * (areas[0] / HECTARE)
        weights = np.broadcast_to(areas.reshape(strip.rows, -1), strip.shape)[is_shared].ravel()
        return counts, np.bincount(keys, weights) / HECTARE

    def painted(self, codes: dict[tuple[int, int], int], dtype: str, nodata: int) -> Iterator[np.ndarray]:
        """Each window as (rows, cols), with a code for each pair that `measure` found."""
        table = np.full(_KEYS, nodata, dtype)
        for pair, key in self._keys.items():
            table[key] = codes[pair]
        for part in self._again():
            plane = np.empty(part.tile.shape, dtype)
            for _, rows in part.chunks():
                table.take(part.keys[rows], out=plane[rows], mode="wrap")
            if part.is_shared is not None:
                np.putmask(plane, ~part.is_shared, nodata)
            yield plane

    def _again(self) -> Iterator[Keys]:
        rest = self.windows[len(self._held) :]
        while self._held:
            yield self._held.pop(0)
        if rest:
            with read(self, rest) as parts:
                yield from parts
