"""A smallest patch for a from-to map.

An ordinary sieve would give a speck to any neighbour, and so report change that neither map shows. Here a small patch
of change is undone, and only unchanged ground is sieved.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from torchrs.changes.transitions import Transitions
from torchrs.core.budget import host_budget
from torchrs.patches.labelling import Labeller, renumbered
from torchrs.patches.runs import NO_CODE, Runs
from torchrs.patches.sieve import sieved
from torchrs.patches.sizes import MinArea
from torchrs.raster.grid import Grid, Tile
from torchrs.raster.maps import Codes
from torchrs.tiles.storage import BlockStorage

# A patch of exactly the smallest area is kept, though its pixel size may have been rounded.
_LEAST_SHARE = 1 - 1e-9
_HELD_BYTES = 128 << 20


class _Measured(NamedTuple):
    """A strip and its patches. Its arrays may be on disk, until indexed."""

    tile: Tile
    starts: Any  # of its runs
    codes: Any  # (runs,)
    patches: Any  # (runs,) the patch of each, or -1
    carried: Any  # the patch that each one carried into this strip is part of
    is_small: Any  # (patches,) as far as it is known at the end of the strip
    is_open: Any  # (patches,) whether it is carried into the next


@contextmanager
def without_small_patches(
    strips: Iterable[Runs], grid: Grid, transitions: Transitions, min_area: MinArea, folder: Path | None
) -> Iterator[Iterator[Runs]]:
    """Take in all the strips of a from-to map from the top, and then yield them again.

    What exceeds the memory waits in `folder`, as in `sieved`.
    """
    with BlockStorage(host_budget(_HELD_BYTES), folder) as storage:
        measured = list(_measure(strips, grid, min_area, storage))
        # The last strip settles what the one before left open, and so on up to the first.
        undone = []
        later = np.empty(0, bool)
        while measured:
            strip = measured.pop()
            is_small = np.append(strip.is_small[:], False)
            is_small[:-1][strip.is_open[:]] = later
            later = is_small[strip.carried[:]]
            codes = np.array(strip.codes[:])
            small = is_small[strip.patches[:]]
            codes[small] = transitions.undone(codes[small])
            undone.append((strip.tile, strip.starts, storage.keep(codes)))
        undone.reverse()

        def only(changed: bool) -> Iterator[Runs]:
            """The changed ground or the unchanged, with the other as nodata."""
            for tile, starts, stored in undone:
                codes = np.array(stored[:])
                is_wanted = (codes != transitions.undone(codes.astype(np.int64))) == changed
                yield Runs(tile, np.array(starts[:]), np.where(is_wanted, codes, np.int32(NO_CODE)))

        with sieved(map(_joined, only(changed=False)), grid, min_area, folder) as unchanged:
            yield map(_combined, unchanged, only(changed=True))


def _measure(strips: Iterable[Runs], grid: Grid, min_area: MinArea, storage: BlockStorage) -> Iterator[_Measured]:
    labeller = Labeller(grid.cols, min_area.diagonal)
    carried_shares = np.empty(0)
    for runs in strips:
        labelled = labeller.label(runs)
        shares = labelled.totals(carried_shares, runs.sums(min_area.shares(grid, runs.tile)))
        is_open = labelled.is_open & (runs.tile.bottom < grid.rows)
        labeller.carry(renumbered(is_open), labelled.patch_codes[is_open])
        carried_shares = shares[is_open]
        is_small = shares < _LEAST_SHARE
        arrays = runs.starts, runs.codes, labelled.patches[labelled.own], labelled.carried, is_small, is_open
        yield _Measured(runs.tile, *(storage.keep(np.array(values)) for values in arrays))


def _joined(runs: Runs) -> Runs:
    """With one run wherever several of a code follow each other."""
    return _as_runs(runs.tile, runs.painted("int32", NO_CODE))


def _combined(first: Runs, second: Runs) -> Runs:
    """Two strips, of which at most one has a code at any pixel. Nodata is the lowest code."""
    return _as_runs(first.tile, np.maximum(first.painted("int32", NO_CODE), second.painted("int32", NO_CODE)))


def _as_runs(tile: Tile, codes: np.ndarray) -> Runs:
    return Runs.of(tile, Codes(codes, codes != NO_CODE))
