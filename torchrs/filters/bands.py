"""Reducing many bands to a few: principal components, and bands chosen by Jeffries-Matusita distance."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import _check_feature_names_in, check_is_fitted, column_or_1d
from torch import Tensor

from torchrs.core.arrays import Array, like, to_numpy, to_tensor
from torchrs.core.device import Device
from torchrs.core.errors import TorchrsError, check_number, check_shape
from torchrs.filters.axes import leading_axes
from torchrs.filters.base import FeatureStep
from torchrs.filters.chips import Chip, spectra
from torchrs.filters.components import project, shared_deviation
from torchrs.filters.separability import class_numbers, forward_selection
from torchrs.ops.projection import projection


class SpectralStep(TransformerMixin, FeatureStep):
    """A step that works pixel by pixel, and so is also a scikit-learn transformer of (samples, features)."""

    SPATIAL = False

    @property
    def halo(self) -> int:
        return 0

    def _learn(self, samples: Tensor, y: Any) -> None:
        """Fit on (samples, features)."""
        raise NotImplementedError

    def _reduce(self, samples: Tensor) -> Tensor:
        """Transform (samples, features), keeping their dtype."""
        raise NotImplementedError

    def _fit(self, chips: list[Chip], y: np.ndarray | None, groups: np.ndarray | None) -> None:
        self._learn(spectra(chips), y)

    def fit(self, X: Any, y: Any = None, valid: Any = None) -> Self:
        """Learn from (samples, features) and their classes, or from a (bands, rows, cols) image and its labels."""
        if _is_image(X, valid):
            return super().fit(X, y, valid)
        self._learn(self._start_fit(X), to_numpy(y))
        return self

    def transform(self, X: Any, valid: Any = None) -> Array:
        """Reduce (samples, features), or a (bands, rows, cols) image, in which nodata becomes NaN."""
        if _is_image(X, valid):
            return super().transform(X, valid)
        (reduced,) = self._map(X, lambda chunk: (self._reduce(chunk),))
        return like(reduced, X)

    def fit_transform(self, X: Any, y: Any = None, valid: Any = None) -> Array:
        return self.fit(X, y, valid).transform(X, valid)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """`feature_names` as scikit-learn asks for them."""
        check_is_fitted(self)
        return np.array(self.feature_names(_check_feature_names_in(self, input_features)), dtype=object)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _is_image(X: Any, valid: Any) -> bool:
    return valid is not None or getattr(X, "ndim", 2) == 3


class PCA(SpectralStep):
    """Principal components of the training pixels.

    Args:
        n_components: the most components to keep, or a share of the variance between 0 and 1.
        standardise: use the correlation matrix, for bands in different units.

    `mean_`, `components_`, `explained_variance_`, `explained_variance_ratio_` and `n_components_` are as in
    scikit-learn. With `standardise`, the components include the division by each band's standard deviation.
    """

    def __init__(self, n_components: float = 10, *, standardise: bool = False, device: Device = "auto") -> None:
        self.n_components = n_components
        self.standardise = standardise
        self.device = device

    def _learn(self, samples: Tensor, y: Any) -> None:
        is_share = isinstance(self.n_components, float) and 0 < self.n_components < 1
        if not is_share:
            check_number("n_components, unless it is a share below 1,", self.n_components, 1, whole=True)
        most = samples.shape[1] if is_share else int(self.n_components)
        mean, axes, variances, total_variance = leading_axes(samples, most, bool(self.standardise))
        shares = variances / (total_variance or 1)
        wanted = np.searchsorted(shares.cumsum(), self.n_components, "right") + 1 if is_share else self.n_components
        kept = int(min(wanted, *samples.shape))
        self.n_components_ = kept
        self.mean_ = mean
        self.components_ = axes[:kept].copy()
        self.explained_variance_ = variances[:kept]
        self.explained_variance_ratio_ = shares[:kept]

    def _operands(self, device: torch.device, dtype: torch.dtype) -> list[Tensor]:
        """The centre, axes and offsets of `projection`."""
        check_shape("mean_", self.mean_, (self.n_features_in_,))
        check_shape("components_", self.components_, (self.n_components_, self.n_features_in_))
        # The samples are centred on the mean in float32, and the offsets make up for its rounding.
        centre = self.mean_.astype(np.float32)
        offsets = (centre - self.mean_) @ self.components_.T
        return [to_tensor(part, device, dtype).contiguous() for part in (centre, self.components_.T, offsets)]

    def _reduce(self, samples: Tensor) -> Tensor:
        key = samples.device, samples.dtype
        centre, axes, offsets = self._derived(key, lambda: self._operands(*key))
        check_shape("mean_", centre, samples.shape[1:])
        return projection(samples, centre, axes, offsets)

    def _row_bytes(self) -> int:
        return 8 * self.n_components_

    def apply(self, image: Tensor, valid: Tensor) -> Tensor:
        def build() -> Tensor:
            offsets = -self.components_ @ self.mean_
            return to_tensor(np.column_stack([self.components_, offsets]), image.device)

        return project(image, valid, self._derived(image.device, build))

    def scales(self, deviations: np.ndarray, others: int) -> np.ndarray:
        return shared_deviation(deviations, len(deviations))

    def feature_names(self, input_names: Sequence[str]) -> list[str]:
        return [f"pc{number + 1}" for number in range(self.n_components_)]


class BandSelector(SpectralStep):
    """The bands that best separate the classes, by forward selection on the mean Jeffries-Matusita distance.

    Args:
        n_bands: the most bands to keep.

    Attributes:
        bands_: the kept bands, counted from 0, in the order chosen, which is also that of the output.
        distances_: the mean distance between classes, from 0 to 2, as each band is added.
    """

    LEARNS_CLASSES = True

    def __init__(self, n_bands: int = 20, *, device: Device = "auto") -> None:
        self.n_bands = n_bands
        self.device = device

    def _learn(self, samples: Tensor, y: Any) -> None:
        check_number("n_bands", self.n_bands, 1, whole=True)
        if y is not None:
            y = column_or_1d(y, warn=True)
            check_classification_targets(y)
            if len(y) != len(samples):
                raise TorchrsError(f"X has {len(samples):,} samples, but y has {len(y):,}.")
        labels = class_numbers(y, "BandSelector", samples.device)
        chosen = forward_selection(samples, labels, min(self.n_bands, samples.shape[1]))
        self.bands_ = to_numpy(chosen.bands)
        self.distances_ = to_numpy(chosen.distances)

    def _bands(self, device: torch.device) -> Tensor:
        return self._derived(device, lambda: to_tensor(self.bands_, device, torch.int64))

    def _reduce(self, samples: Tensor) -> Tensor:
        return samples[:, self._bands(samples.device)]

    def apply(self, image: Tensor, valid: Tensor) -> Tensor:
        return image[self._bands(image.device)]

    def feature_names(self, input_names: Sequence[str]) -> list[str]:
        return [input_names[band] for band in self.bands_]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags
