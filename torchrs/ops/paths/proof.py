"""The proof of the windows and paths of one label. The reference finds its moves by their angles."""

import math
from collections.abc import Iterator
from functools import cache
from itertools import product

import numpy as np
import torch

from torchrs.ops.paths import HEADINGS, count_alike, highest_alike, path_scores
from torchrs.ops.proof.claims import Claim, windows

_LENGTH = 4
_JUMP_COST = 3
_TURN_COST = 2


def claims(device: torch.device) -> Iterator[Claim]:
    random = np.random.default_rng(0)
    for shape, dtype, unit in (((6, 64), torch.uint8, 1), ((9, 5), torch.int32, 256)):
        labels = unit * random.integers(0, 3, shape)
        gains = random.integers(-4, 5, shape) * (labels > 0)
        given = torch.tensor(labels, dtype=dtype, device=device)
        values = torch.tensor(gains, dtype=torch.int8, device=device)

        alike = windows(labels[None], 5, 0)[0] == labels[..., None, None]
        highest = (windows(gains[None], 5, 0)[0] * alike).max((2, 3), initial=0)
        yield Claim("counts of a label", count_alike(given, 5), alike.sum((2, 3)))
        yield Claim("the highest values of a label", highest_alike(given, values, 5), highest)
        scores = path_scores(given, values, _LENGTH, _JUMP_COST, _TURN_COST)
        yield Claim("the scores of paths", scores, _scores_by_recursion(labels, gains))


@cache
def _moves(heading: int) -> list[tuple[int, int, int]]:
    """Each move of up to two pixels within 45 degrees of a heading, as down, right and its cost."""
    moves = []
    for down, right in product(range(-2, 3), repeat=2):
        distance = max(abs(down), abs(right))
        angle = math.degrees(math.atan2(right, -down))
        if distance and abs(math.remainder(angle - 45 * heading, 360)) < 46:
            moves.append((down, right, _JUMP_COST * (distance - 1)))
    return moves


def _scores_by_recursion(labels: np.ndarray, gains: np.ndarray) -> np.ndarray:
    label_at = dict(np.ndenumerate(labels))

    @cache
    def best(heading: int, row: int, col: int, length: int) -> int:
        if length == 0:
            return 0
        scores = [0]
        for down, right, cost in _moves(heading):
            there = (row + down, col + right)
            if label_at.get(there) == label_at[row, col]:
                onward = (
                    best((heading + turn) % HEADINGS, *there, length - 1) - _TURN_COST * abs(turn)
                    for turn in (-1, 0, 1)
                )
                scores.append(int(gains[there]) + max(onward) - cost)
        return max(scores)

    shape = (HEADINGS, *labels.shape)
    return np.reshape([best(heading, row, col, _LENGTH) for heading, row, col in np.ndindex(shape)], shape)
