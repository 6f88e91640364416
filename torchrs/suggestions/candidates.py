"""Places all over a scene with the model's opinion of each, from a sample of windows."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchrs.core.arrays import to_numpy
from torchrs.core.errors import TorchrsError
from torchrs.mapping.classes import TileClassifier
from torchrs.model.model import Model
from torchrs.raster.grid import Tile
from torchrs.raster.scenes.scene import NO_VALID_PIXELS, Pixels, Scene
from torchrs.suggestions.looks import RADIUS, around, describe
from torchrs.suggestions.taken import Taken
from torchrs.suggestions.windows import batches, largest_side, read_windows

# A larger scene is sampled in windows, which hold so many pixels in all.
_PIXELS = 1 << 20
_CANDIDATES = 20_000
# A small island in nodata still gives so many.
_LEAST_CANDIDATES = 160


class Candidates(NamedTuple):
    """Pixels that have a class in the map. Each array is (places,) unless it says otherwise."""

    rows: np.ndarray
    cols: np.ndarray
    codes: np.ndarray
    confidences: np.ndarray
    doubts: np.ndarray  # 1 less the lead of the most probable class, averaged over the pixel's neighbours
    strangeness: np.ndarray  # 1 where a band lies well outside the range of the training pixels, and otherwise 0
    looks: np.ndarray  # (places, features)

    def select(self, places: np.ndarray) -> "Candidates":
        return Candidates(*(field[places] for field in self))


def find_candidates(
    model: Model, scene: Scene, taken: Taken, device: torch.device, random: np.random.Generator
) -> Candidates:
    """Look at further windows until enough of their pixels are valid and unlabelled, or none is left."""
    task = TileClassifier(model, scene.grid, ("map", "proba"), tallies=False)
    model.estimator._complete()
    halo = max(task.halo, RADIUS)
    share = _CANDIDATES / min(scene.grid.extent.pixels, _PIXELS)
    found = []
    open_pixels = 0
    has_valid = False
    for tiles in batches(scene, _PIXELS, largest_side(scene, task.pixel_bytes), halo, random):
        with read_windows(scene, tiles, halo, device) as parts:
            for tile, pixels in zip(tiles, parts, strict=True):
                valid = to_numpy(pixels.valid[tile.within(tile.grown(halo))])
                has_valid |= bool(valid.any())
                rows, cols = np.nonzero(valid & ~taken.near(tile))
                open_pixels += len(rows)
                if len(rows):
                    count = min(len(rows), max(math.ceil(share * len(rows)), _LEAST_CANDIDATES))
                    drawn = random.choice(len(rows), count, replace=False)
                    found.append(_judged(task, tile, halo, pixels, rows[drawn], cols[drawn]))
        if open_pixels >= _PIXELS // 4:
            break
    if not has_valid:
        raise TorchrsError(NO_VALID_PIXELS)
    if not any(len(part.rows) for part in found):
        raise TorchrsError("No place is left to suggest: every pixel that the model maps is labelled, or near a label.")
    return Candidates(*map(np.concatenate, zip(*found, strict=True)))


def _judged(
    task: TileClassifier, tile: Tile, halo: int, pixels: Pixels, rows: np.ndarray, cols: np.ndarray
) -> Candidates:
    """Some valid pixels of a tile, less those that the model rejects."""
    model = task.model
    given = pixels.part(tile.grown(task.halo).within(tile.grown(halo)))
    layers = task.compute(tile, given.values, given.valid).layers
    shares = around(layers["proba"], rows, cols, 1)
    values = to_numpy(pixels.values)[:, rows + halo, cols + halo]
    # Each pixel is counted as a set of its own, which gives (places, bands) of 0 or 1.
    outside = model.bands.count_outside(values.T[None])
    found = Candidates(
        rows + tile.row,
        cols + tile.col,
        to_numpy(layers["map"][0])[rows, cols],
        to_numpy(layers["proba"])[:, rows, cols].max(0),
        to_numpy(_doubt(shares).nanmean(1)),
        outside.max(1),
        describe(model.bands, pixels.values, pixels.valid, rows + halo, cols + halo),
    )
    return found.select(found.codes != model.nodata)


def _doubt(shares: Tensor) -> Tensor:
    """1 less the lead of the highest of (classes, ...) probabilities over the next."""
    first, second = torch.cat([shares, torch.zeros_like(shares[:1])]).topk(2, 0).values
    return 1 - (first - second)
