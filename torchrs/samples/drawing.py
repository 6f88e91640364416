"""Drawing training pixels from a scene, in one pass over the blocks that its labels touch."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from torchrs.core.errors import TorchrsError, check_number, refuse_unused
from torchrs.core.seeds import check_seed
from torchrs.core.threads import busy
from torchrs.raster.datasets import own_files
from torchrs.raster.grid import Tile
from torchrs.raster.labels.opening import open_labels
from torchrs.raster.labels.pixels import Labelled, Labels, ScatteredLabels
from torchrs.raster.legend import LegendSource, read_legend
from torchrs.raster.objects import Data
from torchrs.raster.scenes.scene import NO_VALID_PIXELS, Pixels, Scene
from torchrs.samples.borders import Borders
from torchrs.samples.crops import Crops
from torchrs.samples.groups import groups_of
from torchrs.samples.reservoir import Reservoir
from torchrs.samples.samples import Census, Part, Samples
from torchrs.samples.wild import find_wild, report_wild
from torchrs.samples.windows import SceneBlocks, read_pixels_under
from torchrs.tiles.dead_bands import without_dead_bands

log = logging.getLogger("torchrs")
PER_CLASS = 1000
_MIXED = "mixed pixels on the borders of polygons"


@dataclass(frozen=True)
class LabelOptions:
    """Which labels to draw from, and how to read them. Creating it refuses options without labels."""

    labels: Data = None
    field: str | None = None
    layer: str | None = None
    legend: LegendSource = None
    per_class: int | None = None

    def __post_init__(self) -> None:
        if self.labels is None:
            options = {"field": self.field, "layer": self.layer, "legend": self.legend, "per_class": self.per_class}
            refuse_unused("without labels", **options)
        if self.per_class is not None:
            check_number("per_class", self.per_class, 1, whole=True)

    @property
    def files(self) -> tuple[str, ...]:
        return (*own_files(self.labels), *own_files(self.legend))


def draw_labelled(scene: Scene, options: LabelOptions, seed: int, halo: int = 0, is_alone: bool = True) -> Samples:
    """Valid pixels of each class, spread evenly across its polygons, with what lies within `halo` of them.

    Unless the scene `is_alone`, another may supply a class that it lacks.
    """
    given = read_legend(options.legend)
    labels = open_labels(options.labels, scene.grid, options.field, options.layer, given)
    dropped_unread = labels.dropped.copy()

    def draw(source: Scene) -> Samples:
        # Reading the labels again would count what they drop again.
        labels.dropped = dropped_unread.copy()
        return _draw(source, labels, options.per_class or PER_CLASS, seed, halo)

    samples = _screened(scene, draw)
    on_nodata = samples.census.invalid
    labels.dropped["labelled pixels that are nodata in the scene"] = on_nodata.total()
    # Nearly all polygons have such pixels, so they are no cause for a warning.
    if mixed := labels.dropped.pop(_MIXED):
        log.info(f"Left out of training, {_MIXED}: {mixed:,} of {samples.census.pixels.total():,}")
    labels.report_dropped()
    if not len(samples.X):
        cause = (
            "are all nodata in at least one band" if on_nodata else f"cover no pixel of it ({scene.grid.describe()})"
        )
        raise TorchrsError(f"Nothing to learn from: in this scene the labels of {labels} {cause}.")
    if clash := labels.legend.contradiction(given):
        raise TorchrsError(f"The names in {labels} contradict the legend or the other labels: {clash}.")
    names = labels.legend.updated(given)
    codes = samples.counts()
    for code in sorted({*on_nodata, *labels.legend.codes} - codes.keys()):
        cause = "all its pixels are nodata" if code in on_nodata else "it has no pixel of its own in the scene"
        effect = "will not be in the map" if is_alone else "gets no samples from this scene"
        log.warning(f"Class {names.title(code)} {effect}: {cause}.")
    return replace(samples, legend=names.only(codes), files=scene.files + options.files, labels=(str(labels),))


def draw_unlabelled(scene: Scene, count: int, code: int, seed: int, halo: int = 0) -> Samples:
    """Up to `count` valid pixels from all over a scene, under one code."""
    check_number("The number of samples", count, 1, whole=True)
    check_seed(seed)

    def draw(source: Scene) -> Samples:
        # Only a scene that is mostly nodata needs the second, denser try.
        for surplus in (2, 100):
            samples = _draw(source, ScatteredLabels(scene.grid, surplus * count, code, seed), count, seed, halo)
            if len(samples.X) == count or not samples.census.invalid:
                break
        return samples

    samples = _screened(scene, draw)
    if not len(samples.X):
        raise TorchrsError(NO_VALID_PIXELS)
    return samples


def _screened(scene: Scene, draw: Callable[[Scene], Samples]) -> Samples:
    """Samples without the scene's dead bands, and without wild pixels."""
    samples = draw(scene)
    if suspects := _suspect_bands(samples):
        living = without_dead_bands(scene, suspects)
        if living is not scene:
            samples = replace(draw(living), lost_bands=True)
    wild = find_wild(samples.pixels, samples.X)
    if not wild.any():
        return samples
    report_wild(samples.scene, samples.pixels, samples.X, wild)
    tame = np.flatnonzero(~wild.any(1))
    kept = samples.pixels.select(tame)
    part = samples.parts[0]._replace(size=kept.size)
    return replace(samples, pixels=kept, X=samples.X[tame], groups=samples.groups[tame], parts=(part,))


def _suspect_bands(samples: Samples) -> list[int]:
    """The numbers of the bands that may be dead, going by the samples. Only they are looked at across the scene."""
    scene = samples.scene
    if not len(samples.X):
        return list(scene.chosen) if samples.census.invalid else []
    if scene.selected:
        return []
    is_constant = samples.X.min(0) == samples.X.max(0)
    return [scene.chosen[at] for at in np.flatnonzero(is_constant)]


def _draw(scene: Scene, labels: Labels, cap: int, seed: int, halo: int) -> Samples:
    check_seed(seed)
    reservoir = Reservoir(cap, np.random.default_rng(seed), len(scene.bands))
    census = Census(features=labels.features)
    borders = Borders(labels)
    blocks = SceneBlocks(scene)
    crops = Crops(halo, blocks.side)
    with read_pixels_under(labels, blocks, halo, "Sampling") as parts:
        for part, window, pixels in parts:
            with busy():
                usable = part.pick(pixels.valid, window)
                census.add(part, usable)
                valid = part.select(usable)
                grades = borders.grade(valid)
                # A polygon that began in an earlier tile may have better pixels in this one.
                reservoir.keep(borders.passes(reservoir.pixels, reservoir.grades))
                passing = borders.passes(valid, grades)
                arrivals = reservoir.offer(valid.select(passing), partial(_spectra, pixels, window), grades[passing])
                if halo:
                    crops.add(arrivals, window, pixels)
                    crops.trim(reservoir.pixels)
    labels.dropped[_MIXED] = borders.left_out
    kept = reservoir.pixels
    if halo:
        crops.trim(kept, now=True)
    return Samples(
        kept, reservoir.values, labels.legend, groups_of(kept), census, (Part(scene, kept.size, crops),), scene.files
    )


def _spectra(pixels: Pixels, window: Tile, at: Labelled) -> np.ndarray:
    return at.pick(pixels.values, window).T
