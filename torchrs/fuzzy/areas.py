"""Lower and upper bounds on the area of each class, from alpha-cuts of its membership."""

import torch
from torch import Tensor

from torchrs.core.arrays import feature_dtype
from torchrs.core.errors import TorchrsError, check_number
from torchrs.ops.softmax import first_highest


def alpha_cuts(memberships: Tensor, alpha: float) -> tuple[Tensor, Tensor]:
    """Which samples surely, and which possibly, belong to each class.

    With a = max(alpha, 1 - alpha), a sample surely belongs to its highest class if that membership is at least a.
    It possibly belongs to its highest class, and to any whose membership is above 1 - a. So the masks bracket the
    arg-max, and they move apart as alpha moves away from 0.5.

    Args:
        memberships: (samples, classes), from 0 to 1.
        alpha: from 0 to 1.

    Returns:
        The lower and the upper (samples, classes) boolean mask.
    """
    check_number("alpha", alpha, 0, 1)
    memberships = torch.as_tensor(memberships, device=getattr(memberships, "device", "cpu"))
    if memberships.ndim != 2 or not memberships.shape[1]:
        raise TorchrsError(f"memberships must be (samples, classes); its shape is {tuple(memberships.shape)}.")
    shares = memberships.T.to(feature_dtype(memberships))
    level = max(alpha, 1 - alpha)
    crisp = first_highest(shares) == torch.arange(len(shares), device=shares.device)[:, None]
    surely = crisp & (shares >= level)
    possibly = crisp | (shares > 1 - level)
    return surely.T, possibly.T
