"""From an outline along the sides of pixels to one that looks like a building's. All lengths are in metres."""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import shapely

from torchrs.pu.buildings import lines

OUTLINES = ("square", "simple", "pixels")
# Details of about this size are kept, or of so many pixels if that is more.
_DETAIL_METRES, _DETAIL_PIXELS = 1.3, 2.5
# In a square outline, a side in a direction of its own costs as much as this many others.
_FREE_SIDES = 6
# The main directions that are tried first.
_ANGLES = np.linspace(0, math.pi / 2, 12, endpoint=False)
# A round or skewed outline is kept where it is this many times nearer to the pixels, in mean squared distance.
_CLEARLY = 2.0
# A skewed outline is kept only if the pixels follow its sides about this closely.
_STRAIGHT_PIXELS = 0.4
# The mean squared distance from an ellipse is less than this share of a round outline's area.
_ROUND = 0.0012
# A fit has failed if it changes the area by more than this share.
_MOST_CHANGE = 0.25
_LEAST_COURTYARD_M2 = 12


class _Fit(NamedTuple):
    corners: np.ndarray  # (corners, 2)
    error: float  # the mean squared distance from the pixels' outline
    angle: float = 0.0  # the main direction


class _Curve:
    """A (corners + 1, 2) ring along the sides of pixels, about the mean of its corners."""

    def __init__(self, ring: np.ndarray, pixel_size: float) -> None:
        self.centre = ring[:-1].sum(0) / (len(ring) - 1)
        self.ring = ring - self.centre
        x, y = self.ring.T
        self.area = abs(x[:-1] @ y[1:] - x[1:] @ y[:-1]) / 2
        # A shed must keep its four sides, and a hall needs no notch for each of its gutters.
        usual = max(_DETAIL_METRES, _DETAIL_PIXELS * pixel_size) * max(self.area / 400, 1) ** 0.12
        self.detail = min(usual, math.sqrt(self.area) / 4)
        self.price = self.detail**3
        self.pixel_size = pixel_size
        self.moments, self.places = lines.running_moments(self.ring, max(self.detail * 0.8, pixel_size))

    def free(self, price: float) -> _Fit:
        """Sides in any direction, each at a share of the usual price."""
        sides, _ = lines.best_sides(self.moments, _ANGLES[:1], np.inf, price * self.price)
        return _Fit(*lines.corners_of(self.moments, self.places, sides, 0.0, 1.5 * self.detail))

    def square(self, angle: float | None) -> _Fit:
        """Sides along and across a main direction, but for any that clearly run otherwise."""
        prices = self.price, _FREE_SIDES * self.price
        if angle is None:
            sides, _ = lines.best_sides(self.moments, _ANGLES, *prices)
            sides, _ = lines.best_sides(self.moments, np.array([lines.main_direction(self.moments, sides)]), *prices)
            angle = lines.main_direction(self.moments, sides)
        else:
            sides, _ = lines.best_sides(self.moments, np.array([angle]), *prices)
        return _Fit(*lines.corners_of(self.moments, self.places, sides, angle, 3 * self.detail), angle)

    def ellipse(self, margin: float, best: _Fit) -> _Fit:
        """The ellipse with the ring's moments, if it fits well, and better than the best so far by a margin."""
        _, centre, axes, error = lines.equal_ellipse(self.ring, self.places)
        if not margin * error < best.error or error > _ROUND * self.area:
            return best
        # With this many corners, the sides stray from the curve by about a quarter of a pixel.
        count = 4 * max(4, math.ceil(0.8 * (self.area / self.pixel_size**2) ** 0.25))
        turns = np.linspace(0, 2 * math.pi, count, endpoint=False)
        same_area = math.sqrt(turns[1] / math.sin(turns[1]))
        circle = same_area * np.column_stack([np.cos(turns), np.sin(turns)])
        return _Fit(centre + circle @ axes, error, best.angle)

    def fit(self, outline: str, angle: float | None) -> _Fit:
        if outline == "simple":
            return self.free(0.25)
        best = self.square(angle)
        # The steps of the pixels give even a perfect fit about this error.
        if best.error < _CLEARLY * self.pixel_size**2 / 12:
            return best
        skewed = self.free(1)
        is_straight = skewed.error < (_STRAIGHT_PIXELS * self.pixel_size) ** 2 + (self.detail / 5) ** 2
        if is_straight and len(skewed.corners) <= len(best.corners) and _CLEARLY * skewed.error < best.error:
            best = skewed._replace(angle=best.angle)
        # An ellipse has the freedom of a rectangle, so against more corners than that it need not win clearly.
        margin = _CLEARLY * (4 / max(len(best.corners), 4)) ** 1.5
        return self.ellipse(margin, best)


def fit_outlines(pixels: np.ndarray, frames: np.ndarray, outline: str) -> np.ndarray:
    """Valid polygons, in pixels, that are "square" or "simple" on the ground.

    Args:
        pixels: (footprints,) polygons along the sides of pixels.
        frames: (footprints, 2, 2) whose rows are the metres east and north in a step of one column, and of one row.
    """
    pixel_sizes = np.linalg.norm(frames, axis=2).max(1).tolist()
    to_pixels = np.linalg.inv(frames)
    _, points, (ring_starts, polygon_starts) = shapely.to_ragged_array(pixels)
    rings = np.split(points, ring_starts[1:-1])
    fitted_rings = []
    owners = []
    for at, (first, last) in enumerate(pairwise(polygon_starts.tolist())):
        angle = None
        for number in range(first, last):
            curve = _Curve(rings[number] @ frames[at], pixel_sizes[at])
            if number == first or curve.area >= _LEAST_COURTYARD_M2:
                corners, _, angle = curve.fit(outline, angle)
                fitted_rings.append((curve.centre + (corners if len(corners) > 2 else curve.ring)) @ to_pixels[at])
                owners.append(at)
    ring_of_corner = np.repeat(np.arange(len(owners)), [len(ring) for ring in fitted_rings])
    fitted = shapely.polygons(shapely.linearrings(np.concatenate(fitted_rings), indices=ring_of_corner), indices=owners)

    for at in np.flatnonzero(~shapely.is_valid(fitted)):
        fitted[at] = largest_part(shapely.make_valid(fitted[at], method="structure", keep_collapsed=False))
    ratio = shapely.area(fitted) / shapely.area(pixels)
    failed = np.flatnonzero(np.abs(ratio - 1) > _MOST_CHANGE)
    if len(failed) and outline == "square":
        fitted[failed] = fit_outlines(pixels[failed], frames[failed], "simple")
    elif len(failed):
        fitted[failed] = shapely.simplify(pixels[failed], 1)
    return fitted


def largest_part(shape: shapely.Geometry) -> shapely.Polygon:
    """The largest polygon of any geometry, which is empty if it has none."""
    if isinstance(shape, shapely.Polygon):
        return shape
    parts = [part for part in shapely.get_parts(shape) if isinstance(part, shapely.Polygon)]
    return max(parts, key=lambda part: part.area, default=shapely.Polygon())
