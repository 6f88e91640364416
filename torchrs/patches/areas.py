"""What a map or its polygons hold of each class."""

from collections import Counter

import numpy as np

from torchrs.patches.runs import NO_CODE, Runs
from torchrs.raster.grid import Grid

# Codes that span no more than this are counted in a table, which is faster than sorting them.
_MOST_SPAN = 1 << 16


def distinct(codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The codes that occur, in order, and the position among them of each."""
    if not len(codes) or int(codes.max()) - int(codes.min()) > _MOST_SPAN:
        return np.unique(codes, return_inverse=True)
    lowest = codes.min()
    offsets = (codes - lowest).astype(np.intp)
    occurs = np.bincount(offsets) > 0
    return np.flatnonzero(occurs) + lowest, (occurs.cumsum() - 1).take(offsets)


class ClassTotals:
    """Sums by code. Areas are square metres, or pixels without a CRS."""

    def __init__(self) -> None:
        self.pixels: Counter[int] = Counter()
        self.areas: Counter[int] = Counter()
        self.polygons: Counter[int] = Counter()

    def add_runs(self, runs: Runs, grid: Grid) -> None:
        has_code = runs.codes != NO_CODE
        pixels = runs.lengths[has_code]
        pixel_areas = grid.pixel_areas(runs.tile)
        self._add(runs.codes[has_code], pixels, pixels if pixel_areas is None else runs.sums(pixel_areas)[has_code])

    def add_polygons(self, codes: np.ndarray, pixels: np.ndarray, areas: np.ndarray) -> None:
        found, positions = self._add(codes, pixels, areas)
        self.polygons.update(dict(zip(found, np.bincount(positions).tolist(), strict=True)))

    def _add(self, codes: np.ndarray, pixels: np.ndarray, areas: np.ndarray) -> tuple[list[int], np.ndarray]:
        distinct_codes, positions = distinct(codes)
        found = distinct_codes.tolist()
        self.pixels.update(dict(zip(found, np.bincount(positions, pixels).astype(np.int64).tolist(), strict=True)))
        self.areas.update(dict(zip(found, np.bincount(positions, areas).tolist(), strict=True)))
        return found, positions
