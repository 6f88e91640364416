"""How much each candidate looks like a roof that casts a shadow, and the evidence that this gives each piece."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchrs.pu.cues import lighting, shadow
from torchrs.pu.survey import Survey

# The log-odds of a candidate are a weighted sum of these terms. scripts/building_weights.py fits the weights.
WEIGHTS = {
    "constant": -26.76,
    "raggedness": -4.88,
    "rectangularity": 8.26,
    "width": 2.39,
    "outline_edge": 8.8,
    "right_angles": 3.0,
    "brightness": 10.32,
    "mottling": -14.51,
    "vegetation": -1.57,
    "saturation": 1.87,
    "blueness": 18.04,
    "shadow_behind": 4.74,
    "vegetation_behind": -3.33,
    "shaded_front": -7.01,
    "dark_in_front": -3.29,
}
# Nested candidates repeat each other, so their summed odds overstate the case.
TEMPER = 0.7
LEAST_ODDS = 1e-8
_REACH_METRES = 1.5

Terms = dict[str, Tensor]


def shadow_direction(azimuth: float) -> tuple[float, float]:
    """The (rows, cols) unit vector along which shadows fall, for a sun in degrees clockwise from image-up."""
    return math.cos(math.radians(azimuth)), -math.sin(math.radians(azimuth))


def roof_terms(survey: Survey, usual_yellow: float) -> Terms:
    """The (candidates,) terms of shape and appearance, which do not depend on the sun."""
    pieces, candidates = survey.pieces, survey.candidates
    chord = pieces.normal.norm(dim=1)
    sharp = survey.strength**2 / (survey.strength**2 + 1)
    borders = chord * torch.stack([torch.ones_like(sharp), sharp, *survey.squareness])
    seen, edge, cosine, sine = candidates.outline(borders, borders)
    seen = seen.clamp(min=1)
    light, red, yellow = survey.colour
    inside = [survey.lighting, light, light**2, survey.vegetation, red.hypot(yellow), yellow]
    lit, light, square, green, saturation, yellow, rim = candidates.mean(
        torch.stack([*inside, pieces.rim / pieces.area])
    )
    sides = candidates.box()
    return {
        "constant": torch.ones_like(seen),
        "raggedness": ((seen + rim * candidates.area) / (4 * candidates.area.sqrt())).log(),
        "rectangularity": candidates.area / (sides[0] * sides[1]),
        "width": (sides.amin(0) * survey.pixel_size).clamp(max=9).log(),
        "outline_edge": edge / seen,
        "right_angles": cosine.hypot(sine) / seen,
        "brightness": lit,
        "mottling": (square - light**2).clamp(min=0).sqrt(),
        "vegetation": green,
        "saturation": saturation,
        "blueness": (usual_yellow - yellow).clamp(min=0),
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


def shadow_terms(survey: Survey, azimuth: float) -> Terms:
    """The (candidates,) terms that compare the side away from the sun, behind, with the side in front."""
    pieces, candidates, reach = survey.pieces, survey.candidates, _REACH_METRES / survey.pixel_size
    down, right = shadow_direction(azimuth)
    behind, before = (_darkest(survey.image, (s * down, s * right), max(2, round(reach))) for s in (1, -1))
    cast = pieces.along(shadow(behind, survey.radiometry))
    deep = pieces.along(((0.12 - lighting(behind, survey.radiometry)) / 0.05).sigmoid_())
    ahead = pieces.along((before + 0.05).log_())
    facing = pieces.normal[:, 0] * down + pieces.normal[:, 1] * right

    def seen_from(facing: Tensor, other: Tensor) -> Tensor:
        far, near = facing.clamp(min=0), (-facing).clamp(min=0)
        return torch.stack([far, far * cast, far * survey.vegetation[other], near, near * deep, near * ahead])

    sums = candidates.outline(seen_from(facing, pieces.ends[:, 1]), seen_from(-facing, pieces.ends[:, 0]))
    far, shadowed, green, near, shaded, light_ahead = sums
    light = candidates.mean((survey.brightness + 0.05).log()[None])[0]
    # Outline on the edge of the data is in no sum, so a shadow that would fall there counts as an even chance.
    return {
        "shadow_behind": (shadowed + reach / 2) / (far + reach),
        "vegetation_behind": green / (far + reach),
        "shaded_front": shaded / (near + reach),
        "dark_in_front": (near * light - light_ahead) / (near + reach),
    }


class Evidence(NamedTuple):
    """What the candidates say of pieces and borders."""

    pieces: Tensor  # (pieces,) log-odds of lying on a roof
    same_roof: Tensor  # (borders,) the chance that both sides lie on one roof, if either lies on any


def weigh(survey: Survey, terms: Terms, weights: dict[str, float]) -> Evidence:
    """A piece has the summed odds of the candidates that hold it, so its best few count. Trees are averaged."""
    odds = torch.stack([weights[name] * term for name, term in terms.items()]).sum(0).clamp(-30, 30).exp()
    covering = survey.candidates.covering(odds[None])[:, 0] + LEAST_ODDS
    either = torch.maximum(*(covering.index_select(1, end) for end in survey.pieces.ends.T))
    return Evidence(TEMPER * covering.log().mean(0), (survey.candidates.spanning(odds) / either).mean(0))
