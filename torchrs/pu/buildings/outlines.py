"""From outlines along the sides of pixels to ones that look like buildings."""

import numpy as np
import shapely

from torchrs.pu.buildings.rings import fit_rings

OUTLINES = ("square", "simple", "pixels")
# A fit has failed if it changes the area by more than this share.
_MOST_CHANGE = 0.25
# A side can run exactly through the centres of pixels, where rounding would decide what a mask shows.
_NUDGE = np.array([1.0e-4, 1.73e-4])


def fit_outlines(pixels: np.ndarray, frames: np.ndarray, outline: str) -> np.ndarray:
    """Valid polygons, in pixels, that are "square" or "simple" on the ground.

    Args:
        pixels: (footprints,) polygons along the sides of pixels.
        frames: (footprints, 2, 2) whose rows are the metres east and north in a step of one column, and of one row.
    """
    _, points, (ring_starts, polygon_starts) = shapely.to_ragged_array(pixels)
    owners = np.repeat(np.arange(len(pixels)), np.diff(polygon_starts))
    on_ground = _times(points, frames[np.repeat(owners, np.diff(ring_starts))])
    pixel_sizes = np.linalg.norm(frames, axis=2).max(1)
    corners, counts = fit_rings(on_ground, ring_starts.astype(np.int64), owners, pixel_sizes, outline == "square")
    corners = _times(corners, np.linalg.inv(frames)[np.repeat(owners, counts)]) + _NUDGE
    is_kept = counts > 0
    rings = shapely.linearrings(corners, indices=np.repeat(np.arange(is_kept.sum()), counts[is_kept]))
    fitted = shapely.polygons(rings, indices=owners[is_kept])

    for at in np.flatnonzero(~shapely.is_valid(fitted)):
        fitted[at] = largest_part(shapely.make_valid(fitted[at], method="structure", keep_collapsed=False))
    ratio = shapely.area(fitted) / shapely.area(pixels)
    failed = np.flatnonzero(np.abs(ratio - 1) > _MOST_CHANGE)
    if len(failed) and outline == "square":
        fitted[failed] = fit_outlines(pixels[failed], frames[failed], "simple")
    elif len(failed):
        fitted[failed] = shapely.transform(shapely.simplify(pixels[failed], 1), lambda points: points + _NUDGE)
    return fitted


def _times(points: np.ndarray, matrices: np.ndarray) -> np.ndarray:
    """Each of (points, 2) times its own of (points, 2, 2)."""
    return points[:, :1] * matrices[:, 0] + points[:, 1:] * matrices[:, 1]


def largest_part(shape: shapely.Geometry) -> shapely.Polygon:
    """The largest polygon of any geometry, which is empty if it has none."""
    if isinstance(shape, shapely.Polygon):
        return shape
    parts = [part for part in shapely.get_parts(shape) if isinstance(part, shapely.Polygon)]
    return max(parts, key=lambda part: part.area, default=shapely.Polygon())
