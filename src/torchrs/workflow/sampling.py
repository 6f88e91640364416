"""Drawing training pixels from a scene, as a stream."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import torch

from torchrs.core.errors import TorchrsError, check_number
from torchrs.core.files import PathLike
from torchrs.core.limits import MAX_CLASSES
from torchrs.filters.base import BLOCK, Chip
from torchrs.raster.labels import Labelled, open_labels, scattered
from torchrs.raster.legend import Legend, LegendSource, read_legend
from torchrs.raster.scene import Scene, Source, open_scene

log = logging.getLogger("torchrs")
PER_CLASS = 1000
_CHIP = 128


@dataclass(frozen=True)
class Samples:
    """Valid pixels of a scene with their classes. `X`, `y` and `groups` suit any scikit-learn estimator."""

    scene: Scene
    pixels: Labelled
    X: np.ndarray  # (samples, bands) float32
    legend: Legend
    groups: np.ndarray  # (samples,) what validation holds out together: a polygon, or else a block of pixels
    # Where each scene's samples end, if `scene` is only the first of several.
    parts: tuple[tuple[Scene, int], ...] = ()

    @property
    def y(self) -> np.ndarray:
        """(samples,) class codes."""
        return self.pixels.codes

    def counts(self) -> dict[int, int]:
        codes, counts = np.unique(self.y, return_counts=True)
        return dict(zip(codes.tolist(), counts.tolist(), strict=True))

    def joined(self, other: "Samples") -> "Samples":
        """With the samples of `other` appended. Groups of the same number are one group."""
        mine, theirs = (samples.parts or ((samples.scene, len(samples.X)),) for samples in (self, other))
        return Samples(
            self.scene,
            Labelled.join(self.pixels, other.pixels),
            np.concatenate([self.X, other.X]),
            other.legend.updated(self.legend),
            np.concatenate([self.groups, other.groups]),
            (*mine, *((scene, len(self.X) + end) for scene, end in theirs)),
        )

    def chips(self, halo: int) -> list[Chip]:
        """Crops of the scene around the samples, for feature steps that look `halo` pixels around."""
        numbers = torch.arange(len(self.X))
        if halo == 0:
            image = torch.from_numpy(self.X).T[:, None]
            return [Chip(image, torch.ones_like(image[0], dtype=torch.bool), numbers * 0, numbers, numbers)]
        chips, start = [], 0
        for scene, end in self.parts or ((self.scene, len(self.X)),):
            with scene.reader() as read:
                for members in self.pixels.select(np.arange(start, end)).by_tile(_CHIP):
                    part = self.pixels.select(start + members)
                    tile = scene.grid.clip(part.extent.grown(halo))
                    fields = *read(tile), part.rows - tile.row, part.cols - tile.col, start + members
                    chips.append(Chip(*map(torch.from_numpy, fields)))
            start = end
        return chips


def _groups(pixels: Labelled) -> np.ndarray:
    side = max(pixels.extent[2:])
    block = max(side // 32, min(BLOCK, side // 4), 1)
    return np.where(pixels.polygons >= 0, pixels.polygons, -1 - (pixels.rows // block << 20) - pixels.cols // block)


def sample(
    scene: Source,
    labels: PathLike,
    field: str | None = None,
    *,
    layer: str | None = None,
    legend: LegendSource = None,
    per_class: int = PER_CLASS,
    seed: int = 0,
) -> Samples:
    """Draw up to `per_class` valid pixels of each class, spread evenly across its polygons.

    Args:
        labels: polygons, points or a raster of class codes, in any CRS.
        field, layer: where a vector file holds the classes.
        legend: names and colours: {code: name}, or a CSV file.
    """
    check_number("per_class", per_class, 1, whole=True)
    scene, given = open_scene(scene), read_legend(legend)
    source = open_labels(labels, scene.grid, field, layer, given)
    pixels, X, seen, invalid = _draw(scene, source, per_class, seed)
    source.dropped["labelled pixels that are nodata in the scene"] = invalid
    source.report_dropped()
    if not len(X):
        cause = "are all nodata in at least one band" if invalid else f"cover no pixel of it ({scene.grid.describe()})"
        raise TorchrsError(f"Nothing to learn from: in this scene the labels of {labels} {cause}.")
    names, codes = source.legend.updated(given), np.unique(pixels.codes).tolist()
    for code in sorted((seen | set(source.legend.codes)) - set(codes)):
        cause = "all its pixels are nodata" if code in seen else "it has no pixel of its own in the scene"
        log.warning(f"Class {names.title(code)} will not be in the map: {cause}.")
    return Samples(scene, pixels, X, names.only(codes), _groups(pixels))


def sample_unlabelled(scene: Scene, count: int, code: int, seed: int) -> Samples:
    """Up to `count` valid pixels from all over a scene, under one code."""
    check_number("The number of samples", count, 1, whole=True)
    for surplus in (2, 100):
        pixels, X, _, invalid = _draw(scene, scattered(scene.grid, surplus * count, code, seed), count, seed)
        if len(X) == count or not invalid:
            break
    if not len(X):
        raise TorchrsError("The scene has no valid pixels: everywhere, at least one band is nodata.")
    return Samples(scene, pixels, X, Legend.of({code: ""}), _groups(pixels))


def _draw(scene: Scene, stream: Iterable[Labelled], cap: int, seed: int) -> tuple[Labelled, np.ndarray, set[int], int]:
    """The kept pixels and their values, every code seen, and how many pixels were nodata."""
    check_number("seed", seed, 0, 2**32 - 1, whole=True)
    random, seen, invalid = np.random.default_rng(seed), set(), 0
    kept, X, keys = Labelled(*np.empty((4, 0), np.int64)), np.empty((0, len(scene.bands)), np.float32), np.empty(0)
    with scene.reader() as read:
        for part in stream:
            seen |= set(np.unique(part.codes).tolist())
            if len(seen) > MAX_CLASSES:
                raise TorchrsError(
                    f"The labels have over {MAX_CLASSES} classes, which is the limit. Are they an image?"
                )
            tile = part.extent
            values, valid = read(tile)
            usable = valid[part.rows - tile.row, part.cols - tile.col]
            part, invalid = part.select(usable), invalid + int((~usable).sum())
            new_keys = random.random(len(part.rows))
            best = _spread(part, new_keys, cap)
            part = part.select(best)
            kept, keys = Labelled.join(kept, part), np.concatenate([keys, new_keys[best]])
            X = np.concatenate([X, values[:, part.rows - tile.row, part.cols - tile.col].T])
            best = _spread(kept, keys, cap)
            kept, X, keys = kept.select(best), X[best], keys[best]
    return kept, X, seen, invalid


def _spread(pixels: Labelled, keys: np.ndarray, cap: int) -> np.ndarray:
    """Which pixels stay: in each class, every polygon's lowest key, then every polygon's second, and so on.

    A pixel that loses here would lose among any more pixels too, so a stream can be cut down as it comes.
    """
    turns = _ranks(pixels.polygons + (pixels.codes << 32), keys) + keys
    return np.flatnonzero(_ranks(pixels.codes, turns) < cap)


def _ranks(groups: np.ndarray, keys: np.ndarray) -> np.ndarray:
    order = np.lexsort([keys, groups])
    ranks = np.empty(len(order), np.int64)
    ranks[order] = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
    return ranks
