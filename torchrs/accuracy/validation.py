"""A model's accuracy on samples that it was not trained on."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from torchrs.accuracy.confusion import Accuracy


@dataclass(frozen=True)
class Validation(Accuracy):
    """Its figures weigh each class by its share of all the labelled pixels, and not of the samples.

    Attributes:
        weights: (classes,) how many labelled pixels a held-out sample stands for.
        interval: the 95% interval of the overall accuracy.
        groups: how many polygons, blocks or single pixels were held out.
        gap: the least distance in pixels between those and the training samples.
        scenes: with several scenes, each one's accuracy under models of the others; None where it has no test.
        shows_edges: False if the labels were drawn inside regions, so that no test lies where classes meet.
    """

    weights: np.ndarray
    interval: tuple[float, float] | None = None
    groups: int | None = None
    gap: int | None = None
    scenes: tuple[float | None, ...] = ()
    shows_edges: bool | None = None

    @property
    def weighted(self) -> np.ndarray:
        return self.matrix * self.weights[:, None]

    def summary(self) -> dict[str, Any]:
        summary = super().summary()
        for row, weight in zip(summary["classes"], self.weights.tolist(), strict=True):
            row["weight"] = weight
        return summary | {
            "overall_accuracy_interval": self.interval and list(self.interval),
            "groups": self.groups,
            "gap": self.gap,
            "shows_edges": self.shows_edges,
            "scenes": [{"scene": number, "overall_accuracy": value} for number, value in enumerate(self.scenes, 1)],
        }
