"""What a place looks like, in a few numbers that any model's scene can give."""

import numpy as np
import torch
from torch import Tensor

from torchrs.core.arrays import to_numpy, to_tensor
from torchrs.model.bands import TrainingBands

# A place is described by the pixels within so many rows and columns of it.
RADIUS = 4
_MOST_DEVIATIONS = 6
# Of more bands than this, so many are used, evenly spaced.
_MOST_BANDS = 32


def around(planes: Tensor, rows: np.ndarray, cols: np.ndarray, step: int) -> Tensor:
    """(..., places, 25) a lattice of values around some pixels of (..., rows, cols). Edges are repeated."""
    offsets = step * np.arange(-2, 3)
    height, width = planes.shape[-2:]
    near_rows = (rows[:, None, None] + offsets[:, None]).clip(0, height - 1)
    near_cols = (cols[:, None, None] + offsets).clip(0, width - 1)
    places = to_tensor((near_rows * width + near_cols).reshape(len(rows), -1), planes.device)
    return planes.flatten(-2)[..., places]


def describe(bands: TrainingBands, image: Tensor, valid: Tensor, rows: np.ndarray, cols: np.ndarray) -> np.ndarray:
    """(places, features) the bands' means and deviations around some valid pixels, in those of the training data."""
    used = np.linspace(0, len(image) - 1, min(len(image), _MOST_BANDS)).round().astype(int)
    planes = torch.stack([image[band].float() for band in used])
    mean = to_tensor(bands.mean[used], image.device, torch.float32)[:, None, None]
    deviation = to_tensor(bands.deviation[used], image.device, torch.float32)[:, None, None]
    scores = (around(planes, rows, cols, RADIUS // 2) - mean) / deviation.where(deviation > 0, torch.inf)
    scores.clamp_(-_MOST_DEVIATIONS, _MOST_DEVIATIONS)
    weights = around(valid, rows, cols, RADIUS // 2).float()
    weights /= weights.sum(1, keepdim=True)
    means = (scores * weights).sum(2)
    spreads = ((scores - means[..., None]).square() * weights).sum(2).sqrt()
    return to_numpy(torch.cat([means, spreads]).T)
