"""A window whose segments have been weighed: which of them are samples, and the buildings that they make."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchrs.core.arrays import to_numpy, to_tensor
from torchrs.pu.buildings import footprints
from torchrs.pu.buildings.evidence import Evidence
from torchrs.pu.buildings.measurements import Measurements
from torchrs.pu.buildings.segments import Segments

# The least chance of lying on a roof that a sample has, and that a convincing one has.
_SAMPLE = 0.8
_CONVINCING = 0.9
# The least share of a sample roof's far side that has shadow beyond it. A convincing one has twice that.
_SHADOWED = 0.2
# Every building has a segment with at least this chance. Likeness to the samples is not enough.
_SUPPORTED = 0.3
# A segment is near a sample if it is at most this many borders away.
_NEAR_BORDERS = 4


class ScoredWindow(NamedTuple):
    """A window with the evidence and the features of its segments. `chance` and the `is_` masks are (segments,)."""

    measured: Measurements
    evidence: Evidence
    features: Tensor  # (features, segments)
    confidence: Tensor | None = None  # (segments,) once there is a learner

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

    def buildings(self, confidence: Tensor, thresholds: Sequence[float], min_area: float) -> Tensor:
        """(rows, cols) numbered buildings of at least `min_area` square metres, from (segments,) confidence."""
        segments = self.segments
        metres = self.measured.pixel_size
        graph = footprints.Graph(
            area=to_numpy(segments.area * metres**2),
            on_rim=to_numpy(segments.rim > 0),
            ends=to_numpy(segments.ends),
            length=to_numpy(segments.chord * metres),
        )
        low, high = thresholds
        chosen = footprints.two_thresholds(graph, to_numpy(confidence), low, high)
        chosen = footprints.fill_holes(graph, chosen)
        groups = footprints.separate(graph, chosen, to_numpy(self.evidence.same_roof > 0.5))
        chosen &= footprints.holding(groups, to_numpy(self.chance > _SUPPORTED))
        numbers = to_tensor(np.where(chosen, groups + 1, 0), confidence.device, torch.int32)
        painted = to_numpy(segments.paint(numbers))
        return to_tensor(footprints.number_buildings(painted, min_area / metres**2), confidence.device)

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
