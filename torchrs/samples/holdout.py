"""Which samples validation holds out together, and how far it keeps the training samples from them.

A held-out pixel should be as hard as a pixel of the map. So it should lie about as far from the training samples as
the map's pixels do, which is known as nearest-neighbour distance matching.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree

from torchrs.core.folds import Split, block_numbers, block_side, grouped_splits, thin
from torchrs.samples.links import linked_groups
from torchrs.samples.samples import Samples

# Labels show edges if at least this share of the samples have one of another class as their nearest.
_LEAST_EDGE_SHARE = 0.015
# Distances from the samples are compared at this percentile.
_PERCENTILE = 75
# Samples cover the scene if its pixels are at most so many times as far from them as they are from each other.
_COVERING_RATIO = 3.2
# Pixels this close are alike, even for a model that looks at no neighbours.
_LEAST_GAP = 16
# A sample is joined to so many of its nearest, if they are within so many times the usual distance in its class.
_LINKS = 8
_LINK_RATIO = 4
# A sample is known to lie in another scene's polygon if so many of the nearest samples in polygons agree.
_WITNESSES = 3
_SCENE_POINTS = 2000
# A model of the other scenes gets twice the samples of the largest scene, or so many if that is more. With all of them,
# the time would grow with the square of the number of scenes.
_LEAST_OTHER_SAMPLES = 6000


@dataclass(frozen=True)
class Holdout:
    """The layout of some samples on the ground, and the folds that follow from it.

    `reach` is how far the model's features look from a pixel.
    """

    samples: Samples
    reach: int

    @cached_property
    def _places(self) -> np.ndarray:
        return self.samples.places()

    @cached_property
    def _nearest(self) -> tuple[np.ndarray, np.ndarray]:
        """For each labelled place, the distance to the nearest other, and whether that is of another class."""
        places, examples = np.unique(self._places, axis=0, return_index=True)
        if len(places) < 2:
            return np.ones(1), np.zeros(1, bool)
        distances, others = KDTree(places).query(places, [2])
        codes = self.samples.y[examples]
        return distances[:, 0], codes[others[:, 0]] != codes

    @cached_property
    def shows_edges(self) -> bool:
        """False for labels that were drawn inside regions. Those say little of mixed places, or of class shares."""
        _, differs = self._nearest
        return bool(differs.mean() >= _LEAST_EDGE_SHARE)

    @cached_property
    def is_drawn(self) -> bool:
        """Whether the labels are polygons or painted patches, and not single pixels."""
        distances, _ = self._nearest
        return bool((self.samples.pixels.polygons >= 0).any() or np.median(distances) < 2)

    @cached_property
    def _scene_distance(self) -> float:
        """How far the first scene's pixels usually lie from a sample."""
        own = self.samples.pixels.select(np.arange(self.samples.parts[0].size))
        points = np.random.default_rng(0).integers(self.samples.scene.grid.extent.shape, size=(_SCENE_POINTS, 2))
        distances, _ = KDTree(np.column_stack([own.rows, own.cols])).query(points)
        return float(np.percentile(distances, _PERCENTILE))

    @cached_property
    def is_covering(self) -> bool:
        """Whether the samples are single pixels from all over the scene, like those that the map has to get right."""
        if (self.samples.pixels.polygons >= 0).any() or not self.shows_edges:
            return False
        distances, _ = self._nearest
        return bool(self._scene_distance <= _COVERING_RATIO * np.percentile(distances, _PERCENTILE))

    @cached_property
    def gap(self) -> int:
        """The least distance between a held-out sample and a training sample, in pixels."""
        if self.is_covering:
            return 1
        return max(1, round(min(max(self.reach, _LEAST_GAP), self._scene_distance)))

    @cached_property
    def groups(self) -> np.ndarray:
        """(samples,) numbers from 0 of what is held out together: a place, a polygon, a drawn patch or a block."""
        rows, cols = self._places.T
        if self.is_covering:
            return block_numbers(rows, cols, 1)
        is_loose = self.samples.pixels.polygons < 0
        _, polygons = np.unique(self.samples.groups, return_inverse=True)
        first = self.samples.parts[0].size
        span = int(np.ptp(self._places[:first], axis=0).max()) + 1
        side = max(block_side(rows[:first], cols[:first]), min(2 * self.gap, span // 4))
        blocks = len(rows) + block_numbers(rows, cols, side)
        groups = np.where(is_loose, blocks, polygons)
        twins = self._nearby_polygons[:, 0]
        groups = np.where(twins >= 0, polygons[twins], groups)
        if is_loose.any() and not self.shows_edges:
            patches = 2 * len(rows) + self._patches(polygons, is_loose)
            for code in np.unique(self.samples.y):
                members = self.samples.y == code
                # A class that is one painted region can only be cut into blocks.
                if len(np.unique(patches[members])) > 1 or not is_loose[members].all():
                    groups[members] = patches[members]
        return np.unique(groups, return_inverse=True)[1]

    @cached_property
    def _nearby_polygons(self) -> np.ndarray:
        """(samples, _WITNESSES) for a sample outside polygons, its class's nearest samples in polygons, or else -1.

        Only close ones count. They show that it lies on the ground of a polygon, as a label of another scene may.
        """
        is_drawn = self.samples.pixels.polygons >= 0
        nearby = np.full((len(is_drawn), _WITNESSES), -1)
        if is_drawn.all() or not self.shows_edges:
            return nearby
        for code in np.unique(self.samples.y[is_drawn]):
            members = self.samples.y == code
            drawn = np.flatnonzero(members & is_drawn)
            loose = np.flatnonzero(members & ~is_drawn)
            places, examples = np.unique(self._places[drawn], axis=0, return_index=True)
            tree = KDTree(places)
            spacing = np.median(tree.query(places, [2])[0]) if len(places) > 1 else 1
            _, nearest = tree.query(self._places[loose], _WITNESSES, distance_upper_bound=_LINK_RATIO * spacing)
            # The tree gives its size in the place of a neighbour that is too far.
            nearby[loose] = np.append(drawn[examples], -1)[nearest]
        return nearby

    @cached_property
    def _is_between_polygons(self) -> np.ndarray:
        """(samples,) whether one lies on the ground of some polygon, but it cannot be told of which."""
        nearby = self._nearby_polygons
        polygons = self.samples.groups[nearby]
        return ((polygons != polygons[:, :1]) & (nearby >= 0)).any(1)

    def _patches(self, polygons: np.ndarray, is_loose: np.ndarray) -> np.ndarray:
        """Join the samples of each polygon, and each sample outside polygons to its close neighbours in its class."""
        _, examples, inverse = np.unique(polygons, return_index=True, return_inverse=True)
        drawn = np.flatnonzero(~is_loose)
        starts = [drawn]
        ends = [examples[inverse[drawn]]]
        for code in np.unique(self.samples.y[is_loose]):
            members = np.flatnonzero(self.samples.y == code)
            loose = members[is_loose[members]]
            distances, others = KDTree(self._places[members]).query(self._places[loose], _LINKS + 1)
            # The very nearest is the sample itself, and the next may be its twin in another scene.
            usual = max(np.median(distances[:, 2]), 1)
            is_close = np.isfinite(distances) & (distances <= _LINK_RATIO * usual)
            starts.append(loose[np.nonzero(is_close)[0]])
            ends.append(members[others[is_close]])
        return linked_groups(len(polygons), np.concatenate(starts), np.concatenate(ends))

    def splits(self, folds: int) -> list[Split]:
        """(train, test) rows of the folds. Every training set has every class."""
        usable = np.flatnonzero(~self._is_between_polygons)
        splits = grouped_splits(self.samples.y[usable], self.groups[usable], folds)
        return [(self._beyond_gap(usable[train], usable[test]), usable[test]) for train, test in splits]

    def _beyond_gap(self, train: np.ndarray, test: np.ndarray) -> np.ndarray:
        """The training rows that keep the gap. A class that would lose over half of its own keeps the farthest half."""
        distances, _ = KDTree(self._places[test]).query(self._places[train])
        is_kept = distances >= self.gap
        for code in np.unique(self.samples.y[train[~is_kept]]):
            members = self.samples.y[train] == code
            # At no distance lies the tests' own ground, in another scene.
            if distances[members].any():
                members &= distances > 0
            is_kept |= members & (distances >= np.median(distances[members]))
        return train[is_kept]

    def least_distance(self, splits: list[Split]) -> int:
        """In whole pixels between the two sides of any split. It is below the gap where a class could not keep that."""
        distances = [KDTree(self._places[test]).query(self._places[train])[0].min() for train, test in splits]
        return int(min(self.gap, *distances))

    def scene_splits(self, scene: int, folds: list[Split]) -> list[Split]:
        """Splits that test one scene's samples on models of the other scenes, and never of the same ground."""
        is_own = self.samples.scene_numbers == scene
        own = np.flatnonzero(is_own)
        others = np.flatnonzero(~is_own)
        distances, _ = KDTree(self._places[own]).query(self._places[others])
        if distances.min() >= self.gap and not np.isin(self.groups[others], self.groups[own]).any():
            splits = [(others, own)]
        else:
            splits = [(train[~is_own[train]], test[is_own[test]]) for train, test in folds]
        most = max(2 * max(part.size for part in self.samples.parts), _LEAST_OTHER_SAMPLES)
        splits = [(train[thin(self.samples.y[train], most)], test) for train, test in splits]
        return [(train, test) for train, test in splits if len(test) and len(np.unique(self.samples.y[train])) > 1]
