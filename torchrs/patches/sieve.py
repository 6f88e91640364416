"""Merging a map's small patches into their neighbours, strip by strip."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from torchrs.core.budget import host_budget
from torchrs.patches.labelling import Labeller, renumbered
from torchrs.patches.merging import Patches, find_borders, merge, unsettled_borders
from torchrs.patches.runs import NO_CODE, Runs, runs_in
from torchrs.patches.sizes import MinArea
from torchrs.raster.grid import Grid, Tile
from torchrs.raster.maps import Codes
from torchrs.tiles.storage import BlockStorage

log = logging.getLogger("torchrs")
# Areas are whole numbers, so that their sums do not depend on the strips. This stands for the smallest patch.
_WHOLE = 1 << 40
# A patch of exactly the smallest area is kept, though its pixel size may have been rounded.
_LEAST = _WHOLE - (_WHOLE >> 30)
# Strips wait for the end of the map in so much memory, and beyond that in a temporary file.
_HELD_BYTES = 128 << 20

# The share of the smallest patch that each pixel of a strip covers, as (rows,) or (rows, cols).
_Shares = Callable[[Tile], np.ndarray]


def sieve_array(
    codes: np.ndarray, has_code: np.ndarray, min_area: MinArea | str, grid: Grid | None = None
) -> np.ndarray:
    """A copy of (rows, cols) codes with the small patches merged. Pixels without a code keep their values.

    An area on the ground needs the array's `grid`. For a window of a scene, that is `scene.grid.part(window)`.
    """
    grid = grid or Grid(*codes.shape)
    smallest = MinArea.parse(min_area)
    return _sieve_array(codes, has_code, partial(smallest.shares, grid), smallest.diagonal)


def sieve_by_shares(codes: np.ndarray, has_code: np.ndarray, shares: np.ndarray, diagonal: bool) -> np.ndarray:
    """As `sieve_array`, given the (rows, cols) share of the smallest patch that each pixel covers."""
    return _sieve_array(codes, has_code, lambda strip: shares[strip.row : strip.bottom], diagonal)


def _sieve_array(codes: np.ndarray, has_code: np.ndarray, shares: _Shares, diagonal: bool) -> np.ndarray:
    extent = Tile(0, 0, *codes.shape)
    result = codes.copy()
    with _sieved(runs_in(extent, Codes(codes, has_code)), extent, shares, diagonal, None) as merged:
        for runs in merged:
            part = runs.tile.within(extent)
            np.copyto(result[part], runs.painted(codes.dtype, 0), where=has_code[part])
    return result


def sieved(
    strips: Iterable[Runs], grid: Grid, min_area: MinArea, folder: Path | None = None
) -> AbstractContextManager[Iterator[Runs]]:
    """Take in all the strips of a map from the top, and then yield them again with the small patches merged.

    What exceeds the memory waits in `folder`, or without one in the system's folder for temporary files.
    """
    rows = {0, grid.rows // 2, grid.rows - 1}
    if all(min_area.shares(grid, Tile(row, 0, 1, grid.cols)).min() >= 1 for row in rows):
        log.warning(f"A single pixel is at least {min_area}, so no patch is merged. Raise --min-area.")
    return _sieved(strips, grid.extent, partial(min_area.shares, grid), min_area.diagonal, folder)


@contextmanager
def _sieved(
    strips: Iterable[Runs], extent: Tile, shares: _Shares, diagonal: bool, folder: Path | None
) -> Iterator[Iterator[Runs]]:
    with BlockStorage(host_budget(_HELD_BYTES), folder) as storage:
        sieve = _Sieve(extent, shares, diagonal)
        held = [sieve.add(runs).kept_in(storage) for runs in strips]
        # The last strip settles what the one before left open, and so on up to the first.
        later = np.empty(0, np.int32)
        settled = []
        for strip in reversed(held):
            settled.append(storage.keep(later))
            later = strip.final_codes(later)[strip.carried[:]]
        yield (strip.runs(later[:]) for strip, later in zip(held, reversed(settled), strict=True))


class _Merged(NamedTuple):
    """A strip after all the merges that could be made when it was read. Its arrays may be on disk, until indexed."""

    tile: Tile
    starts: Any  # of its runs
    patches: Any  # (runs,) the patch of each, or -1
    carried: Any  # the patch that each one carried into this strip is part of
    codes: Any  # (patches + 1,) the last is for nodata
    onward: Any  # (2, patches that are not settled) each of those, and its place among the next strip's carried

    def kept_in(self, storage: BlockStorage) -> "_Merged":
        # A view would hold on to the whole of a larger array.
        return _Merged(self.tile, *(storage.keep(np.array(values)) for values in self[1:]))

    def final_codes(self, later: np.ndarray) -> np.ndarray:
        """(patches + 1,) given the final codes of the patches that were carried into the next strip."""
        codes = np.array(self.codes[:])
        patches, places = self.onward[:]
        codes[patches] = later[places]
        return codes

    def runs(self, later: np.ndarray) -> Runs:
        codes = self.final_codes(later).take(self.patches[:])
        starts = self.starts[:]
        differs = np.ones(len(starts), bool)
        differs[1:-1] = codes[1:] != codes[:-1]
        # Nodata keeps its runs, since each row must start one.
        differs[1:-1] |= codes[1:] == NO_CODE
        kept = np.flatnonzero(differs)
        return Runs(self.tile, np.asarray(starts.take(kept)), codes.take(kept[:-1]))


class _Sieve:
    """Holds the patches that reach the last row so far, those that must wait for them, and their neighbours."""

    def __init__(self, extent: Tile, shares: _Shares, diagonal: bool) -> None:
        self._extent = extent
        self._shares = shares
        self._diagonal = diagonal
        self._labeller = Labeller(extent.cols, diagonal)
        self._pixels = np.empty(0, np.int64)
        self._areas = np.empty(0, np.int64)
        self._borders = np.empty((0, 3), np.int32)

    def add(self, runs: Runs) -> _Merged:
        labelled = self._labeller.label(runs)
        is_last = runs.tile.bottom == self._extent.rows
        shares = np.minimum(self._shares(runs.tile), 1)
        pixel_areas = np.ceil(shares * _WHOLE).astype(np.int64)
        patches = Patches(
            labelled.patch_codes,
            labelled.totals(self._pixels, runs.lengths.astype(np.int64)),
            np.minimum(labelled.totals(self._areas, runs.sums(pixel_areas)), _LEAST),
            np.zeros_like(labelled.is_open) if is_last else labelled.is_open,
        )
        earlier = self._borders
        earlier[:, :2] = labelled.carried[earlier[:, :2]]
        is_small = np.append(patches.areas < _LEAST, False)
        borders = find_borders(labelled.meetings, labelled.patches, is_small, earlier, self._diagonal)
        roots = merge(patches, borders, _LEAST)

        is_small = patches.areas < _LEAST
        numbers = self._carry(patches, roots, unsettled_borders(borders, roots, is_small))
        unsettled = np.flatnonzero((numbers >= 0) & is_small[roots])
        onward = np.array([unsettled, numbers[unsettled]], np.int32)
        codes = np.append(patches.codes[roots], np.int32(NO_CODE))
        return _Merged(runs.tile, runs.starts, labelled.patches[labelled.own], labelled.carried, codes, onward)

    def _carry(self, patches: Patches, roots: np.ndarray, borders: np.ndarray) -> np.ndarray:
        """Keep what the next strip needs, and give each patch's place in that, or -1."""
        is_kept = np.zeros(len(roots), bool)
        is_kept[roots[patches.is_open]] = True
        is_kept[borders[:, :2]] = True
        numbers = renumbered(is_kept)[roots]
        self._labeller.carry(numbers, patches.codes[is_kept])
        self._pixels = patches.pixels[is_kept]
        self._areas = patches.areas[is_kept]
        self._borders = _joined(borders)
        self._borders[:, :2] = numbers[self._borders[:, :2]]
        return numbers


def _joined(borders: np.ndarray) -> np.ndarray:
    """One border for each pair of patches, in the place of their first."""
    pairs = borders[:, 0].astype(np.int64) << 32 | borders[:, 1]
    _, firsts, groups = np.unique(pairs, return_index=True, return_inverse=True)
    joined = borders[firsts]
    joined[:, 2] = np.bincount(groups, borders[:, 2])
    return joined[firsts.argsort()]
