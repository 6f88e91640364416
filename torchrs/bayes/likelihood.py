"""One Gaussian a class: the maximum-likelihood classifier."""

from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.special import chdtri
from torch import Tensor

from torchrs.bayes.em import CovarianceModel, Statistics, expect, maximise
from torchrs.bayes.gaussians import CentredSamples, Densities, Mixtures, diagonals, restore
from torchrs.bayes.posterior import GenerativeClassifier, Priors
from torchrs.core.arrays import Array, like, to_numpy, to_tensor
from torchrs.core.device import Device
from torchrs.core.errors import TorchrsError, check_number, check_shape
from torchrs.core.estimator import Prediction, Tags
from torchrs.ops.gaussian import flat_gaussians


def class_spans(labels: Tensor) -> Tensor:
    """(classes, 2) where each class lies once the samples are sorted by class."""
    counts = labels.bincount()
    ends = counts.cumsum(0)
    return torch.stack([ends - counts, ends], 1)


def by_class(features: Tensor, labels: Tensor) -> tuple[CentredSamples, Tensor]:
    """The samples sorted by class, and their `class_spans`."""
    return CentredSamples(features.index_select(0, labels.argsort(stable=True))), class_spans(labels)


def class_statistics(
    samples: CentredSamples, spans: Tensor, full: bool, memberships: Tensor | None = None
) -> Statistics:
    """The sums of each span, weighted by (classes, samples) memberships."""
    table = samples.table(torch.float64)
    return expect(table, spans, flat_gaussians(table[spans[:, 0]]), full, memberships)


def automatic_strength(features: int) -> float:
    """How many samples the target of shrinkage counts as. It grows with the number of entries in a covariance."""
    return max(1.0, features**2 / 50)


class Scatter(NamedTuple):
    """How samples vary within and between their classes."""

    masses: Tensor  # (classes,)
    within: Tensor  # (1, features, features) the pooled covariance, or (1, features) its diagonal
    between: Tensor  # the covariance of the classes' means, in the same shape


def find_scatter(statistics: Statistics) -> Scatter:
    """From the classes' sums."""
    masses, shifts = statistics.masses_and_shifts()
    total = masses.sum()
    weights = masses / total
    means = statistics.origins + shifts

    def mean_square(vectors: Tensor) -> Tensor:
        is_full = statistics.sums.squares.ndim == 3
        return ((weights * vectors.T) @ vectors if is_full else weights @ vectors.square())[None]

    within = statistics.sums.squares.sum(0) / total - mean_square(shifts)
    return Scatter(masses, within, mean_square(means - weights @ means))


def pooled_model(scatter: Scatter, shrinkage: str | float, features: int) -> CovarianceModel:
    """The model that shrinks each class's covariance towards the pooled one. Columns beyond `features` are padding."""
    masses, pooled, between = scatter
    full = pooled.ndim == 3
    variances = diagonals(pooled + between)
    floor = (1e-8 * variances).where(variances > 1e-60, 1)
    if full:
        # With few samples a feature, even the pooled covariance has directions that are thin by chance.
        pooled = pooled.lerp(diagonals(pooled).diag_embed(), features / (features + 20 * masses.sum()))
    shares = _pooled_shares(shrinkage, masses, features if full else 1)
    return CovarianceModel(full, shares=shares, pooled=pooled, floor=floor)


def _pooled_shares(shrinkage: str | float, masses: Tensor, features: int) -> Tensor:
    """(classes,) the share of the pooled covariance in each class's, for a `shrinkage` parameter."""
    if isinstance(shrinkage, str) and shrinkage == "auto":
        strength = automatic_strength(features)
    else:
        check_number("shrinkage, unless it is 'auto',", shrinkage, 0)
        strength = float(shrinkage)
        if strength <= 1:
            return torch.full_like(masses, strength)
    return strength / (strength + masses)


def shrunk_gaussians(statistics: Statistics, scatter: Scatter, shrinkage: str | float) -> Mixtures:
    """One Gaussian for each class, given the classes' full sums and their scatter."""
    model = pooled_model(scatter, shrinkage, statistics.origins.shape[1])
    return maximise(torch.ones_like(scatter.masses, dtype=torch.int64), statistics, model)


def class_gaussians(
    samples: CentredSamples, spans: Tensor, shrinkage: str | float, memberships: Tensor | None = None
) -> Mixtures:
    """One shrunk Gaussian for each span, with means relative to `samples.centre`."""
    statistics = class_statistics(samples, spans, full=True, memberships=memberships)
    return shrunk_gaussians(statistics, find_scatter(statistics), shrinkage)


def _independent_features(covariance: np.ndarray) -> int:
    """The rank of a covariance of features that vary, in whatever units."""
    deviations = np.sqrt(covariance.diagonal()).clip(1e-150)
    variances = np.linalg.eigvalsh(covariance / deviations / deviations[:, None])
    return int((variances > 1e-10 * variances[-1]).sum())


