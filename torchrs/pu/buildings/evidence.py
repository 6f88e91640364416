"""How much each candidate looks like a roof that casts a shadow, and the evidence that this gives each segment."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchrs.pu.buildings.measurements import Measurements
from torchrs.pu.buildings.radiometry import deep_shadow, shadow

# The log-odds of a candidate are a weighted sum of these terms. scripts/papers/building_weights.py fits the weights.
WEIGHTS = {
    "constant": -20.26,
    "raggedness": -4.73,
    "rectangularity": 8.14,
    "width": 2.74,
    "outline_edge": 4.79,
    "openness": -1.75,
    "right_angles": 3.33,
    "brightness": 9.28,
    "mottling": -12.47,
    "vegetation": -1.76,
    "saturation": 3.3,
    "blueness": 21.98,
    "shadow_behind": 1.81,
    "vegetation_behind": -2.45,
    "shaded_front": -8.37,
    "dark_in_front": -2.4,
}
# Nested candidates repeat each other, so their summed odds overstate the case.
TEMPER = 0.7
# The odds of a segment that no candidate holds.
LEAST_ODDS = 1e-8
# How far beyond an outline its shadow is looked for.
_REACH_METRES = 1.5
# It keeps the logarithm of a share of shadow finite.
_SHADOW_FLOOR = 0.05

Terms = dict[str, Tensor]


def shadow_direction(azimuth: float) -> tuple[float, float]:
    """The (rows, cols) unit vector along which shadows fall, for a sun in degrees clockwise from image-up."""
    return math.cos(math.radians(azimuth)), -math.sin(math.radians(azimuth))


def usual_yellow(windows: Sequence[Measurements]) -> float:
    """The median yellowness of sunlit segments that are not plants. Roofs tend to be bluer than soil."""
    parts = []
    for measured in windows:
        _, _, yellowness = measured.colour
        is_bare = measured.vegetation.maximum(measured.shadow) < 0.5
        parts.append(yellowness[is_bare])
    bare = torch.cat(parts)
    return float(bare.median()) if len(bare) else 0.0


def roof_terms(measured: Measurements, ground_yellow: float) -> Terms:
    """The (candidates,) terms of shape and appearance, which do not depend on the sun."""
    return _shape_terms(measured) | _appearance_terms(measured, ground_yellow)


def _shape_terms(measured: Measurements) -> Terms:
    segments = measured.segments
    candidates = measured.candidates
    chord = segments.chord
    sharpness = measured.strength**2 / (measured.strength**2 + 1)
    faintness = (-measured.strength / 0.6).exp()
    borders = chord * torch.stack([torch.ones_like(chord), sharpness, faintness, *measured.squareness])
    # These are lengths of outline. The unseen part lies on the edge of the data, and the seen part is the rest.
    seen, sharp, faint, cosine, sine = candidates.outline(borders, borders)
    seen = seen.clamp(min=1)
    unseen = candidates.mean((segments.rim / segments.area)[None])[0] * candidates.area
    perimeter = seen + unseen
    # The edge of the data is straight, so a region that it mostly bounds would pass for a rectangle.
    cut_off = 4 * (unseen / perimeter - 0.45).clamp(min=0)
    sides = candidates.box()
    width = sides.amin(0)
    return {
        "constant": torch.ones_like(seen),
        "raggedness": (perimeter / (4 * candidates.area.sqrt())).log() + cut_off,
        "rectangularity": candidates.area / (sides[0] * sides[1]),
        "width": (width * measured.pixel_size).clamp(max=9).log(),
        # The edge of the data is neither for nor against an outline there.
        "outline_edge": (sharp + unseen / 2) / perimeter,
        # A stretch of road or of bare ground has ends that no edge marks.
        "openness": (faint / width).clamp(0, 4),
        "right_angles": cosine.hypot(sine) / perimeter,
    }


def _appearance_terms(measured: Measurements, ground_yellow: float) -> Terms:
    light, red, yellow = measured.colour
    of_segments = torch.stack([measured.lighting, light, light**2, measured.vegetation, red.hypot(yellow), yellow])
    lighting, mean_light, mean_square, vegetation, saturation, mean_yellow = measured.candidates.mean(of_segments)
    return {
        "brightness": lighting,
        "mottling": (mean_square - mean_light**2).clamp(min=0).sqrt(),
        "vegetation": vegetation,
        "saturation": saturation,
        "blueness": (ground_yellow - mean_yellow).clamp(0, 0.15),
    }


def _darkest(image: Tensor, direction: tuple[float, float], pixels: int) -> Tensor:
    """The least of a (rows, cols) image over the next few pixels in a direction."""
    rows, cols = image.shape
    padded = pad(image[None], (pixels,) * 4, "replicate")[0]
    least = torch.full_like(image, math.inf)
    for step in range(1, pixels + 1):
        row, col = (pixels + round(step * component) for component in direction)
        torch.minimum(least, padded[row : row + rows, col : col + cols], out=least)
    return least


def shadow_terms(measured: Measurements, azimuth: float) -> Terms:
    """The (candidates,) terms that compare the side away from the sun, behind, with the side in front."""
    segments = measured.segments
    candidates = measured.candidates
    reach = _REACH_METRES / measured.pixel_size
    reach_pixels = max(2, round(reach))
    down, right = shadow_direction(azimuth)
    darkest_behind = _darkest(measured.brightness_image, (down, right), reach_pixels)
    darkest_in_front = _darkest(measured.brightness_image, (-down, -right), reach_pixels)
    cast = segments.along(shadow(darkest_behind, measured.radiometry))
    deep = segments.along(deep_shadow(darkest_behind, measured.radiometry))
    ahead = segments.along((darkest_in_front + 0.05).log_())
    chord = segments.chord

    def seen_from(facing: Tensor, neighbour: Tensor) -> Tensor:
        """What a border adds to an outline. `facing` is its width across the light, and negative on the sunny side."""
        far = facing.clamp(min=0)
        near = (-facing).clamp(min=0)
        plants = measured.vegetation.index_select(0, neighbour)
        return torch.stack([chord, far, far * cast, far * plants, near, near * deep, near * ahead])

    first, second = segments.ends.T
    facing = segments.normal[:, 0] * down + segments.normal[:, 1] * right
    sums = candidates.outline(seen_from(facing, second), seen_from(-facing, first))
    seen, far, shadowed, green, near, shaded, light_ahead = sums
    light = candidates.mean((measured.brightness + 0.05).log()[None])[0]
    # Outline on the edge of the data is in no sum, so a shadow that would fall there counts as an even chance.
    # A strip that runs towards the sun has next to no far side, and must not pass on that chance.
    share = (shadowed + reach / 2) / (far.maximum(seen / 8) + reach)
    return {
        "shadow_behind": (share + _SHADOW_FLOOR).log(),
        "vegetation_behind": green / (far + reach),
        "shaded_front": shaded / (near + reach),
        "dark_in_front": (near * light - light_ahead) / (near + reach),
    }


class Evidence(NamedTuple):
    """What the candidates say of segments and borders."""

    log_odds: Tensor  # (segments,) of lying on a roof
    shadowed: Tensor  # (segments,) the share of that roof's far side that has shadow beyond it
    same_roof: Tensor  # (borders,) the chance that both sides lie on one roof, if either lies on any


def weigh(measured: Measurements, terms: Terms, weights: dict[str, float]) -> Evidence:
    """A segment has the summed odds of the candidates that hold it, so its best few count. Trees are averaged."""
    candidates = measured.candidates
    log_odds = torch.stack([weights[name] * term for name, term in terms.items()]).sum(0)
    odds = log_odds.clamp(-30, 30).exp()
    shadow_share = terms["shadow_behind"].exp() - _SHADOW_FLOOR if "shadow_behind" in terms else 0
    # Both are (trees, segments).
    summed_odds, shadowed = candidates.covering(torch.stack([odds, odds * shadow_share])).unbind(1)
    summed_odds = summed_odds + LEAST_ODDS
    first, second = (summed_odds.index_select(1, end) for end in measured.segments.ends.T)
    return Evidence(
        log_odds=TEMPER * summed_odds.log().mean(0),
        shadowed=shadowed.sum(0) / summed_odds.sum(0),
        same_roof=(candidates.spanning(odds) / first.maximum(second)).mean(0),
    )
