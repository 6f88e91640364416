"""The majority filter."""

from typing import Any

import torch
from torch import Tensor

from torchrs.bayes.smoothing import Smoother
from torchrs.core.device import Device
from torchrs.core.memory import chunks
from torchrs.ops.softmax import first_highest
from torchrs.ops.windows import check_window, window_reduce


class Majority(Smoother):
    """Gives each pixel the class that wins at most valid pixels of the `size` x `size` window around it.

    The smoothed probabilities are the shares of the vote. A pixel's own probabilities count as half a vote more,
    which settles ties and can overturn nothing else.
    """

    def __init__(self, size: int = 5, device: Device = "auto") -> None:
        self.size = size
        self.device = device

    @property
    def halo(self) -> int:
        check_window("size", self.size)
        return self.size // 2

    def _smooth(self, probabilities: Tensor, valid: Tensor, image: Any, origin: tuple[int, int]) -> Tensor:
        winners = first_highest(probabilities).where(valid, -1)
        classes = torch.arange(len(probabilities), device=valid.device)[:, None, None]
        votes = probabilities.mul_(0.5)
        for some in chunks(len(classes), 16 * valid.numel(), valid.device):
            votes[some] += window_reduce((winners == classes[some]).float(), self.size)
        return votes.div_(window_reduce(valid.float(), self.size) + 0.5)
