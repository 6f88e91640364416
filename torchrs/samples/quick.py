"""A few pixels of each label, for a draft. They are kept, so an edit reads only what it changed."""

import math
from collections.abc import Iterable

import numpy as np
import shapely

from torchrs.core.watching import check_cancelled
from torchrs.raster.drawing import centres_inside, pixels_around
from torchrs.raster.labels.layer import Label
from torchrs.raster.scenes.scene import Scene
from torchrs.tiles.browsing import SceneBrowser, extent_at

_PER_LABEL = 128
_PER_CLASS = 256
_LABELS_PER_CLASS = 64
# A label is read at the level in view, whose pixels are at hand, if it covers at least so many of them.
_LEAST_PIXELS = 8
_MOST_PIXELS = 1 << 20


class QuickSampler:
    def __init__(self, scene: Scene, browser: SceneBrowser) -> None:
        self._scene = scene
        self._browser = browser
        self._kept: dict[shapely.Geometry, np.ndarray] = {}

    def draw(self, labels: Iterable[Label], level: int) -> tuple[np.ndarray, np.ndarray]:
        """(samples, bands) float32 and their (samples,) codes, spread evenly over the labels of each class."""
        by_class: dict[int, list[shapely.Geometry]] = {}
        for label in labels:
            if label.in_pixels is not None:
                by_class.setdefault(label.code, []).append(label.in_pixels)
        tables = [np.empty((0, len(self._scene.bands)), np.float32)]
        codes = []
        for code, shapes in sorted(by_class.items()):
            chosen = [shapes[at] for at in _spread(len(shapes), _LABELS_PER_CLASS)]
            for shape in chosen:
                if shape not in self._kept:
                    check_cancelled()
                    self._kept[shape] = self._read(shape, level)
                values = self._kept[shape]
                tables.append(values[_spread(len(values), _PER_CLASS // len(chosen))])
                codes += [code] * len(tables[-1])
        present = {shape for shapes in by_class.values() for shape in shapes}
        self._kept = {shape: values for shape, values in self._kept.items() if shape in present}
        return np.concatenate(tables), np.array(codes, np.int64)

    def _read(self, shape: shapely.Geometry, level_in_view: int) -> np.ndarray:
        around = self._scene.grid.clip(pixels_around(shape))
        if around.is_empty:
            return np.empty((0, len(self._scene.bands)), np.float32)
        level = level_in_view if shape.area >= _LEAST_PIXELS * 4**level_in_view else 0
        level = max(level, math.ceil(math.log(around.pixels / _MOST_PIXELS, 4)))
        reduced = shapely.transform(shape, lambda points: points / 2**level)
        window = pixels_around(reduced).overlap(extent_at(self._scene.grid, level))
        inside = centres_inside(reduced, window)
        if not inside.any():
            inside = centres_inside(shapely.make_valid(reduced).point_on_surface(), window)
        pixels = self._browser.read(self._scene, level, window)
        rows, cols = np.nonzero(inside & pixels.valid)
        chosen = _spread(len(rows), _PER_LABEL)
        return pixels.values[:, rows[chosen], cols[chosen]].T.astype(np.float32)


def _spread(count: int, most: int) -> np.ndarray:
    """Up to `most` positions below `count`, evenly apart."""
    return np.linspace(0, count - 1, min(count, most)).astype(np.int64)
