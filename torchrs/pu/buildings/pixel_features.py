"""From raw bands to the images that the building extractor reads: brightness, colour, edges and vegetation."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchrs.pu.buildings.radiometry import Radiometry, stretch, vegetation_index

# A scene with weaker edges than this, such as a field, does not have its noise amplified into outlines.
_LEAST_EDGE = 0.05


class PixelFeatures(NamedTuple):
    """(..., rows, cols) images."""

    brightness: Tensor
    colour: Tensor  # (3, ...) lightness, red minus green, and yellow minus blue
    greenness: Tensor  # a vegetation index that is 0 for bare ground and about 1 at the least green plants
    edge: Tensor  # the colour gradient's magnitude
    orientation: Tensor  # (3, ...) the structure tensor: xx - yy, 2 xy and xx + yy


def pixel_features(image: Tensor, valid: Tensor, radiometry: Radiometry) -> PixelFeatures:
    """From (bands, rows, cols) red, green, blue and optionally near-infrared."""
    bands = stretch(image, radiometry.black, radiometry.span, radiometry.power)
    bands = _blur(bands.masked_fill_(~valid, radiometry.median_brightness))
    red, green, blue = bands[:3]
    brightness = (red + green).add_(blue).div_(3)
    colour = torch.empty_like(bands[:3])
    lightness, redness, yellowness = colour
    # Ratios and a logarithm keep an edge about as strong in shade as in sun.
    divisor = brightness + 0.5
    torch.add(brightness, 0.3, out=lightness).log_().mul_(0.7)
    torch.sub(red, green, out=redness).mul_(2).div_(divisor)
    torch.lerp(red, green, 0.5, out=yellowness).sub_(blue).mul_(1.5).div_(divisor)
    orientation = _structure_tensor(colour)
    greenness = vegetation_index(bands) - radiometry.cast
    return PixelFeatures(brightness, colour, greenness, orientation[2].sqrt(), orientation)


def _blur(images: Tensor) -> Tensor:
    """Blur (channels, rows, cols) by 0.6 pixels, against the noise of sensors and compression."""
    padded = pad(images, (1, 1, 1, 1), "replicate")
    down = (padded[:, :-2] + padded[:, 2:]).add_(padded[:, 1:-1], alpha=4)
    return (down[..., :-2] + down[..., 2:]).add_(down[..., 1:-1], alpha=4).div_(36)


def _structure_tensor(colour: Tensor) -> Tensor:
    tensor = torch.zeros_like(colour)
    xx, xy, yy = tensor
    # Working in place, a channel at a time, halves the time.
    for channel in colour:
        padded = pad(channel[None], (1, 1, 1, 1), "replicate")[0]
        down = padded[2:, 1:-1] - padded[:-2, 1:-1]
        right = padded[1:-1, 2:] - padded[1:-1, :-2]
        xx.addcmul_(right, right)
        xy.addcmul_(right, down, value=2)
        yy.addcmul_(down, down)
    energy = xx + yy
    xx.sub_(yy)
    yy.copy_(energy)
    return tensor


def typical_edge(edges: Tensor) -> float:
    """The unit in which a scene's edge strengths are measured."""
    return max(float(edges.mean()), _LEAST_EDGE)
