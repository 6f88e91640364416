"""Factors, densities and EM sums of a batch of Gaussian mixtures, without ever holding samples x components."""

from typing import NamedTuple

import torch
from torch import Tensor

from torchrs.ops import body


class Gaussians(NamedTuple):
    """The components of a batch of mixtures, end to end.

    Component c scores a sample x as offsets[c] - |whiteners[c] (x - means[c])|^2 / 2. A mixture's log density
    is the log-sum-exp of its components' scores.
    """

    bounds: Tensor  # (batch + 1,) int64, rising; mixture b owns components bounds[b] to bounds[b + 1]
    means: Tensor  # (components, features)
    whiteners: Tensor  # (components, features, features) lower triangular, or (components, features) diagonals
    offsets: Tensor  # (components,)

    def to(self, dtype: torch.dtype) -> "Gaussians":
        """The same, contiguous and in a precision."""
        return Gaussians(
            self.bounds,
            self.means.to(dtype).contiguous(),
            self.whiteners.to(dtype).contiguous(),
            self.offsets.to(dtype).contiguous(),
        )


def flat_gaussians(origins: Tensor) -> Gaussians:
    """A mixture of one component at each of (batch, features) points, whose `moments` are plain sums about it."""
    bounds = torch.arange(len(origins) + 1, device=origins.device)
    return Gaussians(bounds, origins, torch.zeros_like(origins), origins.new_zeros(len(origins)))


class Moments(NamedTuple):
    """Float64 sums over samples, weighted by each component's responsibility r."""

    likelihoods: Tensor  # (batch,) sum of log densities
    masses: Tensor  # (components,) sum of r
    shifts: Tensor  # (components, features) sum of r (x - mean)
    squares: Tensor  # (components, features, features) sum of r (x - mean) (x - mean)', or its diagonals


def try_whiten(covariances: Tensor) -> tuple[Tensor, Tensor]:
    """The inverses of the lower Cholesky factors of float64 (components, features, features) symmetric matrices.

    The second result is a (components,) mask of those that are not positive definite, whose inverses are arbitrary.
    """
    return body(__name__, covariances.device).try_whiten(covariances.contiguous())


def whiten_by_library(covariances: Tensor) -> tuple[Tensor, Tensor]:
    """`try_whiten` in PyTorch's own linear algebra, for the bodies."""
    factors, faults = torch.linalg.cholesky_ex(covariances)
    identity = torch.eye(factors.shape[1], dtype=factors.dtype, device=factors.device)
    return torch.linalg.solve_triangular(factors, identity, upper=False), faults != 0


def log_densities(samples: Tensor, gaussians: Gaussians) -> Tensor:
    """(samples, batch) log density of every sample under every mixture, in the samples' dtype. Always finite."""
    out = samples.new_empty(len(samples), len(gaussians.bounds) - 1)
    if out.numel():
        body(__name__, samples.device).log_densities(samples.contiguous(), gaussians.to(samples.dtype), out)
    return out


def longest_span(spans: Tensor) -> int:
    """The most samples in any of (batch, 2) spans."""
    return int(spans.diff().max())


def moments(
    samples: Tensor,
    spans: Tensor,
    gaussians: Gaussians,
    full: bool,
    weights: Tensor | None = None,
    longest: int | None = None,
) -> Moments:
    """The E-step of each mixture on its own samples, with the sums that the M-step needs.

    Terms are computed in the samples' dtype. They are taken about each component's own mean, so that nothing
    cancels, and are added up in float64 every few hundred samples.

    Args:
        samples: (samples, features).
        spans: (batch, 2) int64, the first row of each mixture's samples and the row after its last.
        gaussians: means must be exact in the samples' dtype.
        full: whether `squares` are matrices.
        weights: (batch, samples), or None for ones.
        longest: at least the `longest_span`. Without it, the host waits for the device to find that.
    """
    likelihoods, sums = body(__name__, samples.device).moments(
        samples.contiguous(),
        spans.contiguous(),
        gaussians.to(samples.dtype),
        full,
        None if weights is None else weights.to(samples.dtype).contiguous(),
        longest_span(spans) if longest is None else longest,
    )
    # The bodies append a 1 to x - mean, so the last row of the sums holds the shifts and the mass.
    squares = sums[:, :-1, :-1] if full else sums[:, 0, :-1]
    return Moments(likelihoods, masses=sums[:, -1, -1], shifts=sums[:, -1, :-1], squares=squares)
