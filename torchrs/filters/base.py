"""The protocol of feature steps: how they learn from chips or an image, and how they are applied."""

import math
from collections.abc import Sequence
from itertools import product
from typing import Any, ClassVar, Self

import numpy as np
import torch
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from torchrs.core.arrays import Array, like, to_numpy, to_tensor
from torchrs.core.device import resolve_device
from torchrs.core.errors import TorchrsError
from torchrs.core.estimator import Estimator
from torchrs.core.folds import block_numbers
from torchrs.core.memory import large_empty
from torchrs.filters.chips import Chip, in_order, spectra
from torchrs.filters.planes import Origin, Part, blanked, checked_image, new_planes, with_halo

# The side of the tiles in which `transform` works.
_TILE = 1024
# The most pixels that a step learns from when it is given no labels.
_UNLABELLED_SAMPLES = 50_000


class FeatureStep(Estimator):
    """Turns an image into features. Subclasses implement `halo`, `_fit`, `feature_names`, and `apply` or `fill`.

    Only fitting changes a step, so several threads may apply a fitted one at once.
    """

    # A spatial step gives only its new features. Any other gives what replaces its input.
    SPATIAL: ClassVar[bool] = True
    # Validation must fit a step that looks at the classes again without its tests.
    LEARNS_CLASSES: ClassVar[bool] = False

    @property
    def sees_scene(self) -> bool:
        """Whether the step looks at the scene itself: at its own bands, and on a lattice that is fixed to it.

        Such a step implements `apply_part`. A `FeatureStack` gives it the bands from before the spectral steps.
        """
        return False

    @property
    def halo(self) -> int:
        """Pixels of context that a result needs on each side. It is known before fitting."""
        raise NotImplementedError

    def _fit(self, chips: list[Chip], y: np.ndarray | None, groups: np.ndarray | None) -> None:
        """Learn from checked chips on the device, whose images may be integers. `n_features_in_` is already set."""
        raise NotImplementedError

    def apply(self, image: Tensor, valid: Tensor) -> Tensor:
        """(outputs, rows, cols) float32 from float32 (features, rows, cols), on the image's device.

        The step's own `device` plays no part. A pixel's result depends only on the valid pixels within `halo`; all
        beyond the array are invalid. The result at an invalid pixel is arbitrary but finite.
        """
        out = new_planes(self.outputs, valid)
        self.fill(image, valid, out)
        return out

    def fill(self, image: Tensor, valid: Tensor, out: Tensor) -> None:
        """`apply`, into contiguous planes that the caller has."""
        out.copy_(self.apply(image, valid))

    def apply_part(self, image: Tensor, valid: Tensor, part: Part, origin: Origin) -> Tensor:
        """`apply` for only a part of an array that lies at `origin` in its scene. `apply` takes that to be (0, 0)."""
        around, inner = with_halo(part, self.halo, valid.shape)
        return self.apply(image[:, *around], valid[around])[:, *inner]

    def rehearse(self, image: Tensor, valid: Tensor) -> Tensor:
        """`apply`, to check a step that was loaded. It uses nothing from outside the model file."""
        return self.apply(image, valid)

    def scales(self, deviations: np.ndarray, others: int) -> np.ndarray:
        """What to divide the outputs by, given their standard deviations and how many features stand beside them."""
        return deviations

    @property
    def outputs(self) -> int:
        """How many planes `apply` gives."""
        return len(self.feature_names([""] * self.n_features_in_))

    def feature_names(self, input_names: Sequence[str]) -> list[str]:
        """A name for each output of `apply`."""
        raise NotImplementedError

    def fit_chips(self, chips: Sequence[Chip], y: Any, groups: Any = None) -> Self:
        """Learn from chips and the (samples,) classes of their training pixels. Folds keep `groups` whole."""
        if not any(len(chip.samples) for chip in chips):
            raise TorchrsError("There are no training pixels. Label some pixels that are not nodata.")
        samples = self._start_fit(spectra(chips))
        y = _one_a_sample("y", y, len(samples))
        groups = _one_a_sample("groups", groups, len(samples))
        self._fit([chip.moved(samples.device) for chip in chips], y, groups)
        return self

    def at(self, chips: Sequence[Chip]) -> Tensor:
        """(samples, outputs) of `apply` at the training pixels, in y's order, on the step's device."""
        device = resolve_device(self.device, chips[0].image)
        return in_order(chips, [self._at_chip(chip.to(device)) for chip in chips])

    def _at_chip(self, chip: Chip) -> Tensor:
        """`at` for one float32 chip, on its device."""
        return chip.pick(self.apply(chip.image, chip.valid))

    def fit(self, image: Any, labels: Any = None, valid: Any = None) -> Self:
        """Learn from a (bands, rows, cols) image and (rows, cols) labels, in which 0 is unlabelled.

        `valid` is False for nodata; so is any pixel that is not finite. A step that needs no classes may be given
        no labels, and then learns from pixels spread over the image.
        """
        pixels, usable = checked_image(image, valid)
        if labels is None:
            stride = 1 + int(usable.sum()) // _UNLABELLED_SAMPLES
            rows, cols = usable.nonzero()[::stride].T
            y = None
        else:
            labels = _checked_labels(labels, usable.shape)
            labelled = to_tensor((labels != 0) & np.isfinite(labels), usable.device)
            rows, cols = (usable & labelled).nonzero().T
            y = labels[to_numpy(rows), to_numpy(cols)]
        chip = Chip(pixels, usable, rows, cols, torch.arange(len(rows), device=rows.device))
        blocks = block_numbers(to_numpy(rows), to_numpy(cols))
        return self.fit_chips([chip], y, blocks)

    def transform(self, image: Any, valid: Any = None) -> Array:
        """(features, rows, cols): the bands and then the new features, or what replaces the bands. Nodata is NaN."""
        check_is_fitted(self)
        pixels, usable = checked_image(image, valid)
        if len(pixels) != self.n_features_in_:
            raise TorchrsError(
                f"The image has {len(pixels)} bands, but {type(self).__name__} was fitted on {self.n_features_in_}."
            )
        device = resolve_device(self.device, image)
        kept_bands = len(pixels) if self.SPATIAL else 0
        result = new_planes(kept_bands + self.outputs, usable)
        result[:kept_bands] = pixels[:kept_bands]
        if pixels.device == device and usable.numel() <= _TILE**2:
            self.fill(pixels, usable, result[kept_bands:])
        elif self.sees_scene:
            self._fill_by_parts(pixels, usable, result[kept_bands:], device)
        else:
            self._fill_by_tiles(pixels, usable, result[kept_bands:], device)
        return like(blanked(result, usable), image)

    def _fill_by_parts(self, image: Tensor, valid: Tensor, out: Tensor, device: torch.device) -> None:
        """`apply_part`, with one tile and its halo on `device` at a time."""
        for tile in _tiles(valid.shape):
            around, inner = with_halo(tile, self.halo, valid.shape)
            origin = around[0].start, around[1].start
            out[:, *tile] = self.apply_part(image[:, *around].to(device), valid[around].to(device), inner, origin)

    def _fill_by_tiles(self, image: Tensor, valid: Tensor, out: Tensor, device: torch.device) -> None:
        """`fill`, with one tile and its halo on `device` at a time."""
        halo = self.halo
        most_pixels = math.prod(min(size, _TILE + 2 * halo) for size in valid.shape)
        buffer = large_empty((len(out) * most_pixels,), torch.float32, device)
        for tile in _tiles(valid.shape):
            around, inner = with_halo(tile, halo, valid.shape)
            mask = valid[around].to(device)
            planes = buffer[: len(out) * mask.numel()].view(-1, *mask.shape)
            self.fill(image[:, *around].to(device), mask, planes)
            out[:, *tile] = planes[:, *inner]


def _tiles(shape: torch.Size) -> list[Part]:
    rows, cols = ([slice(start, start + _TILE) for start in range(0, size, _TILE)] for size in shape)
    return list(product(rows, cols))


def _one_a_sample(name: str, values: Any, samples: int) -> np.ndarray | None:
    """Optional values as a checked (samples,) array."""
    if values is None:
        return None
    array = np.asarray(to_numpy(values))
    if array.shape != (samples,):
        raise TorchrsError(f"{name} has shape {array.shape}, but there are {samples:,} training pixels.")
    return array


def _checked_labels(labels: Any, shape: torch.Size) -> np.ndarray:
    array = np.asarray(to_numpy(labels))
    if array.shape != shape or array.dtype.kind not in "biuf":
        raise TorchrsError(
            f"labels must be numbers of shape {tuple(shape)}, like one band; got {array.dtype} of shape {array.shape}."
        )
    return array
