"""The sums of one step of fuzzy c-means, for a batch of runs on the same samples."""

import torch
from torch import Tensor

from torchrs.ops import body

# A sample weighs at least this for every centre, so no sum of u^m is 0.
LEAST_WEIGHT = 1e-33


def memberships(distances: Tensor, m: float) -> Tensor:
    """u, in proportion to d^(-2 / (m - 1)), from squared distances (..., clusters, samples).

    Ratios to the nearest centre cannot overflow, and a sample that lies on a centre belongs to it alone.
    """
    distances = distances.clamp(min=torch.finfo(distances.dtype).tiny)
    ratios = torch.div(distances.amin(-2, keepdim=True), distances, out=distances)
    if m != 2:
        ratios = power(ratios, 1 / (m - 1))
    return ratios.div_(ratios.sum(-2, keepdim=True))


def power(shares: Tensor, exponent: float) -> Tensor:
    """In place. Logs are several times as fast as `pow`, and the floor keeps out slow subnormal numbers."""
    if exponent == 2:
        return shares.square_()
    return shares.log_().mul_(exponent).clamp_(min=-70).exp_()


def c_means_sums(samples: Tensor, centres: Tensor, m: float, wanted: Tensor, out: Tensor) -> None:
    """For each centre, the sums over the samples of u^m x, then of u^m, and then of u^m d^2.

    Terms are float32, and no u^m is below `LEAST_WEIGHT`.

    Args:
        samples: (samples, features) float32, contiguous.
        centres: (runs, clusters, features).
        wanted: (runs,) mask. The sums of the other runs stay as they are.
        out: (runs, clusters, features + 2) float64, contiguous.
    """
    body(__name__, samples.device).c_means_sums(samples, centres.float().contiguous(), float(m), wanted, out)
