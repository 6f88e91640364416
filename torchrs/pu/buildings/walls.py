"""Parting the buildings that touch, on the adjacency graph. These steps run on the host."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from torchrs.pu.buildings.footprints import PART_M2, Graph
from torchrs.pu.buildings.unions import components

# Two parts are one building if their shared wall is this share of the smaller one's side, or this long.
_WALL_SHARE = 1.3
_WALL_METRES = 20
# The image shows a party wall between roofs whose hues differ by this, or where a line is this much darker than both.
_HUE = 0.3
_DARK_LINE = 0.2
# A party wall is straight, and no longer than a house is deep. Its ends are this share of its length apart.
_STRAIGHT = 0.9
_PARTY_METRES = 20
# No wall is seen along an edge that is weaker than this, in the scene's unit.
_FAINT_EDGE = 1.0


class Looks(NamedTuple):
    """What the image shows of segments and borders."""

    colour: np.ndarray  # (3, segments) lightness and two of hue
    darkest: np.ndarray  # (borders,) the lightness of the darkest line along each
    strength: np.ndarray  # (borders,) edge strength
    normal: np.ndarray  # (2, borders) unit vectors from the first segment to the second


class _Walls:
    """All the borders between two groups of segments make one wall.

    Attributes:
        area: (groups,) square metres.
        smaller, larger, length: (walls,) the groups on either side, and the metres between them.
        borders: those that make up the walls.
        sign: (borders,) 1 where the first segment is in the group with the lower number, and otherwise -1.
    """

    def __init__(self, graph: Graph, group: np.ndarray, segments: np.ndarray, borders: np.ndarray) -> None:
        first, second = group[graph.ends[borders].T]
        differ = first != second
        self.borders = borders[differ]
        self.sign = np.sign(second - first)[differ]
        self._segments = segments
        self._group_of_segment = group[segments]
        self._areas = graph.area[segments]
        self.area = np.bincount(self._group_of_segment, self._areas)
        codes = np.minimum(first, second) * len(self.area) + np.maximum(first, second)
        pairs, self._of_border = np.unique(codes[differ], return_inverse=True)
        low, high = np.divmod(pairs, len(self.area))
        self.smaller = np.where(self.area[low] < self.area[high], low, high)
        self.larger = low + high - self.smaller
        self._lengths = graph.length[self.borders] + 1e-3
        self.length = np.bincount(self._of_border, self._lengths)

    def along(self, values: np.ndarray, factor: np.ndarray | int = 1) -> np.ndarray:
        """(walls,) means of values for all of the graph's borders."""
        return np.bincount(self._of_border, values[self.borders] * factor * self._lengths) / self.length

    def on_either_side(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(walls,) means over the smaller and over the larger group, of values for all of the graph's segments."""
        means = np.bincount(self._group_of_segment, values[self._segments] * self._areas) / self.area
        return means[self.smaller], means[self.larger]


def _agglomerate(
    graph: Graph, chosen: np.ndarray, inner: np.ndarray, sure: np.ndarray, merit_of: Callable[[_Walls], np.ndarray]
) -> np.ndarray:
    """(segments,) groups numbered from 1, and 0 for those not chosen. `inner` and `sure` are (borders,).

    Groups start from the sure borders. Each then joins the larger neighbour whose wall has most merit, if any has.
    """
    segments = np.flatnonzero(chosen)
    group = np.full(len(chosen), -1)
    _, group[segments] = np.unique(graph.components(inner & sure)[segments], return_inverse=True)
    borders = np.flatnonzero(inner)
    while len(borders):
        walls = _Walls(graph, group, segments, borders)
        merit = merit_of(walls)
        order = np.flatnonzero(merit > 0)
        if not len(order):
            break
        order = order[np.argsort(-merit[order], kind="stable")]
        _, best = np.unique(walls.smaller[order], return_index=True)
        links = np.column_stack([walls.smaller, walls.larger])[order[best]]
        group[segments] = components(len(walls.area), links, np.ones(len(links), bool))[group[segments]]
        borders = walls.borders
    return group + 1


def separate(graph: Graph, chosen: np.ndarray, same_roof: np.ndarray, known: np.ndarray | None = None) -> np.ndarray:
    """(segments,) numbers from 1 that keep apart the chosen buildings that touch.

    Groups start from the (borders,) that lie within one roof. Each then joins the neighbour with which it shares
    most wall, if that wall is long for its size or it is too small to be a building. One that holds any of the
    (segments,) `known` stays as it is.
    """

    def merit_of(walls: _Walls) -> np.ndarray:
        area = walls.area[walls.smaller]
        may_join = (area < PART_M2) | (walls.length > np.minimum(_WALL_SHARE * np.sqrt(area), _WALL_METRES))
        if known is not None:
            known_share, _ = walls.on_either_side(known)
            may_join &= known_share == 0
        return walls.length * may_join

    return _agglomerate(graph, chosen, graph.within(chosen), same_roof, merit_of)


def split_at_party_walls(graph: Graph, groups: np.ndarray, looks: Looks, known: np.ndarray | None) -> np.ndarray:
    """Split (segments,) groups where the image shows a straight border between two parts of a building's size.

    A change of lightness alone is no border, since the slopes of one roof differ so. The `known` stay whole.
    """

    def merit_of(walls: _Walls) -> np.ndarray:
        lightness, *hues = (walls.on_either_side(channel) for channel in looks.colour)
        hue_difference = np.hypot(*(first - second for first, second in hues))
        line_depth = np.minimum(*lightness) - walls.along(looks.darkest)
        contrast = np.maximum(hue_difference / _HUE, line_depth / _DARK_LINE)
        straightness = np.hypot(*(walls.along(component, walls.sign) for component in looks.normal))
        area = walls.area[walls.smaller]
        is_party_wall = (contrast > 1) & (straightness > _STRAIGHT) & (walls.length < _PARTY_METRES) & (area > PART_M2)
        # Small parts find their place first, since they blur the walls.
        waits = (area > PART_M2) & (area <= PART_M2).any()
        return walls.length / (contrast + 0.2) * ~(is_party_wall | waits)

    chosen = groups > 0
    first, second = groups[graph.ends.T]
    sure = looks.strength < _FAINT_EDGE
    if known is not None:
        sure |= graph.within(known)
    return _agglomerate(graph, chosen, (first == second) & (first > 0), sure, merit_of)
