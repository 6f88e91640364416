"""Paths on a GPU, in PyTorch: each move is a shifted view of the whole tile."""

from itertools import product

import torch
from torch import Tensor

from torchrs.ops.paths import HEADINGS, JUMPS, LONGEST_MOVE, STEPS


def _shifted(values: Tensor, border: int, move: tuple[int, int] = (0, 0)) -> Tensor:
    """A view of the values that lie a move away from each pixel inside the border."""
    rows, cols = values.shape[-2:]
    down, right = move
    return values[..., border + down : rows - border + down, border + right : cols - border + right]


def _alike(labels: Tensor, border: int, move: tuple[int, int]) -> Tensor:
    return _shifted(labels, border, move) == _shifted(labels, border)


def _window(border: int) -> list[tuple[int, int]]:
    offsets = range(-border, border + 1)
    return list(product(offsets, offsets))


def count_alike(labels: Tensor, size: int, counts: Tensor) -> None:
    border = size // 2
    for move in _window(border):
        counts += _alike(labels, border, move)


def highest_alike(labels: Tensor, values: Tensor, size: int, highest: Tensor) -> None:
    border = size // 2
    for move in _window(border):
        highest.clamp_(min=_shifted(values, border, move) * _alike(labels, border, move))


def path_scores(labels: Tensor, gains: Tensor, length: int, jump_cost: int, turn_cost: int) -> Tensor:
    moves = [(heading, move) for heading in range(HEADINGS) for move in STEPS[heading] + JUMPS[heading]]
    alike = torch.stack([_alike(labels, LONGEST_MOVE, move) for _, move in moves])
    scores = gains.new_zeros(HEADINGS, *gains.shape)
    inner = _shifted(scores, LONGEST_MOVE)
    for _ in range(length):
        turned = torch.maximum(scores.roll(1, 0), scores.roll(-1, 0)) - turn_cost
        offers = gains + torch.maximum(scores, turned)
        reached = torch.stack([_shifted(offers[heading], LONGEST_MOVE, move) for heading, move in moves])
        reached = reached.mul_(alike).unflatten(0, (HEADINGS, -1))
        reached[:, len(STEPS[0]) :] -= jump_cost
        inner.copy_(reached.amax(1).clamp_(min=0))
    return inner
