"""Merging small patches on the graph of their borders.

The rule is to take the small patch with the fewest pixels, give it the class with which it shares the longest border,
and repeat. A merge changes the class of one patch, and only makes its neighbours larger. So any patch that comes before
all its small neighbours may go at once, and the outcome is the same. That is why a part of a map can be settled before
the rest has been read.
"""

from typing import NamedTuple

import numpy as np

from torchrs.core.compiling import compiled, inlined
from torchrs.patches.labelling import Meetings


class Patches(NamedTuple):
    """Each is (patches,), in the order of their first pixels. After merges, they hold for the roots."""

    codes: np.ndarray
    pixels: np.ndarray
    areas: np.ndarray
    is_open: np.ndarray


@compiled
def find_borders(
    meetings: Meetings, patches: np.ndarray, is_small: np.ndarray, earlier: np.ndarray, diagonal: bool
) -> np.ndarray:
    """(borders, 3) of two patches, one of them small, and the length that they share: `earlier`, and then a strip's."""
    starts, upper, lower = meetings
    borders = np.empty((len(earlier) + (4 if diagonal else 2) * len(upper), 3), np.int32)
    count = 0
    for border in range(len(earlier)):
        count = _add_border(borders, count, is_small, earlier[border, 0], earlier[border, 1], earlier[border, 2])
    north_west = south_west = -1
    for meeting in range(1, len(upper)):
        north, south = patches[upper[meeting]], patches[lower[meeting]]
        count = _add_border(borders, count, is_small, north, south, starts[meeting + 1] - starts[meeting])
        count = _add_border(borders, count, is_small, south_west, south, 1)
        if diagonal:
            count = _add_border(borders, count, is_small, north_west, south, 0)
            count = _add_border(borders, count, is_small, south_west, north, 0)
        north_west, south_west = north, south
    return borders[:count]


@inlined
def _add_border(borders: np.ndarray, count: int, is_small: np.ndarray, first: int, second: int, length: int) -> int:
    # Writing it in any case is faster than a branch that cannot be foreseen.
    borders[count, 0] = first
    borders[count, 1] = second
    borders[count, 2] = length
    # `is_small` has one more entry, for the -1 of nodata.
    return count + ((first != second) & (first >= 0) & (second >= 0) & (is_small[first] | is_small[second]))


@inlined
def _root(parents: np.ndarray, patch: int) -> int:
    while parents[patch] != patch:
        parents[patch] = parents[parents[patch]]
        patch = parents[patch]
    return patch


@compiled
def merge(patches: Patches, borders: np.ndarray, least: int) -> np.ndarray:
    """Make every merge that later strips cannot affect, and give each patch's root. `patches` is updated."""
    codes, pixels, areas, is_open = patches
    count = len(codes)
    parents = np.empty(count, np.int32)
    waiting = np.empty(count, np.int32)
    left = 0
    for patch in range(count):
        parents[patch] = patch
        waiting[left] = patch
        left += areas[patch] < least

    # Each patch has a linked list of the sides of its borders. Side 2 b + 1 is that of the second patch of border b.
    heads = np.full(count, -1, np.int32)
    tails = np.empty(count, np.int32)
    links = np.empty(2 * len(borders), np.int32)
    for side in range(len(links) - 1, -1, -1):
        patch = borders[side >> 1, side & 1]
        if heads[patch] < 0:
            tails[patch] = side
        links[side] = heads[patch]
        heads[patch] = side

    neighbours = np.empty(len(borders), np.int32)
    sides = np.empty(len(borders), np.int32)
    votes = np.empty((count, 3), np.int64)
    has_merged = True
    while has_merged:
        has_merged = False
        queue = waiting[:left]
        left = 0
        for patch in queue:
            if parents[patch] != patch or areas[patch] >= least or is_open[patch]:
                continue
            waiting[left] = patch
            left += 1
            found = 0
            side = heads[patch]
            while side >= 0:
                other = _root(parents, borders[side >> 1, 1 - (side & 1)])
                if other != patch:
                    if areas[other] < least and (pixels[other], other) < (pixels[patch], patch):
                        found = 0
                        break
                    neighbours[found] = other
                    sides[found] = side
                    found += 1
                side = links[side]
            if not found:
                continue

            has_merged = True
            code = _longest_border(codes, borders, neighbours, sides, found, votes)
            codes[patch] = code
            root = patch
            for position in range(found):
                other = _root(parents, neighbours[position])
                if codes[other] != code or other == root:
                    continue
                root, other = min(root, other), max(root, other)
                parents[other] = root
                pixels[root] += pixels[other]
                areas[root] = min(areas[root] + areas[other], least)
                is_open[root] |= is_open[other]
                links[tails[root]] = heads[other]
                tails[root] = tails[other]

    for patch in range(count):
        parents[patch] = parents[parents[patch]]
    return parents


@inlined
def _longest_border(
    codes: np.ndarray, borders: np.ndarray, neighbours: np.ndarray, sides: np.ndarray, found: int, votes: np.ndarray
) -> int:
    """The class with the longest border. Of equals it is the one met first from the top, which favours no code.

    `votes` is room for each class's code, the length of its border, and the first part of that.
    """
    classes = 0
    for position in range(found):
        code = codes[neighbours[position]]
        border = sides[position] >> 1
        vote = 0
        while vote < classes and votes[vote, 0] != code:
            vote += 1
        if vote == classes:
            votes[vote, 0] = code
            votes[vote, 1] = 0
            votes[vote, 2] = border
            classes += 1
        votes[vote, 1] += borders[border, 2]
        votes[vote, 2] = min(votes[vote, 2], border)
    best = 0
    for vote in range(1, classes):
        if (votes[vote, 1], -votes[vote, 2]) > (votes[best, 1], -votes[best, 2]):
            best = vote
    return votes[best, 0]


@compiled
def unsettled_borders(borders: np.ndarray, roots: np.ndarray, is_small: np.ndarray) -> np.ndarray:
    """The borders that small patches still have after merges, between their roots."""
    unsettled = np.empty((len(borders) + 1, 3), np.int32)
    count = 0
    for border in range(len(borders)):
        first, second = roots[borders[border, 0]], roots[borders[border, 1]]
        count = _add_border(unsettled, count, is_small, min(first, second), max(first, second), borders[border, 2])
    return unsettled[:count]
