"""The principal axes of samples. The sums run on their device, and the small matrix is solved on the host."""

from typing import NamedTuple

import numpy as np
import scipy.linalg
import torch
from torch import Tensor

from torchrs.core.arrays import find_centre, to_numpy, to_tensor
from torchrs.core.memory import chunks
from torchrs.ops.gaussian import flat_gaussians, moments

# From so many features on, the op that sums only one triangle beats a matrix product, though it costs more to call.
_MANY_FEATURES = 32
# Chunks that stay in a CPU's cache between their conversion and their sums.
_CPU_BYTES = 8 << 20
# Float32 terms, added up in float64, err by about 1e-8 of the first variance. They serve axes with this share of it.
_LEAST_FLOAT32_SHARE = 1e-4


class Axes(NamedTuple):
    """In float64, and in order of falling variance."""

    mean: np.ndarray  # (features,)
    axes: np.ndarray  # (components, features) rows that give the components
    variances: np.ndarray  # (components,)
    total_variance: float  # of all components, also those left out


def leading_axes(samples: Tensor, most: int, standardise: bool) -> Axes:
    """Up to `most` axes of (samples, features). With `standardise` they are those of the correlation matrix."""
    has_few_of_many = samples.shape[1] >= _MANY_FEATURES and _are_few(most, samples.shape[1])
    if has_few_of_many and samples.dtype == torch.float32 and not standardise:
        found = _solve(*_mean_and_covariance(samples, find_centre(samples)), most, standardise)
        if found.variances[-1] > _LEAST_FLOAT32_SHARE * found.variances[0]:
            return found
    return _solve(*_mean_and_covariance(samples, samples[0].double()), most, standardise)


def _are_few(axes: int, features: int) -> bool:
    """Whether it pays to solve for only so many axes."""
    return 4 * axes < features


def _solve(mean: np.ndarray, covariance: np.ndarray, most: int, standardise: bool) -> Axes:
    features = len(mean)
    scale = np.ones(features)
    if standardise:
        deviations = np.sqrt(covariance.diagonal().clip(0))
        scale = np.where(deviations > 0, deviations, 1)
        covariance = covariance / scale / scale[:, None]
    variances, vectors = _eigenpairs(covariance, most)
    axes = vectors.T[::-1][:most]
    # An axis has no sign of its own, and libraries differ in the one that they pick.
    largest_weights = axes[np.arange(len(axes)), np.abs(axes).argmax(1)]
    axes = axes * np.sign(largest_weights)[:, None] / scale
    return Axes(mean, np.ascontiguousarray(axes), np.maximum(variances[::-1][:most], 0), float(covariance.trace()))


def _eigenpairs(covariance: np.ndarray, wanted: int) -> tuple[np.ndarray, np.ndarray]:
    """At least the `wanted` largest eigenvalues, in rising order, and their vectors as columns."""
    features = len(covariance)
    if _are_few(wanted, features):
        values, vectors = scipy.linalg.eigh(covariance, subset_by_index=(features - wanted, features - 1))
        # Where the subset ends among equal eigenvalues, LAPACK can return too few.
        if len(values) == wanted:
            return values, vectors
    return np.linalg.eigh(covariance)


def _mean_and_covariance(samples: Tensor, origin: Tensor) -> tuple[np.ndarray, np.ndarray]:
    """Terms have the dtype of `origin`, and are taken about it, so that an offset in the values costs no digits."""
    count, features = samples.shape
    budget = _CPU_BYTES if samples.is_cpu else None
    sums = np.zeros(features)
    products = np.zeros((features, features))
    for chunk in chunks(count, origin.nbytes, samples.device, budget):
        own_sums, own_products = _sums_about(origin, samples[chunk].to(origin.dtype))
        sums += to_numpy(own_sums)
        products += to_numpy(own_products)
    shift = sums / count
    return to_numpy(origin) + shift, (products - sums * shift[:, None]) / max(count - 1, 1)


def _sums_about(origin: Tensor, samples: Tensor) -> tuple[Tensor, Tensor]:
    """The sums of x - origin, and of its outer products."""
    if len(origin) < _MANY_FEATURES:
        offsets = samples - origin
        return offsets.sum(0), offsets.T @ offsets
    spans = to_tensor([[0, len(samples)]], samples.device)
    sums = moments(samples, spans, flat_gaussians(origin[None]), full=True, longest=len(samples))
    return sums.shifts[0], sums.squares[0]
