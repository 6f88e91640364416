"""Wild values, such as those of a hot pixel: how far out they lie, and where an image has them."""

import numpy as np
import torch
from torch import Tensor

from torchrs.core.errors import check_shape
from torchrs.ops.windows import window_reduce

# A wild value lies beyond a band's other values by at least so many times the width of their range.
LEAST_GAP = 5
# So many far pixels together are an object, such as a roof or a cloud.
PATCH = 9
# No object lies so many margins away.
ABSURD = 200
# How far `without_wild_pixels` looks around. From the corner of an object, that takes in `PATCH` of its pixels.
HALO = 2
# A band with fewer values than this may hold codes, between which a wide gap means nothing.
_FEW_VALUES = 12
_GAP_AMONG_CODES = 10_000
# The farthest so many samples are the end of a band's tail.
_TAIL_SAMPLES = 30


def margin_of(values: np.ndarray) -> float:
    """How far beyond the range of a band's (samples,) values another must lie to be wild. It may be infinite.

    The longer their own tail is, as with radar intensities, the wider the margin.
    """
    distinct, counts = np.unique(values.astype(np.float64), return_counts=True)
    width = float(distinct[-1] - distinct[0])
    if not width:
        return np.inf
    if len(distinct) < _FEW_VALUES:
        return _GAP_AMONG_CODES * width
    # The background of a sparse band says nothing of its tail.
    counts[counts.argmax()] = 1
    spread = np.repeat(distinct, counts)
    distances = np.sort(np.abs(spread - np.median(spread)))[::-1]
    top = min(_TAIL_SAMPLES, len(distances) // 2 - 1)
    # A long tail reaches far beyond the bulk, and still thins out at its end. A second class does only the first.
    beyond_bulk = distances[0] / distances[max(top, len(distances) // 10)]
    thinning = distances[0] / distances[top]
    return max(LEAST_GAP, float(min(beyond_bulk**1.5 / 2, thinning**3))) * width


def tame_ranges(samples: np.ndarray) -> np.ndarray:
    """(bands, 3) the lowest value, the highest and the margin of each band of (samples, bands)."""
    return np.array([(band.min(), band.max(), margin_of(band)) for band in samples.T], np.float64)


def without_wild_pixels(image: Tensor, valid: Tensor, ranges: np.ndarray) -> Tensor:
    """(rows, cols) the valid pixels of (bands, rows, cols), less those beyond `tame_ranges` that are in no object."""
    check_shape("The bands' ranges", ranges, (len(image), 3))
    # One transfer for all the bands, as the host waits for each.
    extremes = torch.stack([torch.stack(plane.float().aminmax()) for plane in image]).tolist()
    # How many margins a pixel lies outside the range, in its worst band.
    excess = None
    for plane, (least, most), (low, high, margin) in zip(image, extremes, ranges.tolist(), strict=True):
        if max(low - least, most - high) > margin / LEAST_GAP:
            values = plane.float()
            own = torch.maximum(low - values, values - high).div_(margin).where(valid, 0)
            excess = own if excess is None else torch.maximum(excess, own)
    if excess is None:
        return valid
    # The dimmer rim of an object counts as a part of it.
    company = window_reduce((excess > 1 / LEAST_GAP).float(), 2 * HALO + 1)
    is_wild = (excess > ABSURD) | ((excess > 1) & (company < PATCH))
    return valid & ~is_wild
