"""Nearest neighbours on a GPU: the Triton distances for a chunk of queries, and a selection."""

import torch
from torch import Tensor

from torchrs.core.memory import chunks
from torchrs.ops.pairwise import pairwise


def build(samples: Tensor) -> Tensor:
    return samples


def search(samples: Tensor, queries: Tensor, distances: Tensor, rows: Tensor) -> None:
    numbers = torch.arange(len(samples), device=samples.device)
    for chunk in chunks(len(queries), 12 * len(samples), samples.device):
        # A distance's bits above its sample's row make a key that sorts by distance, and then by row.
        keys = torch.add(numbers, pairwise(queries[chunk], samples).view(torch.int32), alpha=1 << 32)
        nearest = keys.topk(rows.shape[1], largest=False, sorted=False).values
        distances[chunk], rows[chunk] = (nearest >> 32).int().view(torch.float32), nearest & 0xFFFFFFFF
