"""Principal components, and projecting an image onto them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchrs.core.arrays import Array, to_numpy, to_tensor
from torchrs.core.errors import check_shape
from torchrs.core.memory import chunks
from torchrs.filters.chips import Chip, spectra
from torchrs.filters.planes import blanked, new_planes


class PrincipalAxes(NamedTuple):
    """In float64, and in order of falling variance."""

    mean: Tensor  # (features,)
    axes: Tensor  # (features, features) rows that give the components
    variances: Tensor  # (features,)


def principal_axes(samples: Tensor, standardise: bool = True) -> PrincipalAxes:
    """Of (samples, features). With `standardise` they are those of the correlation matrix, so that no unit matters."""
    mean = samples.mean(0, dtype=torch.float64)
    covariance = mean.new_zeros(len(mean), len(mean))
    for chunk in chunks(len(samples), 8 * len(mean), samples.device):
        offsets = samples[chunk] - mean
        covariance += offsets.T @ offsets / max(len(samples) - 1, 1)
    scale = _nonzero(covariance.diagonal().sqrt()) if standardise else torch.ones_like(mean)
    variances, eigenvectors = torch.linalg.eigh(covariance / scale / scale[:, None])
    axes = eigenvectors.T.flip(0)
    # An axis has no sign of its own, and libraries differ in the one that they pick.
    largest_weights = axes.gather(1, axes.abs().argmax(1, keepdim=True))
    axes = axes * largest_weights.sign()
    return PrincipalAxes(mean, axes / scale, variances.flip(0).clamp(min=0))


def _nonzero(deviations: Tensor) -> Tensor:
    return deviations.where(deviations > 0, 1)


def shared_deviation(deviations: np.ndarray, variance: float) -> np.ndarray:
    """One divisor for all of some components, which leaves them with a total variance.

    Standardised one by one, the last components' noise would count as much as signal.
    """
    shared = np.sqrt(np.square(deviations, dtype=np.float64).sum() / variance)
    return np.full_like(deviations, shared)


def leading_components(chips: Sequence[Chip], most: int) -> np.ndarray:
    """The (components, features + 1) matrix for `project` that gives up to `most` channels of unit variance.

    They are the leading principal components. Only training pixels count, so it does not matter how the chips
    were cut.
    """
    mean, axes, variances = principal_axes(spectra(chips))
    # Scaling up a component that is only rounding error would make it look like a signal.
    rank = max(1, int((variances > 1e-9 * variances[0]).sum()))
    whitened = axes / _nonzero(variances.sqrt())[:, None]
    weights = whitened[: min(most, rank)]
    offsets = -(weights @ mean)
    return to_numpy(torch.column_stack([weights, offsets]))


def project(image: Tensor, valid: Tensor, projection: Array) -> Tensor:
    """Apply an affine (components, features + 1) matrix to each pixel: (components, rows, cols), 0 where invalid.

    Sums are in float64, so that they depend neither on an offset in the bands nor on the size of the tile.
    """
    matrix = to_tensor(projection, image.device, torch.float64)
    check_shape("the projection", matrix, (len(matrix), len(image) + 1))
    weights = matrix[:, :-1]
    offsets = matrix[:, -1:]
    result = new_planes(len(matrix), valid)
    row_bytes = 32 * (len(image) + len(matrix)) * valid.shape[1]
    for rows in chunks(len(valid), row_bytes, image.device):
        strip = image[:, rows].double()
        result[:, rows] = torch.addmm(offsets, weights, strip.flatten(1)).unflatten(1, strip.shape[1:])
    return blanked(result, valid, 0)
