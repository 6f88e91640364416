"""Softmax on a GPU, where PyTorch's own kernels serve."""

import math

from torch import Tensor

from torchrs.core.arrays import is_planar


def softmax(scores: Tensor, offsets: Tensor, lead: float | None) -> tuple[Tensor, Tensor | None, Tensor | None]:
    sums = (scores + offsets).nan_to_num_(nan=-math.inf, neginf=-math.inf)
    sums = sums.where(sums.amax(1, keepdim=True) > -math.inf, offsets)
    winners = sums.argmax(1)
    if lead is None:
        return winners, None, None
    shares = sums.T.softmax(0).T.float() if is_planar(scores) else sums.softmax(1).float()
    contenders = (shares > shares.amax(1, keepdim=True) - lead).sum(1)
    return winners, shares, contenders > 1
