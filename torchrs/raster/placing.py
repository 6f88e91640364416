"""Laying the geometries of features on a grid."""

import logging
from collections import Counter

import numpy as np
import shapely
from rasterio.crs import CRS

from torchrs.core.errors import TorchrsError
from torchrs.raster.grid import Grid
from torchrs.raster.projection import full_turn, project, turns_towards, unbroken
from torchrs.raster.shapes import Features, missing_the_scene

log = logging.getLogger("torchrs")
_NOWHERE = -1e9


class Shapes:
    """The single parts of some features that touch a grid, in its pixel coordinates.

    Attributes:
        shapes, owners: each part, and the position of its feature.
        dropped: how many features or parts were left out, by reason.
    """

    def __init__(self, features: Features, wanted: np.ndarray, grid: Grid) -> None:
        present = ~(shapely.is_missing(features.geometries) | shapely.is_empty(features.geometries))
        owners = np.flatnonzero(wanted & present)
        if not len(owners):
            raise TorchrsError(f"{features.name} has no usable feature: each lacks a geometry or a class.")
        parts = features.geometries[owners]
        # The polygons of a dissolved class are then sampled and held out one by one.
        while (shapely.get_type_id(parts) > shapely.GeometryType.POLYGON).any():
            parts, wholes = shapely.get_parts(parts, return_index=True)
            owners = owners[wholes]

        bounds = tuple(shapely.total_bounds(parts))
        crs = trusted_crs(features, bounds, grid)
        are_narrow = _are_narrow(parts, crs or grid.crs)
        parts = shapely.transform(parts, lambda points: np.nan_to_num(project(points, crs, grid.crs), nan=_NOWHERE))
        is_lost = shapely.bounds(parts)[:, 0] == _NOWHERE
        count = len(parts)
        originals = np.arange(count)
        if full_turn(grid.crs):
            parts, originals = _at_longitudes_of(grid, parts, are_narrow)
        parts = shapely.transform(parts, lambda points: np.nan_to_num(grid.from_ground(points), nan=_NOWHERE))
        is_point = shapely.get_type_id(parts) == shapely.GeometryType.POINT
        left, top, right, bottom = shapely.bounds(parts).T
        inside = (right >= 0) & (bottom >= 0) & (left < grid.cols) & (top < grid.rows) & (left > _NOWHERE)
        inside &= ~is_lost[originals]
        if not inside.any():
            raise missing_the_scene(features.name, bounds, crs, grid)
        self.shapes = parts[inside]
        self.owners = owners[originals[inside]]
        outside = ~np.isin(np.arange(count), originals[inside])
        self.dropped = Counter({
            "features without a geometry": int((wanted & ~present).sum()),
            "points outside the scene": int((is_point[:count] & outside).sum()),
            "polygons outside the scene": int((~is_point[:count] & outside).sum()),
        })  # fmt: skip


def _are_narrow(parts: np.ndarray, crs: CRS | None) -> np.ndarray:
    """Which shapes, as they were drawn, cannot be said to span half of the globe."""
    left, _, right, _ = shapely.bounds(parts).T
    return right - left < (full_turn(crs) or np.inf) / 2


def _at_longitudes_of(grid: Grid, parts: np.ndarray, are_narrow: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Shapes whose x measures longitude, moved by whole turns to a grid, and the position of each among `parts`.

    A shape that touches both ends of the grid is there twice. The second copies come last.
    """
    turn = full_turn(grid.crs)
    west, _, east, _ = grid.bounds
    is_across_antimeridian = east - west < turn / 2 and west % turn <= turn / 2 <= west % turn + east - west
    # Anywhere else, a shape that was drawn with an edge from -179 to 179 degrees is really that wide.
    left, _, right, _ = shapely.bounds(parts).T
    is_broken = (right - left > turn / 2) & (are_narrow | is_across_antimeridian)
    for position in np.flatnonzero(is_broken):
        parts[position] = shapely.transform(parts[position], lambda points: unbroken(points, turn))
    left, _, right, _ = shapely.bounds(parts).T
    nearest = turns_towards((left + right) / 2, (west + east) / 2, turn)
    positions = [np.arange(len(parts))]
    shifts = [nearest]
    for further in (nearest - turn, nearest + turn):
        touches = (left < right) & (left + further < east) & (right + further > west)
        positions.append(np.flatnonzero(touches))
        shifts.append(further[touches])
    originals = np.concatenate(positions)
    points, owners = shapely.get_coordinates(parts[originals], return_index=True)
    points[:, 0] += np.concatenate(shifts)[owners]
    return shapely.set_coordinates(parts[originals], points), originals


def trusted_crs(features: Features, bounds: tuple[float, ...], grid: Grid) -> CRS | None:
    """The features' CRS, or None to take their coordinates as the scene's own."""
    crs = features.crs
    if crs is not None and crs.is_geographic and (np.abs(bounds) > (540, 90, 540, 90)).any():
        cause = "claims longitude and latitude, but its numbers are out of range"
    elif crs is None and grid.crs is not None:
        cause = "has no CRS (a Shapefile keeps it in a .prj file)"
    elif crs is not None and grid.crs is None:
        cause = "has a CRS, but the scene has none"
    else:
        return crs
    log.warning(f"{features.name} {cause}, so its coordinates are taken to be the scene's.")
    return None
