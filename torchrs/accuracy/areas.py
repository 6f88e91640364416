"""The area of each class on the ground."""

from collections import Counter
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from torchrs.core.errors import TorchrsError
from torchrs.core.limits import MAX_CLASSES
from torchrs.raster.grid import Grid, Tile
from torchrs.raster.maps import CodeRaster
from torchrs.tiles.reading import read

HECTARE = 10_000


def area_unit(grid: Grid) -> str:
    return "ha" if grid.has_areas else "pixels"


def unit_size(grid: Grid) -> int:
    """What gives `area_unit` when an area in square metres, or without a CRS in pixels, is divided by it."""
    return HECTARE if grid.has_areas else 1


class Counted(NamedTuple):
    """Each is (classes,)."""

    pixels: np.ndarray
    areas: np.ndarray  # in `area_unit`


def count_classes(grid: Grid, tile: Tile, positions: Any, classes: int, library: ModuleType = np) -> Counted:
    """Measure a tile's (rows, cols) positions among the classes, or -1. `library` is NumPy or PyTorch."""
    areas = _in_area_unit(grid, tile)
    if areas.ndim == 2:
        bins = _on_host(positions).ravel() + 1
        return Counted(np.bincount(bins, minlength=classes + 1)[1:], np.bincount(bins, areas.ravel(), classes + 1)[1:])
    # Each row has its own run of bins, of which the first takes the pixels without a class.
    first_bins = (classes + 1) * library.arange(tile.rows, device=positions.device)[:, None]
    counts = library.bincount((positions + (first_bins + 1)).ravel(), minlength=tile.rows * (classes + 1))
    by_row = _on_host(counts).reshape(tile.rows, -1)[:, 1:]
    return Counted(by_row.sum(0), areas @ by_row)


def areas_inside(grid: Grid, tile: Tile, masks: Any, library: ModuleType = np) -> np.ndarray:
    """(classes,) areas in `area_unit`, from a tile's (classes, rows, cols) masks."""
    areas = _in_area_unit(grid, tile)
    if areas.ndim == 2:
        return np.array([areas[mask].sum() for mask in _on_host(masks)])
    return _on_host(masks.sum(2, dtype=library.int16)) @ areas


def _in_area_unit(grid: Grid, tile: Tile) -> np.ndarray:
    areas = grid.pixel_areas(tile)
    return np.ones(tile.rows) if areas is None else areas / HECTARE


def _on_host(values: Any) -> np.ndarray:
    return values if isinstance(values, np.ndarray) else values.numpy(force=True)


def mapped_areas(raster: CodeRaster) -> Counter[int]:
    """The area of each code of a map, from every pixel."""
    _, areas = measure_map(raster)
    return areas


def measure_map(raster: CodeRaster) -> tuple[Counter[int], Counter[int]]:
    """The pixels and the area of each code of a map."""
    pixels: Counter[int] = Counter()
    areas: Counter[int] = Counter()
    tiles = raster.grid.tiles(1024)
    with read(raster, tiles, title="Measuring areas") as parts:
        for tile, (codes, has_code) in zip(tiles, parts, strict=True):
            found = np.unique(codes[has_code])
            if len(areas.keys() | found.tolist()) > MAX_CLASSES:
                raise TorchrsError(f"The map has over {MAX_CLASSES} classes, which is the limit. Is it an image?")
            counted = count_classes(raster.grid, tile, np.where(has_code, found.searchsorted(codes), -1), len(found))
            pixels.update(dict(zip(found.tolist(), counted.pixels.tolist(), strict=True)))
            areas.update(dict(zip(found.tolist(), counted.areas.tolist(), strict=True)))
    return pixels, areas
