"""Merging adjacent segments into a tree of ever larger regions, and sums over that tree. These loops run on the host.

Nodes 0 to segments - 1 are the segments. Every later node joins two earlier ones.
"""

from typing import NamedTuple

import numpy as np

from torchrs.core.compiling import compiled
from torchrs.ops.jit import inline
from torchrs.ops.simd import load, maximum, narrow, pointer, store

# Sums over a tree take this many columns at once, as one vector a node.
COLUMNS = 8
# A region's extent is measured in this many directions, which are three vectors.
DIRECTIONS = 48


class Tree(NamedTuple):
    """Strictly it is a forest, because regions stop growing at a size limit."""

    children: np.ndarray  # (nodes - segments, 2) of the nodes after the segments
    closing: np.ndarray  # (borders,) the first node that holds both sides of a border, or the number of nodes
    area: np.ndarray  # (nodes,)


# In a region's row, the mean colour follows the area.
_AREA = 0
# The rows of the table of live borders, and of their sums.
_LOW, _HIGH, _NAME = 0, 1, 2
_LENGTH, _EDGE = 0, 1


@inline
def _costs(
    live: np.ndarray, sums: np.ndarray, regions: np.ndarray, by_edge: float, by_colour: float, costs: np.ndarray
) -> None:
    """The squared cost of merging across each of the first borders."""
    for at in range(len(costs)):
        a, b = live[_LOW, at], live[_HIGH, at]
        distance = np.float32(0)
        for channel in range(1, 4):
            distance += (regions[a, channel] - regions[b, channel]) ** 2
        length = sums[_LENGTH, at]
        contrast = np.float32(1e-3) * length + by_edge * sums[_EDGE, at] + by_colour * np.sqrt(distance) * length
        # Small regions go first, and so do those that share much of their outline.
        product = regions[a, _AREA] * regions[b, _AREA]
        costs[at] = contrast**2 * product / ((regions[a, _AREA] + regions[b, _AREA]) * length**3)


@inline
def _copy_border(live: np.ndarray, sums: np.ndarray, source: int, target: int) -> None:
    for row in range(3):
        live[row, target] = live[row, source]
    for row in range(2):
        sums[row, target] = sums[row, source]


@inline
def _join_parallel(
    live: np.ndarray, sums: np.ndarray, changed: np.ndarray, heir: np.ndarray, table: np.ndarray
) -> None:
    """Fold changed borders between the same two regions into the first, their `heir`. The others get equal ends.

    `table` is room for a hash table from a pair of regions to its first border.
    """
    size = 16
    while size < 4 * len(changed):
        size *= 2
    table[:size] = -1
    for at in changed:
        a, b = live[_LOW, at], live[_HIGH, at]
        slot = ((np.int64(a) * 2654435761 >> 12) + np.int64(b) * 40503) & (size - 1)
        earlier = table[slot]
        while earlier >= 0 and (live[_LOW, earlier] != a) | (live[_HIGH, earlier] != b):
            slot = (slot + 1) & (size - 1)
            earlier = table[slot]
        if earlier < 0:
            table[slot] = at
        else:
            heir[live[_NAME, at]] = live[_NAME, earlier]
            sums[_LENGTH, earlier] += sums[_LENGTH, at]
            sums[_EDGE, earlier] += sums[_EDGE, at]
            live[_LOW, at] = b


