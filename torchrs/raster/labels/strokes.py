"""What a brush or an outline covers, in a grid's pixels, and what is left of a shape beside it."""

import numpy as np
import shapely

from torchrs.raster.drawing import centres_inside, outline, pixels_around, polygons_of
from torchrs.raster.grid import Grid

# A brush of up to this radius paints whole pixels, since training leaves out those that are partly covered.
_FINE_RADIUS = 4
_MOST_SNAPPED_PIXELS = 1 << 22
# Just over half of a pixel's diagonal, so that the pixels of a slanting stroke share edges.
_LEAST_RADIUS = 0.71


def brush_stroke(points: np.ndarray, radius: float, grid: Grid) -> shapely.Geometry:
    """The area within `radius` of a path of (points, 2) of col and row."""
    is_fine = radius <= _FINE_RADIUS
    if is_fine:
        points = np.floor(points) + 0.5
        radius = np.floor(radius) + 0.5
    path = shapely.linestrings(points) if len(points) > 1 else shapely.points(points[0])
    area = _on_grid(path.simplify(radius / 8).buffer(max(radius, _LEAST_RADIUS), quad_segs=6), grid)
    return _whole_pixels(area) if is_fine and not area.is_empty else area


def enclosed(points: np.ndarray, grid: Grid) -> shapely.Geometry:
    """The area inside an outline of (points, 2) of col and row, which may cross itself."""
    return _on_grid(valid(shapely.polygons(points)), grid)


def valid(geometry: shapely.Geometry) -> shapely.Geometry:
    return geometry if geometry.is_valid else shapely.make_valid(geometry, method="structure", keep_collapsed=False)


def single_parts(geometry: shapely.Geometry) -> np.ndarray:
    """The points, lines and polygons of any geometry."""
    parts = shapely.get_parts(geometry)
    while (shapely.get_type_id(parts) > shapely.GeometryType.POLYGON).any():
        parts = shapely.get_parts(parts)
    return parts[~shapely.is_empty(parts)]


def _on_grid(area: shapely.Geometry, grid: Grid) -> shapely.Geometry:
    parts = single_parts(area.intersection(outline(grid.extent)))
    return shapely.MultiPolygon(list(parts[shapely.area(parts) > 0]))


def _whole_pixels(area: shapely.Geometry) -> shapely.Geometry:
    """The pixels whose centres an area holds."""
    tile = pixels_around(area)
    if tile.pixels > _MOST_SNAPPED_PIXELS:
        return area
    polygons, _ = polygons_of(centres_inside(area, tile).view(np.uint8), tile)
    return shapely.MultiPolygon(list(polygons))
