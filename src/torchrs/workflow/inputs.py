"""What a model remembers of its training scene, to recognise a scene that does not fit."""

import logging
from dataclasses import dataclass, replace

import numpy as np

from torchrs.core.errors import TorchrsError
from torchrs.raster.scene import Scene

log = logging.getLogger("torchrs")


@dataclass(frozen=True)
class Inputs:
    names: tuple[str, ...]  # of the bands in use; "" where unknown
    chosen: tuple[int, ...]  # their numbers among the files' bands
    available: int  # how many bands the files had
    scaled: bool  # whether a scale or an offset was applied
    low: np.ndarray  # (bands,) range, mean and standard deviation of the training pixels
    high: np.ndarray
    mean: np.ndarray
    deviation: np.ndarray

    @classmethod
    def of(cls, scene: Scene, X: np.ndarray) -> "Inputs":
        scaled = scene.scaled and any((band.scale, band.offset) != (1, 0) for band in scene.bands)
        statistics = X.min(0), X.max(0), X.mean(0, np.float64), X.std(0, np.float64)
        return cls(tuple(band.name for band in scene.bands), scene.chosen, len(scene.stack), scaled, *statistics)

    @property
    def titles(self) -> list[str]:
        return [name or f"band {number}" for name, number in zip(self.names, self.chosen, strict=True)]

    def match(self, scene: Scene) -> Scene:
        """The scene as the model must read it, or an error if its bands are not the model's."""
        if not scene.selected and len(scene.stack) == self.available:
            scene = scene.select(self.chosen)
        names = [band.name for band in scene.bands]
        expected = ", ".join(name or "unnamed" for name in self.names[:12]) + ", ..." * (len(self.names) > 12)
        if len(names) != len(self.names):
            raise TorchrsError(
                f"The model needs {len(self.names)} bands ({expected}), but the scene has {len(names)}. Give the"
                " same bands in the same order; --bidx picks them."
            )
        for at, name in enumerate(names):
            if name and name != self.names[at] and name in self.names:
                raise TorchrsError(
                    f"Band {name} is number {at + 1} here, but was number {self.names.index(name) + 1} in training."
                    f" Give the bands in the model's order: {expected}."
                )
        if renamed := [
            f"{new} for {old}" for new, old in zip(names, self.names, strict=True) if new != old and new and old
        ]:
            log.warning(f"Bands are named differently than in training: {', '.join(renamed[:12])}. Are they the same?")
        return replace(scene, scaled=self.scaled)

    def strays(self, pixels: np.ndarray) -> np.ndarray:
        """How many of (pixels, bands) lie well outside the training range, for each band."""
        margin = 0.1 * (self.high - self.low)
        return ((pixels < self.low - margin) | (pixels > self.high + margin)).sum(0)

    def warn_of_drift(self, shares: np.ndarray, names: list[str]) -> None:
        if far := [name for name, share in zip(names, shares, strict=True) if share > 0.5]:
            log.warning(
                f"Most pixels lie outside the training data's range in {len(far)} band(s): {', '.join(far[:12])}. The"
                " map is unreliable. Check that the scene has the same units, scale and offset as the training scene."
            )
