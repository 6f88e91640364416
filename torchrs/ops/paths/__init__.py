"""Paths and windows of pixels that share a label. Labels are uint8 or int32 (rows, cols), and 0 is no label."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchrs.ops import body

# The moves (down, right) to the pixels one and two steps away, clockwise from the one straight above.
_NEAR = ((-1, 0), (-1, 1), (0, 1), (1, 1), (1, 0), (1, -1), (0, -1), (-1, -1))
_FAR = (
    (-2, 0), (-2, 1), (-2, 2), (-1, 2), (0, 2), (1, 2), (2, 2), (2, 1),
    (2, 0), (2, -1), (2, -2), (1, -2), (0, -2), (-1, -2), (-2, -2), (-2, -1),
)  # fmt: skip
HEADINGS = len(_NEAR)
# For each heading, the three steps and the five jumps that lie within 45 degrees of it.
STEPS = tuple(tuple(_NEAR[(heading + side) % len(_NEAR)] for side in range(-1, 2)) for heading in range(HEADINGS))
JUMPS = tuple(tuple(_FAR[(2 * heading + side) % len(_FAR)] for side in range(-2, 3)) for heading in range(HEADINGS))
LONGEST_MOVE = 2
# Rows are widened to a multiple of this many pixels, since a CPU takes any remainder one pixel at a time.
_ALIGNMENT = 64


def _padded(values: Tensor, border: int) -> Tensor:
    """The values with aligned rows, inside a border of zeros."""
    return pad(values, [border, border + -values.shape[1] % _ALIGNMENT, border, border])


def count_alike(labels: Tensor, size: int) -> Tensor:
    """uint8 (rows, cols): how many pixels of the window around each one have its label. `size` is odd, up to 15.

    The pixels beyond the edge have the label 0.
    """
    counts = torch.zeros_like(_padded(labels, 0), dtype=torch.uint8)
    body(__name__, labels.device).count_alike(_padded(labels, size // 2), size, counts)
    return counts[:, : labels.shape[1]]


def highest_alike(labels: Tensor, values: Tensor, size: int) -> Tensor:
    """(rows, cols): the highest int8 value among the pixels with the same label in each window, and at least 0."""
    highest = torch.zeros_like(_padded(values, 0))
    body(__name__, labels.device).highest_alike(_padded(labels, size // 2), _padded(values, size // 2), size, highest)
    return highest[:, : labels.shape[1]]


def path_scores(labels: Tensor, gains: Tensor, length: int, jump_cost: int, turn_cost: int) -> Tensor:
    """int8 (headings, rows, cols): the score of the best path that leaves each pixel on each heading.

    After its start, a path visits up to `length` pixels with the same label, and scores the sum of their gains less
    its costs. It moves by the `STEPS` and `JUMPS` of its heading, and may turn by one heading at each pixel it visits.

    Args:
        gains: int8 (rows, cols), 0 where there is no label. No score may pass 127.
    """
    scores = body(__name__, labels.device).path_scores(
        _padded(labels, LONGEST_MOVE), _padded(gains, LONGEST_MOVE), length, jump_cost, turn_cost
    )
    return scores[..., : labels.shape[1]]
