"""A window whose segments have been weighed: which of them are samples, and the buildings that they make."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchrs.core.arrays import to_numpy, to_tensor
from torchrs.pu.buildings import footprints
from torchrs.pu.buildings.evidence import Evidence, Terms
from torchrs.pu.buildings.measurements import Measurements
from torchrs.pu.buildings.party_walls import cut_at_party_walls
from torchrs.pu.buildings.segments import Segments
from torchrs.pu.buildings.unions import flood
from torchrs.pu.buildings.walls import separate
from torchrs.pu.buildings.wholes import Clusters, likely_wholes, whole_terms

# The least chance of lying on a roof that a sample has, and that a convincing one has.
_SAMPLE = 0.8
_CONVINCING = 0.9
# The least share of a sample roof's far side that has shadow beyond it. A convincing one has twice that.
_SHADOWED = 0.2
# Every building has a segment with at least this chance. Likeness to the samples is not enough.
_SUPPORTED = 0.3
# Likeness to known footprints is enough, at this confidence.
_TAUGHT = 0.7
# A segment is near a sample if it is at most this many borders away.
_NEAR_BORDERS = 4


class ScoredWindow(NamedTuple):
    """A window with the evidence and the features of its segments. `chance` and the `is_` masks are (segments,)."""

    measured: Measurements
    terms: Terms
    evidence: Evidence
    features: Tensor  # (features, segments)
    confidence: Tensor | None = None  # (segments,) once there is a learner
    known: np.ndarray | None = None  # (segments,) the known footprint that each is in, if it stands, or 0

    @property
    def segments(self) -> Segments:
        return self.measured.segments

    @property
    def chance(self) -> Tensor:
        """The chance of lying on a roof, by the evidence alone."""
        return self.evidence.log_odds.sigmoid()

    @property
    def is_roof(self) -> Tensor:
        return self.chance > _SAMPLE

    @property
    def is_sample(self) -> Tensor:
        """Whether each is surely on a roof, which has a shadow and is no plant."""
        return self.is_roof & (self.evidence.shadowed > _SHADOWED) & (self.measured.vegetation < 0.9)

    @property
    def is_convincing(self) -> Tensor:
        return self.is_sample & (self.chance > _CONVINCING) & (self.evidence.shadowed > 2 * _SHADOWED)

    @property
    def is_near_sample(self) -> Tensor:
        return self.segments.smooth(self.is_sample.float(), self.segments.length, _NEAR_BORDERS) > 0

    @property
    def graph(self) -> footprints.Graph:
        segments = self.segments
        metres = self.measured.pixel_size
        return footprints.Graph(
            area=to_numpy(segments.area * metres**2),
            on_rim=to_numpy(segments.rim > 0),
            ends=to_numpy(segments.ends),
            length=to_numpy(segments.chord * metres),
        )

    def clusters(self, thresholds: Sequence[float]) -> Clusters:
        """The segments that are buildings, in groups by the evidence alone."""
        assert self.confidence is not None
        graph = self.graph
        confidence = to_numpy(self.confidence)
        chosen = footprints.fill_holes(graph, footprints.two_thresholds(graph, confidence, *thresholds))
        groups = separate(graph, chosen, to_numpy(self.evidence.same_roof > 0.5))
        is_supported = to_numpy(self.chance > _SUPPORTED)
        if self.known is not None:
            is_supported |= confidence > _TAUGHT
        chosen &= footprints.holding(groups, is_supported)
        return Clusters(chosen, groups, np.bincount(groups, graph.area)[groups])

    def whole_terms(self, clusters: Clusters, usual_area: float) -> Terms:
        assert self.confidence is not None
        return whole_terms(self.measured, self.terms, self.evidence, self.confidence, clusters, usual_area)

    def buildings(self, clusters: Clusters, usual_area: float, min_area: float) -> Tensor:
        """(rows, cols) numbered buildings of at least `min_area` square metres.

        Known footprints, and then the candidates that are likely to be whole buildings, share out the clusters.
        """
        graph = self.graph
        measured = self.measured
        seeds = likely_wholes(measured, self.whole_terms(clusters, usual_area))
        if self.known is not None:
            seeds = np.where(footprints.holding(seeds, self.known > 0), 0, seeds)
            seeds = np.where(self.known > 0, self.known + seeds.max(), seeds)
        inner = np.flatnonzero(graph.within(clusters.chosen))
        surest_first = inner[np.argsort(-to_numpy(self.evidence.same_roof)[inner], kind="stable")]
        first, second = flood(seeds, graph.ends[surest_first])[graph.ends.T]
        is_known = None if self.known is None else self.known > 0
        groups = separate(graph, clusters.chosen, first == second, usual_area, is_known)

        device = self.segments.area.device
        painted = to_numpy(self.segments.paint(to_tensor(groups, device, torch.int32)))
        angles = self._main_directions(groups)
        angles[np.bincount(groups, graph.area) < 2 * footprints.PART_M2] = np.nan
        if is_known is not None:
            angles[groups[is_known]] = np.nan
        painted = cut_at_party_walls(painted, to_numpy(measured.colour_image), angles, measured.pixel_size)
        return to_tensor(footprints.number_buildings(painted, min_area / measured.pixel_size**2), device)

    def _main_directions(self, groups: np.ndarray) -> np.ndarray:
        """(groups,) the angle that the edges in and around each of the (segments,) groups follow, or cross."""
        measured = self.measured
        weighted = to_numpy(measured.squareness * self.segments.chord * measured.strength.clamp(max=2))
        owner = np.maximum(*groups[to_numpy(self.segments.ends).T])
        cosine, sine = (np.bincount(owner, component, groups.max() + 1) for component in weighted)
        return np.arctan2(sine, cosine) / 4

    def stages(self) -> dict[str, Tensor]:
        """(rows, cols) images of the results along the way."""
        paint = self.segments.paint
        return {
            "pieces": self.segments.labels,
            "shadow": paint(self.measured.shadow),
            "vegetation": paint(self.measured.vegetation),
            "evidence": paint(self.chance),
            "samples": paint(self.is_sample),
        }


def joined(values: Iterable[Tensor]) -> np.ndarray:
    """The (segments,) values of several windows as one array on the host."""
    return to_numpy(torch.cat(list(values)))
