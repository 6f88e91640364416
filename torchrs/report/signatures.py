"""The spectra of a map's classes, from pixels at full resolution.

An overview would not do: its pixels are averages, and near a border they mix the classes.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from torchrs.raster.grid import Grid, Tile
from torchrs.raster.legend import Legend
from torchrs.raster.maps import CodeRaster
from torchrs.raster.scenes.scene import Scene
from torchrs.report.pictures import class_positions
from torchrs.tiles.computing import finished_on_host
from torchrs.tiles.plan import tile_side
from torchrs.tiles.reading import read

_WINDOW_SIDE = 256
# A larger scene is sampled in windows that have about so many pixels together.
_MOST_READ = 1 << 23
_PER_CLASS = 10_000
_MOST_VALUES = 1 << 23


class Spectra(NamedTuple):
    X: np.ndarray  # (samples, bands)
    y: np.ndarray  # (samples,) codes


def sample_spectra(scene: Scene, raster: CodeRaster, legend: Legend, shown: np.ndarray) -> Spectra:
    """Random pixels of each class. The scene is on the map's grid, and `shown` is `class_positions` of its picture."""
    scene = replace(scene.on_host(), masks=())
    random = np.random.default_rng(0)
    classes = len(legend.codes)
    side = tile_side(scene.pixel_bytes + 4 * len(scene.bands), most=_WINDOW_SIDE)
    tiles = raster.grid.tiles(side)
    counts = np.array([_count(shown, raster.grid, tile, classes) for tile in tiles])
    uses = _choose_windows(counts, _MOST_READ // side**2, random)

    available = (counts * uses).sum(0) * raster.grid.extent.pixels / shown.size
    wanted = min(_PER_CLASS, _MOST_VALUES // (classes * len(scene.bands)))
    rates = uses * wanted / available.clip(1)
    # Nodata is never drawn.
    rates = np.pad(rates, ((0, 0), (0, 1)))
    used = np.flatnonzero(uses.any(1))
    plan = [tiles[number] for number in used]

    X = []
    y = []
    with (
        read(scene, plan, enumerate(plan), "Measuring signatures") as images,
        read(raster, plan, enumerate(plan)) as maps,
    ):
        for image, (codes, has_code), own_rates in zip(images, maps, rates[used], strict=True):
            values, valid, _ = finished_on_host(scene, image)
            chances = own_rates[class_positions(codes, has_code, legend)]
            drawn = valid & (random.random(valid.shape) < chances)
            X.append(values[:, drawn].T.astype(np.float32))
            y.append(codes[drawn])
    return Spectra(np.concatenate(X), np.concatenate(y))


def _count(shown: np.ndarray, grid: Grid, tile: Tile, classes: int) -> np.ndarray:
    """(classes,) the pixels of the picture that lie in a tile of the grid."""
    rows, cols = shown.shape
    top, bottom = tile.row * rows // grid.rows, tile.bottom * rows // grid.rows
    left, right = tile.col * cols // grid.cols, tile.right * cols // grid.cols
    return np.bincount(shown[top:bottom, left:right].ravel(), minlength=classes + 1)[:classes]


def _choose_windows(counts: np.ndarray, most: int, random: np.random.Generator) -> np.ndarray:
    """(windows, classes) which windows each class is drawn from, given its pixels in each.

    All classes share some random windows. A class that those miss gets the window in which it is most common.
    """
    uses = np.zeros(counts.shape, bool)
    mapped = np.flatnonzero(counts.any(1)) if counts.any() else np.arange(len(counts))
    uses[random.permutation(mapped)[:most]] = True
    missed = np.flatnonzero(~(counts * uses).any(0) & counts.any(0))
    uses[counts[:, missed].argmax(0), missed] = True
    return uses
