"""The stacked vector: a pixel's spectrum followed by its spatial features."""

from collections.abc import Sequence

import numpy as np
import torch
from sklearn.base import clone
from torch import Tensor

from torchrs.core.arrays import to_numpy
from torchrs.core.device import Device, resolve_device
from torchrs.core.errors import TorchrsError
from torchrs.filters import wild
from torchrs.filters.base import FeatureStep
from torchrs.filters.chips import Chip, in_order, narrowed, spectra
from torchrs.filters.indices import Indices
from torchrs.filters.planes import WHOLE, Origin, Part, new_planes, with_halo


class FeatureStack(FeatureStep):
    """Several feature steps as one. With no steps it is the identity.

    `Indices` runs first, and then the other spectral steps in order. Every spatial step works on their result, unless
    it `sees_scene`. The output is that result followed by each spatial step's features. The fitted copies of the steps
    are `spectral_` and `spatial_`. To the spatial steps a wild pixel is nodata, so that it cannot spoil its neighbours'
    features.
    """

    SPATIAL = False

    def __init__(self, steps: Sequence[FeatureStep] = (), *, device: Device = "auto") -> None:
        self.steps = steps
        self.device = device

    @property
    def halo(self) -> int:
        return max((step.halo + wild.HALO for step in self._checked_steps() if step.SPATIAL), default=0)

    def _checked_steps(self) -> Sequence[FeatureStep]:
        if not isinstance(self.steps, list | tuple) or not all(map(_is_single_step, self.steps)):
            raise TorchrsError(f"steps must be a list of steps such as PCA() or MatchedFilters(), not {self.steps!r}.")
        return self.steps

    @property
    def sees_scene(self) -> bool:
        return any(step.sees_scene for step in self._checked_steps())

    @property
    def learns_classes(self) -> bool:
        return any(step.LEARNS_CLASSES for step in self._checked_steps())

    @property
    def _near_steps(self) -> list[FeatureStep]:
        """The spatial steps that work on the spectral steps' result."""
        return [step for step in self.spatial_ if not step.sees_scene]

    @property
    def _near_halo(self) -> int:
        return max((step.halo for step in self._near_steps), default=0)

    def _near(self, chip: Chip) -> list[Chip]:
        """As much of a chip as the steps need that do not see the scene."""
        return narrowed(chip, self._near_halo) if self.sees_scene else [chip]

    def _fit(self, chips: list[Chip], y: np.ndarray | None, groups: np.ndarray | None) -> None:
        device = chips[0].image.device
        steps = [clone(step).set_params(device=str(device)) for step in self._checked_steps()]
        steps.sort(key=lambda step: not isinstance(step, Indices))
        self.spectral_: list[FeatureStep] = [step for step in steps if not step.SPATIAL]
        self.spatial_: list[FeatureStep] = [step for step in steps if step.SPATIAL]
        if self.spatial_:
            self.ranges_ = wild.tame_ranges(to_numpy(spectra(chips)))
            chips = [chip._replace(valid=self._tame(chip.image, chip.valid)) for chip in chips]
        for step in self.spatial_:
            if step.sees_scene:
                step.fit_chips(chips, y, groups)
        chips = [piece for chip in chips for piece in self._near(chip)]
        for step in self.spectral_:
            step.fit_chips(chips, y, groups)
            if self._near_steps or step is not self.spectral_[-1]:
                chips = [_through(step, chip.to(device)) for chip in chips]
        for step in self._near_steps:
            step.fit_chips(chips, y, groups)

    def _tame(self, image: Tensor, valid: Tensor) -> Tensor:
        """The pixels that the spatial steps may look at. Models of format 1 have no ranges."""
        return wild.without_wild_pixels(image, valid, self.ranges_) if hasattr(self, "ranges_") else valid

    def _spectral(self, image: Tensor, valid: Tensor) -> Tensor:
        for step in self.spectral_:
            image = step.apply(image, valid)
        return image

    def of_table(self, pixels: Tensor) -> Tensor:
        """(pixels, features) from (pixels, bands), for a stack without spatial steps."""
        if not self.spectral_:
            return pixels
        image = pixels.float().T[:, :, None]
        return self._spectral(image, torch.ones_like(image[0], dtype=torch.bool))[:, :, 0].T

    def apply(self, image: Tensor, valid: Tensor) -> Tensor:
        return self.apply_part(image, valid, WHOLE, (0, 0))

    def apply_part(self, image: Tensor, valid: Tensor, part: Part, origin: Origin) -> Tensor:
        if not self.spatial_:
            return self._spectral(image, valid)[:, *part]
        tame = self._tame(image, valid)
        # The other steps are spared the wide halo of one that sees the scene.
        around, inner = with_halo(part, self._near_halo, valid.shape) if self.sees_scene else (WHOLE, part)
        bands = self._spectral(image[:, *around], valid[around]).contiguous()
        near_tame = tame[around].contiguous()
        sizes = [len(bands), *(step.outputs for step in self.spatial_)]
        result = new_planes(sum(sizes), near_tame)
        first, *others = result.split(sizes)
        first.copy_(bands)
        for step, planes in zip(self.spatial_, others, strict=True):
            if step.sees_scene:
                planes[:, *inner] = step.apply_part(image, tame, part, origin)
            else:
                step.fill(bands, near_tame, planes)
        return result[:, *inner]

    def rehearse(self, image: Tensor, valid: Tensor) -> Tensor:
        tame = self._tame(image, valid)
        bands = self._spectral(image, valid)
        return torch.cat([bands, *(step.rehearse(image if step.sees_scene else bands, tame) for step in self.spatial_)])

    def at(self, chips: Sequence[Chip]) -> Tensor:
        if self.spectral_ or self.spatial_:
            return super().at(chips)
        return spectra(chips).to(resolve_device(self.device, chips[0].image))

    def _at_chip(self, chip: Chip) -> Tensor:
        # Unlike `apply`, this holds the planes of only one spatial step at a time.
        tame = chip._replace(valid=self._tame(chip.image, chip.valid))
        pieces = []
        for piece, tame_piece in zip(self._near(chip), self._near(tame), strict=True):
            pieces.append(tame_piece._replace(image=self._spectral(piece.image, piece.valid)))
        features = [spectra(pieces)]
        for step in self.spatial_:
            own = [tame] if step.sees_scene else pieces
            features.append(in_order(own, [step._at_chip(piece) for piece in own]))
        # These are in the order of y, and the result is in that of the chip.
        return torch.cat(features, 1)[chip.samples.argsort().argsort()]

    def scales(self, deviations: np.ndarray, others: int = 0) -> np.ndarray:
        bands = len(deviations) - sum(step.outputs for step in self.spatial_)
        ends = np.cumsum([bands, *(step.outputs for step in self.spatial_)])
        last_spectral = self.spectral_[-1] if self.spectral_ else None
        scales = []
        for step, own in zip([last_spectral, *self.spatial_], np.split(deviations, ends[:-1]), strict=True):
            scales.append(own if step is None else step.scales(own, others + len(deviations) - len(own)))
        return np.concatenate(scales)

    def feature_names(self, input_names: Sequence[str]) -> list[str]:
        names = list(input_names)
        for step in self.spectral_:
            names = step.feature_names(names)
        return names + [name for step in self.spatial_ for name in step.feature_names(names)]


def _is_single_step(step: object) -> bool:
    return isinstance(step, FeatureStep) and not isinstance(step, FeatureStack)


def _through(step: FeatureStep, chip: Chip) -> Chip:
    """A float32 chip, with its bands replaced by a spectral step's result."""
    return chip._replace(image=step.apply(chip.image, chip.valid))
