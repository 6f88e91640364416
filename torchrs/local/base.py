"""What every neighbour method shares: the stored samples and the neighbourhood of each pixel."""

from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from torchrs.core.arrays import Array, centred, find_centre, like, to_numpy, to_tensor
from torchrs.core.errors import TorchrsError, check_choice, check_number, check_shape
from torchrs.core.estimator import Classifier, Prediction
from torchrs.core.limits import MAX_NEIGHBORS
from torchrs.local.interior import Balls, find_balls, find_stand_ins
from torchrs.local.search import SEARCHES, Index
from torchrs.ops.nearest import smallest

# Fewer pixels do not repay looking for those that lie deep inside a class.
_MANY_PIXELS = 4096


class Neighbourhoods(NamedTuple):
    """Some pixels and their k nearest training samples, in no particular order."""

    pixels: Tensor  # (pixels, features) centred
    distances: Tensor  # (pixels, k) squared
    rows: Tensor  # (pixels, k) int32

    def select(self, chosen: Tensor) -> Self:
        return type(self)(*(field.index_select(0, chosen) for field in self))

    def nearest(self, k: int) -> Self:
        """The k nearest, nearest first, and the earlier row first among equals."""
        distances, rows = smallest(self.distances, self.rows, min(k, self.rows.shape[1]))
        return type(self)(self.pixels, distances, rows)


class NeighbourClassifier(Classifier):
    """Subclasses implement `_decide`."""

    n_neighbors: int
    search: str

    def _decide(self, near: Neighbourhoods, probabilities: bool) -> Prediction:
        raise NotImplementedError

    def _fit(self, features: Tensor, labels: Tensor) -> None:
        check_number("n_neighbors", self.n_neighbors, 1, MAX_NEIGHBORS, whole=True)
        check_choice("search", self.search, SEARCHES)
        self.samples_ = to_numpy(features).copy()
        self.labels_ = to_numpy(labels.int())
        self.centre_ = to_numpy(find_centre(features))

    @property
    def _k(self) -> int:
        """With fewer samples than `n_neighbors`, every neighbourhood is all of them."""
        return min(int(self.n_neighbors), len(self.samples_))

    def _centred(self, features: Tensor, dtype: torch.dtype) -> Tensor:
        # Copying the centre to a GPU for each chunk would make the host wait.
        centre = self._derived((features.device, "centre"), lambda: to_tensor(self.centre_, features.device))
        return centred(features, centre, dtype)

    def _table(self, device: torch.device, dtype: torch.dtype) -> Tensor:
        check_shape("samples_", self.samples_, (len(self.labels_), self.n_features_in_))
        return self._derived((device, dtype), lambda: self._centred(to_tensor(self.samples_, device), dtype))

    def _labels(self, device: torch.device) -> Tensor:
        def checked() -> Tensor:
            if not np.isin(self.labels_, range(len(self.classes_))).all():
                raise TorchrsError("The model is damaged: labels_ names a class that it does not have.")
            return to_tensor(self.labels_, device, torch.int32)

        return self._derived((device, "labels"), checked)

    def _index(self, device: torch.device) -> Index:
        check_number("n_neighbors", self._k, 1, MAX_NEIGHBORS, whole=True)
        table = self._table(device, torch.float32)
        return self._derived((device, self.search, self._k), lambda: Index(table, self._k, self.search))

    @property
    def _precision(self) -> torch.dtype:
        """Of the pixels that `_decide` is given. The search is always in float32."""
        return torch.float32

    def _find(self, pixels: Tensor) -> Neighbourhoods:
        return Neighbourhoods(pixels, *self._index(pixels.device).search(pixels))

    def _balls(self, device: torch.device) -> Balls:
        table = self._table(device, torch.float32)
        return self._derived(
            (device, "balls", self._k), lambda: find_balls(table, self._labels(device), self._index(device))
        )

    def _labels_of(self, near: Neighbourhoods) -> Tensor:
        """(pixels, k) int32 classes of the neighbours."""
        return self._labels(near.rows.device).index_select(0, near.rows.flatten()).view_as(near.rows)

    def _count(self, near: Neighbourhoods, weights: Tensor | None = None) -> Tensor:
        """(classes, pixels) how many neighbours, or how much of their (pixels, k) weight, each class has."""
        labels = self._labels_of(near).long()
        weights = near.distances.new_ones(()).expand_as(labels) if weights is None else weights
        return weights.new_zeros(len(labels), len(self.classes_)).scatter_add_(1, labels, weights).T.contiguous()

    def _is_costly(self) -> bool:
        return True

    def _row_bytes(self) -> int:
        return 24 * self._k + 64 * len(self.classes_)

    def _classify(self, features: Tensor, probabilities: bool) -> Prediction:
        pixels = self._centred(features, self._precision)
        found = find_stand_ins(self._balls(pixels.device), pixels.float()) if len(pixels) >= _MANY_PIXELS else None
        if found is None:
            return self._decide(self._find(pixels), probabilities)

        # All unanimous neighbourhoods of a class give the same prediction, so a ball's centre speaks for its pixels.
        centres, positions = found
        outside = (positions < 0).nonzero()[:, 0]
        positions[outside] = torch.arange(len(centres), len(centres) + len(outside), device=outside.device)
        searched = torch.cat([centres.to(pixels.dtype), pixels.index_select(0, outside)])
        results = self._decide(self._find(searched), probabilities)
        return Prediction._make(result if result is None else result.index_select(0, positions) for result in results)

    def kneighbors(self, X: Any) -> tuple[Array, Array]:
        """Distances to each sample's neighbours and their rows in the training set, nearest first."""

        def in_order(features: Tensor) -> tuple[Tensor, Tensor]:
            near = self._find(self._centred(features, torch.float32)).nearest(self._k)
            return near.distances, near.rows

        distances, rows = self._map(X, in_order)
        return like(distances.sqrt(), X), like(rows.long(), X)
