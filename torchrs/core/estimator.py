"""The base of every estimator: input checks, device choice and prediction in chunks.

Fitted state lives in attributes that end in an underscore, as NumPy arrays on the host, so a fitted estimator
runs on any device. Whatever is derived from them for one device goes through `_derived`.
"""

from collections.abc import Callable, Hashable
from typing import Any, ClassVar, NamedTuple, Self, TypeVar, cast

import numpy as np
import torch
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data
from torch import Tensor

from torchrs.core.arrays import Array, largest_magnitude, like, to_features, to_numpy, to_tensor
from torchrs.core.batching import RowFunction, Scaling, map_rows
from torchrs.core.device import Device, resolve_device
from torchrs.core.errors import TorchrsError
from torchrs.core.limits import MAX_CLASSES, MAX_FEATURES, MIN_VALUE
from torchrs.core.repeats import find_repeats
from torchrs.core.threads import guard_forks
from torchrs.core.transfer import crosses

T = TypeVar("T")
# How far a winner's probability lies above all others, at the least.
LEAD = 1e-5


class Plan(NamedTuple):
    """How one call treats its samples."""

    function: RowFunction  # for each chunk
    row_bytes: int  # working memory for one sample, beyond the sample itself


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
        if 0 < largest_magnitude(features) < MIN_VALUE:
            raise TorchrsError(f"All of X is smaller than {MIN_VALUE:g}, which is too small to square. Rescale it.")
        return features

    def _checked(self, X: Any, reset: bool) -> Array:
        guard_forks()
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

    def _is_costly(self) -> bool:
        """Whether predicting a sample costs much more than finding out that it repeats another."""
        return False

    def _map(
        self, X: Any, function: RowFunction, scaling: Scaling = torch.detach, device: Device | None = None
    ) -> list[Any]:
        """The results of `function` on chunks of X, each joined where X lives."""
        return self._map_by_plan(X, lambda *_: Plan(function, self._row_bytes()), scaling, device)

    def _map_by_plan(
        self,
        X: Any,
        make_plan: Callable[[int, torch.device], Plan],
        scaling: Scaling = torch.detach,
        device: Device | None = None,
    ) -> list[Any]:
        """`_map` by a plan for the device, and for the number of samples that remain once repeats are left out."""
        check_is_fitted(self)
        X = self._checked(X, reset=False)
        device = resolve_device(device or self.device, X)
        repeats = None
        if self._is_costly() and not crosses(X, device):
            repeats = find_repeats(to_tensor(X, X.device if isinstance(X, Tensor) else device))
        samples = X if repeats is None else repeats.distinct
        function, row_bytes = make_plan(len(samples), device)
        results = map_rows(samples, function, 12 * X.shape[1] + row_bytes, device, scaling)
        if repeats is None:
            return results
        return [result if result is None else result.index_select(0, repeats.positions) for result in results]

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


class Tags(NamedTuple):
    """What a method can do, for the code that trains and maps with any method."""

    fuzzy: bool = False  # its probabilities are memberships, from which areas can be bracketed
    learns_from_positives: bool = False  # it maps one class, from that class's samples and unlabelled pixels
    takes_guides: bool = False  # it is a clusterer whose start a few labels can guide
    scale_free: bool = False  # it needs no standardised features
    rejection_route: int | None = None  # the position in `ROUTES` of the samples that it gives no class


class Labeller(Estimator):
    """A classifier or a clusterer. Subclasses implement `_classify`."""

    TAGS: ClassVar[Tags] = Tags()
    # The ways in which a sample can get its label, where there are several.
    ROUTES: ClassVar[tuple[str, ...]] = ()

    @property
    def gives_probabilities(self) -> bool:
        return True

    def _classify(self, features: Tensor, probabilities: bool) -> Prediction:
        """Classify one chunk. The winners must not depend on whether probabilities are asked for."""
        raise NotImplementedError

    def _plan_winners(self, samples: int, device: torch.device) -> Plan:
        """The plan of a call that needs no probabilities. Its function gives a `Prediction`."""
        return Plan(lambda chunk: self._classify(chunk, False), self._row_bytes())

    def _winners(self, X: Any, labels: np.ndarray | None = None) -> Tensor:
        """The winners alone, or their entries in `labels`."""

        def make_plan(samples: int, device: torch.device) -> Plan:
            classify, row_bytes = self._plan_winners(samples, device)
            table = None if labels is None else to_tensor(labels, device)

            def label(chunk: Tensor) -> tuple[Tensor]:
                winners = cast(Prediction, classify(chunk)).winners
                return (winners if table is None else table.index_select(0, winners),)

            return Plan(label, row_bytes)

        return self._map_by_plan(X, make_plan)[0]

    def classify(
        self, X: Any, probabilities: bool = False, scaling: Scaling = torch.detach, device: Device | None = None
    ) -> Prediction:
        """Winners, routes and optionally probabilities in one pass, as tensors of any strides.

        `scaling` is applied to X first. `device` takes the place of the estimator's own, for this call alone.
        """
        if probabilities:
            return Prediction(*self._map(X, lambda chunk: self._classify(chunk, True), scaling, device))
        return Prediction(*self._map_by_plan(X, self._plan_winners, scaling, device))

    def predict(self, X: Any) -> Array:
        """The cluster of each sample, from 0."""
        return like(self._winners(X), X)

    def predict_proba(self, X: Any) -> Array:
        """(samples, classes) probabilities or memberships. The highest is always where `predict` says."""
        return like(self._map(X, lambda chunk: self._classify(chunk, True)[1:2])[0], X)


class Classifier(ClassifierMixin, Labeller):
    """Subclasses implement `_fit` and `_classify`."""

    classes_: np.ndarray

    def _fit(self, features: Tensor, labels: Tensor) -> None:
        """Learn from (samples, features) and (samples,) positions in `classes_`."""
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

    def predict(self, X: Any) -> Array:
        """The class of each sample."""
        check_is_fitted(self)
        # Labels of the types that PyTorch can index are looked up on the device.
        if self.classes_.dtype.char not in "?Bbhilqefd":
            return like(self.classes_[to_numpy(super().predict(X))], X)
        return like(self._winners(X, self.classes_), X)


def favour_winners(probabilities: Tensor, winners: Tensor, doubtful: Tensor | None = None) -> Tensor:
    """Change (samples, classes) in place, as little as possible, so that each winner is strictly highest.

    The winner and the classes above it are levelled to their mean, which is the Euclidean projection.
    `doubtful` (samples,) may say which samples need it.
    """
    places = winners[:, None]
    if doubtful is None:
        own = probabilities.gather(1, places)
        doubtful = probabilities.clone().scatter_(1, places, 0).amax(1) > own[:, 0] - LEAD
    if probabilities.device.type != "cpu":
        # The host would have to wait for a list of the doubtful samples.
        return probabilities.copy_(_levelled(probabilities, places).where(doubtful[:, None], probabilities))
    if not len(rows := doubtful.nonzero()[:, 0]):
        return probabilities
    return probabilities.index_copy_(0, rows, _levelled(probabilities[rows], places[rows]))


def _levelled(shares: Tensor, places: Tensor) -> Tensor:
    own = shares.gather(1, places)
    others = shares.scatter(1, places, 0)
    pooled = torch.arange(2, others.shape[1] + 2, device=others.device)
    level = ((own + others.sort(1, descending=True).values.cumsum(1)) / pooled).amax(1, keepdim=True)
    levelled = others.minimum(level).scatter(1, places, level + LEAD)
    return levelled / levelled.sum(1, keepdim=True)
