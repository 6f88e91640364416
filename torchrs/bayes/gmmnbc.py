"""One Gaussian mixture a class."""

from collections.abc import Sequence
from typing import Any

from sklearn.utils import check_random_state
from torch import Tensor

from torchrs.bayes.class_mixtures import Choices, search_mixtures
from torchrs.bayes.em import covariance_model
from torchrs.bayes.likelihood import GaussianClassifier
from torchrs.bayes.posterior import Priors
from torchrs.bayes.starts import size_ladder
from torchrs.core.device import Device
from torchrs.core.errors import check_number
from torchrs.core.memory import chunks, table_budget

_RIDGES = (0.0, 0.003, 0.015, 0.06)
# A table joins a batch of wider ones if it has this share of their features, or if padding it adds at most so many
# products to a component's sums. Those take about as long as the calls of a step of its own.
_NEARLY_AS_WIDE = 0.9
_PADDING_PRODUCTS = 1 << 17


class GMMNBC(GaussianClassifier):
    """A naive Bayesian network whose one child node is a Gaussian mixture for each class.

    Args:
        n_components: the size of every mixture, or "auto" to choose each class's by held-out likelihood. A class
            that is too small for a size gets fewer.
        max_components: the largest size that "auto" tries.
        covariance_type: "full", "tied" (within a class), "diag" or "spherical".
        ridge: added to each variance, as a share of that feature's mean variance within classes; or "auto" to
            choose it by how well held-out samples are classified.
        n_init: starts for each class and size.
        shrinkage: of each class's covariance towards the pooled one, as in `MaximumLikelihood`.
        priors: None for the training frequencies, "uniform", numbers in class order, or a dict by class.
        random_state: seeds the starts and the held-out samples.
        device: "auto", "cpu", "cuda" or "cuda:N".

    Attributes:
        ridge_: the ridge in use. See also `GaussianClassifier`.
    """

    def __init__(
        self,
        n_components: int | str = "auto",
        *,
        max_components: int = 12,
        covariance_type: str = "full",
        ridge: str | float = "auto",
        n_init: int = 1,
        shrinkage: str | float = "auto",
        priors: Priors = None,
        random_state: Any = 0,
        device: Device = "auto",
    ) -> None:
        self.n_components = n_components
        self.max_components = max_components
        self.covariance_type = covariance_type
        self.ridge = ridge
        self.n_init = n_init
        self.shrinkage = shrinkage
        self.priors = priors
        self.random_state = random_state
        self.device = device

    def _choices(self) -> Choices:
        check_number("n_init", self.n_init, 1, whole=True)
        check_number("max_components", self.max_components, 1, whole=True)
        if self.n_components != "auto":
            check_number("n_components, unless it is 'auto',", self.n_components, 1, whole=True)
        if self.ridge != "auto":
            check_number("ridge, unless it is 'auto',", self.ridge, 0)
        sizes = size_ladder(self.max_components) if self.n_components == "auto" else [int(self.n_components)]
        ridges = _RIDGES if self.ridge == "auto" else (float(self.ridge),)
        return Choices(sizes, ridges, self.n_init, covariance_model(self.covariance_type), self.shrinkage)

    def _fit(self, features: Tensor, labels: Tensor) -> None:
        _fit_batch([self], [features], labels)


def fit_together(models: Sequence[GMMNBC], tables: Sequence[Tensor], labels: Tensor) -> None:
    """Fit models that have the same parameters, each to its own (samples, features), in as few batches as pays."""
    for model, table in zip(models, tables, strict=True):
        model._start_supervised_fit(table, labels)
    waiting = sorted(range(len(tables)), key=lambda position: -tables[position].shape[1])
    while waiting:
        widest = tables[waiting[0]]
        is_spherical = models[0].covariance_type == "spherical"
        alike = [position for position in waiting if _may_pad(tables[position], widest.shape[1], is_spherical)]
        waiting = waiting[len(alike) :]
        covariances = len(models[0].classes_) * len(_RIDGES) * widest.shape[1] ** 2
        for chunk in chunks(
            len(alike), 28 * widest.numel() + 24 * covariances, labels.device, table_budget(labels.device)
        ):
            batch = alike[chunk]
            _fit_batch([models[position] for position in batch], [tables[position] for position in batch], labels)


def _may_pad(table: Tensor, width: int, is_spherical: bool) -> bool:
    samples, features = table.shape
    if is_spherical:
        return features == width
    return features >= _NEARLY_AS_WIDE * width or samples * (width**2 - features**2) <= _PADDING_PRODUCTS


def _fit_batch(models: Sequence[GMMNBC], tables: Sequence[Tensor], labels: Tensor) -> None:
    found = search_mixtures(tables, labels, models[0]._choices(), check_random_state(models[0].random_state))
    for model, chosen in zip(models, found, strict=True):
        model.ridge_ = chosen.ridge
        model._store(chosen.mixtures, chosen.samples)
