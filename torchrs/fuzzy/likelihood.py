"""The fuzzy maximum-likelihood classifier."""

from typing import Any, Self

import torch
from torch import Tensor

from torchrs.bayes.gaussians import CentredSamples, Densities
from torchrs.bayes.likelihood import GaussianClassifier, class_gaussians
from torchrs.bayes.posterior import Priors
from torchrs.core.arrays import to_tensor
from torchrs.core.device import Device
from torchrs.core.errors import TorchrsError, check_number
from torchrs.core.estimator import Tags


class FuzzyMaximumLikelihood(GaussianClassifier):
    """One Gaussian a class, to which every training sample adds in proportion to its membership.

    `predict_proba` gives the memberships of new samples.

    Args:
        fuzziness: the share of a labelled sample's membership that comes from the model rather than its label.
        n_iter: how often the training memberships are updated.
        shrinkage: towards the pooled covariance, as in `MaximumLikelihood`.
        priors: "uniform", None for the training frequencies, numbers in class order, or a dict by class.
        device: "auto", "cpu", "cuda" or "cuda:N".
    """

    TAGS = Tags(fuzzy=True)

    def __init__(
        self,
        fuzziness: float = 0.1,
        *,
        n_iter: int = 3,
        shrinkage: str | float = "auto",
        priors: Priors = "uniform",
        device: Device = "auto",
    ) -> None:
        self.fuzziness = fuzziness
        self.n_iter = n_iter
        self.shrinkage = shrinkage
        self.priors = priors
        self.device = device

    def fit(self, X: Any, y: Any, memberships: Any = None) -> Self:
        """Learn from X (samples, features) and its classes y (samples,).

        Known `memberships` (samples, classes), such as shares of cover in the order of the sorted classes, are
        used as they are, without updates.
        """
        features, labels = self._start_supervised_fit(X, y)
        check_number("fuzziness", self.fuzziness, 0, 0.99)
        check_number("n_iter", self.n_iter, 0, whole=True)
        classes = len(self.classes_)
        samples = CentredSamples(features)
        if memberships is None:
            known = (labels == torch.arange(classes, device=labels.device)[:, None]).double()
        else:
            known = _checked(to_tensor(memberships, labels.device, torch.float64), len(labels), classes).T
        spans = samples.spans(classes)
        log_priors = self._log_priors(labels.device)
        gaussians = class_gaussians(samples, spans, self.shrinkage, known)
        updates = self.n_iter if memberships is None and self.fuzziness else 0
        for _ in range(updates):
            densities = Densities(gaussians)
            inferred = (densities(samples.table(torch.float64)) + log_priors).softmax(1)
            grades = known.lerp(inferred.T, self.fuzziness)
            gaussians = class_gaussians(samples, spans, self.shrinkage, grades)
        self._store(gaussians, samples)
        return self


def _checked(memberships: Tensor, samples: int, classes: int) -> Tensor:
    if memberships.shape != (samples, classes):
        raise TorchrsError(
            f"memberships has shape {tuple(memberships.shape)}, but X and y need ({samples}, {classes})."
        )
    if not ((memberships >= 0) & (memberships <= 1)).all() or not memberships.any(0).all():
        raise TorchrsError("memberships must lie from 0 to 1, with at least one above 0 for each class.")
    return memberships
