"""What a model remembers of its training scene, to recognise a scene that does not fit."""

import logging
from dataclasses import dataclass, replace

import numpy as np

from torchrs.core.errors import TorchrsError
from torchrs.raster.scenes.bands import Band, matching_positions
from torchrs.raster.scenes.scene import Scene
from torchrs.samples.samples import Samples

log = logging.getLogger("torchrs")
# A scene is pointed out if in some band this share of it is outside the training range, or its mean has moved by so
# many standard deviations.
_OUTSIDE = 0.25
_SHIFT = 1.0
# And if this share of a band is 0.
_ZEROS = 0.005


@dataclass(frozen=True)
class TrainingBands:
    names: tuple[str, ...]  # of the bands in use; "" where unknown
    chosen: tuple[int, ...]  # their numbers among the files' bands
    available: int  # how many bands the files had
    scaled: bool | None  # whether the scale and offset were applied; None if there were none
    low: np.ndarray  # (bands,) range, mean and standard deviation of the training pixels
    high: np.ndarray
    mean: np.ndarray
    deviation: np.ndarray
    roles: tuple[str, ...]  # "" where unknown
    days: tuple[float, ...]  # of a time series; otherwise none

    @classmethod
    def of(cls, scene: Scene, X: np.ndarray) -> "TrainingBands":
        is_applied = scene.scaled is None or scene.scaled
        scaled = is_applied if scene.declares_scale else None
        names = tuple(band.name for band in scene.bands)
        roles = tuple(band.role for band in scene.bands)
        mean = X.mean(0, np.float64)
        deviation = X.std(0, np.float64)
        return cls(
            names, scene.chosen, len(scene.stack), scaled, X.min(0), X.max(0), mean, deviation, roles, scene.days
        )

    @classmethod
    def of_samples(cls, samples: Samples, weights: np.ndarray | None) -> "TrainingBands":
        """`weights` say how much of the scene each sample stands for, which makes their mean nearer to the scene's."""
        mean = np.average(samples.X.astype(np.float64), 0, weights)
        return replace(cls.of(samples.scene, samples.X), mean=mean)

    @property
    def titles(self) -> list[str]:
        return [name or f"band {number}" for name, number in zip(self.names, self.chosen, strict=True)]

    def match(self, scene: Scene) -> Scene:
        """The scene as the model must read it, or an error if its bands are not the model's."""
        if self.days:
            scene = scene.on_days(self.days)
        numbers = None if scene.any_names else self._by_name_or_role(scene)
        scene = self._by_position(scene) if numbers is None else scene.select(numbers)
        if scene.scaled is None and self.scaled is None and scene.declares_scale:
            raise TorchrsError(
                "This scene declares a scale or an offset, and the training scene had none. Give --scale if the"
                " training values were already converted, or --no-scale if they were raw numbers like these."
            )
        return replace(scene, scaled=self.scaled if scene.scaled is None else scene.scaled)

    @property
    def _listing(self) -> str:
        listing = ", ".join(name or "unnamed" for name in self.names[:12])
        return f"{listing}, ..." if len(self.names) > 12 else listing

    def _by_name_or_role(self, scene: Scene) -> list[int] | None:
        """The numbers of the model's bands in a scene; None if neither names nor roles tell them all."""
        numbers = scene.chosen if scene.selected else range(1, len(scene.stack) + 1)
        offered = [scene.stack[number - 1] for number in numbers]
        if scene.selected and len(offered) != len(self.names):
            return None
        if tuple(band.name for band in scene.bands) == self.names and not self._role_clash(scene.bands):
            return None
        found = [matching_positions(offered, name, role) for name, role in zip(self.names, self.roles, strict=True)]
        missing = [title for title, places in zip(self.titles, found, strict=True) if not places]
        if all(self.names) and all(band.name for band in offered) and 0 < len(missing) < len(found):
            raise TorchrsError(
                f"The model needs {len(self.names)} bands ({self._listing}), but the scene lacks"
                f" {', '.join(missing[:12])}. If they have other names, give them in that order with --any-names."
            )
        places = [candidates[0] for candidates in found if len(candidates) == 1]
        return [numbers[place] for place in places] if len(set(places)) == len(self.names) else None

    def _role_clash(self, bands: list[Band]) -> bool:
        return any(role and band.role and role != band.role for role, band in zip(self.roles, bands, strict=True))

    def _by_position(self, scene: Scene) -> Scene:
        """The scene's bands as they come, or with the choice that training made among as many."""
        is_alike = tuple(band.name for band in scene.bands) == self.names and all(self.names)
        if not scene.selected and len(scene.stack) == self.available and not is_alike:
            scene = scene.select(self.chosen)
        if len(scene.bands) != len(self.names):
            raise TorchrsError(
                f"The model needs {len(self.names)} bands ({self._listing}), but the scene has {len(scene.bands)}. Give"
                " the same bands in the same order; --bidx picks them."
            )
        if not scene.any_names:
            self._check_names(scene)
        return scene.select(scene.chosen)

    def _check_names(self, scene: Scene) -> None:
        """Names that all differ may be another convention. Any other difference is a wrong band or a wrong order."""
        remedy = f"Give the model's bands in its order ({self._listing}). If only the names differ, add --any-names."
        names = [band.name for band in scene.bands]
        pairs = enumerate(zip(names, self.names, strict=True), 1)
        changes = [(number, new, old) for number, (new, old) in pairs if new and old and new != old]
        if changes:
            number, new, old = changes[0]
            if any(name in self.names for name in names if name):
                raise TorchrsError(f"Band {number} is {new} here, but was {old} in training. {remedy}")
            log.warning(f"The bands are named differently than in training: band {number} is {new}, and was {old}.")
        elif not all([*names, *self.names]) and len(scene.stack) == self.available and scene.chosen != self.chosen:
            raise TorchrsError(f"Bands {scene.chosen} are chosen, but training used {self.chosen}. {remedy}")

    def count_outside(self, pixels: np.ndarray) -> np.ndarray:
        """(bands,) how many of (pixels, bands) lie well outside the training range."""
        margin = 0.1 * (self.high - self.low)
        return ((pixels < self.low - margin) | (pixels > self.high + margin)).sum(0)

    def warn_of_zeros(self, shares: np.ndarray, bands: list[Band], names: list[str]) -> None:
        """Point out bands that are often exactly 0, as training never was. In 8 bits that is only a deep shadow."""
        is_deep = np.array([band.dtype != "uint8" for band in bands])
        suspects = np.flatnonzero((shares > _ZEROS) & (self.low > 0) & is_deep)
        if len(suspects):
            listing = " and ".join(names[at] for at in suspects[:12])
            log.warning(
                f"About {shares[suspects].max():.0%} of the pixels are 0 in {listing}. If that is fill, their"
                " classes are wrong: give --nodata 0."
            )

    def sum_scores(self, pixels: np.ndarray) -> np.ndarray:
        """(bands,) the sum of the z-scores of (pixels, bands), each held within 10."""
        deviation = np.where(self.deviation > 0, self.deviation, np.inf)
        scores = (pixels - self.mean) / deviation
        return scores.clip(-10, 10).sum(0)

    @staticmethod
    def is_shifted(scores: np.ndarray) -> bool:
        """Whether a scene's (bands,) mean z-scores are far from those of the training data."""
        return bool(np.abs(scores).max() > _SHIFT)

    @classmethod
    def warn_of_drift(cls, shares: np.ndarray, scores: np.ndarray, names: list[str]) -> None:
        """Point out a scene that is far from the training data, by each band's share outside and mean z-score."""
        shifts = np.abs(scores)
        if shares.max() > _OUTSIDE:
            sign = f"{shares.max():.0%} of the pixels lie outside the training data's range in {names[shares.argmax()]}"
        elif cls.is_shifted(scores):
            sign = f"The mean of {names[shifts.argmax()]} is {shifts.max():.1f} standard deviations from training's"
        else:
            return
        log.warning(
            f"{sign}, so the map may be unreliable. Look for clouds, unlabelled cover, another season or other units."
        )
