"""What a map or its polygons hold of each class."""

from collections import Counter

import numpy as np

from torchrs.core.compiling import compiled
from torchrs.patches.runs import NO_CODE, Runs
from torchrs.raster.grid import Grid


class ClassTotals:
    """Sums by code. Areas are square metres, or pixels without a CRS."""

    def __init__(self) -> None:
        self.pixels: Counter[int] = Counter()
        self.areas: Counter[int] = Counter()
        self.polygons: Counter[int] = Counter()

    def add_runs(self, runs: Runs, grid: Grid) -> None:
        pixel_areas = grid.pixel_areas(runs.tile)
        areas = runs.sums(np.ones(runs.tile.rows) if pixel_areas is None else pixel_areas)
        self._add(runs.codes, runs.lengths, areas)

    def add_polygons(self, codes: np.ndarray, pixels: np.ndarray, areas: np.ndarray) -> None:
        self.polygons.update(self._add(codes, pixels, areas))

    def _add(self, codes: np.ndarray, pixels: np.ndarray, areas: np.ndarray) -> dict[int, int]:
        """Add (parts,) of a map, and give how many each code has."""
        found, sums = _sum_by_code(codes, pixels, areas)
        parts = {}
        for code, (count, pixel_sum, area_sum) in zip(found.tolist(), sums.tolist(), strict=True):
            parts[code] = int(count)
            self.pixels[code] += int(pixel_sum)
            self.areas[code] += area_sum
        return parts


@compiled
def _sum_by_code(codes: np.ndarray, pixels: np.ndarray, areas: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The codes that occur, and (codes, 3) of their parts, pixels and area. A hash table finds a code's row."""
    size = 2
    while size < 2 * len(codes):
        size *= 2
    rows = np.full(size, -1, np.int32)
    found = np.empty(len(codes), np.int32)
    sums = np.empty((len(codes), 3))
    count = 0
    for part in range(len(codes)):
        code = codes[part]
        if code == NO_CODE:
            continue
        slot = (code * 0x9E3779B1 >> 16) & (size - 1)
        while rows[slot] >= 0 and found[rows[slot]] != code:
            slot = (slot + 1) & (size - 1)
        if rows[slot] < 0:
            rows[slot] = count
            found[count] = code
            sums[count, 0] = sums[count, 1] = sums[count, 2] = 0
            count += 1
        row = rows[slot]
        sums[row, 0] += 1
        sums[row, 1] += pixels[part]
        sums[row, 2] += areas[part]
    return found[:count], sums[:count]
