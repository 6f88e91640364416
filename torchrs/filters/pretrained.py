"""The features that a frozen vision network sees in a scene's red, green and blue."""

import hashlib
import os
import re
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from torchrs.core.arrays import to_numpy, to_tensor
from torchrs.core.budget import host_budget
from torchrs.core.cache import Cache
from torchrs.core.device import Device
from torchrs.core.errors import TorchrsError, check_choice, check_number, check_positive, check_shape
from torchrs.core.state import fingerprint
from torchrs.filters.axes import leading_axes
from torchrs.filters.base import FeatureStep
from torchrs.filters.chips import Chip
from torchrs.filters.components import shared_deviation
from torchrs.filters.network import Network, open_network, source_of
from torchrs.filters.patches import Patches, Window, reach
from torchrs.filters.planes import WHOLE, Origin, Part, new_planes
from torchrs.filters.windowed import listed

_PRECISIONS = {"float32": torch.float32, "bfloat16": torch.bfloat16}
# The step learns from at most so many windows around the training pixels, and so many of their tokens.
_FIT_WINDOWS = 32
_FIT_TOKENS = 8192
# The percentiles of each band that become black and white.
_STRETCH = 1, 99
_RECENT_BYTES = 160 << 20


@lru_cache(maxsize=1)
def _recent(budget: int) -> Cache[tuple, Tensor]:
    """Neighbouring chips and tiles share windows, and so do training, validation and mapping.

    The key is what a window shows. The tensors are kept on the host, and another memory limit starts afresh.
    """
    return Cache(budget)


def _recall(key: tuple) -> Tensor | None:
    return _recent(host_budget(_RECENT_BYTES)).found([key]).get(key)


def _remember(key: tuple, tensor: Tensor) -> None:
    _recent(host_budget(_RECENT_BYTES)).keep(key, tensor.cpu(), tensor.nbytes)


