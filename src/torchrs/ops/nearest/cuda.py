"""Nearest neighbours on a GPU: the Triton distances for a chunk of queries, and a selection."""

import torch
from torch import Tensor

from torchrs.core.memory import chunks
from torchrs.ops.nearest import smallest
from torchrs.ops.pairwise import pairwise


def build(samples: Tensor) -> Tensor:
    return samples


def search(samples: Tensor, queries: Tensor, distances: Tensor, rows: Tensor) -> None:
    numbers = torch.arange(len(samples), device=samples.device)
    for chunk in chunks(len(queries), 12 * len(samples), samples.device):
        distances[chunk], rows[chunk] = smallest(pairwise(queries[chunk], samples), numbers, rows.shape[1])
