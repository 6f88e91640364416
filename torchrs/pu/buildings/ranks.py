"""Quantiles, and the ranks of values among them."""

import numpy as np
import torch
from torch import Tensor

from torchrs.core.arrays import to_numpy, to_tensor

# Ranks are looked up in a table of this many steps, which is far quicker than a search.
_TABLE_STEPS = 1024
_LEVEL_STEPS = 32
_LEVEL_SAMPLES = 2000


def quantiles(values: Tensor, steps: int) -> Tensor:
    """(..., steps + 1) evenly spaced quantiles along the last axis. NumPy's sort is many times PyTorch's speed."""
    positions = np.linspace(0, values.shape[-1] - 1, steps + 1).round().astype(int)
    return to_tensor(np.sort(to_numpy(values))[..., positions], values.device)


def levels_of(features: Tensor) -> np.ndarray:
    """The quantiles for `rank`, from an even sample of (features, samples)."""
    stride = 1 + features.shape[1] // _LEVEL_SAMPLES
    return to_numpy(quantiles(features[:, ::stride], _LEVEL_STEPS))


def rank(values: Tensor, levels: np.ndarray) -> Tensor:
    """The places from 0 to 1 of (features, samples) among (features, steps + 1) quantiles, interpolated."""
    ranks = torch.empty_like(values)
    places = np.linspace(0, 1, levels.shape[1])
    for own, own_levels, out in zip(values, levels.tolist(), ranks, strict=True):
        low = own_levels[0]
        step = max(own_levels[-1] - low, 1e-6) / _TABLE_STEPS
        table = np.interp(low + step * (np.arange(_TABLE_STEPS) + 0.5), own_levels, places)
        cells = (own - low).div_(step).clamp_(0, _TABLE_STEPS - 1).int()
        torch.index_select(to_tensor(table, values.device, values.dtype), 0, cells, out=out)
    return ranks
