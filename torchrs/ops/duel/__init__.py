"""Local SVMs between two classes: gather a pixel's neighbours, train on them and classify the pixel."""

import torch
from torch import Tensor

from torchrs.ops import body

# Only the sign of a decision value picks the class, so SMO stops once the value is this many KKT gaps from 0.
SETTLED = 8.0
# The gap at which the decision value is first looked at.
FIRST_GAP = 0.25
NO_RIVAL = -1


def duel(
    queries: Tensor,
    table: Tensor,
    labels: Tensor,
    neighbours: Tensor,
    gamma: Tensor,
    pixels: Tensor,
    leaders: Tensor,
    rivals: Tensor,
    C: float,
    tol: float,
    max_steps: int,
) -> tuple[Tensor, Tensor]:
    """For some pixels, train an RBF SVM between a leading class and each of its rivals, on the pixel's neighbours.

    Args:
        queries: (all pixels, features), of the table's dtype.
        table: (samples, features).
        labels: (samples,) int32 classes.
        neighbours: (all pixels, k) int32 rows of the table.
        gamma: (all pixels,).
        pixels: (entries,) int64 rows of the queries.
        leaders: (entries,) classes that occur among those pixels' neighbours.
        rivals: (turns, entries) other classes that occur there, or `NO_RIVAL`.

    Returns:
        (turns, entries) decision values at the pixel, positive for the lower of the two classes, and whether each
        converged. Without a rival they are 0 and true.
    """
    decisions = table.new_zeros(rivals.shape)
    converged = table.new_ones(rivals.shape, dtype=torch.bool)
    if rivals.numel():
        body(__name__, table.device).duel(
            queries.contiguous(), table.contiguous(), labels, neighbours.contiguous(),
            gamma.to(table.dtype).contiguous(), pixels.contiguous(), leaders.int().contiguous(),
            rivals.int().contiguous(), float(C), float(tol), max_steps, decisions, converged,
        )  # fmt: skip
    return decisions, converged
