"""Balls deep inside a class, in which every pixel's k nearest samples are of that class. Such pixels need no search.

Take a sample with k samples within a distance a, and no sample of another class nearer than b. A pixel at a distance
r from it has k samples within a + r, and no other class nearer than b - r. So the ball's radius is (b - a) / 2.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from torchrs.core.memory import chunks
from torchrs.local.search import Index
from torchrs.ops.pairwise import pairwise

_CANDIDATES = 256
# The balls that a chunk of pixels is tested against, and how many of its pixels choose them.
_CHOSEN = 32
_PROBE = 256
# The test does not pay if a smaller share of the pixels is inside.
_LEAST_SHARE = 0.2
# The relative error that a distance may have.
_ROUNDING = 1e-3


class Balls(NamedTuple):
    centres: Tensor  # (balls, features)
    squared_radii: Tensor  # (balls,)

    def contain(self, pixels: Tensor) -> Tensor:
        """(balls, pixels) 1 where a pixel is inside, else 0."""
        distances = pairwise(self.centres, pixels)
        return torch.lt(distances, self.squared_radii[:, None], out=distances)


def find_balls(table: Tensor, labels: Tensor, index: Index) -> Balls:
    """Balls around some of the (samples, features), whose k nearest `index` finds."""
    rows = torch.arange(0, len(table), -(-len(table) // _CANDIDATES), device=table.device)
    distances, neighbours = index.search(table[rows])
    is_unanimous = (labels[neighbours] == labels[rows, None]).all(1)
    rows = rows[is_unanimous]
    centres = table[rows]
    to_own = distances[is_unanimous].amax(1)
    to_others = torch.full_like(to_own, torch.inf)
    for chunk in chunks(len(table), 9 * len(rows), table.device):
        is_own = labels[rows, None] == labels[chunk]
        to_others = to_others.minimum(pairwise(centres, table[chunk]).masked_fill_(is_own, torch.inf).amin(1))
    radii = ((1 - _ROUNDING) * to_others.sqrt() - (1 + _ROUNDING) * to_own.sqrt()) / 2
    return Balls(centres[radii > 0], radii[radii > 0].square())


def find_stand_ins(balls: Balls, pixels: Tensor) -> tuple[Tensor, Tensor] | None:
    """The centres of some balls, and for each pixel the position of one whose ball holds it, or else -1.

    It is None if too few pixels are inside a ball.
    """
    if not len(balls.centres):
        return None
    inside = balls.contain(pixels[:: max(1, len(pixels) // _PROBE)])
    # Each pixel of the probe votes for the fullest ball that holds it, so that the chosen balls overlap little.
    fullness, favourites = (inside * inside.sum(1, keepdim=True)).max(0)
    votes = torch.zeros_like(balls.squared_radii).index_add_(0, favourites, fullness.sign())
    votes, best = votes.topk(min(_CHOSEN, len(votes)))
    if votes.sum() < _LEAST_SHARE * inside.shape[1]:
        return None
    chosen = Balls(*(field[best] for field in balls))
    numbers = torch.arange(1, len(best) + 1, dtype=pixels.dtype, device=pixels.device)
    return chosen.centres, chosen.contain(pixels).mul_(numbers[:, None]).amax(0).long() - 1
