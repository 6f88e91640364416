"""Exact k-nearest-neighbour search in float32."""

import math

import torch
from torch import Tensor

from torchrs.ops import body


def smallest(distances: Tensor, rows: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """The k least of (queries, candidates) float32 distances and their int32 rows, in order of distance and row."""
    # A distance's bits above its row make one key that sorts that way.
    keys = torch.add(rows.long(), distances.view(torch.int32), alpha=1 << 32).topk(k, largest=False).values
    least = (keys >> 32).int().view(torch.float32)
    return least, (keys & 0xFFFFFFFF).int()


class Nearest:
    """An index over `samples` (samples, features), on their device. Squared distances must be finite.

    `queries` may say how many it will serve in all, so that it is no more elaborate than they repay.
    """

    def __init__(self, samples: Tensor, queries: float = math.inf) -> None:
        self._body = body(__name__, samples.device)
        self._index = self._body.build(samples.float().contiguous(), queries)

    def search(self, queries: Tensor, k: int) -> tuple[Tensor, Tensor]:
        """Squared distances and int32 rows, each (queries, k), in no particular order.

        Among samples at the same distance the earlier ones are taken. There must be at least k samples.
        """
        queries = queries.float().contiguous()
        distances = queries.new_empty(len(queries), k)
        rows = queries.new_empty(len(queries), k, dtype=torch.int32)
        if len(queries):
            self._body.search(self._index, queries, distances, rows)
        return distances, rows
