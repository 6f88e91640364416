"""Windows of a scene: checking them, finding their nodata, and resampling to the working pixel size and back."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate

from torchrs.core.arrays import to_numpy, to_tensor
from torchrs.core.errors import TorchrsError, check_number
from torchrs.filters.planes import checked_image
from torchrs.pu.buildings.collar import SIDES, collar_values, without_collar
from torchrs.pu.buildings.unions import patches

# Finer pixels show tiles and gutters, which only distract, and cost time.
_WORKING_METRES = 0.35
_LEAST_SIDE = 8
# Pixels whose sides differ by less than this ratio count as square.
_SQUARE = 1.03
_SAMPLE_PIXELS = 20_000
# Steps of the golden ratio never fall in with an image's width.
_GOLDEN_STEP = 0.6180339887498949


class Window(NamedTuple):
    """An image at the working resolution."""

    image: Tensor  # (bands, rows, cols) float32
    valid: Tensor  # (rows, cols)
    given_valid: Tensor  # the same at the resolution that was given
    known: np.ndarray | None = None  # (rows, cols) the numbers of known footprints, and 0 elsewhere


class Reduction(NamedTuple):
    """From the given pixels to the working ones, which are square on the ground."""

    squeeze: tuple[float, float]  # how many rows and how many columns make a square; one of them is 1
    factor: int  # how many of those squares a side are then averaged into one
    metres: float  # the side of a working pixel

    @classmethod
    def of(cls, pixel_size: float, aspect: float) -> "Reduction":
        check_number("pixel_size, in metres and fine enough to show buildings,", pixel_size, 0.01, 3)
        check_number("A pixel's aspect, its height over its width on the ground,", aspect, 0.1, 10)
        if 1 / _SQUARE < aspect < _SQUARE:
            aspect = 1
        squeeze = max(1 / aspect, 1), max(aspect, 1)
        side = pixel_size * max(squeeze) ** 0.5
        # The margin keeps a rounding error from changing the factor.
        factor = max(1, int(_WORKING_METRES / side + 1e-9))
        return cls(squeeze, factor, side * factor)

    def to_given(self, steps: tuple[int, int]) -> tuple[float, float]:
        """The given rows and columns in so many working ones."""
        return steps[0] * self.factor * self.squeeze[0], steps[1] * self.factor * self.squeeze[1]

    def squared(self, shape: torch.Size) -> tuple[int, int]:
        """The rows and columns of an image once its pixels are square."""
        return round(shape[-2] / self.squeeze[0]), round(shape[-1] / self.squeeze[1])


def to_window(image: Any, valid: Any, reduction: Reduction, find_collar: bool, device: torch.device) -> Window:
    """Check (bands, rows, cols) and its (rows, cols) validity, and reduce them. NaN and masked values are not valid."""
    shape = np.shape(image)
    if len(shape) != 3 or shape[0] not in (3, 4):
        raise TorchrsError(
            "The image must be (bands, rows, cols), with the bands red, green, blue and optionally near-infrared;"
            f" its shape is {tuple(shape)}."
        )
    bands, given = (tensor.to(device) for tensor in checked_image(image, valid))
    factor = reduction.factor
    squared = reduction.squared(bands.shape)
    if min(squared) < _LEAST_SIDE * factor:
        least = _LEAST_SIDE * factor * max(reduction.squeeze)
        raise TorchrsError(f"The image must be at least {least:.0f} pixels a side to show a building.")
    if find_collar:
        given = _inside_collar(bands, given)
    bands = bands.where(given, 0).contiguous()
    if factor == 1 and squared == given.shape:
        return Window(bands, given, given)
    # The validity is resampled with the bands, and dividing by it leaves nodata out of the means.
    sums = torch.cat([bands, given[None]])
    if squared != given.shape:
        sums = interpolate(sums[None], squared, mode="bilinear", antialias=True)[0]
    sums = avg_pool2d(sums, factor, ceil_mode=True)
    valid_share = sums[-1]
    return Window(sums[:-1] / valid_share.clamp(min=1e-6), valid_share > 1e-6, given)


def with_known(window: Window, known: Any, reduction: Reduction) -> Window:
    """Add (rows, cols) known footprints at the given resolution: a mask, or a number above 0 for each."""
    numbers = to_numpy(known)
    shape = window.given_valid.shape
    if numbers.shape != shape:
        raise TorchrsError(f"known has shape {numbers.shape}, but the image is {tuple(shape)}.")
    is_known = numbers > 0
    numbers = np.where(is_known, patches(np.where(is_known, numbers, 0).astype(np.int32)) + 1, 0)
    for axis, (given, squared) in enumerate(zip(shape, reduction.squared(shape), strict=True)):
        centres = (np.arange(window.valid.shape[axis]) + 0.5) * reduction.factor * given / squared
        numbers = numbers.take(centres.astype(int), axis, mode="clip")
    return window._replace(known=numbers)


def _inside_collar(bands: Tensor, valid: Tensor) -> Tensor:
    """`valid` without any collar. An image that is all of one value has none."""
    values = collar_values([(to_numpy(bands[side]), to_numpy(valid[side])) for side in SIDES])
    if not values:
        return valid
    inside = to_tensor(without_collar(to_numpy(bands), to_numpy(valid), values), valid.device)
    return inside if inside.any() else valid


def enlarge(image: Tensor, window: Window, reduction: Reduction) -> Tensor:
    """A (rows, cols) result at the resolution that was given, with 0 where that has no data."""
    shape = window.given_valid.shape
    if image.shape == shape:
        return image
    for axis, (given, squared) in enumerate(zip(shape, reduction.squared(shape), strict=True)):
        # Counting in half pixels keeps the arithmetic whole.
        centres = 2 * torch.arange(given, device=image.device) + 1
        working_pixels = centres * squared // (2 * given * reduction.factor)
        image = image.index_select(axis, working_pixels)
    return image * window.given_valid


def sample_pixels(image: Tensor, valid: Tensor) -> Tensor:
    """(bands, samples) of up to 20,000 valid pixels, spread evenly over the image."""
    places = valid.flatten().nonzero()[:, 0]
    steps = torch.arange(min(len(places), _SAMPLE_PIXELS), dtype=torch.float64, device=image.device)
    fractions = (steps * _GOLDEN_STEP).frac()
    chosen = places[(fractions * len(places)).long()]
    return image.flatten(1)[:, chosen]
