"""Accuracy and areas, with intervals, from a stratified random sample (Olofsson et al., 2014)."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from torchrs.accuracy.areas import area_unit, measure_map
from torchrs.accuracy.confusion import Accuracy, finite, ratio
from torchrs.accuracy.intervals import Interval, area_of_hits, share_of, sum_of
from torchrs.core.errors import TorchrsError
from torchrs.raster.legend import Legend
from torchrs.raster.maps import CodeRaster

_Z = 1.96


@dataclass(frozen=True)
class AdjustedAccuracy(Accuracy):
    """An assessment whose samples were drawn at random within each class of the map.

    The inherited figures weigh every sample alike. The `adjusted` ones weigh each by the area that it stands for.
    """

    mapped: np.ndarray  # (classes,) area of each class in the map
    unit: str
    pixels: np.ndarray | None = None  # (classes,) of each class in the map, if they are known

    def __post_init__(self) -> None:
        is_estimated = (self.mapped > 0) & ~self._is_whole
        for code, needs_points, samples in zip(self.legend.codes, is_estimated, self._points, strict=True):
            if needs_points and samples < 2:
                raise TorchrsError(
                    f"The map's class {self.legend.title(code)} holds {samples} reference point(s), and a stratified"
                    " estimate needs at least 2 in every class. `torchrs stratify` draws such a sample."
                )

    def adjusted(self) -> dict[str, tuple[Any, Any]]:
        """Area, user's and producer's accuracy of each class, and overall accuracy: each with 1.96 standard errors.

        Those margins are too narrow where errors are few. `intervals` gives limits that hold there too.
        """
        samples = self.matrix.sum(0)
        shares = self.matrix / np.maximum(samples, 1)  # of each reference class, within each stratum
        errors = shares * (1 - shares) / np.maximum(samples - 1, 1)
        errors[:, self._is_whole] = 0
        cells = shares * self.mapped
        variances = errors * self.mapped**2
        area = cells.sum(1)
        own = variances.diagonal()
        total = self.mapped.sum()
        producers = ratio(cells.diagonal(), area)
        producers_variance = ratio(own * (1 - producers) ** 2 + producers**2 * (variances.sum(1) - own), area**2)
        estimates = {
            "area": (area, variances.sum(1)),
            "users_accuracy": (self.users, errors.diagonal()),
            "producers_accuracy": (producers, producers_variance),
            "overall_accuracy": (cells.trace() / total, own.sum() / total**2),
        }
        return {name: (value, _Z * np.sqrt(np.abs(variance))) for name, (value, variance) in estimates.items()}

    def intervals(self) -> dict[str, np.ndarray]:
        """The low and high 95% limits of the figures of `adjusted`: (classes, 2), or (2,) for the overall accuracy."""
        is_stratum = self.mapped > 0
        total = self.mapped.sum()
        areas, users, producers = np.full((3, len(self.mapped), 2), np.nan)
        for at, hits in enumerate(self.matrix):
            is_own = np.arange(len(hits)) == at
            found = self._area_of(hits, is_stratum & is_own)
            omitted = self._area_of(hits, is_stratum & ~is_own)
            area = sum_of(found, omitted)
            areas[at] = area.limits
            if is_stratum[at]:
                users[at] = found.limits / self.mapped[at]
            if area.estimate > 0:
                producers[at] = share_of(found, omitted).limits
        return {
            "area": areas.clip(0, total),
            "users_accuracy": users,
            "producers_accuracy": producers,
            "overall_accuracy": (self._area_of(self.matrix.diagonal(), is_stratum).limits / total).clip(0, 1),
        }

    @property
    def area_interval(self) -> np.ndarray:
        """(classes, 2) the low and high 95% limits of each class's true area."""
        return self.intervals()["area"]

    @property
    def unseen_area_limit(self) -> float:
        """The most that a class may cover, by its 95% interval, when neither the map nor any point shows it."""
        return float(self._area_of(np.zeros(len(self.mapped)), self.mapped > 0).high)

    def _area_of(self, hits: np.ndarray, strata: np.ndarray) -> Interval:
        """The area that (classes,) counts of points stand for, in the strata that a mask marks."""
        whole = strata & self._is_whole
        known = self.mapped[whole] @ (hits[whole] / self._points[whole])
        sampled = strata & ~whole
        estimated = area_of_hits(self.mapped[sampled], hits[sampled], self._points[sampled])
        return Interval(known + estimated.estimate, known + estimated.low, known + estimated.high)

    @cached_property
    def _is_whole(self) -> np.ndarray:
        """(classes,) the strata with a point on every pixel, which have no sampling error."""
        return np.zeros(len(self.mapped), bool) if self.pixels is None else self._points == self.pixels

    @cached_property
    def _points(self) -> np.ndarray:
        """(classes,) the number of points in each stratum."""
        return self.matrix.sum(0)

    def summary(self) -> dict[str, Any]:
        summary = super().summary()
        adjusted = self.adjusted()
        intervals = self.intervals()
        overall, margin = adjusted.pop("overall_accuracy")
        for at, row in enumerate(summary["classes"]):
            row["mapped_area"] = float(self.mapped[at])
            for name, (values, margins) in adjusted.items():
                row |= {f"adjusted_{name}": finite(values[at]), f"adjusted_{name}_margin": finite(margins[at])}
            row["area_interval"] = intervals["area"][at].tolist()
            for name in ("users_accuracy", "producers_accuracy"):
                limits = intervals[name][at]
                row[f"adjusted_{name}_interval"] = None if np.isnan(limits).any() else limits.tolist()
        return summary | {
            "area_unit": self.unit,
            "adjusted_overall_accuracy": overall,
            "adjusted_overall_accuracy_margin": margin,
            "adjusted_overall_accuracy_interval": intervals["overall_accuracy"].tolist(),
            "unseen_area_limit": self.unseen_area_limit,
        }


def adjust(pairs: Counter[tuple[int, int]], legend: Legend, mapped: CodeRaster) -> AdjustedAccuracy:
    """Assess a map with its areas, counted from every pixel. Every class of the legend gets an estimate."""
    pixels, areas = measure_map(mapped)
    whole = Accuracy.of(pairs, legend.only({*legend.codes, *areas}))
    class_areas = np.array([areas[code] for code in whole.legend.codes], float)
    class_pixels = np.array([pixels[code] for code in whole.legend.codes])
    return AdjustedAccuracy(whole.legend, whole.matrix, class_areas, area_unit(mapped.grid), class_pixels)
