"""From shapes to pixels and back. The shapes are in a grid's pixel coordinates."""

from itertools import chain, pairwise

import numpy as np
import shapely
from rasterio.features import rasterize
from rasterio.features import shapes as trace
from rasterio.transform import Affine

from torchrs.raster.datasets import ignoring
from torchrs.raster.grid import Tile


def pixels_around(geometry: shapely.Geometry) -> Tile:
    left, top, right, bottom = np.floor(geometry.bounds).astype(int).tolist()
    return Tile(top, left, bottom - top + 1, right - left + 1)


def outline(tile: Tile) -> shapely.Polygon:
    return shapely.box(tile.col, tile.row, tile.right, tile.bottom)


def near(tree: shapely.STRtree, tile: Tile) -> np.ndarray:
    """The positions, ascending, of the shapes whose boxes touch a tile."""
    return np.sort(tree.query(outline(tile)))


def draw(shapes: np.ndarray, numbers: np.ndarray, tile: Tile) -> np.ndarray:
    """(rows, cols) the number of the last shape over each pixel's centre, or -1."""
    if not len(shapes):
        return np.full(tile.shape, -1, np.int32)
    transform = Affine.translation(tile.col, tile.row)
    with ignoring():
        return rasterize(zip(shapes, numbers.tolist(), strict=True), tile.shape, -1, transform=transform, dtype="int32")


def draw_near(tree: shapely.STRtree, tile: Tile) -> np.ndarray:
    """(rows, cols) the position in a tree of the last shape over each pixel's centre, or -1."""
    numbers = near(tree, tile)
    return draw(tree.geometries[numbers], numbers, tile)


def centres_inside(shape: shapely.Geometry, tile: Tile) -> np.ndarray:
    """(rows, cols) which pixels have their centres in a shape."""
    return draw(np.array([shape]), np.zeros(1, int), tile) == 0


def polygons_of(numbers: np.ndarray, tile: Tile) -> tuple[np.ndarray, np.ndarray]:
    """The valid polygons of a tile's patches of equal (rows, cols) numbers other than 0, and the number of each."""
    with ignoring():
        traced = list(trace(numbers, numbers > 0, transform=Affine.translation(tile.col, tile.row)))
    if not traced:
        return np.empty(0, object), np.empty(0, int)
    rings = [ring for geometry, _ in traced for ring in geometry["coordinates"]]
    points = np.fromiter(chain.from_iterable(chain.from_iterable(rings)), np.float64).reshape(-1, 2)
    ring_starts = np.cumsum([0, *map(len, rings)])
    polygon_starts = np.cumsum([0, *(len(geometry["coordinates"]) for geometry, _ in traced)])
    outlines = shapely.from_ragged_array(shapely.GeometryType.POLYGON, points, (ring_starts, polygon_starts))
    # An outline may touch itself at a corner, which a zero buffer turns into a valid hole.
    is_invalid = ~shapely.is_valid(outlines)
    outlines[is_invalid] = shapely.buffer(outlines[is_invalid], 0)
    return outlines, np.array([value for _, value in traced], int)


def burn(polygons: np.ndarray, tile: Tile, image: np.ndarray, value: int) -> None:
    """The reverse of `polygons_of`: set the pixels of a tile's (rows, cols) image whose centres the polygons hold."""
    if not len(polygons):
        return
    # This is many times quicker than rasterio's own reading of shapely's objects.
    _, points, (ring_starts, polygon_starts) = shapely.to_ragged_array(polygons)
    rings = [points[start:stop].tolist() for start, stop in pairwise(ring_starts)]
    geometries = [{"type": "Polygon", "coordinates": rings[start:stop]} for start, stop in pairwise(polygon_starts)]
    with ignoring():
        rasterize(geometries, out=image, transform=Affine.translation(tile.col, tile.row), default_value=value)
