"""Images as (planes, rows, cols) tensors with a (rows, cols) mask of their valid pixels."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchrs.core.arrays import largest_magnitude, to_tensor
from torchrs.core.errors import TorchrsError
from torchrs.core.limits import MAX_VALUE
from torchrs.core.memory import large_empty

# The row and column in its scene of an array's first pixel. They are negative where the array overhangs the scene.
Origin = tuple[int, int]
# Some consecutive rows and columns of an array.
Part = tuple[slice, slice]
WHOLE: Part = slice(None), slice(None)


def with_halo(part: Part, halo: int, shape: torch.Size) -> tuple[Part, Part]:
    """A part of an array with as much of its halo as the array has, and where the part lies within that."""
    around, inner = [], []
    for span, size in zip(part, shape, strict=True):
        start, stop, _ = span.indices(size)
        first = max(start - halo, 0)
        around.append(slice(first, stop + halo))
        inner.append(slice(start - first, stop - first))
    return (around[0], around[1]), (inner[0], inner[1])


def new_planes(count: int, valid: Tensor) -> Tensor:
    """Uninitialised float32 (count, rows, cols), of a mask's size and on its device."""
    return large_empty((count, *valid.shape), torch.float32, valid.device)


def blanked(planes: Tensor, valid: Tensor, fill: float = torch.nan) -> Tensor:
    """Fill the invalid pixels of (planes, rows, cols) in place."""
    if valid.count_nonzero() == valid.numel():
        return planes
    return planes.masked_fill_(~valid, fill)


def checked_image(image: Any, valid: Any) -> tuple[Tensor, Tensor]:
    """A user's image as finite float32 and its valid pixels, on the device where it lives."""
    given = image if isinstance(image, Tensor) else np.asarray(image)
    is_real = not given.is_complex() if isinstance(given, Tensor) else given.dtype.kind in "biuf"
    if given.ndim != 3 or 0 in given.shape or not is_real:
        raise TorchrsError(
            f"The image must be real, not empty and (bands, rows, cols); got {given.dtype} of shape"
            f" {tuple(given.shape)}. For a single band, pass image[None]."
        )
    device = image.device if isinstance(image, Tensor) else torch.device("cpu")
    pixels = to_tensor(given, device, torch.float32)
    usable = torch.ones_like(pixels[0], dtype=torch.bool)
    # NaN fails both comparisons.
    if not largest_magnitude(pixels) <= MAX_VALUE:
        usable = pixels.abs().amax(0) <= MAX_VALUE
        pixels = pixels.where(usable, 0)
    if isinstance(image, np.ma.MaskedArray):
        usable &= to_tensor(~np.ma.getmaskarray(image).any(0), device)
    if valid is not None:
        mask = to_tensor(valid, device, torch.bool)
        if mask.shape != usable.shape:
            raise TorchrsError(f"valid has shape {tuple(mask.shape)}, but a band has {tuple(usable.shape)}.")
        usable &= mask
    return pixels, usable
