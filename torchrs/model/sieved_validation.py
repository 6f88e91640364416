"""The held-out accuracy of a map whose small patches are merged.

Each split's model maps windows around its tests, which are sieved as the map is. Tests that lie close together share a
window. The model itself is chosen and calibrated without the sieve, so it is the same with any limit.
"""

import logging
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch

from torchrs.accuracy.validation import Validation
from torchrs.core.arrays import to_numpy, to_tensor
from torchrs.core.budget import host_budget
from torchrs.core.progress import job
from torchrs.model.bands import TrainingBands
from torchrs.model.context import Context
from torchrs.model.held_out import RADIUS, Opinion, Opinions, finish_sheet
from torchrs.model.trials import HeldOut, Trials
from torchrs.patches.sieve import sieve_by_shares
from torchrs.patches.sizes import MinArea
from torchrs.raster.grid import Grid, Tile
from torchrs.samples.probes import Probes

log = logging.getLogger("torchrs")

# Few patches under the limit reach farther than so many sides of a square of that area.
_REACH_IN_SIDES = 2
_MOST_REACH = 256
# Tests share a window if they lie in one cell of a lattice, which has whichever of these sides costs the least.
_CELL_SIDES = (1, 8, 16, 32, 64, 128, 256, 512)
# The pixels of all the windows. Beyond this, the tests of some windows are left out.
_MOST_PIXELS = 8_000_000
# The bands or probabilities that are held at a time.
_HELD_VALUES = 8_000_000


class _Window(NamedTuple):
    split: int
    scene: int
    tile: Tile
    tests: np.ndarray  # the samples' rows


def sieved_validation(
    trials: Trials, opinion: Opinion, context: Context | None, smoother: Any, bands: TrainingBands, min_area: MinArea
) -> Validation | None:
    samples = trials.samples
    grids = [part.scene.grid for part in samples.parts]
    margin = 0 if smoother is None and context is None else RADIUS // 2
    radius = max(_reach(min_area, grid) for grid in grids) + margin
    windows = _affordable(_windows(trials, grids, radius), samples.y)
    # The sheets must not follow from the memory limit, because a window's place on one can break a smoother's ties.
    sheet_pixels = _HELD_VALUES // len(trials.codes) // 2
    most_probes = host_budget(_HELD_VALUES) // len(bands.names)

    tests: list[list[np.ndarray]] = [[test[:0]] for _, test in trials.splits]
    winners = []
    with job("Validating the smallest patch", len(windows)) as report:
        for batch in _batches(windows, sheet_pixels):
            split = batch[0].split
            sheet = _Sheet(batch)
            probes, numbers = sheet.probes()
            a_test = Probes.at(samples, batch[0].tests[:1])
            opinions = _in_parts(partial(opinion, split), probes, a_test, most_probes)
            finished = finish_sheet(opinions, to_tensor(numbers, opinions.shares.device), context, smoother, bands)
            positions = to_numpy(finished.winners)
            merged = sieve_by_shares(positions, positions >= 0, sheet.shares(min_area, grids), min_area.diagonal)
            for window, place in zip(batch, sheet.places, strict=True):
                rows = samples.pixels.rows[window.tests] - window.tile.row
                cols = samples.pixels.cols[window.tests] - window.tile.col
                winners.append(merged[place][rows, cols])
                tests[split].append(window.tests)
            report(len(winners))
    splits = [(train, np.concatenate(own)) for (train, _), own in zip(trials.splits, tests, strict=True)]
    return replace(trials, splits=splits).validation(HeldOut(torch.from_numpy(np.concatenate(winners)), None, None))


def _reach(min_area: MinArea, grid: Grid) -> int:
    """How far from a test, in pixels, a window must extend to show whether the test's patch is small."""
    pixels = 1 / _pixel_share(min_area, grid, grid.extent)
    reach = math.ceil(min(pixels, _REACH_IN_SIDES * math.sqrt(pixels), max(grid.extent.shape)))
    if reach > _MOST_REACH:
        log.warning(
            f"Validation takes a patch that reaches over {_MOST_REACH} pixels from a test as large enough, so at this"
            " limit its accuracy may not be the map's. Check it with `torchrs assess`."
        )
    return min(reach, _MOST_REACH)


