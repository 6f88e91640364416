"""A sample of windows that is spread over a scene, and quick to read."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch

from torchrs.raster.blocks import Layout
from torchrs.raster.grid import Tile
from torchrs.raster.scenes.scene import Pixels, Scene
from torchrs.tiles.computing import finished
from torchrs.tiles.plan import aligned_side, tile_side
from torchrs.tiles.reading import read

_SIDE = 160
# Blocks of this side, as in Sentinel-2's JPEG 2000, are slow to decode. Windows are then fewer and larger.
_LARGE_BLOCK = 1024


def largest_side(scene: Scene, pixel_bytes: int) -> int:
    """Of a window that fits in memory while each pixel takes so much more for the work on it."""
    return aligned_side(tile_side(pixel_bytes + scene.pixel_bytes))


@contextmanager
def read_windows(scene: Scene, tiles: Sequence[Tile], halo: int, device: torch.device) -> Iterator[Iterator[Pixels]]:
    """Yield scattered tiles with their halos as tensors, decoding no more than they need."""
    plan = [tile.grown(halo) for tile in tiles]
    with read(scene, plan, enumerate(plan), "Looking at the scene") as parts:
        yield (finished(scene, pixels, device) for pixels in parts)


def batches(scene: Scene, pixels: int, most_side: int, halo: int, random: np.random.Generator) -> Iterator[list[Tile]]:
    """Windows with about so many pixels, spread over the scene. Each later batch doubles them, until they cover it."""
    grid = scene.grid
    if grid.extent.pixels <= pixels:
        yield grid.tiles(most_side)
        return
    layers = [layer for layer in Layout(scene, sparse=True).layers if not layer.is_array]
    block = max((min(layer.block_shape) for layer in layers if not layer.is_striped), default=0)
    side = min(_LARGE_BLOCK // 4 if block >= _LARGE_BLOCK else _SIDE, most_side)
    windows = grid.tiles(side)
    corners = np.array([(tile.row, tile.col) for tile in windows])
    count = max(pixels // windows[0].pixels, 1)
    spacing = max(math.sqrt(grid.extent.pixels / count), max(grid.extent.shape) / count)

    is_costly = np.zeros(len(windows), bool)
    if block >= _LARGE_BLOCK:
        is_costly = ((corners - halo) // block != (corners + side + halo - 1) // block).any(1)
    elif any(layer.is_striped for layer in layers):
        # Windows that lie side by side share their strips.
        step = max(int(spacing // side), 1)
        is_costly = corners[:, 0] // side % step != random.integers(step)
    order = _stratified(corners // spacing, is_costly, random)
    start = 0
    while start < len(order):
        end = start + max(count, start)
        yield [windows[at] for at in np.sort(order[start:end])]
        start = end


def _stratified(cells: np.ndarray, is_costly: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """An order of windows in which each of their (windows, 2) cells gives one before any gives a second."""
    _, strata = np.unique(cells, axis=0, return_inverse=True)
    by_stratum = np.lexsort([random.random(len(strata)), is_costly, strata])
    sorted_strata = strata[by_stratum]
    turns = np.arange(len(strata)) - sorted_strata.searchsorted(sorted_strata)
    return by_stratum[np.lexsort([random.random(len(strata)), turns])]