class GaussianClassifier(GenerativeClassifier):
    """A classifier with one mixture a class. Subclasses end `_fit` with `_store`.

    Attributes:
        n_components_: (classes,) the size of each class's mixture.
        weights_, means_, covariances_: of the components, class after class.
        varying_: (features,) false for those that were constant in training, which prediction ignores.
    """

    def _store(self, mixtures: Mixtures, samples: CentredSamples) -> None:
        self.n_components_ = to_numpy(mixtures.sizes)
        self.weights_ = to_numpy(mixtures.weights)
        self.means_ = to_numpy(mixtures.means + samples.centre)
        self.covariances_ = to_numpy(mixtures.covariances)
        self.varying_ = to_numpy((samples.features != samples.features[0]).any(0))

    def _densities(self, device: torch.device) -> Densities:
        def build() -> Densities:
            check_shape("n_components_", self.n_components_, self.classes_.shape)
            check_shape("varying_", self.varying_, (self.n_features_in_,))
            mixtures = restore(
                self.n_components_, self.weights_, self.means_, self.covariances_, self.n_features_in_, device
            )
            return Densities(mixtures, used=to_tensor(self.varying_, device))

        return self._derived(("densities", device), build)

    def _log_likelihoods(self, features: Tensor) -> Tensor:
        return self._densities(features.device)(features)


class MaximumLikelihood(GaussianClassifier):
    """The Gaussian maximum-likelihood classifier.

    Args:
        shrinkage: the share of the pooled covariance in each class's, from 0 (quadratic discriminant analysis)
            to 1 (linear); or, above 1, the number of samples that the pooled covariance counts as. "auto" is
            features^2 / 50 samples, which is much for a small class in many bands and little otherwise.
        reject: a probability, such as 0.001. A sample is rejected if a true member of its best class would lie
            further from the mean less often than this. None rejects nothing.
        reject_label: what `predict` gives for a rejected sample; by default -1, or "rejected" among text labels.
        priors: None for the training frequencies, "uniform", numbers in class order, or a dict by class.
        device: "auto", "cpu", "cuda" or "cuda:N".
    """

    TAGS = Tags(rejection_route=1)

    ROUTES = ("accepted", "rejected")

    def __init__(
        self,
        shrinkage: str | float = "auto",
        *,
        reject: float | None = None,
        reject_label: Any = None,
        priors: Priors = None,
        device: Device = "auto",
    ) -> None:
        self.shrinkage = shrinkage
        self.reject = reject
        self.reject_label = reject_label
        self.priors = priors
        self.device = device

    # With few features the time goes into the calls themselves, and this mode makes them cheaper.
    @torch.inference_mode()
    def _fit(self, features: Tensor, labels: Tensor) -> None:
        samples, spans = by_class(features, labels)
        statistics = class_statistics(samples, spans, full=True)
        scatter = find_scatter(statistics)
        self._store(shrunk_gaussians(statistics, scatter, self.shrinkage), samples)
        # Repeated bands add no degrees of freedom. Too few samples cannot show which those are.
        rank = int(self.varying_.sum())
        if rank > 1 and len(features) > 2 * rank:
            covariance = to_numpy(scatter.within + scatter.between)[0]
            rank = _independent_features(covariance[self.varying_][:, self.varying_])
        self.degrees_of_freedom_ = max(1, rank)
        self._check_reject()

    def _check_reject(self) -> None:
        if self.reject is not None:
            check_number("reject", self.reject, 0, 1)

    def _greatest_distance(self) -> float:
        """The squared Mahalanobis distance beyond which a sample is rejected."""
        self._check_reject()
        return float(chdtri(self.degrees_of_freedom_, self.reject or 0))

    def _classify(self, features: Tensor, probabilities: bool) -> Prediction:
        densities = self._log_likelihoods(features)
        limit = self._greatest_distance()
        prediction = self._posterior(densities, probabilities)
        winners = prediction.winners
        if not self.reject:
            return prediction._replace(routes=torch.zeros_like(winners))
        lowest = self._densities(features.device).gaussians.offsets - limit / 2
        is_rejected = densities.gather(1, winners[:, None])[:, 0] < lowest[winners]
        return prediction._replace(routes=is_rejected.long())

    def predict(self, X: Any) -> Array:
        """The class of each sample, or `reject_label`."""
        if not self.reject:
            return super().predict(X)
        winners, _, routes = self.classify(X)
        assert routes is not None
        has_text_classes = self.classes_.dtype.kind in "OU"
        label = self.reject_label
        if label is None:
            label = "rejected" if has_text_classes else -1
        if label in self.classes_.tolist():
            raise TorchrsError(f"The label for rejected samples, {label!r}, is a class. Set reject_label to another.")
        mixes_text_and_numbers = has_text_classes != isinstance(label, str)
        labels = np.array([*self.classes_.tolist(), label], dtype=object if mixes_text_and_numbers else None)
        is_accepted = routes == 0
        positions = winners.where(is_accepted, len(self.classes_))
        return like(labels[to_numpy(positions)], X)
