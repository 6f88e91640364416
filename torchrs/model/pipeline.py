"""Feature steps, scaling and an estimator, fitted together so that validation can hold all of them out."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from sklearn.base import clone
from torch import Tensor

from torchrs.core.arrays import to_numpy, to_tensor
from torchrs.core.batching import Scaling
from torchrs.core.device import Device, resolve_device
from torchrs.core.errors import TorchrsError, check_shape
from torchrs.core.estimator import Prediction
from torchrs.core.folds import thin
from torchrs.filters.chips import Chip
from torchrs.filters.indices import Indices
from torchrs.filters.stack import FeatureStack
from torchrs.model.registry import FEATURES, Parameters, build, resolve
from torchrs.ops.standardise import standardise


def build_stack(
    names: Sequence[str], owned: dict[str, dict[str, Any]], device: torch.device, seed: int
) -> FeatureStack:
    return FeatureStack([build(FEATURES, name, owned[name], device, seed) for name in names], device=str(device))


def step_names(features: str | Sequence[str]) -> list[str]:
    """Each step once, in the order given."""
    return list(dict.fromkeys([features] if isinstance(features, str) else features))


@dataclass(frozen=True)
class Pipeline:
    stack: FeatureStack
    mean: np.ndarray  # (features,) float32, taken from the stack's output
    scale: np.ndarray  # (features,) float32, which then divides it
    estimator: Any
    tuned: Parameters  # what cross-validation chose

    @classmethod
    def fit(
        cls,
        stack: FeatureStack,
        estimator: Any,
        chips: Sequence[Chip],
        y: np.ndarray | None,
        groups: np.ndarray | None = None,
        tuner: str | None = None,
        fixed: Collection[str] = (),
        supervised: bool = True,
    ) -> "Pipeline":
        """Fit copies of the stack and the estimator, tuning the estimator's parameters that are not `fixed`."""
        stack = clone(stack).fit_chips(chips, y if supervised else None, groups)
        return cls.fit_features(stack, estimator, stack.at(chips), y, groups, tuner, fixed)

    @classmethod
    def fit_features(
        cls,
        stack: FeatureStack,
        estimator: Any,
        features: Tensor,
        y: np.ndarray | None,
        groups: np.ndarray | None,
        tuner: str | None,
        fixed: Collection[str],
        most_tuned: int | None = None,
    ) -> "Pipeline":
        """The same, on the (samples, features) of a stack that is already fitted.

        The tuner sees about `most_tuned` of the samples, or else all.
        """
        estimator = clone(estimator)
        mean, scale = _scaling(features, estimator, stack)
        X = _standardiser(mean, scale, features.device)(features)
        tuned = {}
        if tuner:
            assert y is not None
            rows = thin(y, most_tuned or len(y))
            tuned = resolve(tuner)(estimator, X[rows], y[rows], None if groups is None else groups[rows], fixed=fixed)
        return cls(stack, mean, scale, estimator.set_params(**tuned).fit(X, y), tuned)

    def classify(self, features: Tensor, probabilities: bool = False, device: Device | None = None) -> Prediction:
        """Classify (samples, features) of the stack's output on a device, by default the one that they are on."""
        place = resolve_device(device or features.device, features)
        return self.estimator.classify(features, probabilities, _standardiser(self.mean, self.scale, place), place)

    def winners(self, found: Prediction) -> Tensor:
        """(samples,) positions among the classes, and -1 for a sample that the estimator rejects."""
        rejection = self.estimator.TAGS.rejection_route
        return found.winners if rejection is None else found.winners.where(found.routes != rejection, -1)


def _scaling(features: Tensor, estimator: Any, stack: FeatureStack) -> tuple[np.ndarray, np.ndarray]:
    """Standardise, except where the estimator has no need of it and on categorical layers, whose codes must stay."""
    deviation, mean = (to_numpy(t.float()) for t in torch.std_mean(features.double(), 0, correction=0))
    categorical = getattr(estimator, "categorical", None)
    moves_bands = not all(isinstance(step, Indices) for step in stack.spectral_)
    if categorical is not None and np.size(categorical) and moves_bands:
        raise TorchrsError("Categorical layers cannot go through pca or select, which would mix or move them.")
    if estimator.TAGS.scale_free:
        return np.zeros_like(mean), np.ones_like(mean)
    deviation = stack.scales(deviation)
    return mean, np.where(deviation > 1e-7 * np.abs(mean), deviation, np.float32(1))


def _standardiser(mean: np.ndarray, scale: np.ndarray, device: torch.device) -> Scaling:
    centre = to_tensor(mean, device, torch.float32)
    spread = to_tensor(scale, device, torch.float32)

    def scaling(features: Tensor) -> Tensor:
        check_shape("the features' means", centre, features.shape[1:])
        return standardise(features, centre, spread)

    return scaling