@compiled
def _merge(
    live: np.ndarray, sums: np.ndarray, regions: np.ndarray, by_edge: float, by_colour: float, largest: float
) -> tuple[np.ndarray, np.ndarray]:
    """`Tree`'s children and closing. It overwrites `live` and `sums`, and `regions` has room for the nodes to come."""
    segments = nodes = len(regions) // 2
    count = live.shape[1]
    children = np.empty((segments, 2), np.uint32)
    successor = np.arange(len(regions), dtype=np.uint32)
    closing = np.full(count, len(regions), np.uint32)
    heir = np.arange(count, dtype=np.uint32)
    table = np.empty(8 * count + 16, np.int32)
    costs = np.empty(count, np.float32)
    cost_bits = costs.view(np.uint32)
    listed = np.empty(count + 1, np.uint32)
    # The cost's bits above the border's place, so that the least of these is a region's choice.
    unchosen = np.iinfo(np.int64).max
    choice = np.full(len(regions), unchosen)
    while count:
        _costs(live, sums, regions, by_edge, by_colour, costs[:count])
        for at in range(count):
            key = np.int64(cost_bits[at]) << 32 | at
            for end in (live[_LOW, at], live[_HIGH, at]):
                choice[end] = min(choice[end], key)

        # Two regions that chose the same border become a new node.
        found = 0
        for at in range(count):
            listed[found] = at
            found += choice[live[_LOW, at]] == choice[live[_HIGH, at]]
        first_new = nodes
        for at in listed[:found]:
            a, b = live[_LOW, at], live[_HIGH, at]
            children[nodes - segments, 0] = a
            children[nodes - segments, 1] = b
            closing[live[_NAME, at]] = successor[a] = successor[b] = nodes
            regions[nodes, _AREA] = regions[a, _AREA] + regions[b, _AREA]
            share = regions[b, _AREA] / regions[nodes, _AREA]
            for channel in range(1, 4):
                regions[nodes, channel] = regions[a, channel] + share * (regions[b, channel] - regions[a, channel])
            nodes += 1

        # Borders pass to the new nodes.
        found = 0
        for at in range(count):
            a, b = successor[live[_LOW, at]], successor[live[_HIGH, at]]
            choice[a] = choice[b] = unchosen
            live[_LOW, at] = min(a, b)
            live[_HIGH, at] = max(a, b)
            listed[found] = at
            found += (max(a, b) >= first_new) & (a != b)
        _join_parallel(live, sums, listed[:found], heir, table)
        kept = 0
        for at in range(count):
            a, b = live[_LOW, at], live[_HIGH, at]
            _copy_border(live, sums, at, kept)
            kept += (a != b) & (max(regions[a, _AREA], regions[b, _AREA]) < largest)
        count = kept
    # An heir always comes earlier than the border that it took over.
    for border in range(len(closing)):
        closing[border] = min(closing[heir[border]], nodes)
    return children[: nodes - segments], closing


def merge(
    ends: np.ndarray,
    length: np.ndarray,
    strength: np.ndarray,
    area: np.ndarray,
    colour: np.ndarray,
    by_edge: float,
    by_colour: float,
    largest: float,
) -> Tree:
    """In rounds, join every two regions that are each other's cheapest neighbour.

    Args:
        ends: (borders, 2) the segments on either side, the lower first.
        length, strength: (borders,) their length and mean edge strength.
        area, colour: (segments,) and (segments, 3).
        by_edge, by_colour: the weights of edge strength and of the difference in mean colour in the cost.
        largest: a region of this area grows no more.
    """
    regions = np.empty((2 * len(area), 4), np.float32)
    regions[: len(area), _AREA] = area
    regions[: len(area), 1:] = colour
    live = np.stack([*ends.T, np.arange(len(ends))], dtype=np.uint32, casting="unsafe")
    sums = np.stack([length, length * strength], dtype=np.float32)
    children, closing = _merge(live, sums, regions, *map(np.float32, (by_edge, by_colour, largest)))
    return Tree(children, closing, regions[: len(area) + len(children), _AREA].copy())


@compiled
def transpose(columns: np.ndarray, rows: np.ndarray) -> None:
    """Copy (columns, items) into the corner of (at least items, COLUMNS)."""
    for item in range(columns.shape[1]):
        for column in range(len(columns)):
            rows[item, column] = columns[column, item]


@compiled
def sum_upwards(
    children: np.ndarray,
    closing: np.ndarray,
    nodes: np.ndarray,
    closed: np.ndarray,
    chosen: np.ndarray,
    out: np.ndarray,
) -> None:
    """Sum the segments' rows of (nodes + 1, COLUMNS) over each node, and give (columns, chosen) of them.

    Each row of (borders, COLUMNS) `closed` is taken from the nodes that hold both sides of that border.
    """
    segments = len(nodes) - 1 - len(children)
    sums = pointer(nodes, 0)
    like = narrow(np.empty(0))
    nodes[segments:] = 0
    for border in range(len(closed)):
        at = closing[border] * COLUMNS
        store(sums, at, load(sums, at, like) - load(pointer(closed, 0), border * COLUMNS, like))
    for inner in range(len(children)):
        at = (segments + inner) * COLUMNS
        below = load(sums, children[inner, 0] * COLUMNS, like) + load(sums, children[inner, 1] * COLUMNS, like)
        store(sums, at, load(sums, at, like) + below)
    for place in range(len(chosen)):
        for column in range(len(out)):
            out[column, place] = nodes[chosen[place], column]