class Pretrained(FeatureStep):
    """The leading principal components of a frozen DINOv2's patch tokens, interpolated to every pixel.

    The network looks at overlapping windows on a lattice that starts at the scene's first pixel. In a `FeatureStack`
    it sees the bands as they came, whatever the spectral steps make of them. It needs the extra `pretrained`.

    Args:
        weights: a name on the Hugging Face Hub, or a folder with config.json and model.safetensors.
        bands: the numbers, from 1, of the bands to show as red, green and blue; or one band to show as grey. An image
            of one or three bands needs none.
        patch_size: the side in pixels that one token describes. Twice the size takes a quarter of the time.
        n_components: the most features to give.
        weight: how much these features count together in a pipeline, where 1 is as much as all the others.
        precision: "float32", or "bfloat16", which is faster only on hardware that is made for it.

    Attributes:
        source_: the hub name, or the absolute path of the folder.
        sha256_: the hash of model.safetensors. The step refuses other weights.
        stretch_: (2, 3) the values of red, green and blue that are shown as black, and those shown as white.
        mean_: (width,) the mean token.
        axes_: (components, width) what gives the components from a token less the mean.
    """

    def __init__(
        self,
        weights: str | os.PathLike[str] = "facebook/dinov2-small",
        *,
        bands: int | str | Sequence[int | str] | None = None,
        patch_size: int = 7,
        n_components: int = 64,
        weight: float = 1.0,
        precision: str = "float32",
        device: Device = "auto",
    ) -> None:
        self.weights = weights
        self.bands = bands
        self.patch_size = patch_size
        self.n_components = n_components
        self.weight = weight
        self.precision = precision
        self.device = device

    @property
    def sees_scene(self) -> bool:
        return True

    @property
    def halo(self) -> int:
        check_number("patch_size", self.patch_size, 2, 32, whole=True)
        return reach(int(self.patch_size))

    def _check_parameters(self) -> None:
        _ = self.halo
        self._positions()
        check_number("n_components", self.n_components, 1, whole=True)
        check_positive("weight", self.weight)
        check_choice("precision", self.precision, _PRECISIONS)

    def _positions(self) -> list[int]:
        """The positions of red, green and blue among the bands."""
        numbers = list(range(1, self.n_features_in_ + 1)) if self.bands is None else listed(self.bands)
        if len(numbers) not in (1, 3):
            raise TorchrsError(
                f"The network looks at three bands or at one, not at {len(numbers)}. Give the numbers of red, green"
                " and blue, as in bands=(3, 2, 1)."
            )
        for number in numbers:
            check_number("Each of bands", number, 1, self.n_features_in_, whole=True)
        positions = [int(number) - 1 for number in numbers]
        return positions * 3 if len(positions) == 1 else positions

    def _fit(self, chips: list[Chip], y: np.ndarray | None, groups: np.ndarray | None) -> None:
        self._check_parameters()
        device = chips[0].image.device
        self.source_ = source_of(self.weights)
        network = open_network(self.source_, device, _PRECISIONS[self.precision])
        self.sha256_ = network.sha256
        self._cache["network", device] = network

        windows = self._training_windows(chips)
        colours = np.concatenate([to_numpy(window.image[:, window.valid]) for window in windows], 1)
        self.stretch_ = _stretch(colours)
        mean, axes, variances, _ = leading_axes(self._training_tokens(windows), self.n_components, standardise=True)
        # A component that is only rounding error would be noise to an estimator that has no use for scales.
        rank = max(1, int((variances > 1e-6 * variances[0]).sum()))
        self.mean_ = mean.astype(np.float32)
        self.axes_ = axes[:rank].astype(np.float32)

    def _training_windows(self, chips: list[Chip]) -> list[Window]:
        """Some of the windows that the training pixels depend on, spread evenly over them."""
        places = []
        for chip in chips:
            if len(chip.samples):
                patches = Patches(chip.image, chip.valid, chip.origin, self.patch_size)
                places += [(corner, chip) for corner in patches.windows_at(chip.rows, chip.cols)]
        places.sort(key=lambda place: place[0])
        windows = []
        for group in np.array_split(np.arange(len(places)), min(len(places), _FIT_WINDOWS)):
            # A window that a pixel only borders on may be empty, so each group gives its first that is not.
            found = (self._patches_of(chip).window(corner) for corner, chip in (places[at] for at in group))
            window = next(filter(None, found), None)
            if window is not None:
                windows.append(window)
        return windows

    def _training_tokens(self, windows: list[Window]) -> Tensor:
        """(tokens, width) a random sample, the same each time, of the windows' patches that are not nodata."""
        share = min(1, _FIT_TOKENS / sum(int(window.filled.count_nonzero()) for window in windows))
        random = np.random.default_rng(0)
        samples = []
        for window in windows:
            picture, key = self._picture(window)
            tokens = self._tokens(window, picture, key)
            # Whole tokens are large, so only those that were computed before there were axes are kept.
            _remember(key, tokens)
            drawn = to_tensor(random.random(window.filled.shape) < share, tokens.device)
            samples.append(tokens[window.filled & drawn])
        return torch.cat(samples)

    def _patches(self, image: Tensor, valid: Tensor, origin: Origin) -> Patches:
        colours = torch.stack([image[position].float() for position in self._positions()])
        return Patches(colours, valid, origin, int(self.patch_size))

    def _patches_of(self, chip: Chip) -> Patches:
        return self._patches(chip.image, chip.valid, chip.origin)

    def _network(self, device: torch.device) -> Network:
        dtype = _PRECISIONS[self.precision]
        return self._derived(("network", device), lambda: open_network(self.source_, device, dtype, self.sha256_))

    def _picture(self, window: Window) -> tuple[Tensor, tuple]:
        """A window as (3, rows, cols) from 0 to 1, and a key that stands for all that decides its tokens."""
        black, white = to_tensor(self.stretch_, window.image.device, torch.float32)[:, :, None, None]
        picture = ((window.image - black) / (white - black)).nan_to_num_().clamp_(0, 1)
        content = hashlib.sha256(to_numpy(picture.where(window.valid, -1)).tobytes()).digest()
        return picture, (content, picture.shape, self.patch_size, self.sha256_, self.precision, picture.device)

    def _tokens(self, window: Window, picture: Tensor, key: tuple) -> Tensor:
        """(patch rows, patch cols, width) of a window."""
        tokens = _recall(key)
        if tokens is None:
            rows, cols = window.filled.shape
            # Each window runs alone, so that its rounding does not depend on which others are needed with it.
            tokens = self._network(picture.device).tokens(picture, window.valid, (rows, cols))
        return tokens.to(picture.device)

    def _components(self, window: Window) -> Tensor:
        """(components, patch rows, patch cols) of a window."""
        picture, key = self._picture(window)
        own_key = key, self._derived("projection", lambda: fingerprint([self.mean_, self.axes_]))
        components = _recall(own_key)
        if components is None:
            tokens = self._tokens(window, picture, key)
            check_shape("mean_", self.mean_, tokens.shape[2:])
            mean = to_tensor(self.mean_, tokens.device, torch.float32)
            axes = to_tensor(self.axes_, tokens.device, torch.float32)
            components = ((tokens - mean) @ axes.T).permute(2, 0, 1)
            _remember(own_key, components)
        return components.to(picture.device)

    def apply(self, image: Tensor, valid: Tensor) -> Tensor:
        return self.apply_part(image, valid, WHOLE, (0, 0))

    def apply_part(self, image: Tensor, valid: Tensor, part: Part, origin: Origin) -> Tensor:
        rows = torch.arange(valid.shape[0], device=valid.device)[part[0]]
        cols = torch.arange(valid.shape[1], device=valid.device)[part[1]]
        out = new_planes(self.outputs, valid[part])
        self._patches(image, valid, origin).fill(rows, cols, self._components, out)
        return out

    def _at_chip(self, chip: Chip) -> Tensor:
        if not len(chip.samples):
            return chip.image.new_empty(0, self.outputs)
        return self._patches_of(chip).at(chip.rows, chip.cols, self._components, self.outputs).T

    def rehearse(self, image: Tensor, valid: Tensor) -> Tensor:
        self._check_parameters()
        check_shape("stretch_", self.stretch_, (2, 3))
        check_shape("axes_", self.axes_, (self.outputs, *self.mean_.shape))
        are_numbers = all(np.isfinite(array).all() for array in (self.stretch_, self.mean_, self.axes_))
        if not (are_numbers and isinstance(self.source_, str) and re.fullmatch("[0-9a-f]{64}", self.sha256_)):
            raise TorchrsError("The model is damaged: its pretrained step does not hang together.")
        # Without a valid pixel there is no window to show to the network.
        return self.apply(image, torch.zeros_like(valid))

    def scales(self, deviations: np.ndarray, others: int) -> np.ndarray:
        return shared_deviation(deviations, self.weight * others)

    def feature_names(self, input_names: Sequence[str]) -> list[str]:
        return [f"pretrained {number + 1}" for number in range(len(self.axes_))]


def _stretch(colours: np.ndarray) -> np.ndarray:
    """(2, 3) black and white for (3, pixels). A band that is nearly all one value is stretched over its whole range."""
    stretch = np.percentile(colours, _STRETCH, axis=1)
    extremes = np.stack([colours.min(1), colours.max(1)])
    return np.where(stretch[0] < stretch[1], stretch, extremes)