def _pixel_share(min_area: MinArea, grid: Grid, tile: Tile) -> float:
    """The share of the smallest patch that the pixel in the middle of a tile covers."""
    share = min_area.shares(grid, Tile(tile.row + tile.rows // 2, tile.col + tile.cols // 2, 1, 1)).item()
    # A pixel off the globe has no area.
    return share if share > 0 else 1.0


def _windows(trials: Trials, grids: list[Grid], radius: int) -> list[_Window]:
    """Windows that hold each test of each split, with `radius` pixels around it where the scene has them."""
    shapes = np.array([grid.extent.shape for grid in grids])
    windows = []
    for split, (_, test) in enumerate(trials.splits):
        probes = Probes.at(trials.samples, test)
        layouts = [_boxes(probes, side, radius, shapes) for side in _CELL_SIDES]
        groups, corners, sizes = min(layouts, key=lambda layout: layout[2].prod(1).sum())
        members = np.split(groups.argsort(kind="stable"), np.bincount(groups).cumsum()[:-1])
        for own, corner, size in zip(members, corners.tolist(), sizes.tolist(), strict=True):
            windows.append(_Window(split, int(probes.scenes[own[0]]), Tile(*corner, *size), test[own]))
    return windows


def _boxes(probes: Probes, side: int, radius: int, shapes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each probe's box, and the (boxes, 2) corners and sizes, with one box for each cell of a lattice."""
    places = np.column_stack([probes.rows, probes.cols]).astype(np.int64)
    cells = np.ravel_multi_index((probes.scenes, *(places // side).T), (len(shapes), *shapes.max(0)))
    _, firsts, groups = np.unique(cells, return_index=True, return_inverse=True)
    low = places[firsts]
    high = places[firsts]
    np.minimum.at(low, groups, places)
    np.maximum.at(high, groups, places)
    corners = np.maximum(low - radius, 0)
    ends = np.minimum(high + radius + 1, shapes[probes.scenes[firsts]])
    return groups, corners, ends - corners


def _affordable(windows: list[_Window], y: np.ndarray) -> list[_Window]:
    """A random choice among the windows if they are too many, in their order. Each class keeps one."""
    kept = []
    pixels = 0
    seen: set[int] = set()
    for number in np.random.default_rng(0).permutation(len(windows)).tolist():
        classes = set(y[windows[number].tests].tolist())
        if pixels < _MOST_PIXELS or not classes <= seen:
            kept.append(number)
            pixels += windows[number].tile.pixels
            seen |= classes
    return [windows[number] for number in sorted(kept)]


def _batches(windows: list[_Window], most_pixels: int) -> Iterator[list[_Window]]:
    """Windows of one split at a time, of similar heights."""
    batch: list[_Window] = []
    pixels = 0
    for window in sorted(windows, key=lambda window: (window.split, -window.tile.rows)):
        if batch and (window.split != batch[0].split or pixels + window.tile.pixels > most_pixels):
            yield batch
            batch = []
            pixels = 0
        batch.append(window)
        pixels += window.tile.pixels
    yield batch


def _in_parts(opinion: Callable[[Probes], Opinions], probes: Probes, test: Probes, most: int) -> Opinions:
    """The opinions of `most` probes at a time. Each part also gets a test, so that none is all nodata."""
    parts = []
    for first in range(0, probes.size, most):
        some = Probes(*(field[first : first + most] for field in probes))
        parts.append([None if values is None else values[..., :-1] for values in opinion(Probes.join(some, test))])
    fields: list[Any] = [None if one[0] is None else torch.cat(one, -1) for one in zip(*parts, strict=True)]
    return Opinions(*fields)


class _Sheet:
    """Windows side by side in rows, with a pixel of nodata between them.

    Attributes:
        places: where each window lies.
    """

    def __init__(self, windows: list[_Window]) -> None:
        self.places: list[tuple[slice, slice]] = []
        self._windows = windows
        least_cols = math.isqrt(sum(window.tile.pixels for window in windows))
        top = left = rows = cols = 0
        for window in windows:
            if left >= least_cols:
                top, left = rows + 1, 0
            bottom, right = top + window.tile.rows, left + window.tile.cols
            self.places.append((slice(top, bottom), slice(left, right)))
            rows, cols = max(rows, bottom), max(cols, right)
            left = right + 1
        self._shape = rows, cols

    def probes(self) -> tuple[Probes, np.ndarray]:
        """The distinct pixels of the windows, and the number among them of each pixel of the sheet, or -1."""
        ends = np.array([(window.scene + 1, window.tile.bottom, window.tile.right) for window in self._windows])
        limits = tuple(ends.max(0))
        keys = np.full(self._shape, -1)
        for window, place in zip(self._windows, self.places, strict=True):
            rows, cols = np.ogrid[window.tile.row : window.tile.bottom, window.tile.col : window.tile.right]
            keys[place] = np.ravel_multi_index((window.scene, rows, cols), limits)
        is_used = keys >= 0
        distinct, keys[is_used] = np.unique(keys[is_used], return_inverse=True)
        return Probes(*np.unravel_index(distinct, limits)), keys

    def shares(self, min_area: MinArea, grids: list[Grid]) -> np.ndarray:
        """The share of the smallest patch that each pixel covers.

        A patch that a window cuts is not known to be small, so a pixel at the cut counts as a whole patch.
        """
        shares = np.ones(self._shape)
        for window, place in zip(self._windows, self.places, strict=True):
            grid = grids[window.scene]
            tile = window.tile
            # The edge of the scene cuts nothing.
            rows = slice(int(tile.row > 0), tile.rows - (tile.bottom < grid.rows))
            cols = slice(int(tile.col > 0), tile.cols - (tile.right < grid.cols))
            shares[place][rows, cols] = _pixel_share(min_area, grid, tile)
        return shares
