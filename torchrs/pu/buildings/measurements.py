"""Everything about one window of a scene that does not depend on the sun or on training."""

import torch
from torch import Tensor

from torchrs.pu.buildings.candidates import Candidates
from torchrs.pu.buildings.pixel_features import PixelFeatures
from torchrs.pu.buildings.radiometry import Radiometry, lighting, shadow, vegetation
from torchrs.pu.buildings.segments import segment


class Measurements:
    """A window's segments and candidate roofs, and the means of the pixels' features over segments and borders.

    Args:
        edge_unit: the scene's typical edge strength.

    Attributes:
        brightness_image: (rows, cols).
        colour_image: (3, rows, cols).
        colour: (3, segments).
        brightness, lighting, shadow, greenness, vegetation, roughness: (segments,).
        strength: (borders,) edge strength, in the scene's unit.
        squareness: (2, borders) the cosine and the sine of four times the edge's angle, scaled by the edge's
            coherence. Sides at right angles have the same values, so they add up around a rectilinear outline and
            cancel around any other.
    """

    def __init__(
        self,
        pixels: PixelFeatures,
        valid: Tensor,
        radiometry: Radiometry,
        edge_unit: float,
        pixel_size: float,
        segmenter: str,
    ) -> None:
        segments = segment(pixels, valid, pixel_size, segmenter)
        self.segments = segments
        self.radiometry = radiometry
        self.pixel_size = pixel_size
        self.brightness_image = pixels.brightness
        self.colour_image = pixels.colour

        self.colour = torch.stack([segments.mean(channel) for channel in pixels.colour])
        self.brightness = segments.mean(pixels.brightness)
        self.greenness = segments.mean(pixels.greenness)
        self.lighting = lighting(self.brightness, radiometry).clamp(0, 1)
        self.shadow = shadow(self.brightness, radiometry)
        self.vegetation = vegetation(self.greenness)
        self.roughness = segments.mean((pixels.edge / edge_unit + 0.2).log_())

        edge = segments.along(pixels.edge)
        self.strength = edge / edge_unit
        # The structure tensor holds twice the edge's angle, and the double-angle formulas double that again.
        cosine, sine, energy = (segments.along(component) for component in pixels.orientation)
        self.squareness = torch.stack([cosine**2 - sine**2, 2 * cosine * sine]) / (energy + 1e-5) ** 2
        self.candidates = Candidates(segments, edge, self.colour.T, pixel_size)
