"""Connected components by union-find. These loops run on the host."""

import numpy as np

from torchrs.core.compiling import compiled
from torchrs.ops.jit import inline


@inline
def _root(parent: np.ndarray, node: int) -> int:
    while parent[node] != node:
        parent[node] = parent[parent[node]]
        node = parent[node]
    return node


@inline
def _unite(parent: np.ndarray, first: int, second: int) -> None:
    """The lower root stays, so a parent never comes after its child."""
    a = _root(parent, first)
    b = _root(parent, second)
    parent[max(a, b)] = min(a, b)


@inline
def _number_roots(parent: np.ndarray) -> None:
    """Replace each node's parent by the number of its component, in the order of their first nodes."""
    count = 0
    for node in range(len(parent)):
        if parent[node] == node:
            parent[node] = count
            count += 1
        else:
            parent[node] = parent[parent[node]]


@compiled
def components(count: int, ends: np.ndarray, joined: np.ndarray) -> np.ndarray:
    """(count,) the component of each node, where (links,) says which of the (links, 2) pairs are joined."""
    parent = np.arange(count)
    for link in range(len(ends)):
        if joined[link]:
            _unite(parent, ends[link, 0], ends[link, 1])
    _number_roots(parent)
    return parent


@compiled
def patches(image: np.ndarray) -> np.ndarray:
    """(rows, cols) numbers from 0 for the patches of equal pixels that share a side."""
    rows, cols = image.shape
    runs = np.empty((rows, cols), np.int32)
    count = 0
    for row in range(rows):
        runs[row, 0] = count
        for col in range(1, cols):
            count += image[row, col] != image[row, col - 1]
            runs[row, col] = count
        count += 1

    parent = np.arange(count, dtype=np.int32)
    meetings = np.empty(cols, np.int32)
    for row in range(1, rows):
        # Two runs first meet where one of them starts. Listing those places takes no branch.
        meetings[0] = 0
        found = int(image[row, 0] == image[row - 1, 0])
        for col in range(1, cols):
            value = image[row, col]
            starts = (value != image[row, col - 1]) | (value != image[row - 1, col - 1])
            meetings[found] = col
            found += starts & (value == image[row - 1, col])
        for col in meetings[:found]:
            _unite(parent, runs[row, col], runs[row - 1, col])
    _number_roots(parent)
    for row in range(rows):
        for col in range(cols):
            runs[row, col] = parent[runs[row, col]]
    return runs


@compiled
def flood(seeds: np.ndarray, links: np.ndarray) -> np.ndarray:
    """(nodes,) components from (links, 2) pairs in turn, which never join two of the (nodes,) seeds above 0."""
    parent = np.arange(len(seeds))
    seed_of_root = seeds.copy()
    for link in range(len(links)):
        a = _root(parent, links[link, 0])
        b = _root(parent, links[link, 1])
        if seed_of_root[a] == seed_of_root[b] or min(seed_of_root[a], seed_of_root[b]) == 0:
            seed_of_root[a] = seed_of_root[b] = max(seed_of_root[a], seed_of_root[b])
            _unite(parent, a, b)
    _number_roots(parent)
    return parent
