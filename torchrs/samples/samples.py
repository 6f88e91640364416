"""Training pixels with their classes, from one scene or several."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import torch

from torchrs.core.errors import TorchrsError
from torchrs.core.limits import MAX_CLASSES
from torchrs.filters.chips import Chip
from torchrs.raster.labels.pixels import Labelled, Labels
from torchrs.raster.legend import Legend
from torchrs.raster.scenes.scene import Scene
from torchrs.samples.crops import Crops
from torchrs.samples.groups import Source, common_places, joint_groups


@dataclass
class Census:
    """What the labels hold before the cap: each class's valid pixels and polygons, and its pixels on nodata."""

    pixels: Counter[int] = field(default_factory=Counter)
    polygons: defaultdict[int, set[int]] = field(default_factory=lambda: defaultdict(set))
    invalid: Counter[int] = field(default_factory=Counter)
    features: np.ndarray = field(default_factory=lambda: Labels.features)

    def add(self, part: Labelled, usable: np.ndarray) -> None:
        self.pixels.update(_counts(part.codes[usable]))
        self.invalid.update(_counts(part.codes[~usable]))
        drawn = part.select(usable & (part.polygons >= 0))
        _, examples = np.unique(drawn.polygons, return_index=True)
        for at in examples:
            self.polygons[int(drawn.codes[at])].add(int(drawn.polygons[at]))
        if len(self.pixels | self.invalid) > MAX_CLASSES:
            raise TorchrsError(f"The labels have over {MAX_CLASSES} classes, which is the limit. Are they an image?")


def _counts(codes: np.ndarray) -> dict[int, int]:
    found, counts = np.unique(codes, return_counts=True)
    return dict(zip(found.tolist(), counts.tolist(), strict=True))


class Part(NamedTuple):
    """The samples that come from one scene."""

    scene: Scene
    size: int
    crops: Crops  # of the halo that they were drawn with


def _sources(parts: tuple[Part, ...]) -> list[Source]:
    ends = np.cumsum([part.size for part in parts]).tolist()
    # A picture is known by its files, and one in memory by its scene.
    pictures = [part.scene.files or id(part.scene) for part in parts]
    originals = [pictures.index(picture) for picture in pictures]
    return [Source(part.scene.grid, end, original) for part, end, original in zip(parts, ends, originals, strict=True)]


@dataclass(frozen=True)
class Samples:
    """Valid pixels of a scene with their classes. `X`, `y` and `groups` suit any scikit-learn estimator."""

    pixels: Labelled
    X: np.ndarray  # (samples, bands) float32
    legend: Legend
    groups: np.ndarray  # (samples,) what validation holds out together: a polygon, or else a block of pixels
    census: Census  # of the first scene, but for its pixels, which are those of all
    parts: tuple[Part, ...]
    files: tuple[str, ...]  # everything on disk that they were drawn from
    lost_bands: bool = False  # whether `scene` lacks dead bands of the scene that was given
    labels: tuple[str, ...] = ()  # what messages call the labels of each scene

    @property
    def scene(self) -> Scene:
        """The first scene."""
        return self.parts[0].scene

    @property
    def y(self) -> np.ndarray:
        """(samples,) class codes."""
        return self.pixels.codes

    @property
    def scene_numbers(self) -> np.ndarray:
        """(samples,) the position of each one's scene among the parts."""
        return np.repeat(np.arange(len(self.parts)), [part.size for part in self.parts])

    @property
    def scene_shapes(self) -> np.ndarray:
        """(scenes, 2) rows and columns."""
        return np.array([part.scene.grid.extent.shape for part in self.parts])

    def places(self) -> np.ndarray:
        """(samples, 2) rows and columns, on one grid for all the scenes."""
        return np.column_stack(common_places(self.pixels, _sources(self.parts)))

    def counts(self) -> dict[int, int]:
        return _counts(self.y)

    def joined(self, other: "Samples") -> "Samples":
        """With the samples of `other` appended. What lies on the same ground shares a group, or dates would leak."""
        if self.X.shape[1] != other.X.shape[1] or (other.lost_bands and other.scene.chosen != self.scene.chosen):
            raise TorchrsError("The scenes do not have data in the same bands. Choose those that all have with --bidx.")
        pixels = Labelled.join(self.pixels, other.pixels)
        parts = self.parts + other.parts
        groups = joint_groups(pixels, _sources(parts))
        census = replace(self.census, pixels=self.census.pixels + other.census.pixels)
        X = np.concatenate([self.X, other.X])
        legend = other.legend.updated(self.legend)
        files = self.files + other.files
        return Samples(pixels, X, legend, groups, census, parts, files, self.lost_bands, self.labels + other.labels)

    def chips(self, halo: int) -> list[Chip]:
        """Crops of the scenes around the samples, for feature steps that look `halo` pixels around."""
        if halo == 0:
            image = torch.from_numpy(self.X).T[:, None]
            numbers = torch.arange(len(self.X), device="cpu")
            return [
                Chip(image, torch.ones_like(image[0], dtype=torch.bool), torch.zeros_like(numbers), numbers, numbers)
            ]
        chips: list[Chip] = []
        start = 0
        for scene, size, crops in self.parts:
            pixels = self.pixels.select(np.arange(start, start + size))
            if crops.halo < halo:
                crops = Crops.read(scene, pixels, halo)
            chips += crops.chips(pixels, start)
            start += size
        return chips

    def require_two_classes(self) -> None:
        if len(self.legend.codes) < 2:
            raise TorchrsError(
                f"The labels have only one class here, {self.legend.title(self.legend.codes[0])}. Label a second"
                " one, or map a single class with --method pu-bagging."
            )
