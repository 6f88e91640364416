"""Unsupervised classification by a mixture that finds its own size."""

from typing import Any, Self

import numpy as np
import torch
from sklearn.utils import check_random_state
from sklearn.utils.validation import column_or_1d
from torch import Tensor

from torchrs.bayes.em import covariance_model, run_em
from torchrs.bayes.gaussians import CentredSamples, Densities, Mixtures
from torchrs.bayes.message_length import MAX_ITER, TOL, find_mixture
from torchrs.bayes.mixture import MixtureModel
from torchrs.bayes.posterior import posterior
from torchrs.core.arrays import to_numpy, to_tensor
from torchrs.core.device import Device
from torchrs.core.errors import TorchrsError, check_number, check_shape
from torchrs.core.estimator import Prediction, Tags
from torchrs.core.limits import MAX_CLASSES
from torchrs.core.memory import chunks

# A component resembles a class if its share of the class's labelled samples is at least this part of its share of all
# samples. A component of that class alone would reach 1, and a few stray labels in a large one reach little.
_RESEMBLANCE = 0.5


class GMMUC(MixtureModel):
    """A Gaussian mixture whose size has the minimum message length. Each component is a cluster, unless `merge`.

    Args:
        max_components, min_components: the sizes allowed. Make them equal to fix the size.
        covariance_type: "full", "tied", "diag" or "spherical".
        merge: the components of a labelled class make one cluster, whose probability is the sum of theirs.
        search_samples: the size is chosen on at most this many samples; the final EM uses all.
        random_state: seeds that choice of samples, and the starts.
        device: "auto", "cpu", "cuda" or "cuda:N".

    Attributes:
        n_components_: the size found.
        component_classes_: (components,) the class that most of a component's labelled samples have; or -1 if it
            has none, or too few for its size.
        cluster_classes_: (clusters,) the same for each cluster that `predict` gives.
        message_length_: in nats, on the samples and in the space of the search.
        weights_, means_, covariances_: as in `GaussianMixture`, heaviest component first.
    """

    TAGS = Tags(takes_guides=True)

    def __init__(
        self,
        max_components: int = 16,
        *,
        min_components: int = 1,
        covariance_type: str = "full",
        merge: bool = False,
        search_samples: int = 10_000,
        random_state: Any = 0,
        device: Device = "auto",
    ) -> None:
        self.max_components = max_components
        self.min_components = min_components
        self.covariance_type = covariance_type
        self.merge = merge
        self.search_samples = search_samples
        self.random_state = random_state
        self.device = device

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit to X (samples, features). y (samples,) holds class numbers from 0 up, and -1 where there is none.

        The labelled classes' means seed the starts, and there are at least as many components as classes.
        """
        features = self._start_fit(X)
        count = len(features)
        device = features.device
        check_number("min_components", self.min_components, 1, MAX_CLASSES, whole=True)
        check_number("max_components", self.max_components, self.min_components, MAX_CLASSES, whole=True)
        check_number("search_samples", self.search_samples, self.max_components, whole=True)
        if not isinstance(self.merge, bool | np.bool_):
            raise TorchrsError(f"merge must be true or false, not {self.merge!r}.")
        model = covariance_model(self.covariance_type)
        if count < self.min_components:
            raise TorchrsError(f"min_components is {self.min_components}, but n_samples = {count}. Use fewer.")
        labelled, classes, labels = _read_labels(y, count)
        rows = to_tensor(labelled, device)
        random = check_random_state(self.random_state)
        chosen = to_tensor(random.permutation(count)[: self.search_samples], device)
        everything = CentredSamples(features)
        samples = CentredSamples(features[chosen], everything.centre)

        shares = to_tensor(labels == np.arange(len(classes))[:, None], device).double()
        guides = shares @ everything.rows(rows) / shares.sum(1, keepdim=True)
        fewest = min(max(self.min_components, len(classes)), self.max_components)

        mixture, model, self.message_length_ = find_mixture(samples, model, fewest, self.max_components, guides, random)
        # Log densities, and so their changes, grow with the number of features.
        tol = TOL * max(1, features.shape[1] / 4)
        mixture = run_em(everything, everything.spans(1), mixture, model, MAX_ITER, tol).mixtures
        order = mixture.weights.argsort(descending=True, stable=True)
        self._store(mixture.regroup(mixture.sizes, order), everything.centre)
        self.n_components_ = len(order)
        self.component_classes_ = self._name_components(features[rows], classes, labels)
        return self

    def _name_components(self, features: Tensor, classes: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """The class with most votes from the labelled samples in each component, or -1 where they are too few."""
        if not len(classes):
            return np.full(self.n_components_, -1)
        densities = Densities(self._mixture(features.device).apart())
        votes = np.zeros((self.n_components_, len(classes)), np.int64)
        for chunk in chunks(len(labels), self._row_bytes(), features.device):
            components = to_numpy(densities(features[chunk]).argmax(1))
            np.add.at(votes, (components, labels[chunk]), 1)
        leaders = votes.argmax(1)
        shares = votes.max(1) / votes.sum(0)[leaders]
        return np.where(shares > _RESEMBLANCE * self.weights_, classes[leaders], -1)

    def _members(self) -> list[list[int]]:
        """The components of each cluster. Clusters are in the order of their heaviest components."""
        check_shape("component_classes_", self.component_classes_, self.weights_.shape)
        members: dict[tuple[str, int], list[int]] = {}
        for component, number in enumerate(self.component_classes_.tolist()):
            owner = ("class", number) if self.merge and number >= 0 else ("component", component)
            members.setdefault(owner, []).append(component)
        return list(members.values())

    @property
    def cluster_classes_(self) -> np.ndarray:
        return self.component_classes_[[components[0] for components in self._members()]]

    def _clusters(self, device: torch.device) -> Mixtures:
        members = self._members()
        sizes = to_tensor(np.array([len(components) for components in members]), device)
        return self._mixture(device).regroup(sizes, to_tensor(np.concatenate(members), device))

    def _classify(self, features: Tensor, probabilities: bool) -> Prediction:
        device = features.device
        densities = self._derived(("clusters", device, self.merge), lambda: Densities(self._clusters(device)))
        scores = densities(features)
        return posterior(scores, scores.new_zeros(scores.shape[1]), probabilities)


def _read_labels(y: Any, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The labelled rows, their distinct classes, and each row's position among those."""
    try:
        numbers = np.full(count, -1.0) if y is None else column_or_1d(to_numpy(y), dtype=np.float64)
    except ValueError:
        numbers = np.empty(0)
    is_label = np.isfinite(numbers) & (numbers >= -1) & (numbers == numbers.round())
    if len(numbers) != count or not is_label.all():
        raise TorchrsError(f"y must hold, for each of the {count:,} samples, a whole number from 0 up, or -1 for none.")
    rows = np.flatnonzero(numbers >= 0)
    classes, labels = np.unique(numbers[rows].astype(np.int64), return_inverse=True)
    if len(classes) > MAX_CLASSES:
        raise TorchrsError(f"y holds {len(classes):,} classes, and the limit is {MAX_CLASSES}.")
    return rows, classes, labels
