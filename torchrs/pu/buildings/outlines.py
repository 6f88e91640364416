"""From an outline along the sides of pixels to one that looks like a building's. All lengths are in metres."""

import math
from typing import NamedTuple

import numpy as np
import shapely

from torchrs.pu.buildings import lines

OUTLINES = ("square", "simple", "pixels")
# Details of about this size are kept, or of so many pixels if that is more.
_DETAIL_METRES, _DETAIL_PIXELS = 1.4, 2.5
# In a square outline, a side in a direction of its own costs as much as this many others.
_FREE_SIDES = 4
# The main directions that are tried first.
_ANGLES = np.linspace(0, math.pi / 2, 12, endpoint=False)
# A round or skewed outline is kept where it is this many times nearer to the pixels, in mean squared distance.
_CLEARLY = 2.0
# A fitted outline may differ from the pixels by this share of their area at most.
_MOST_CHANGE = 0.6
_LEAST_COURTYARD_M2 = 12


class _Fit(NamedTuple):
    corners: np.ndarray  # (corners, 2)
    error: float  # the mean squared distance from the pixels' outline
    angle: float = 0.0  # the main direction


class _Curve:
    """A (corners + 1, 2) ring along the sides of pixels, about the mean of its corners."""

    def __init__(self, ring: np.ndarray, pixel_size: float) -> None:
        self.centre = ring[:-1].mean(0)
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

    def ellipse(self) -> _Fit:
        """The conic with the least algebraic error, if that is an ellipse."""
        x, y = points = self.places.T
        design = np.column_stack([x * x, 2 * x * y, y * y, x, y])
        xx, xy, yy, *linear = np.linalg.solve(design.T @ design + 1e-9 * np.eye(5), design.sum(0))
        if xx <= 0 or xx * yy - xy**2 < 0.1 * (xx + yy) ** 2:
            return _Fit(self.ring[:-1], math.inf)
        form = np.array([[xx, xy], [xy, yy]])
        centre = -np.linalg.solve(form, linear) / 2
        to_circle = np.linalg.cholesky(form / (1 + centre @ form @ centre))
        offsets = points.T - centre
        distances = np.hypot(*offsets.T) * (1 - 1 / np.hypot(*(offsets @ to_circle).T))
        # With this many corners, the sides stray from the curve by about a quarter of a pixel.
        count = 4 * max(4, math.ceil(0.8 * (self.area / self.pixel_size**2) ** 0.25))
        turns = np.linspace(0, 2 * math.pi, count, endpoint=False)
        same_area = math.sqrt(turns[1] / math.sin(turns[1]))
        circle = same_area * np.column_stack([np.cos(turns), np.sin(turns)])
        return _Fit(centre + circle @ np.linalg.inv(to_circle), float(np.mean(distances**2)))

    def fit(self, outline: str, angle: float | None) -> _Fit:
        if outline == "simple":
            return self.free(0.25)
        best = self.square(angle)
        # The steps of the pixels give even a perfect fit about this error.
        if best.error < _CLEARLY * self.pixel_size**2 / 12:
            return best
        skewed = self.free(1)
        if len(skewed.corners) <= len(best.corners) and _CLEARLY * skewed.error < best.error:
            best = skewed._replace(angle=best.angle)
        rounded = self.ellipse()
        # An ellipse has the freedom of a rectangle, so against more corners than that it need not win clearly.
        margin = _CLEARLY * (4 / max(len(best.corners), 4)) ** 1.5
        is_round = margin * rounded.error < best.error and rounded.error < 0.002 * self.area
        return rounded._replace(angle=best.angle) if is_round else best


def fit_outline(pixels: shapely.Polygon, frame: np.ndarray, outline: str) -> shapely.Polygon:
    """A valid polygon, in pixels, that is square or simple on the ground.

    Args:
        pixels: an outline along the sides of pixels.
        frame: (2, 2) whose rows are the metres of ground, along two axes at right angles, in a column and in a row.
    """
    pixel_size = float(np.hypot(*frame.T).max())
    to_pixels = np.linalg.inv(frame)
    rings: list[np.ndarray] = []
    angle = None
    for ring in shapely.get_rings(pixels):
        curve = _Curve(shapely.get_coordinates(ring) @ frame, pixel_size)
        if rings and curve.area < _LEAST_COURTYARD_M2:
            continue
        corners, _, angle = curve.fit(outline, angle)
        rings.append((curve.centre + (corners if len(corners) > 2 else curve.ring)) @ to_pixels)
    fitted = shapely.Polygon(rings[0], rings[1:])
    if not fitted.is_valid:
        fitted = largest_part(shapely.make_valid(fitted, method="structure", keep_collapsed=False))
    if fitted.area + pixels.area - 2 * fitted.intersection(pixels).area > _MOST_CHANGE * pixels.area:
        return pixels.simplify(1) if outline == "simple" else fit_outline(pixels, frame, "simple")
    return fitted


def largest_part(shape: shapely.Geometry) -> shapely.Polygon:
    """The largest polygon of any geometry, which is empty if it has none."""
    parts = [part for part in shapely.get_parts(shape) if isinstance(part, shapely.Polygon)]
    return max(parts, key=lambda part: part.area, default=shapely.Polygon())
