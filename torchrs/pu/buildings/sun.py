"""Finding the sun from where shadows lie, and judging whether they bear out the roofs.

`roofs` below are (segments,) weights for each window, which say how much each segment counts as a roof.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from torchrs.pu.buildings.evidence import Terms, shadow_direction, shadow_terms, weigh
from torchrs.pu.buildings.measurements import Measurements
from torchrs.pu.buildings.ranks import quantiles

_DISTANCES_METRES = (1, 2, 3)
_AZIMUTHS = range(0, 360, 30)
# A segment with less than this share of the largest weight is left out.
_NEGLIGIBLE = 0.01


def _shadow_totals(windows: Sequence[Measurements], roofs: Sequence[Tensor], azimuths: Sequence[float]) -> list[float]:
    """For each azimuth, how much shadow lies in the next few metres behind all the roofs."""
    steps = []
    for azimuth in azimuths:
        down, right = (component / windows[0].pixel_size for component in shadow_direction(azimuth))
        steps += [(metres * down, metres * right) for metres in _DISTANCES_METRES]
    sums = []
    for measured, weights in zip(windows, roofs, strict=True):
        chosen = (weights > _NEGLIGIBLE * weights.max()).nonzero()[:, 0]
        met = measured.segments.towards(steps, chosen)
        shadows = measured.shadow.index_select(0, met.flatten()).view_as(met)
        sums.append((shadows * weights[chosen]).sum(1).view(len(azimuths), -1).mean(1))
    return torch.stack(sums).double().sum(0).tolist()


def _mean_direction(windows: Sequence[Measurements], roofs: Sequence[Tensor]) -> float:
    """Degrees clockwise from image-up: the circular mean of 12 directions, weighted by the shadow behind roofs.

    Opposite directions cancel, so what counts is the shadow behind minus that in front.
    """
    east = north = 0.0
    for azimuth, weight in zip(_AZIMUTHS, _shadow_totals(windows, roofs, _AZIMUTHS), strict=True):
        east += weight * math.sin(math.radians(azimuth))
        north += weight * math.cos(math.radians(azimuth))
    return math.degrees(math.atan2(east, north)) % 360


def find_sun(windows: Sequence[Measurements], terms: Sequence[Terms], weights: dict[str, float]) -> float:
    """Guess from what is most like a roof by shape and colour alone, then from the roofs which that guess supports."""
    scores = [weigh(measured, own, weights).log_odds for measured, own in zip(windows, terms, strict=True)]
    top_eighth = quantiles(torch.cat(scores), 8)[7]
    roofs = [measured.segments.area * (own >= top_eighth) for measured, own in zip(windows, scores, strict=True)]
    guess = _mean_direction(windows, roofs)

    roofs = []
    for measured, own in zip(windows, terms, strict=True):
        evidence = weigh(measured, own | shadow_terms(measured, guess), weights)
        roofs.append(measured.segments.area * evidence.log_odds.sigmoid() ** 2)
    return _mean_direction(windows, roofs)


def shadow_sides(windows: Sequence[Measurements], roofs: Sequence[Tensor], azimuth: float) -> tuple[float, float]:
    """The mean of the shadow mask just behind the roofs' segments, and just in front of them."""
    window_weights = torch.stack([weights.sum() for weights in roofs])
    total_weight = float(window_weights.double().sum()) + 1e-9
    behind, in_front = _shadow_totals(windows, roofs, (azimuth, azimuth + 180))
    return behind / total_weight, in_front / total_weight
