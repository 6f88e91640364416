"""Numbering the patches of a map strip by strip, by union-find on runs."""

from typing import NamedTuple

import numpy as np

from torchrs.core.compiling import compiled, inlined
from torchrs.patches.runs import NO_CODE, Runs


class Meetings(NamedTuple):
    """The stretches in which a run lies under another, in order. Each is (meetings,).

    The first lies before the strip and is nodata. So at the vertex where any other starts, the four pixels are its two
    runs to the east, and those of the meeting before to the west.
    """

    starts: np.ndarray  # places in the strip, with one more for its end
    upper: np.ndarray  # positions in `Labelled.codes`
    lower: np.ndarray


class Labelled(NamedTuple):
    """A strip's patches, with those that are carried over from earlier strips, numbered by their first pixels."""

    codes: np.ndarray  # of the runs of the row above the strip, and then of its own
    patches: np.ndarray  # the patch of each of those runs, or -1 for nodata
    own: slice  # the strip's own runs among them
    meetings: Meetings
    carried: np.ndarray  # the patch that each carried one is now part of
    patch_codes: np.ndarray  # (patches,)
    is_open: np.ndarray  # (patches,) whether it reaches the last row, and so may go on in the next strip

    def totals(self, of_carried: np.ndarray, of_runs: np.ndarray) -> np.ndarray:
        """(patches,) sums of a value of each carried patch and of each of the strip's own runs."""
        totals = np.zeros(len(self.patch_codes), of_runs.dtype)
        _add_at(totals, self.carried, of_carried)
        _add_at(totals, self.patches[self.own], of_runs)
        return totals


class Labeller:
    """Call `label` for each strip from the top, and after it `carry`."""

    def __init__(self, cols: int, diagonal: bool = False) -> None:
        self._diagonal = diagonal
        # The row above the next strip, after one pixel of nodata. Its places count back from that strip.
        self._starts = np.array([-cols - 2], np.int32)
        self._codes = np.array([NO_CODE], np.int32)
        self._patches = np.array([-1], np.int32)
        self._carried_codes = np.empty(0, np.int32)

    def label(self, runs: Runs) -> Labelled:
        starts = np.concatenate([self._starts, runs.starts])
        codes = np.concatenate([self._codes, runs.codes])
        own = slice(len(self._codes), None)
        meetings = Meetings(*_meet(starts, own.start, runs.stride))
        patches, carried, patch_codes = _label(
            codes, meetings.upper, meetings.lower, self._patches, self._carried_codes, self._diagonal
        )
        end = starts[-1]
        # The last row, and before it the nodata at the end of the row before.
        last_row = slice(starts.searchsorted(end - runs.stride) - 1, len(codes))
        self._starts = starts[last_row] - end
        self._codes = codes[last_row]
        self._patches = patches[last_row]
        is_open = np.zeros(len(patch_codes), bool)
        is_open[self._patches[self._patches >= 0]] = True
        return Labelled(codes, patches, own, meetings, carried, patch_codes, is_open)

    def carry(self, numbers: np.ndarray, codes: np.ndarray) -> None:
        """Take patches with these codes into the next strip. `numbers` is the place among them of each open patch."""
        self._patches = np.append(numbers, np.int32(-1))[self._patches]
        self._carried_codes = codes


def renumbered(is_kept: np.ndarray) -> np.ndarray:
    """Each patch's place among those that are kept, or -1."""
    numbers = np.full(len(is_kept), -1, np.int32)
    numbers[is_kept] = np.arange(np.count_nonzero(is_kept))
    return numbers


@compiled
def _meet(starts: np.ndarray, first_own: int, stride: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    places = np.empty(2 * len(starts), np.int32)
    uppers = np.zeros(2 * len(starts), np.int32)
    lowers = np.zeros(2 * len(starts), np.int32)
    places[0] = -1
    count = 1
    place = 0
    lower = first_own
    # Above the first strip there is a single run of nodata.
    upper = min(1, first_own - 1)
    while place < starts[-1]:
        places[count] = place
        uppers[count] = upper
        lowers[count] = lower
        count += 1
        upper_end = starts[upper + 1] + stride
        lower_end = starts[lower + 1]
        place = min(upper_end, lower_end)
        upper += upper_end == place
        lower += lower_end == place
    places[count] = place
    return places[: count + 1], uppers[:count], lowers[:count]


@inlined
def _unite(parents: np.ndarray, first: int, second: int) -> None:
    """Join two sets under the lower of their roots (Rem's algorithm)."""
    while parents[first] != parents[second]:
        if parents[first] < parents[second]:
            first, second = second, first
        parent = parents[first]
        parents[first] = parents[second]
        if parent == first:
            break
        first = parent


@compiled
def _label(
    codes: np.ndarray, upper: np.ndarray, lower: np.ndarray, above: np.ndarray, carried_codes: np.ndarray,
    diagonal: bool,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:  # fmt: skip
    """The patch of each run and of each carried patch, and each patch's code. `above` are the row above's patches."""
    carried = len(carried_codes)
    parents = np.empty(carried + len(codes), np.int32)
    for member in range(len(parents)):
        parents[member] = member
    for run in range(len(above)):
        if above[run] >= 0:
            parents[carried + run] = above[run]
    for meeting in range(1, len(upper)):
        north, south = upper[meeting], lower[meeting]
        if codes[north] == codes[south] and codes[north] != NO_CODE:
            _unite(parents, carried + north, carried + south)
        if diagonal:
            north_west, south_west = upper[meeting - 1], lower[meeting - 1]
            if codes[north_west] == codes[south] and codes[south] != NO_CODE:
                _unite(parents, carried + north_west, carried + south)
            if codes[south_west] == codes[north] and codes[north] != NO_CODE:
                _unite(parents, carried + south_west, carried + north)

    # A parent comes before its children, so it already has its number.
    patches = np.empty(len(parents), np.int32)
    patch_codes = np.empty(len(parents), np.int32)
    count = 0
    for member in range(len(parents)):
        code = carried_codes[member] if member < carried else codes[member - carried]
        if code == NO_CODE:
            patches[member] = -1
        elif parents[member] == member:
            patches[member] = count
            patch_codes[count] = code
            count += 1
        else:
            patches[member] = patches[parents[member]]
    return patches[carried:], patches[:carried], patch_codes[:count]


@compiled
def _add_at(totals: np.ndarray, patches: np.ndarray, values: np.ndarray) -> None:
    for position in range(len(patches)):
        if patches[position] >= 0:
            totals[patches[position]] += values[position]
