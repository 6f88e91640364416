"""Samples or planes times a narrow matrix, in one pass. No result depends on how many others there are."""

import torch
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


def project_planes(planes: Tensor, matrix: Tensor) -> Tensor:
    """float32 (outputs, pixels) from (features, pixels) of any real dtype, with sums in float64.

    `matrix` is float64 (outputs, features + 1). Its last column holds the offsets.
    """
    out = large_empty((len(matrix), planes.shape[1]), torch.float32, planes.device)
    if out.numel():
        body(__name__, planes.device).project_planes(planes.contiguous(), matrix.contiguous(), out)
    return out
