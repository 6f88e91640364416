"""The sums of c-means on a GPU, from a table of distances and PyTorch's own kernels."""

import torch
from torch import Tensor

from torchrs.core.arrays import matmul
from torchrs.core.memory import chunks
from torchrs.ops.c_means import LEAST_WEIGHT, memberships, power
from torchrs.ops.pairwise import pairwise


def c_means_sums(samples: Tensor, centres: Tensor, m: float, wanted: Tensor, out: Tensor) -> None:
    runs, clusters, _ = centres.shape
    sums = torch.zeros_like(out)
    for chunk in chunks(len(samples), 12 * runs * clusters, samples.device):
        part = samples[chunk]
        distances = pairwise(centres.flatten(0, 1), part).view(runs, clusters, -1)
        weights = power(memberships(distances, m), m).clamp_(min=LEAST_WEIGHT)
        sums[:, :, :-2] += matmul(weights, part)
        sums[:, :, -2] += weights.sum(2)
        sums[:, :, -1] += distances.mul_(weights).sum(2)
    torch.where(wanted[:, None, None], sums, out, out=out)
