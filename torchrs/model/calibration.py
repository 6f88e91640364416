"""Probabilities that are right as often as they say, before and after smoothing."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from torch import Tensor

from torchrs.core.estimator import favour_winners
from torchrs.model.blending import Weight, evidence, fit_weights, normalised


class _Priors(NamedTuple):
    sharpness: Weight
    support: Weight
    discount: float  # of the fitted weights


_WITH_EDGES = _Priors(Weight(1.0, 0.5, least=0.05), Weight(1.0, 2.0), 1.0)
# Labels that were drawn inside regions are few, and easier than the rest of the scene.
_DRAWN = _Priors(Weight(0.8, 0.2, least=0.05), Weight(0.7, 0.3), 0.86)
# For a smoother that was not validated. Errors come in patches on real scenes, so its agreement proves little.
_UNTRIED_SUPPORT = 0.7


@dataclass(frozen=True)
class Calibration:
    """The probabilities are the softmax of: sharpness log(p) + support smoothed + offsets.

    The class that the map has stays the most probable.
    """

    sharpness: float = 1.0
    smoothed_sharpness: float = 1.0
    support: float = _UNTRIED_SUPPORT
    offsets: tuple[float, ...] = ()  # for each class, or for none

    @classmethod
    def fit(
        cls, shares: Tensor, smoothed: Tensor | None, offsets: Tensor, truth: np.ndarray, importance: np.ndarray,
        shows_edges: bool,
    ) -> "Calibration":  # fmt: skip
        """From (classes, samples) held-out probabilities. The (classes,) offsets are given, and are not fitted."""
        priors = _WITH_EDGES if shows_edges else _DRAWN
        terms = [offsets[:, None].expand_as(shares), evidence(shares)]
        weights = [Weight(1, 1, least=1, most=1), priors.sharpness]
        _, sharpness = fit_weights(terms, weights, truth, importance)
        smoothed_sharpness = sharpness
        support = _UNTRIED_SUPPORT
        if smoothed is not None:
            _, smoothed_sharpness, support = fit_weights(
                [*terms, smoothed], [*weights, priors.support], truth, importance
            )
        discounted = [priors.discount * weight for weight in (sharpness, smoothed_sharpness, support)]
        return cls(discounted[0], discounted[1], discounted[2], tuple(offsets.tolist()))

    def apply(self, shares: Tensor, smoothed: Tensor | None, winners: Tensor) -> Tensor:
        """(classes, ...) from probabilities of that shape and the (...) winners, of which -1 is none."""
        scores = evidence(shares).mul_(self.sharpness if smoothed is None else self.smoothed_sharpness)
        if smoothed is not None:
            scores += self.support * smoothed
        table = scores.flatten(1)
        if self.offsets:
            table += table.new_tensor(self.offsets)[:, None]
        return favour_winners(normalised(table).T, winners.flatten().clamp(min=0)).T.reshape(shares.shape)
