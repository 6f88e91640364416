"""Texture: local statistics and grey-level co-occurrence measures, in windows of several sizes."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchrs.core.arrays import to_numpy
from torchrs.core.device import Device
from torchrs.core.errors import TorchrsError, check_choice, check_number, check_shape
from torchrs.filters.base import Chip, project, spectra
from torchrs.filters.glcm import MEASURES, Cooccurrence, level_pairs
from torchrs.filters.windowed import WindowedStep, listed
from torchrs.ops.windows import MAX_WINDOW, window_reduce

STATISTICS = ("mean", "deviation")
MAX_LEVELS = 256
MAX_OFFSETS = 16
# The percentiles of the training pixels that the grey levels span, so that a few outliers cannot use them up.
_SPAN = (1, 99)


def local_statistics(channel: Tensor, counts: Tensor, size: int) -> dict[str, Tensor]:
    """The mean and standard deviation in each window of a channel that is 0 at invalid pixels."""
    values = channel.double()
    mean = window_reduce(values, size).div_(counts)
    variance = window_reduce(values.square(), size).div_(counts).addcmul_(mean, mean, value=-1)
    return {"mean": mean, "deviation": variance.clamp_(min=0).sqrt_()}


class Texture(WindowedStep):
    """Local statistics of the leading principal components, and GLCM measures of the first.

    Args:
        windows: the odd sides of the windows, in pixels.
        statistics: any of "mean" and "deviation".
        measures: any of "contrast", "dissimilarity", "homogeneity", "asm", "energy", "entropy", "mean", "variance",
            "correlation", "shade" and "prominence".
        levels: grey levels of the GLCM.
        offsets: (down, right) steps from a pixel to its partner. The pairs of all offsets fill one symmetric matrix.
        n_components: the most components to use.
    """

    def __init__(
        self,
        windows: int | Sequence[int] = (5, 15, 45),
        statistics: str | Sequence[str] = STATISTICS,
        measures: str | Sequence[str] = ("dissimilarity", "entropy", "correlation"),
        levels: int = 16,
        offsets: Sequence[Sequence[int]] = ((0, 1), (1, 0)),
        n_components: int = 6,
        device: Device = "auto",
    ) -> None:
        self.windows = windows
        self.statistics = statistics
        self.measures = measures
        self.levels = levels
        self.offsets = offsets
        self.n_components = n_components
        self.device = device

    @property
    def halo(self) -> int:
        reach = max(abs(step) for offset in self._offsets() for step in offset)
        return max(self._sizes()) // 2 + (reach if self._wanted()[1] else 0)

    def _wanted(self) -> tuple[list[str], list[str]]:
        """The checked statistics and measures."""
        statistics, measures = listed(self.statistics), listed(self.measures)
        for name in statistics:
            check_choice("Each of statistics", name, STATISTICS)
        for name in measures:
            check_choice("Each of measures", name, MEASURES)
        if not statistics + measures:
            raise TorchrsError("statistics and measures are both empty. Ask for at least one.")
        check_number("levels", self.levels, 2, MAX_LEVELS, whole=True)
        return statistics, measures

    def _offsets(self) -> list[list[Any]]:
        offsets = [listed(offset) for offset in listed(self.offsets)]
        if not 1 <= len(offsets) <= MAX_OFFSETS or any(len(offset) != 2 or not any(offset) for offset in offsets):
            raise TorchrsError(
                f"offsets must be 1 to {MAX_OFFSETS} (down, right) pairs other than (0, 0), such as [(0, 1), (1, 0)];"
                f" not {self.offsets!r}."
            )
        for step in (step for offset in offsets for step in offset):
            check_number("Each step of offsets", step, -MAX_WINDOW, MAX_WINDOW, whole=True)
        return offsets

    def _fit(self, chips: list[Chip], y: np.ndarray | None, groups: np.ndarray | None) -> None:
        super()._fit(chips, y, groups)
        grey = self.projection_[:1].copy()
        low, high = np.percentile(to_numpy(spectra(chips)) @ grey[0, :-1] + grey[0, -1], _SPAN)
        grey[0, -1] -= low
        # It projects the span of the grey levels onto 0 to 1.
        self.grey_ = grey / (high - low if high - low > 1e-6 else 1)

    def grey_levels(self, image: Tensor, valid: Tensor) -> Tensor:
        """The (rows, cols) int32 levels, from 0 to `levels` - 1, whose co-occurrence is measured."""
        check_shape("grey_", self.grey_, (1, len(image) + 1))
        scaled = project(image, valid, self.grey_)[0].mul_(self.levels)
        return scaled.nan_to_num_().clamp_(0, self.levels - 1).int()

    def _planes(self, image: Tensor, valid: Tensor) -> Iterator[Tensor]:
        """The features one at a time, in the order of their names."""
        statistics, measures = self._wanted()
        if statistics:
            channels = project(image, valid, self.projection_)
            for size in self._sizes():
                counts = window_reduce(valid.double(), size).clamp_(min=1)
                for channel in channels:
                    yield from map(local_statistics(channel, counts, size).__getitem__, statistics)
        if measures:
            pairs = level_pairs(self.grey_levels(image, valid), valid, self._offsets())
            for size in self._sizes():
                glcm = Cooccurrence(*pairs, self.levels, size)
                yield from (MEASURES[name](glcm) for name in measures)

    def apply(self, image: Tensor, valid: Tensor) -> Tensor:
        features = image.new_empty(len(self.feature_names([""] * len(image))), *valid.shape, dtype=torch.float32)
        for feature, plane in zip(features, self._planes(image, valid), strict=True):
            feature.copy_(plane)
        return features

    def feature_names(self, input_names: Sequence[str]) -> list[str]:
        statistics, measures = self._wanted()
        channels, windows = self._channel_names(), [f"{size}x{size}" for size in self._sizes()]
        names = [f"{channel} {name} {window}" for window in windows for channel in channels for name in statistics]
        return names + [f"glcm {name} {window}" for window in windows for name in measures]
