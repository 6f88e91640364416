"""Suggesting where to label a scene next."""

import logging
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch

from torchrs.core.arrays import to_numpy
from torchrs.model.model import Model
from torchrs.raster.labels.pixels import Labels
from torchrs.raster.scenes.scene import Scene
from torchrs.suggestions.candidates import find_candidates
from torchrs.suggestions.choosing import Known, choose
from torchrs.suggestions.looks import RADIUS, describe
from torchrs.suggestions.taken import Taken
from torchrs.suggestions.windows import largest_side, read_windows

log = logging.getLogger("torchrs")


class Suggestion(NamedTuple):
    """A pixel to label, with what the model makes of it."""

    row: int
    col: int
    x: float  # of its centre, in the scene's CRS
    y: float
    code: int
    name: str
    confidence: float


def suggest_places(
    model: Model, scene: Scene, labels: Sequence[Labels], count: int, device: torch.device, seed: int
) -> list[Suggestion]:
    """Up to `count` places of a scene that has the model's bands, the most useful first."""
    random = np.random.default_rng(seed)
    taken = Taken(labels, random)
    candidates = find_candidates(model, scene, taken, device, random)
    chosen = choose(candidates, list(_known(model, scene, taken, device)), count, random)
    if len(chosen.rows) < count:
        log.warning(f"Only {len(chosen.rows):,} places were found apart from each other and from any labels.")

    ground = scene.grid.to_ground(np.column_stack([chosen.cols, chosen.rows]) + 0.5)
    names = model.legend.names_by_code
    columns = (chosen.rows, chosen.cols, ground, chosen.codes, chosen.confidences)
    return [
        Suggestion(row, col, x, y, code, names.get(code, ""), confidence)
        for row, col, (x, y), code, confidence in zip(*(column.tolist() for column in columns), strict=True)
    ]


def _known(model: Model, scene: Scene, taken: Taken, device: torch.device) -> Iterator[Known]:
    """The examples of the labels that lie on valid pixels, a window at a time."""
    side = largest_side(scene, 4 * len(scene.bands))
    parts = [part.select(own) for part in taken.examples for own in part.by_tile(side).values()]
    with read_windows(scene, [part.extent for part in parts], RADIUS, device) as windows:
        for part, pixels in zip(parts, windows, strict=True):
            window = part.extent.grown(RADIUS)
            valid = part.select(part.pick(to_numpy(pixels.valid), window))
            if valid.size:
                rows, cols = valid.rows - window.row, valid.cols - window.col
                looks = describe(model.bands, pixels.values, pixels.valid, rows, cols)
                yield Known(looks, np.column_stack([valid.rows, valid.cols]))
