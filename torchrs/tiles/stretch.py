"""Turning three bands of a scene into colours. This does not import PyTorch."""

import math
from typing import NamedTuple

import numpy as np

from torchrs.raster.grid import Tile
from torchrs.raster.scenes.scene import Pixels, Scene
from torchrs.tiles.browsing import CELL, SceneBrowser

# Without overviews, a window of more pixels than this is judged by patches, so many a side and each of this side.
_MOST_READ = 1 << 23
_PATCHES = 8
_PATCH_SIDE = 32


class Stretch(NamedTuple):
    """The values that are black and brightest in each of three bands."""

    low: tuple[float, ...]
    high: tuple[float, ...]
    gamma: float = 1.0

    @classmethod
    def between_percentiles(cls, values: np.ndarray, clip: float) -> "Stretch":
        """The stretch of (3, pixels) that leaves out `clip` percent at each end."""
        if not values.size:
            return cls((0.0,) * 3, (1.0,) * 3)
        low, high = np.percentile(values, [clip, 100 - clip], axis=1).tolist()
        return cls(tuple(low), tuple(high))

    def colours(self, pixels: Pixels) -> np.ndarray:
        """(rows, cols, 4) uint8, clear where a pixel is not valid."""
        low, high = np.array([self.low, self.high], np.float32)[..., None, None]
        shares = ((pixels.values - low) / np.where(high != low, high - low, 1)).clip(0, 1)
        if self.gamma != 1:
            shares **= 1 / self.gamma
        return (255 * np.dstack([*shares, pixels.valid]) + 0.5).astype(np.uint8)


def typical_values(browser: SceneBrowser, scene: Scene, window: Tile) -> np.ndarray:
    """(bands, pixels) of valid pixels from all over a window."""
    if window.pixels <= _MOST_READ or all(band.file.has_overviews for band in scene.bands):
        level = max(0, math.ceil(math.log2(max(window.shape) / (2 * CELL))))
        reduced = Tile(window.row >> level, window.col >> level, *(max(1, side >> level) for side in window.shape))
        parts = [browser.read(scene, level, reduced)]
    else:
        shares = (np.arange(_PATCHES) + 0.5) / _PATCHES
        rows = (window.row + shares * window.rows).astype(int).tolist()
        cols = (window.col + shares * window.cols).astype(int).tolist()
        patches = [Tile(row, col, _PATCH_SIDE, _PATCH_SIDE).overlap(window) for row in rows for col in cols]
        parts = [browser.read(scene, 0, patch) for patch in patches]
    return np.concatenate([part.values[:, part.valid] for part in parts], 1)
