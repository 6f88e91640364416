"""Joining items that are linked, directly or through others."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components


def linked_groups(count: int, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """(count,) group numbers from 0, given the two (links,) items of each link."""
    graph = coo_array((np.ones(len(starts)), (starts, ends)), shape=(count, count))
    _, groups = connected_components(graph, directed=False)
    return groups
