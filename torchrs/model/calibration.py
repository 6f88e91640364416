"""Probabilities that are right as often as they say, before and after smoothing."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from torchrs.core.estimator import favour_winners
from torchrs.model.blending import Weight, evidence, fit_weights, normalised

_SHARPNESS = Weight(1.0, 0.5, least=0.05)
_SUPPORT = Weight(1.0, 2.0)


@dataclass(frozen=True)
class Calibration:
    """The probabilities are the softmax of: sharpness log(p) + support smoothed + offsets.

    The class that the map has stays the most probable.
    """

    sharpness: float = _SHARPNESS.usual
    smoothed_sharpness: float = _SHARPNESS.usual
    support: float = _SUPPORT.usual
    offsets: tuple[float, ...] = ()  # for each class, or for none

    @classmethod
    def fit(
        cls, shares: Tensor, smoothed: Tensor | None, offsets: Tensor, truth: np.ndarray, importance: np.ndarray
    ) -> "Calibration":
        """From (classes, samples) held-out probabilities. The (classes,) offsets are given, and are not fitted."""
        terms = [offsets[:, None].expand_as(shares), evidence(shares)]
        priors = [Weight(1, 1, 1, 1), _SHARPNESS]
        _, sharpness = fit_weights(terms, priors, truth, importance)
        fixed = tuple(offsets.tolist())
        if smoothed is None:
            return cls(sharpness, sharpness, _SUPPORT.usual, fixed)
        _, smoothed_sharpness, support = fit_weights([*terms, smoothed], [*priors, _SUPPORT], truth, importance)
        return cls(sharpness, smoothed_sharpness, support, fixed)

    def apply(self, shares: Tensor, smoothed: Tensor | None, winners: Tensor) -> Tensor:
        """(classes, ...) from probabilities of that shape and the (...) winners, of which -1 is none."""
        scores = evidence(shares).mul_(self.sharpness if smoothed is None else self.smoothed_sharpness)
        if smoothed is not None:
            scores += self.support * smoothed
        table = scores.flatten(1)
        if self.offsets:
            table += table.new_tensor(self.offsets)[:, None]
        return favour_winners(normalised(table).T, winners.flatten().clamp(min=0)).T.reshape(shares.shape)
