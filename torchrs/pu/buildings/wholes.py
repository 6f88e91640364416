"""Which candidates are whole buildings, judged once the segments have their confidence."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchrs.core.arrays import to_numpy, to_tensor
from torchrs.pu.buildings.evidence import Evidence, Terms
from torchrs.pu.buildings.measurements import Measurements

# The log-odds that a candidate matches one building. scripts/papers/building_objects.py fits the weights.
WEIGHTS = {
    "constant": 0.51,
    "raggedness": 0.42,
    "rectangularity": 1.93,
    "outline_edge": -4.75,
    "openness": -1.19,
    "area": -0.1,
    "confidence": 6.47,
    "confidence_around": -4.22,
    "same_roof_around": -1.37,
    "share_of_cluster": 0.19,
    "unlike_cluster": -0.59,
    "unusual_area": -0.72,
}
_SHAPE_TERMS = ("constant", "raggedness", "rectangularity", "outline_edge", "openness")
# The least chance with which a candidate is taken for a building.
_LIKELY = 0.2


class Clusters(NamedTuple):
    """A first guess at the buildings, from the evidence alone. All are (segments,)."""

    chosen: np.ndarray
    groups: np.ndarray
    area: np.ndarray  # square metres of the group that each is in


def whole_terms(
    measured: Measurements, roof: Terms, evidence: Evidence, confidence: Tensor, clusters: Clusters, usual_area: float
) -> Terms:
    """The (candidates,) terms. `usual_area` is that of the scene's buildings, in square metres."""
    segments = measured.segments
    candidates = measured.candidates
    chosen = to_tensor(clusters.chosen, confidence.device, torch.float32)
    cluster_size = to_tensor(np.log(clusters.area), confidence.device, torch.float32)
    inside, chosen_share, cluster_size = candidates.mean(torch.stack([confidence, chosen, chosen * cluster_size]))

    def seen_from(neighbour: Tensor) -> Tensor:
        beyond = confidence.index_select(0, neighbour)
        return segments.chord * torch.stack([torch.ones_like(beyond), beyond, evidence.same_roof])

    first, second = segments.ends.T
    perimeter, around, same_roof = candidates.outline(seen_from(second), seen_from(first))
    perimeter = perimeter.clamp(min=1)
    size = (candidates.area * measured.pixel_size**2).log()
    share = (size - cluster_size / chosen_share.clamp(min=0.01)).clamp(-3, 3) * chosen_share
    return {name: roof[name] for name in _SHAPE_TERMS} | {
        "area": size,
        "confidence": inside,
        "confidence_around": around / perimeter,
        "same_roof_around": same_roof / perimeter,
        "share_of_cluster": share,
        "unlike_cluster": share.abs(),
        "unusual_area": (size - np.log(usual_area)).abs().clamp(max=4),
    }


def likely_wholes(measured: Measurements, terms: Terms) -> np.ndarray:
    """(segments,) numbers from 1 for the likeliest candidates that do not overlap, and 0 elsewhere."""
    chance = to_numpy(torch.stack([WEIGHTS[name] * term for name, term in terms.items()]).sum(0).sigmoid())
    likely = np.flatnonzero(chance > _LIKELY)
    return measured.candidates.disjoint(likely[np.argsort(-chance[likely], kind="stable")])
