"""The base of every estimator: input checks, device choice and prediction in chunks.

Fitted state lives in attributes that end in an underscore, as NumPy arrays on the host, so a fitted estimator
runs on any device. Whatever is derived from them for one device goes through `_derived`.
"""

from collections.abc import Callable, Hashable
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

import numpy as np
import torch
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data
from torch import Tensor

from torchrs.core.arrays import Array, like, to_features, to_numpy, to_tensor
from torchrs.core.device import Device, resolve_device
from torchrs.core.errors import TorchrsError
from torchrs.core.limits import MAX_CLASSES, MAX_FEATURES, MIN_VALUE
from torchrs.core.memory import chunks

T = TypeVar("T")


class Estimator(BaseEstimator):
    """Subclasses take a `device` parameter, and begin `fit` with `_start_fit`."""

    device: Device
    n_features_in_: int

    def _start_fit(self, X: Any) -> Tensor:
        """Forget any earlier fit, and return the checked (samples, features) on the device."""
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)
        self._cache: dict[Hashable, Any] = {}
        X = self._checked(X, reset=True)
        if X.shape[1] > MAX_FEATURES:
            raise TorchrsError(f"X has {X.shape[1]:,} features, and the limit is {MAX_FEATURES:,}.")
        features = to_features(X, resolve_device(self.device, X))
        if 0 < max(abs(float(bound)) for bound in features.aminmax()) < MIN_VALUE:
            raise TorchrsError(f"All of X is smaller than {MIN_VALUE:g}, which is too small to square. Rescale it.")
        return features

    def _checked(self, X: Any, reset: bool) -> Array:
        if not isinstance(X, Tensor):
            return validate_data(self, X, reset=reset, ensure_all_finite=False)
        if X.ndim != 2 or X.numel() == 0 or X.is_complex():
            raise TorchrsError(f"X must be real, not empty and (samples, features); its shape is {tuple(X.shape)}.")
        return validate_data(self, X, reset=reset, skip_check_array=True)

    def _derived(self, key: Hashable, build: Callable[[], T]) -> T:
        """Build something from the fitted state once, such as its copy on a device."""
        if key not in self._cache:
            self._cache[key] = build()
        return self._cache[key]

    def _row_bytes(self) -> int:
        """Working memory of predicting one sample, beyond the sample itself."""
        return 256

    def _map(self, X: Any, function: Callable[[Tensor], tuple[Tensor | None, ...]]) -> list[Any]:
        """Apply `function` to chunks of X on the device, and join each of its results where X lives.

        If the GPU runs out of memory, the chunks shrink.
        """
        check_is_fitted(self)
        X = self._checked(X, reset=False)
        device = resolve_device(self.device, X)
        home = X.device if isinstance(X, Tensor) else "cpu"
        joined: list[Any] = []
        pending = list(chunks(len(X), 12 * X.shape[1] + self._row_bytes(), device))[::-1]
        while pending:
            chunk = pending.pop()
            try:
                parts = function(to_features(X[chunk], device))
            except torch.OutOfMemoryError:
                if (half := (chunk.stop - chunk.start) // 2) == 0:
                    raise
                pending = [slice(at, min(at + half, len(X))) for at in range(chunk.start, len(X), half)][::-1]
                continue
            joined = joined or [p if p is None else p.new_empty(len(X), *p.shape[1:], device=home) for p in parts]
            for whole, part in zip(joined, parts, strict=True):
                if part is not None:
                    whole[chunk] = part
        return joined

    def _complete(self) -> None:
        """Compute any fitted state that `fit` put off. It is called before saving."""

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        return {**state, "_cache": {}} if "_cache" in state else state


class Prediction(NamedTuple):
    """What a classifier says of some samples."""

    winners: Tensor  # (samples,) positions in `classes_`
    probabilities: Tensor | None = None  # (samples, classes), highest at the winner
    routes: Tensor | None = None  # (samples,) positions in `ROUTES`


class Classifier(ClassifierMixin, Estimator):
    """Subclasses implement `_fit` and `_classify`."""

    # The ways in which a sample can get its label, where there are several.
    ROUTES: ClassVar[tuple[str, ...]] = ()
    classes_: np.ndarray

    def _fit(self, features: Tensor, labels: Tensor) -> None:
        """Learn from (samples, features) and (samples,) positions in `classes_`."""
        raise NotImplementedError

    def _classify(self, features: Tensor, probabilities: bool) -> Prediction:
        """Classify one chunk. The winners must not depend on whether probabilities are asked for."""
        raise NotImplementedError

    def fit(self, X: Any, y: Any) -> Self:
        """Learn from X (samples, features) and its classes y (samples,)."""
        self._fit(*self._start_supervised_fit(X, y))
        return self

    def _start_supervised_fit(self, X: Any, y: Any) -> tuple[Tensor, Tensor]:
        if y is None:
            raise TorchrsError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        features = self._start_fit(X)
        y = column_or_1d(to_numpy(y), warn=True)
        if len(y) != len(features):
            raise TorchrsError(f"X has {len(features):,} samples, but y has {len(y):,}.")
        if y.dtype.kind not in "iubU":
            check_classification_targets(y)
        classes, labels = np.unique(y, return_inverse=True)
        if not 2 <= len(classes) <= MAX_CLASSES:
            raise TorchrsError(f"y must hold from 2 to {MAX_CLASSES} classes; got {len(classes):,} class(es).")
        self.classes_ = classes
        return features, to_tensor(labels, features.device)

    def classify(self, X: Any, probabilities: bool = False) -> Prediction:
        """Winners, routes and optionally probabilities in one pass, as tensors."""
        return Prediction(*self._map(X, lambda chunk: self._classify(chunk, probabilities)))

    def predict(self, X: Any) -> Array:
        """The class of each sample."""
        winners = self.classify(X).winners
        if winners.is_cuda and self.classes_.dtype.kind in "bif":
            return to_tensor(self.classes_, winners.device)[winners]
        return like(self.classes_[to_numpy(winners)], X)

    def predict_proba(self, X: Any) -> Array:
        """(samples, classes) probabilities. The highest is always at the class that `predict` gives."""
        probabilities = self.classify(X, probabilities=True).probabilities
        assert probabilities is not None
        return like(probabilities, X)


def favour_winners(probabilities: Tensor, winners: Tensor) -> Tensor:
    """Change (samples, classes) in place, as little as possible, so that each winner is strictly highest.

    The winner and the classes above it are levelled to their mean, which is the Euclidean projection.
    """
    lead = 1e-5
    others = probabilities.scatter(1, winners[:, None], 0)
    own = probabilities.gather(1, winners[:, None])
    rows = (others.amax(1) > own[:, 0] - lead).nonzero()[:, 0]
    others, own = others[rows], own[rows]
    pooled = torch.arange(2, others.shape[1] + 2, device=others.device)
    level = ((own + others.sort(1, descending=True).values.cumsum(1)) / pooled).amax(1, keepdim=True)
    levelled = others.minimum(level).scatter(1, winners[rows, None], level + lead)
    probabilities[rows] = levelled / levelled.sum(1, keepdim=True)
    return probabilities
