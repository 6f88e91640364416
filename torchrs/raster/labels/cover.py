"""The exact share of a pixel that a polygon covers.

An edge that descends within a row adds its height to every pixel on its right, and an edge that ascends takes its
height away. So the outlines are cut into pieces that each lie in one pixel, and summed along the rows. The work grows
with the outlines' length and not with their area.
"""

from typing import NamedTuple

import numpy as np
import shapely

from torchrs.raster.labels.pixels import Labelled

_X, _Y = 0, 1


class _Edges(NamedTuple):
    starts: np.ndarray  # (edges, 2) x and y
    ends: np.ndarray
    owners: np.ndarray  # (edges,) the position of each one's polygon

    def select(self, edges: np.ndarray) -> "_Edges":
        return _Edges(*(field[edges] for field in self))

    def middles(self, axis: int) -> np.ndarray:
        return (self.starts[:, axis] + self.ends[:, axis]) / 2


def covered_shares(polygons: np.ndarray, owners: np.ndarray, pixels: Labelled) -> np.ndarray:
    """(pixels,) the share of each pixel inside `polygons[owners]`, which are in pixel coordinates."""
    extent = pixels.extent
    edges = _cut(_outlines(polygons, (extent.col, extent.row)), _Y, extent.rows)
    is_beside = (edges.middles(_Y) >= 0) & (edges.middles(_Y) < extent.rows)
    edges = _cut(edges.select(is_beside), _X, extent.cols)

    def places(polygon: np.ndarray, row: np.ndarray, col: np.ndarray) -> np.ndarray:
        """Positions in the order of polygons, rows and columns. A row has two spare columns at its end."""
        return (polygon * extent.rows + row) * (extent.cols + 2) + col

    x = edges.middles(_X).clip(0, extent.cols)
    cols = x.astype(np.int64)
    crossed = places(edges.owners, edges.middles(_Y).astype(np.int64), cols)
    heights = edges.ends[:, _Y] - edges.starts[:, _Y]
    # The pixel that a piece crosses gets the part on the piece's right, and the next pixel gets the rest.
    rests = heights * (x - cols)
    steps = np.concatenate([heights - rests, rests])
    step_places = np.concatenate([crossed, crossed + 1])
    order = np.argsort(step_places)
    # Outlines are closed, so the sum is back at 0 at the end of every row.
    sums = np.concatenate([[0], steps[order].cumsum()])
    wanted = places(owners, pixels.rows - extent.row, pixels.cols - extent.col)
    return np.abs(sums[step_places[order].searchsorted(wanted, side="right")]).clip(max=1)


def _outlines(polygons: np.ndarray, origin: tuple[int, int]) -> _Edges:
    """The edges that are not level. Those of holes run the other way round."""
    rings, owners = shapely.get_rings(shapely.orient_polygons(polygons), return_index=True)
    points, point_rings = shapely.get_coordinates(rings, return_index=True)
    points -= origin
    edges = _Edges(points[:-1], points[1:], owners[point_rings[1:]])
    is_in_ring = point_rings[:-1] == point_rings[1:]
    return edges.select(is_in_ring & (edges.starts[:, _Y] != edges.ends[:, _Y]))


def _cut(edges: _Edges, axis: int, size: int) -> _Edges:
    """Cut edges wherever one coordinate passes a whole number from 0 to `size`."""
    low = np.minimum(edges.starts[:, axis], edges.ends[:, axis])
    high = np.maximum(edges.starts[:, axis], edges.ends[:, axis])
    first = np.floor(low).clip(-1, size).astype(np.int64)
    last = np.floor(high).clip(-1, size).astype(np.int64)
    counts = last - first + 1
    wholes = np.repeat(np.arange(len(counts)), counts)
    cells = np.arange(len(wholes)) + (first - counts.cumsum() + counts)[wholes]
    starts, ends, owners = edges.select(wholes)
    floors = np.where(cells < 0, -np.inf, cells)
    ceilings = np.where(cells < size, cells + 1, np.inf)
    spans = ends - starts

    def moved_into_cell(points: np.ndarray) -> np.ndarray:
        distances = points[:, axis].clip(floors, ceilings) - points[:, axis]
        fractions = np.divide(distances, spans[:, axis], out=np.zeros(len(points)), where=distances != 0)
        return points + fractions[:, None] * spans

    return _Edges(moved_into_cell(starts), moved_into_cell(ends), owners)
