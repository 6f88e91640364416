"""Cutting an image into segments, which are superpixels far smaller than a roof, and the graph of their borders."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import max_pool2d, pad

from torchrs import ops
from torchrs.core.arrays import to_numpy, to_tensor
from torchrs.pu.buildings import adjacency
from torchrs.pu.buildings.pixel_features import PixelFeatures
from torchrs.pu.buildings.slic import slic

_SEGMENT_METRES = 1.6


def segment_width(pixel_size: float) -> int:
    """The usual width of a segment, in pixels."""
    return max(4, round(_SEGMENT_METRES / pixel_size))


def _slic(pixels: PixelFeatures, width: int) -> np.ndarray:
    return slic(to_numpy(pixels.colour.contiguous()), width)


def _watershed(pixels: PixelFeatures, width: int) -> np.ndarray:
    from skimage.segmentation import watershed

    _, flattest = max_pool2d(-pixels.edge[None], width, ceil_mode=True, return_indices=True)
    markers = np.zeros(pixels.edge.shape, np.int32)
    markers.flat[to_numpy(flattest).ravel()] = np.arange(1, flattest.numel() + 1)
    return watershed(to_numpy(pixels.edge), markers)


def _felzenszwalb(pixels: PixelFeatures, width: int) -> np.ndarray:
    from skimage.segmentation import felzenszwalb

    return felzenszwalb(to_numpy(pixels.colour.permute(1, 2, 0)), scale=2, sigma=0, min_size=width**2 // 2)


SEGMENTERS = {"slic": _slic, "watershed": _watershed, "felzenszwalb": _felzenszwalb}


def segment(pixels: PixelFeatures, valid: Tensor, pixel_size: float, segmenter: str) -> "Segments":
    """The segments of the valid pixels."""
    return Segments(SEGMENTERS[segmenter](pixels, segment_width(pixel_size)), valid)


def add_at(sums: Tensor, places: Tensor, values: Tensor) -> Tensor:
    """Add (..., items) values to (..., sums) at (items,) places, in place, with the same rounding on every run."""
    if ops.backend(sums.device) == "cpu":
        return sums.scatter_add_(-1, places.expand_as(values), values)
    # On CUDA a scatter adds in whatever order its threads arrive, but this sorts first. On a CPU it is the reverse.
    sums.movedim(-1, 0).index_put_((places,), values.movedim(-1, 0), accumulate=True)
    return sums


def _totals(places: Tensor, values: Tensor, count: int) -> Tensor:
    """(count,) float32 sums of (items,) values."""
    return add_at(values.new_zeros(count), places, values).float()


class Segments:
    """A segmentation and its adjacency graph. Lengths and areas are in pixels.

    Args:
        labels, valid: (rows, cols). The results are on the device of `valid`.

    Attributes:
        labels: (rows, cols) from 0 to `count` - 1, and `count` where there is no data.
        area: (segments,).
        centre: (2, segments) row and column.
        ends: (borders, 2) the segments on either side of each border, the lower first.
        length: (borders,) in sides of pixels.
        normal: (borders, 2) from the first segment to the second, and as long as the border's chord.
        chord: (borders,) that length.
        rim: (segments,) the length of outline that is on the edge of the data.
    """

    def __init__(self, labels: np.ndarray, valid: Tensor) -> None:
        def on_device(values: np.ndarray) -> Tensor:
            return to_tensor(values, valid.device)

        regions = adjacency.regions(labels, to_numpy(valid))
        self.count = len(regions.area)
        self.labels, self.area, self.centre, self.rim = map(on_device, regions)
        borders = adjacency.borders(regions.labels, self.count)
        # Each column is contiguous, since they are mostly used one at a time.
        self.ends = on_device(borders.ends.T.copy()).T
        self.normal = on_device(borders.normal.T.copy()).T
        self.length = on_device(borders.length)
        self.chord = self.normal[:, 0].hypot(self.normal[:, 1])
        self._sides = [on_device(pixels) for pixels in borders.sides]
        self._border = on_device(borders.of_side)

    def mean(self, image: Tensor) -> Tensor:
        """(segments,) means of a (rows, cols) image."""
        sums = _totals(self.labels.flatten(), image.flatten(), self.count + 1)
        return sums[: self.count] / self.area

    def along(self, image: Tensor) -> Tensor:
        """(borders,) means of a (rows, cols) image over the pixels on both sides."""
        first, second = (image.flatten().index_select(0, side) for side in self._sides)
        return _totals(self._border, first.add_(second), len(self.ends)) / (2 * self.length)

    def paint(self, values: Tensor) -> Tensor:
        """A (rows, cols) image of (segments,) values, with 0 where there is no data."""
        return pad(values, (0, 1)).index_select(0, self.labels.flatten()).view_as(self.labels)

    def towards(self, steps: Sequence[tuple[float, float]], chosen: Tensor | None = None) -> Tensor:
        """(steps, segments) the segment that lies (rows, cols) from each centre; off the data, the segment itself.

        With the numbers of some `chosen` segments, it is only of those.
        """
        starts = np.arange(self.count) if chosen is None else to_numpy(chosen)
        found = adjacency.segments_at(to_numpy(self.labels), to_numpy(self.centre), starts, np.array(steps, np.float32))
        return to_tensor(found, self.labels.device)

    def smooth(self, values: Tensor, weights: Tensor, rounds: int = 1) -> Tensor:
        """Replace (..., segments) values by the mean of their neighbours', under (borders,) weights."""
        first, second = self.ends.T

        def neighbour_sums(own: Tensor) -> Tensor:
            # A segment counts for itself as much as a border of one pixel would.
            sums = add_at(own.clone(), first, own.index_select(0, second).mul_(weights))
            return add_at(sums, second, own.index_select(0, first).mul_(weights))

        total = add_at(add_at(torch.ones_like(self.area), first, weights), second, weights)
        smoothed = []
        for own in values.view(-1, self.count):
            for _ in range(rounds):
                own = neighbour_sums(own).div_(total)
            smoothed.append(own)
        return torch.stack(smoothed).view_as(values)
