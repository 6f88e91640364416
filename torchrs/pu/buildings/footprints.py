"""From the confidence of segments to numbered buildings, on the adjacency graph. These steps run on the host."""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import label

from torchrs.pu.buildings.unions import components

# Anything smaller is a part of the building that it touches.
PART_M2 = 40
# Less confidence than this counts as none. Summed over open country, it would outweigh the roofs.
_NEGLIGIBLE = 0.15
# The low threshold, as a share of the expected F1.
_LOW_SHARE = 0.45
# The least confidence that ever starts a building.
_LEAST_HIGH = 0.4
# Pairs of slices that set each pixel beside its neighbour above, to the left, above left and above right.
_NEIGHBOURS = (
    (np.s_[1:, :], np.s_[:-1, :]),
    (np.s_[:, 1:], np.s_[:, :-1]),
    (np.s_[1:, 1:], np.s_[:-1, :-1]),
    (np.s_[1:, :-1], np.s_[:-1, 1:]),
)


class Graph(NamedTuple):
    """Segments and their borders, in metres."""

    area: np.ndarray  # (segments,)
    on_rim: np.ndarray  # (segments,) whether each touches the edge of the data
    ends: np.ndarray  # (borders, 2)
    length: np.ndarray  # (borders,)

    def components(self, joined: np.ndarray) -> np.ndarray:
        """(segments,) the number of each one's group, where (borders,) says which neighbours are joined."""
        return components(len(self.area), self.ends, joined)

    def within(self, chosen: np.ndarray) -> np.ndarray:
        """(borders,) whether both sides are among the (segments,) chosen."""
        return chosen[self.ends[:, 0]] & chosen[self.ends[:, 1]]


def choose_thresholds(confidence: np.ndarray, area: np.ndarray) -> tuple[float, float]:
    """The low and the high threshold of a scene, from its segments.

    Taking confidence as probability, the cut that maximises the expected F1 is half of that F1. It is lower where
    buildings are few or faint. The low threshold is a little under that, as faint roofs are left out of the estimate.
    """
    order = np.argsort(-confidence)
    roof_area = np.where(confidence > _NEGLIGIBLE, confidence, 0) * area
    hits = np.cumsum(roof_area[order], dtype=np.float64)
    marked = np.cumsum(area[order], dtype=np.float64)
    best_f1 = float(np.max(2 * hits / (marked + hits[-1])))
    low = _LOW_SHARE * best_f1
    return low, max(1.5 * low, _LEAST_HIGH)


def two_thresholds(graph: Graph, confidence: np.ndarray, low: float, high: float) -> np.ndarray:
    """(segments,) whether each is above `low`, and connected through such segments to one above `high`."""
    weak = confidence > low
    groups = graph.components(graph.within(weak))
    return weak & holding(groups, confidence > high)


def holding(group: np.ndarray, marked: np.ndarray) -> np.ndarray:
    """(segments,) whether each one's group holds any of the (segments,) marked."""
    holds_any = np.bincount(group, marked) > 0
    return holds_any[group]


def fill_holes(graph: Graph, chosen: np.ndarray) -> np.ndarray:
    """Add the small gaps that skylights and roof plant leave among (segments,) chosen. Courtyards stay open."""
    gap = graph.components(graph.within(~chosen))
    enclosed = np.bincount(gap, graph.on_rim) == 0
    is_hole = enclosed & (np.bincount(gap, graph.area) < PART_M2)
    return chosen | is_hole[gap]


def number_buildings(groups: np.ndarray, min_pixels: float) -> np.ndarray:
    """(rows, cols) buildings numbered from 1, from groups that are 0 on the ground.

    A line of pixels is cleared where two groups touch, so that they are also apart in a mask.
    """
    kept = groups > 0
    ground = groups == 0
    for here, there in _NEIGHBOURS:
        kept[here] &= ground[there] | (groups[here] == groups[there])
    labels, _ = label(kept)
    large = np.bincount(labels.ravel()) >= min_pixels
    large[0] = False
    numbers = np.cumsum(large, dtype=np.int32)
    numbers[~large] = 0
    return numbers[labels]
