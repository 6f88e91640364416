"""Projection on a GPU, where PyTorch's own kernels serve."""

import torch
from torch import Tensor

from torchrs.core.arrays import matmul


def projection(samples: Tensor, centre: Tensor, axes: Tensor, offsets: Tensor, out: Tensor) -> None:
    torch.add(matmul(samples - centre, axes), offsets, out=out)
