"""The lattice of patches and of overlapping windows in which a network sees a scene, and the way back to pixels.

The lattice starts at the scene's first pixel, so a window holds the same pixels however the scene is cut up.
"""

from collections.abc import Callable, Iterable
from itertools import product
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from torchrs.filters.planes import Origin

# In patches: the side of a window, and the distance from one window to the next.
WINDOW = 24
STRIDE = 18


class Window(NamedTuple):
    """The pixels of a window, without the rows and columns of patches at its edges that hold only nodata."""

    image: Tensor  # (bands, rows, cols) float32
    valid: Tensor  # (rows, cols)
    filled: Tensor  # (patch rows, patch cols) whether a patch has a valid pixel
    corner: Origin  # the row and column in the scene's lattice of its first patch
    weights: Tensor  # (patch rows, patch cols) how much each patch counts where windows overlap


class Patches(NamedTuple):
    """An array of a scene, seen as patches. Rows and columns of pixels are counted within the array."""

    image: Tensor  # (bands, rows, cols)
    valid: Tensor  # (rows, cols)
    origin: Origin
    size: int  # the side of a patch in pixels

    def windows_at(self, rows: Tensor, cols: Tensor) -> list[Origin]:
        """The first patches of the windows that (samples,) pixels depend on, row by row."""
        before = torch.stack([self._between(rows, 0)[0], self._between(cols, 1)[0]], 1).unique(dim=0)
        corners = {corner for row, col in before.tolist() for corner in product(_starts(row, row), _starts(col, col))}
        return sorted(corners)

    def window(self, corner: Origin) -> Window | None:
        """The window that starts at a patch, or None if it has no valid pixel."""
        side = WINDOW * self.size
        top = corner[0] * self.size - self.origin[0]
        left = corner[1] * self.size - self.origin[1]
        valid = _square(self.valid, top, left, side)
        filled = valid.view(WINDOW, self.size, WINDOW, self.size).any(3).any(1)
        if not filled.any():
            return None
        rows = _span(filled.any(1))
        cols = _span(filled.any(0))
        pixels = [slice(span.start * self.size, span.stop * self.size) for span in (rows, cols)]
        image = _square(self.image, top, left, side)[:, *pixels].float()

        # A patch sees less the nearer it is to its window's edge, and the more of the window is nodata.
        middles = torch.arange(WINDOW, device=valid.device, dtype=torch.float32) + 0.5
        ramp = torch.minimum(middles, WINDOW - middles).clamp(max=WINDOW - STRIDE)
        weights = ramp[:, None] * ramp * filled * filled.count_nonzero()
        first = corner[0] + rows.start, corner[1] + cols.start
        return Window(image, valid[*pixels], filled[rows, cols], first, weights[rows, cols])

    def at(self, rows: Tensor, cols: Tensor, describe: Callable[[Window], Tensor], count: int) -> Tensor:
        """(count, samples) at some pixels, where `describe` gives (count, patch rows, patch cols) for a window."""
        above, down = self._between(rows, 0)
        before, across = self._between(cols, 1)
        blend, row, col = self._blend(self.windows_at(rows, cols), above, before, describe, count)
        upper = _mix(blend[:, row, col], blend[:, row, col + 1], across)
        lower = _mix(blend[:, row + 1, col], blend[:, row + 1, col + 1], across)
        return _weighted_mean(_mix(upper, lower, down))

    def fill(self, rows: Tensor, cols: Tensor, describe: Callable[[Window], Tensor], out: Tensor) -> None:
        """Fill (count, rows, cols) with what `at` gives for each pixel of some consecutive rows and columns."""
        above, down = self._between(rows, 0)
        before, across = self._between(cols, 1)
        corners = product(_starts(int(above[0]), int(above[-1])), _starts(int(before[0]), int(before[-1])))
        blend, row, col = self._blend(corners, above, before, describe, len(out))
        lines = _mix(blend[:, :, col], blend[:, :, col + 1], across)
        for start in range(0, len(rows), WINDOW):
            strip = slice(start, start + WINDOW)
            out[:, strip] = _weighted_mean(_mix(lines[:, row[strip]], lines[:, row[strip] + 1], down[strip, None]))

    def _between(self, pixels: Tensor, axis: int) -> tuple[Tensor, Tensor]:
        """For each row or column: the last patch whose middle is not past it, and how far it is towards the next."""
        half_pixels = 2 * (pixels + self.origin[axis]) + 1 - self.size
        return half_pixels // (2 * self.size), (half_pixels % (2 * self.size)).float() / (2 * self.size)

    def _blend(
        self, corners: Iterable[Origin], above: Tensor, before: Tensor, describe: Callable[[Window], Tensor], count: int
    ) -> tuple[Tensor, Tensor, Tensor]:
        """(count + 1, patch rows, patch cols): the windows' weighted mean, and last whether a patch has one.

        Divided by the last plane, an interpolation leaves out the patches that hold only nodata.
        Also returns where in these the patch rows `above` and the patch columns `before` lie.
        """
        # With a margin of one window, every window that reaches these patches fits whole.
        top = int(above.min()) - WINDOW
        left = int(before.min()) - WINDOW
        shape = count + 1, int(above.max()) - top + WINDOW + 1, int(before.max()) - left + WINDOW + 1
        sums = torch.zeros(shape, dtype=torch.float32, device=self.valid.device)
        for window in filter(None, map(self.window, corners)):
            rows, cols = window.weights.shape
            place = sums.narrow(1, window.corner[0] - top, rows).narrow(2, window.corner[1] - left, cols)
            place[:-1] += describe(window) * window.weights
            place[-1] += window.weights
        inner = sums[:, WINDOW : 1 - WINDOW, WINDOW : 1 - WINDOW]
        return torch.cat([_weighted_mean(inner), inner[-1:] > 0]), above - top - WINDOW, before - left - WINDOW


def reach(size: int) -> int:
    """How many pixels away a pixel's windows may end, with patches of a size."""
    return WINDOW * size + size // 2


def _starts(first: int, last: int) -> range:
    """Along one axis, the first patches of the windows that hold any patch from `first` to the one after `last`."""
    earliest = max(0, (first - WINDOW) // STRIDE + 1)
    return range(earliest * STRIDE, last + 2, STRIDE)


def _square(planes: Tensor, top: int, left: int, side: int) -> Tensor:
    """(..., side, side) of (..., rows, cols), with zeros where it overhangs."""
    rows = slice(max(top, 0), max(top + side, 0))
    cols = slice(max(left, 0), max(left + side, 0))
    inside = planes[..., rows, cols]
    above = min(max(-top, 0), side)
    before = min(max(-left, 0), side)
    padding = before, side - before - inside.shape[-1], above, side - above - inside.shape[-2]
    return functional.pad(inside, padding).contiguous()


def _span(flags: Tensor) -> slice:
    """From the first to the last that is true."""
    places = flags.nonzero()[:, 0].tolist()
    return slice(places[0], places[-1] + 1)


def _mix(first: Tensor, second: Tensor, share: Tensor) -> Tensor:
    # Unlike `torch.lerp`, this rounds the same way in arrays of every shape.
    return first * (1 - share) + second * share


def _weighted_mean(sums: Tensor) -> Tensor:
    weights = sums[-1]
    return sums[:-1] / weights.where(weights > 0, 1)
