"""A few training pixels with their places, by which a scene is known again in another file or within other bounds."""

from collections.abc import Sequence

import numpy as np

from torchrs.raster.labels.pixels import Labelled
from torchrs.raster.scenes.scene import Scene
from torchrs.samples.samples import Samples
from torchrs.samples.windows import SceneBlocks, read_around

_COUNT = 32
# Fewer could match by chance.
_LEAST_MATCHES = 4


def landmarks_of(samples: Samples) -> tuple[np.ndarray, ...]:
    """For each scene (landmarks, 2 + bands): the x and y of a pixel's centre, and then its values."""
    tables = []
    for number, part in enumerate(samples.parts):
        own = np.flatnonzero(samples.scene_numbers == number)
        chosen = np.random.default_rng(0).permutation(own)[:_COUNT]
        pixels = samples.pixels.select(chosen)
        centres = np.stack([pixels.cols + 0.5, pixels.rows + 0.5, np.ones(pixels.size)])
        x, y, _ = np.reshape(part.scene.grid.transform, (3, 3)) @ centres
        tables.append(np.column_stack([x, y, samples.X[chosen]]))
    return tuple(tables)


def is_among(scene: Scene, landmarks: Sequence[np.ndarray]) -> bool:
    """Whether a scene is one of those that the landmarks are from. It reads the pixels at their places."""
    return any(_matches(scene, table) for table in landmarks)


def _matches(scene: Scene, table: np.ndarray) -> bool:
    places = np.stack([table[:, 0], table[:, 1], np.ones(len(table))])
    cols, rows, _ = np.floor(np.reshape(~scene.grid.transform, (3, 3)) @ places)
    height, width = scene.grid.extent.shape
    inside = np.flatnonzero((rows >= 0) & (rows < height) & (cols >= 0) & (cols < width))
    if len(inside) < _LEAST_MATCHES:
        return False
    # The landmarks' numbers travel in the place of class codes.
    pixels = Labelled(rows[inside].astype(np.int64), cols[inside].astype(np.int64), inside, inside)
    are_equal: list[bool] = []
    for found, window, (values, valid, _) in read_around(SceneBlocks(scene.on_host()), pixels, 0):
        usable = found.select(found.pick(valid, window))
        are_equal.extend(np.isclose(usable.pick(values, window).T, table[usable.codes, 2:]).all(1))
    return len(are_equal) >= _LEAST_MATCHES and all(are_equal)
