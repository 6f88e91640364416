"""The second opinion of the default model: a classifier of each pixel's surroundings, which runs on a lattice."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchrs.core.arrays import to_tensor
from torchrs.core.errors import check_shape
from torchrs.filters.nodes import NodeLattice
from torchrs.filters.planes import Origin, Part
from torchrs.model.blending import evidence, normalised


@dataclass(frozen=True)
class Context:
    """Scores from the surroundings, and how they are pooled with the probabilities from a pixel's own bands."""

    pyramid: Any  # a fitted `Pyramid`
    scale: np.ndarray  # (features,) float32, which divides the pyramid's features
    estimator: Any  # a fitted `KernelRidge`
    bands_weight: float
    weight: float
    offsets: tuple[float, ...]  # for each class, in nats
    clear: tuple[bool, ...]  # for each class, whether the bands alone tell it well
    certain: tuple[bool, ...] = ()  # for each class or for none, whether they hardly ever err on it

    @property
    def halo(self) -> int:
        return self.pyramid.halo

    @property
    def share(self) -> float:
        """The weight of the surroundings, as a share of the pool."""
        return self.weight / (self.weight + self.bands_weight)

    def node_scores(self, features: Tensor) -> Tensor:
        """(nodes, the estimator's classes) from the pyramid's (nodes, features), on their device."""
        scale = to_tensor(self.scale, features.device)
        check_shape("The context's scale", scale, features.shape[1:])
        return self.estimator.scores(features / scale)

    def scores(self, image: Tensor, valid: Tensor, part: Part, origin: Origin) -> Tensor:
        """(classes, rows, cols) in a part of a (bands, rows, cols) array that lies at `origin` in its scene."""
        lattice = NodeLattice(valid.shape, origin)
        nodes = self.pyramid.describe(image, valid, lattice)
        around = lattice.around(part)
        has_data = nodes.has_data[around]
        scores = nodes.features.new_zeros(len(self.offsets), *has_data.shape)
        if has_data.any():
            scores[:, has_data] = self.node_scores(nodes.features[:, *around][:, has_data].T).T
        return lattice.interpolate(scores, has_data, part)

    def pool(self, shares: Tensor, scores: Tensor) -> Tensor:
        """(classes, rows, cols) probabilities from those of the bands, and the scores, which are overwritten."""
        total = evidence(shares).mul_(self.bands_weight)
        total += scores.mul_(self.weight)
        total += torch.tensor(self.offsets, device=total.device)[:, None, None]
        return normalised(total)
