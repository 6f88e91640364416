"""Samples less a centre, times a narrow matrix, in one pass."""

from torch import Tensor

from torchrs.core.memory import large_empty
from torchrs.ops import body


def projection(samples: Tensor, centre: Tensor, axes: Tensor, offsets: Tensor) -> Tensor:
    """(samples - centre) @ axes + offsets, all of one dtype. Subtracting first keeps the digits of uncentred values.

    Args:
        samples: (samples, features).
        centre: (features,).
        axes: (features, outputs).
        offsets: (outputs,).
    """
    out = large_empty((len(samples), len(offsets)), samples.dtype, samples.device)
    if out.numel():
        body(__name__, samples.device).projection(samples.contiguous(), centre, axes, offsets, out)
    return out
