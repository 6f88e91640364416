"""Grouping segments into buildings by the walls that they share, on the adjacency graph. It runs on the host."""

import numpy as np

from torchrs.pu.buildings.footprints import PART_M2, Graph
from torchrs.pu.buildings.unions import components

# Two parts are one building if their shared wall is this share of the smaller one's side, or this long.
_WALL_SHARE = 1.3
_WALL_METRES = 20
# Among large buildings, anything with less than this share of their usual area is a part of what it touches.
_PART_SHARE = 0.2


def separate(
    graph: Graph, chosen: np.ndarray, same_roof: np.ndarray, usual_area: float = 0, known: np.ndarray | None = None
) -> np.ndarray:
    """(segments,) numbers from 1 that keep apart the chosen buildings that touch, and 0 for the others.

    Groups start from the (borders,) that lie within one roof. Each then joins the neighbour with which it shares
    most wall, if that wall is long for its size or it is too small to be a building. One that holds any of the
    (segments,) `known` joins no larger one.
    """
    inner = graph.within(chosen)
    group = np.full(len(chosen), -1)
    _, group[chosen] = np.unique(graph.components(inner & same_roof)[chosen], return_inverse=True)
    between = np.flatnonzero(inner & ~same_roof)
    while len(between):
        area = np.bincount(group[chosen], graph.area[chosen])
        first, second = group[graph.ends[between].T]
        differ = first != second
        between = between[differ]
        # All the borders between two groups make one wall.
        pair_codes = np.minimum(first, second) * len(area) + np.maximum(first, second)
        pairs, pair_of_border = np.unique(pair_codes[differ], return_inverse=True)
        wall = np.bincount(pair_of_border, graph.length[between])
        low, high = np.divmod(pairs, len(area))
        smaller = np.where(area[low] < area[high], low, high)
        longest_wall = np.zeros(len(area))
        np.maximum.at(longest_wall, smaller, wall)
        is_long = wall > np.minimum(_WALL_SHARE * np.sqrt(area[smaller]), _WALL_METRES)
        is_part = area[smaller] < max(PART_M2, _PART_SHARE * usual_area)
        joins = (wall == longest_wall[smaller]) & (is_part | is_long)
        if known is not None:
            joins &= ~np.isin(smaller, group[known])
        if not joins.any():
            break
        group[chosen] = components(len(area), np.column_stack([low, high]), joins)[group[chosen]]
    return group + 1
