"""k nearest neighbours."""

import torch
from torch import Tensor

from torchrs.core.device import Device
from torchrs.core.errors import check_choice
from torchrs.core.estimator import Prediction, favour_winners
from torchrs.local.base import NeighbourClassifier, Neighbourhoods
from torchrs.ops.softmax import first_highest


class KNN(NeighbourClassifier):
    """The vote of the nearest training samples, by Euclidean distance. Ties go to the lowest class.

    Args:
        n_neighbors: k, up to 1,024.
        weights: "uniform", or "distance" for 1 / distance; there, exact matches outvote all others.
        search: "builtin", "faiss", or "auto" for the faster.
        device: "auto", "cpu", "cuda" or "cuda:N".
    """

    def __init__(
        self, n_neighbors: int = 5, *, weights: str = "uniform", search: str = "auto", device: Device = "auto"
    ) -> None:
        self.n_neighbors = n_neighbors
        self.weights = weights
        self.search = search
        self.device = device

    def _fit(self, features: Tensor, labels: Tensor) -> None:
        check_choice("weights", self.weights, ("uniform", "distance"))
        super()._fit(features, labels)

    def _decide(self, near: Neighbourhoods, probabilities: bool) -> Prediction:
        weights = _inverse_distances(near.distances) if self.weights == "distance" else None
        votes = self._count(near, weights)
        winners = first_highest(votes)
        if not probabilities:
            return Prediction(winners)
        shares = (votes / votes.sum(0)).float().T
        return Prediction(winners, favour_winners(shares, winners))


def _inverse_distances(squared_distances: Tensor) -> Tensor:
    """(pixels, k) weights in proportion to 1 / distance. Where a pixel has exact matches, only they have weight."""
    exact = squared_distances == 0
    weights = torch.where(exact.any(1, keepdim=True), exact.float(), squared_distances.rsqrt())
    # A GPU adds them up in any order, and only a sum of whole numbers does not depend on that.
    return (weights / weights.amax(1, keepdim=True)).double().mul_(2**40).round_()
