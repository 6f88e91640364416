"""Paths on a GPU, in PyTorch: each move is a shifted view of the whole tile."""

from itertools import product

import torch
from torch import Tensor

from torchrs.ops.paths import BORDER, HEADINGS, JUMPS, STEPS


def count_alike(labels: Tensor, size: int, counts: Tensor) -> None:
    rows, cols = counts.shape
    own = labels[size // 2 :, size // 2 :][:rows, :cols]
    for down, right in product(range(size), repeat=2):
        counts += labels[down : down + rows, right : right + cols] == own


def _shifted(values: Tensor, down: int = 0, right: int = 0) -> Tensor:
    """A view of the values that lie a move away from each pixel inside the border."""
    rows, cols = values.shape[-2:]
    return values[..., BORDER + down : rows - BORDER + down, BORDER + right : cols - BORDER + right]


def path_scores(labels: Tensor, gains: Tensor, length: int, jump_cost: int, turn_cost: int, scores: Tensor) -> None:
    moves = [STEPS[heading] + JUMPS[heading] for heading in range(HEADINGS)]
    # (headings, moves, rows, cols): whether a move keeps the label.
    alike = torch.stack([_shifted(labels, *move) == _shifted(labels) for some in moves for move in some])
    alike = alike.unflatten(0, (HEADINGS, -1))
    costs = gains.new_tensor([0] * len(STEPS[0]) + [jump_cost] * len(JUMPS[0]))[:, None, None]
    for _ in range(length):
        turned = torch.maximum(scores.roll(1, 0), scores.roll(-1, 0)) - turn_cost
        offers = gains + torch.maximum(scores, turned)
        reached = torch.stack([_shifted(offers[heading], *move) for heading, some in enumerate(moves) for move in some])
        reached = reached.view(alike.shape).mul_(alike).sub_(costs)
        _shifted(scores).copy_(reached.amax(1).clamp_(min=0))