@compiled
def sum_downwards(children: np.ndarray, chosen: np.ndarray, values: np.ndarray, nodes: np.ndarray) -> None:
    """Fill (columns, nodes + 1) with the sums of (columns, chosen) values over each node and its ancestors."""
    segments = nodes.shape[1] - 1 - len(children)
    for column in range(len(values)):
        sums = nodes[column]
        sums[:] = 0
        for place in range(len(chosen)):
            sums[chosen[place]] = values[column, place]
        for inner in range(len(children) - 1, -1, -1):
            sums[children[inner, 0]] += sums[segments + inner]
            sums[children[inner, 1]] += sums[segments + inner]


@compiled
def extents(labels: np.ndarray, segments: int, directions: np.ndarray) -> np.ndarray:
    """How far the segments' pixel centres reach along (2, DIRECTIONS) unit vectors (row, col).

    They are the first rows of (nodes, DIRECTIONS), which has room for any tree.
    """
    reach = np.empty((2 * segments + 1, DIRECTIONS), np.float32)
    reach[: segments + 1] = -np.inf
    down, right = pointer(directions, 0), pointer(directions, DIRECTIONS)
    like = narrow(reach)
    rows, cols = labels.shape
    stops = np.empty(cols + 1, np.int64)
    for row in range(rows):
        # Only the two ends of a run of pixels can reach farthest.
        runs = 0
        for col in range(1, cols):
            stops[runs] = col
            runs += labels[row, col] != labels[row, col - 1]
        stops[runs] = cols
        start = 0
        for stop in stops[: runs + 1]:
            own = pointer(reach, labels[row, start] * DIRECTIONS)
            for at in range(0, DIRECTIONS, 16):
                across = load(right, at, like)
                farthest = load(down, at, like) * row + maximum(across * start, across * (stop - 1))
                store(own, at, maximum(load(own, at, like), farthest))
            start = stop
    return reach


@compiled
def boxes(children: np.ndarray, segments: int, reach: np.ndarray, chosen: np.ndarray, out: np.ndarray) -> None:
    """(2, chosen) the sides of the smallest rectangle around each chosen node, from the segments' `extents`."""
    like = narrow(reach)
    for inner in range(len(children)):
        first = pointer(reach, children[inner, 0] * DIRECTIONS)
        second = pointer(reach, children[inner, 1] * DIRECTIONS)
        own = pointer(reach, (segments + inner) * DIRECTIONS)
        for at in range(0, DIRECTIONS, 16):
            store(own, at, maximum(load(first, at, like), load(second, at, like)))
    # Half a turn apart lie the two ends of a side, and a quarter turn apart the two sides of a rectangle.
    quarter = DIRECTIONS // 4
    for place in range(len(chosen)):
        own = pointer(reach, chosen[place] * DIRECTIONS)
        length = own[0] + own[2 * quarter] + np.float32(1)
        breadth = own[quarter] + own[3 * quarter] + np.float32(1)
        least = length * breadth
        best = 0
        for angle in range(1, quarter):
            length = own[angle] + own[angle + 2 * quarter] + np.float32(1)
            breadth = own[angle + quarter] + own[angle + 3 * quarter] + np.float32(1)
            best = angle if length * breadth < least else best
            least = min(least, length * breadth)
        out[0, place] = own[best] + own[best + 2 * quarter] + 1
        out[1, place] = own[best + quarter] + own[best + 3 * quarter] + 1


@compiled
def claim(children: np.ndarray, starts: np.ndarray, nodes: np.ndarray, area: np.ndarray, overlap: float) -> np.ndarray:
    """(segments,) numbers from 1 for some nodes in turn, but for those of which more than a share is already taken.

    `children` are those of several trees end to end, and `starts` says where each node's tree starts among them.
    """
    segments = len(area)
    numbers = np.zeros(segments, np.int64)
    members = np.empty(2 * segments, np.int64)
    for number in range(len(nodes)):
        members[0] = nodes[number]
        count = 1
        at = 0
        while at < count:
            if members[at] < segments:
                at += 1
            else:
                inner = starts[number] + members[at] - segments
                members[at] = children[inner, 0]
                members[count] = children[inner, 1]
                count += 1
        own = members[:count]
        free = own[numbers[own] == 0]
        if area[free].sum() > (1 - overlap) * area[own].sum():
            numbers[free] = number + 1
    return numbers
