"""A model's map of one window of a scene, by the code that maps whole scenes."""

from typing import NamedTuple

import numpy as np
import torch

from torchrs.core.arrays import to_numpy
from torchrs.core.threads import busy, thread_count
from torchrs.mapping.classes import TileClassifier
from torchrs.model.model import Model
from torchrs.raster.grid import Tile
from torchrs.raster.scenes.scene import Scene
from torchrs.tiles.browsing import SceneBrowser
from torchrs.tiles.computing import compute_tile
from torchrs.tiles.plan import tile_side


class WindowMap(NamedTuple):
    codes: np.ndarray  # (rows, cols), with the model's nodata
    confidence: np.ndarray  # (rows, cols), NaN where there is no class


def map_window(model: Model, scene: Scene, browser: SceneBrowser, window: Tile, device: torch.device) -> WindowMap:
    """The pixels that the model's map of the whole scene has in a window."""
    task = TileClassifier(model, scene.grid, ("map", "confidence"), tallies=False)
    result = _blank(window.shape)
    side = max(32, tile_side(task.pixel_bytes + scene.pixel_bytes))
    for part in Tile(0, 0, *window.shape).cut(side, side):
        tile = part._replace(row=window.row + part.row, col=window.col + part.col).overlap(window)
        layers = _layers(task, scene, browser, tile, device)
        result.codes[tile.within(window)] = layers["map"][0]
        result.confidence[tile.within(window)] = layers["confidence"][0]
    return result


def map_reduced(
    model: Model, scene: Scene, browser: SceneBrowser, level: int, window: Tile, step: int, device: torch.device
) -> WindowMap:
    """The map of every `step`th pixel of a window at a level, by a model that needs no pixel's neighbours."""
    task = TileClassifier(model, scene.grid, ("map", "confidence"), tallies=False)
    rows = np.arange(window.row, window.bottom, step)
    cols = np.arange(window.col, window.right, step)
    result = _blank((len(rows), len(cols)))
    for cell, pixels in browser.cells(scene, level, window):
        own_rows = slice(*rows.searchsorted([cell.row, cell.bottom]))
        own_cols = slice(*cols.searchsorted([cell.col, cell.right]))
        picked = np.ix_(rows[own_rows] - cell.row, cols[own_cols] - cell.col)
        valid = torch.from_numpy(pixels.valid[picked]).to(device)
        if valid.numel():
            image = torch.from_numpy(np.ascontiguousarray(pixels.values[:, *picked])).to(device)
            layers = task.compute(Tile(0, 0, *valid.shape), image, valid).layers
            result.codes[own_rows, own_cols] = to_numpy(layers["map"][0])
            result.confidence[own_rows, own_cols] = to_numpy(layers["confidence"][0])
    return result


def _blank(shape: tuple[int, int]) -> WindowMap:
    return WindowMap(np.empty(shape, np.int64), np.empty(shape, np.float32))


def classify_pixel(
    model: Model, scene: Scene, browser: SceneBrowser, row: int, col: int, device: torch.device
) -> tuple[int, np.ndarray]:
    """A pixel's code in the map, and its (classes,) probabilities."""
    task = TileClassifier(model, scene.grid, ("map", "proba"), tallies=False)
    layers = _layers(task, scene, browser, Tile(row, col, 1, 1), device)
    return int(layers["map"].item()), layers["proba"][:, 0, 0]


def _layers(
    task: TileClassifier, scene: Scene, browser: SceneBrowser, tile: Tile, device: torch.device
) -> dict[str, np.ndarray]:
    pixels = browser.assemble(scene, tile.grown(task.halo))
    with busy(thread_count() if device.type == "cpu" else 1):
        return compute_tile(scene, task, tile, pixels, device).layers
