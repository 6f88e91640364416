"""Checking an image for the building extractor, and moving between its resolution and the working one."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from torchrs.core.arrays import to_tensor
from torchrs.core.errors import TorchrsError, check_number
from torchrs.core.limits import MAX_VALUE

# Finer pixels show tiles and gutters, which only distract, and cost time.
_WORKING_METRES = 0.35
_LEAST_SIDE = 8


class Window(NamedTuple):
    """An image at the working resolution."""

    image: Tensor  # (bands, rows, cols) float32
    valid: Tensor  # (rows, cols)
    given_valid: Tensor  # the same at the resolution that was given


def reduction(pixel_size: float) -> int:
    """How many pixels a side are averaged into one."""
    check_number("pixel_size, in metres and fine enough to show buildings,", pixel_size, 0.01, 3)
    return max(1, int(_WORKING_METRES / pixel_size))


def to_window(image: Any, valid: Any, factor: int, device: torch.device) -> Window:
    """Check (bands, rows, cols) and its (rows, cols) validity, and reduce them. NaN is never valid."""
    bands = to_tensor(image, device, torch.float32)
    if bands.ndim != 3 or len(bands) not in (3, 4):
        raise TorchrsError(
            "The image must be (bands, rows, cols), with the bands red, green, blue and optionally near-infrared;"
            f" its shape is {tuple(bands.shape)}."
        )
    if min(bands.shape[1:]) < _LEAST_SIDE * factor:
        raise TorchrsError(f"The image must be at least {_LEAST_SIDE * factor} pixels a side to show a building.")
    given = bands.abs().amax(0) <= MAX_VALUE
    if valid is not None:
        mask = to_tensor(valid, device, torch.bool)
        if mask.shape != given.shape:
            raise TorchrsError(f"valid has shape {tuple(mask.shape)}, but the image is {tuple(given.shape)}.")
        given &= mask
    bands = bands.where(given, 0).contiguous()
    if factor == 1:
        return Window(bands, given, given)
    share = avg_pool2d(given[None].float(), factor, ceil_mode=True)
    return Window(avg_pool2d(bands, factor, ceil_mode=True) / share.clamp(min=1e-6), share[0] > 0, given)


def enlarge(image: Tensor, window: Window, factor: int) -> Tensor:
    """A (rows, cols) result at the resolution that was given, with 0 where that has no data."""
    if factor == 1:
        return image
    rows, cols = window.given_valid.shape
    return image.repeat_interleave(factor, 0)[:rows].repeat_interleave(factor, 1)[:, :cols] * window.given_valid
