"""Paths and windows of pixels that share a label.

Labels are uint8 or int32 (rows, cols), and 0 is no label. The bodies take them with a border of zeros.
"""

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchrs.ops import body

# The pixels one and two steps away, clockwise from the one straight above.
NEAR = ((-1, 0), (-1, 1), (0, 1), (1, 1), (1, 0), (1, -1), (0, -1), (-1, -1))
FAR = (
    (-2, 0), (-2, 1), (-2, 2), (-1, 2), (0, 2), (1, 2), (2, 2), (2, 1),
    (2, 0), (2, -1), (2, -2), (1, -2), (0, -2), (-1, -2), (-2, -2), (-2, -1),
)  # fmt: skip
HEADINGS = len(NEAR)
# For each heading, the three steps and the five jumps that lie within 45 degrees of it.
STEPS = tuple(tuple(NEAR[(heading + side) % len(NEAR)] for side in range(-1, 2)) for heading in range(HEADINGS))
JUMPS = tuple(tuple(FAR[(2 * heading + side) % len(FAR)] for side in range(-2, 3)) for heading in range(HEADINGS))
BORDER = 2


def count_alike(labels: Tensor, size: int) -> Tensor:
    """uint8 (rows, cols): how many pixels of the window around each one have its label. `size` is odd, up to 15."""
    counts = labels.new_zeros(labels.shape, dtype=torch.uint8)
    body(__name__, labels.device).count_alike(pad(labels, [size // 2] * 4), size, counts)
    return counts


def highest_alike(labels: Tensor, values: Tensor, size: int) -> Tensor:
    """(rows, cols): the highest of the int8 values in the window around each pixel that have its label, or 0."""
    highest = torch.zeros_like(values)
    margin = [size // 2] * 4
    body(__name__, labels.device).highest_alike(pad(labels, margin), pad(values, margin), size, highest)
    return highest


def path_scores(labels: Tensor, gains: Tensor, length: int, jump_cost: int, turn_cost: int) -> Tensor:
    """int8 (headings, rows, cols): the score of the best path that leaves each pixel on each heading.

    A path visits up to `length` pixels of one label, not counting its start, and scores the sum of their gains less
    its costs. It moves by the `STEPS` and `JUMPS` of its heading, and may turn to the next heading at any pixel.

    Args:
        gains: int8 (rows, cols), 0 where there is no label. No score may pass 127.
    """
    labels = pad(labels, [BORDER] * 4)
    gains = pad(gains, [BORDER] * 4)
    scores = gains.new_zeros(HEADINGS, *gains.shape)
    body(__name__, labels.device).path_scores(labels, gains, length, jump_cost, turn_cost, scores)
    return scores[:, BORDER:-BORDER, BORDER:-BORDER]
