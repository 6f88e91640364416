"""Principal components, and projecting an image onto them."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from torchrs.core.arrays import Array, to_tensor
from torchrs.core.errors import check_shape
from torchrs.filters.axes import leading_axes
from torchrs.filters.chips import Chip, spectra
from torchrs.filters.planes import blanked
from torchrs.ops.projection import project_planes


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
    mean, axes, variances, _ = leading_axes(spectra(chips), most, standardise=True)
    # Scaling up a component that is only rounding error would make it look like a signal.
    rank = max(1, int((variances > 1e-9 * variances[0]).sum()))
    deviations = np.sqrt(variances[:rank])
    weights = axes[:rank] / np.where(deviations > 0, deviations, 1)[:, None]
    return np.column_stack([weights, -(weights @ mean)])


def project(image: Tensor, valid: Tensor, projection: Array) -> Tensor:
    """Apply an affine (components, features + 1) matrix to each pixel: (components, rows, cols), 0 where invalid.

    Sums are in float64, so that they depend neither on an offset in the bands nor on the size of the tile.
    """
    matrix = to_tensor(projection, image.device, torch.float64)
    check_shape("the projection", matrix, (len(matrix), len(image) + 1))
    result = project_planes(image.flatten(1), matrix).unflatten(1, valid.shape)
    return blanked(result, valid, 0)
