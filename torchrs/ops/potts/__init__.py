"""Updates of a Potts field, each of one colour class of pixels.

A field is float32 (rows + 2, 2, planes, width), with a row of zeros above and below. The pixel at (row, col) has its
values in [row + 1, col % 2, :, col // 2]. The width is a multiple of `ALIGNMENT`, and each line ends in a zero.
"""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from torchrs.ops import body

# Every pixel is then computed by the same vector instructions, wherever a tile begins.
ALIGNMENT = 16
# The steps (down, right) to a pixel's neighbours.
NEIGHBOURS = tuple((down, right) for down in (-1, 0, 1) for right in (-1, 0, 1) if down or right)


class Update(NamedTuple):
    """Of the pixels whose row and column have these parities. No two of them are neighbours."""

    row_parity: int
    col_parity: int
    temperature: float


def potts_updates(
    beliefs: Tensor, evidence: Tensor, weights: Tensor, present: Tensor, cols: int, updates: Sequence[Update]
) -> None:
    """Make each update in turn, which sets the beliefs of its pixels to

        present * softmax over classes of (evidence + sum over n of weights[n] beliefs of neighbour n) / temperature.

    Args:
        beliefs: a contiguous field of the classes.
        evidence: a field of the classes, finite.
        weights: a field of the `NEIGHBOURS`, or (8,) if they are the same everywhere.
        present: a field of one plane.
        cols: the pixels in a row.
    """
    cells = -(-cols // (2 * ALIGNMENT)) * ALIGNMENT
    body(__name__, beliefs.device).potts_updates(
        beliefs, evidence.contiguous(), weights.contiguous(), present.contiguous(), cells, updates
    )
