"""Projection on a GPU, where PyTorch's own kernels serve."""

import torch
from torch import Tensor

from torchrs.core.memory import chunks


def projection(samples: Tensor, centre: Tensor, axes: Tensor, offsets: Tensor, out: Tensor) -> None:
    # The order of a product's sums depends on its size, which does not show in float32 if they are made in float64.
    out.copy_(torch.addmm(offsets.double(), (samples - centre).double(), axes.double()))


def project_planes(planes: Tensor, matrix: Tensor, out: Tensor) -> None:
    for some in chunks(planes.shape[1], 8 * (len(planes) + len(matrix)), planes.device):
        out[:, some] = torch.addmm(matrix[:, -1:], matrix[:, :-1], planes[:, some].double())
