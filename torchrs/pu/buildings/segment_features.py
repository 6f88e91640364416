"""The features of segments from which the PU learner tells this scene's roofs from its ground."""

import torch
from torch import Tensor

from torchrs.pu.buildings.evidence import Terms, shadow_direction
from torchrs.pu.buildings.measurements import Measurements

# How far from a segment the light is sampled, towards the sun and away from it.
_DISTANCES_METRES = (1.5, 3, 4.5, 6, 8, 10)
_SHAPE_TERMS = ("raggedness", "outline_edge", "right_angles", "shadow_behind", "dark_in_front")
_SMALLEST_HOUSE_M2, _LARGEST_HOUSE_M2 = 30, 400


def segment_features(measured: Measurements, terms: Terms, azimuth: float) -> Tensor:
    """(features, segments): colour and texture, the same around the segment, light along the sun's line, and shape."""
    segments = measured.segments
    appearance = [*measured.colour, measured.greenness, measured.roughness]
    surroundings = list(segments.smooth(torch.stack(appearance), segments.length, rounds=2))
    return torch.stack(appearance + surroundings + _along_sun_line(measured, azimuth) + _shape(measured, terms))


def _along_sun_line(measured: Measurements, azimuth: float) -> list[Tensor]:
    """On either side: the brightness at 3 and at 6 metres, and the most shadow within 4.5 and within 10."""
    segments = measured.segments
    down, right = (component / measured.pixel_size for component in shadow_direction(azimuth))
    brightness, shadow = segments.smooth(torch.stack([measured.brightness, measured.shadow]), segments.length / 8)
    features = []
    for side in (1, -1):
        met = segments.towards([(side * metres * down, side * metres * right) for metres in _DISTANCES_METRES])
        shadows = shadow.index_select(0, met.flatten()).view_as(met)
        features += [*(brightness.index_select(0, met[at]) for at in (1, 3)), shadows[:3].amax(0), shadows.amax(0)]
    return features


def _shape(measured: Measurements, terms: Terms) -> list[Tensor]:
    """A segment has no telling shape, so it takes the mean of the house-sized candidates that it lies in."""
    area = measured.candidates.area * measured.pixel_size**2
    is_house_sized = (area > _SMALLEST_HOUSE_M2) & (area < _LARGEST_HOUSE_M2)
    # The other candidates count only where there is no such one.
    weight = is_house_sized.float() + 1e-4
    weighted = weight * torch.stack([terms[name] for name in ("constant", *_SHAPE_TERMS)])
    total_weight, *sums = measured.candidates.covering(weighted).sum(0)
    return [total / total_weight.clamp(min=1e-6) for total in sums]
