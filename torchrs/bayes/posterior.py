"""Bayes' rule: class priors, and the base of the classifiers that model each class's density."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchrs.core.arrays import Array, to_numpy, to_tensor
from torchrs.core.errors import TorchrsError, check_shape
from torchrs.core.estimator import LEAD, Classifier, Prediction, favour_winners
from torchrs.ops.softmax import softmax

Priors = str | Sequence[float] | Mapping[Any, float] | Array | None


def resolve_priors(priors: Priors, classes: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """(classes,) float64 probabilities for a `priors` parameter, given each class's number of samples."""
    if priors is None:
        return counts / counts.sum()
    if isinstance(priors, str) and priors == "uniform":
        return np.full(len(classes), 1 / len(classes))
    names = classes.tolist()
    if isinstance(priors, Mapping):
        missing = [name for name in names if name not in priors]
        if missing:
            raise TorchrsError(f"priors has no entry for class {missing[0]!r}. Give one for each of {names}.")
        priors = [priors[name] for name in names]
    try:
        shares = np.array(to_numpy(priors), dtype=np.float64)
    except (TypeError, ValueError):
        raise TorchrsError(
            f"priors must be None, 'uniform', numbers in class order or a dict by class; not {priors!r}."
        ) from None
    if shares.shape != classes.shape:
        raise TorchrsError(f"priors has shape {shares.shape}. Give one number for each of the classes {names}.")
    if not (np.isfinite(shares) & (shares >= 0)).all() or not shares.any():
        raise TorchrsError("priors must be finite and not negative, with at least one above zero.")
    shares /= shares.max()
    return shares / shares.sum()


def posterior(log_likelihoods: Tensor, log_priors: Tensor, probabilities: bool) -> Prediction:
    """Bayes' rule on (samples, classes) log densities and (classes,) log priors. Probabilities are float32.

    A sample that no class can explain, with every density 0, gets the priors. Ties go to the lowest class.
    """
    winners, shares, doubtful = softmax(log_likelihoods, log_priors, LEAD if probabilities else None)
    if shares is None:
        return Prediction(winners)
    return Prediction(winners, favour_winners(shares, winners, doubtful))


class GenerativeClassifier(Classifier):
    """Subclasses take a `priors` parameter, and implement `_fit` and `_log_likelihoods`.

    `priors` is None for the training frequencies, "uniform", numbers in the order of `classes_`, or a dict by
    class, which may also name classes that training lacks. They are scaled to sum to 1, and a class whose prior
    is 0 is never predicted. `class_log_prior_` (classes,) is set before `_fit` runs.
    """

    priors: Priors
    class_log_prior_: np.ndarray

    def _log_likelihoods(self, features: Tensor) -> Tensor:
        """(samples, classes) log p(sample | class) of one chunk, up to a constant for each sample."""
        raise NotImplementedError

    def _start_supervised_fit(self, X: Any, y: Any) -> tuple[Tensor, Tensor]:
        features, labels = super()._start_supervised_fit(X, y)
        priors = resolve_priors(self.priors, self.classes_, to_numpy(labels.bincount()))
        with np.errstate(divide="ignore"):
            self.class_log_prior_ = np.log(priors)
        return features, labels

    def _row_bytes(self) -> int:
        return 64 + 32 * len(self.classes_)

    def _log_priors(self, device: torch.device) -> Tensor:
        """`class_log_prior_` on a device. It may be replaced after the fit."""
        check_shape("class_log_prior_", self.class_log_prior_, self.classes_.shape)
        key = ("priors", device, self.class_log_prior_.tobytes())
        return self._derived(key, lambda: to_tensor(self.class_log_prior_.copy(), device))

    def _posterior(self, log_likelihoods: Tensor, probabilities: bool) -> Prediction:
        """Weigh (samples, classes) log densities by the priors."""
        return posterior(log_likelihoods, self._log_priors(log_likelihoods.device), probabilities)

    def _classify(self, features: Tensor, probabilities: bool) -> Prediction:
        return self._posterior(self._log_likelihoods(features), probabilities)
