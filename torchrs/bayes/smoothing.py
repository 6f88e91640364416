"""What the smoothers of class probabilities share: their interface and its checks."""

from numbers import Integral
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchrs.core.arrays import Array, like, to_tensor
from torchrs.core.device import resolve_device
from torchrs.core.errors import TorchrsError
from torchrs.core.estimator import Estimator
from torchrs.core.memory import large_empty


class Smoother(Estimator):
    """Revises each pixel's class probabilities in the light of its neighbours'. It needs no fit.

    Subclasses implement `halo`, which also checks their parameters, and `_smooth`.
    """

    @property
    def halo(self) -> int:
        """Pixels of context that a tile needs on each side."""
        raise NotImplementedError

    def _smooth(self, probabilities: Tensor, valid: Tensor, image: Any, origin: tuple[int, int]) -> Tensor:
        """Smooth float32 probabilities that sum to 1 at valid pixels and are 0 elsewhere. They may be overwritten."""
        raise NotImplementedError

    def smooth_trusted(self, probabilities: Tensor, valid: Tensor, image: Any, origin: tuple[int, int]) -> Tensor:
        """`smooth` without its checks, for finite float32 probabilities on any device. Nodata gets arbitrary values."""
        totals = probabilities.sum(0).where(valid, torch.inf)
        shares = large_empty(probabilities.shape, probabilities.dtype, probabilities.device)
        return self._smooth(torch.div(probabilities, totals, out=shares), valid, image, origin)

    def smooth(self, probabilities: Any, valid: Any = None, image: Any = None, origin: Any = (0, 0)) -> Array:
        """Smoothed probabilities, of the same shape and kind. The map is their arg-max.

        Args:
            probabilities: (classes, rows, cols), from any classifier.
            valid: (rows, cols), False at nodata. Those pixels influence nothing, and come back as they were.
            image: (bands, rows, cols) standardised bands, for a smoother that respects edges.
            origin: the row and column in the scene of the first pixel, when this is a tile.
        """
        _ = self.halo  # checks the parameters
        if np.shape(origin) != (2,) or not all(isinstance(start, Integral) for start in origin):
            raise TorchrsError(f"origin must be two whole numbers, a row and a column; not {origin!r}.")
        device = resolve_device(self.device, probabilities)
        given = to_tensor(probabilities, device)
        if given.ndim != 3 or given.numel() == 0 or given.is_complex():
            raise TorchrsError(
                f"probabilities must be real, not empty and (classes, rows, cols); its shape is {tuple(given.shape)}."
            )
        mask = given.new_ones(given.shape[1:], dtype=torch.bool) if valid is None else to_tensor(valid, device) != 0
        if mask.shape != given.shape[1:]:
            raise TorchrsError(f"valid has shape {tuple(mask.shape)}, but a class has {tuple(given.shape[1:])}.")

        given = given if given.is_floating_point() else given.float()
        shares = given.float().where(mask, 0)
        totals = shares.sum(0).where(mask, 1)
        if not (shares.min() >= 0 and (totals.isfinite() & (totals > 0)).all()):
            raise TorchrsError(
                "probabilities must be finite, not negative and not all zero at a pixel. Mark nodata with `valid`."
            )
        smoothed = self._smooth(shares.div_(totals), mask, image, (int(origin[0]), int(origin[1])))
        return like(smoothed.where(mask, given), probabilities)
