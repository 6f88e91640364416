"""Labels from polygons, lines and points."""

from typing import Any

import numpy as np
import shapely

from torchrs.raster.blocks import Window
from torchrs.raster.drawing import centres_inside, draw, near, outline, pixels_around
from torchrs.raster.grid import Grid, Tile
from torchrs.raster.labels.attributes import choose_field, numbering_fields, read_classes
from torchrs.raster.labels.cover import covered_shares
from torchrs.raster.labels.pixels import TILE_SIZE, Labelled, Labels
from torchrs.raster.legend import Legend
from torchrs.raster.placing import Shapes
from torchrs.raster.shapes import read_features


class VectorLabels(Labels):
    """A polygon labels the pixels whose centres it holds, or failing that the one that it lies in."""

    def __init__(self, source: Any, grid: Grid, field: str | None, layer: str | None, known: Legend) -> None:
        features = read_features(source, layer, grid)
        self._name = features.name
        self._table = features.attributes
        field = choose_field(self._table, field, features.name)
        codes, has_class, self.legend = read_classes(features, field, known)
        self._feature_codes = [code if has else None for code, has in zip(codes.tolist(), has_class, strict=True)]
        placed = Shapes(features, has_class, grid)
        self.grid = grid
        self.dropped = placed.dropped
        self.dropped["features without a class"] = int((~has_class).sum())

        codes = codes[placed.owners]
        is_point = shapely.get_type_id(placed.shapes) == shapely.GeometryType.POINT
        cols, rows = shapely.get_coordinates(placed.shapes[is_point]).astype(np.int64).T
        self._points = Labelled(rows, cols, codes[is_point], np.full(len(rows), -1))
        self._points_by_tile = self._points.by_tile(TILE_SIZE)
        self._shapes = placed.shapes[~is_point]
        self._codes = codes[~is_point]
        self._tree = shapely.STRtree(self._shapes)
        self.features = placed.owners[~is_point]

    def __str__(self) -> str:
        return self._name

    def other_codes(self) -> list[dict[int, int]]:
        return numbering_fields(self._table, self._feature_codes) if self.legend.numbered else []

    def cover(self, pixels: Labelled) -> np.ndarray:
        is_present = np.bincount(pixels.polygons) > 0
        shapes = self._shapes[np.flatnonzero(is_present)]
        owners = (is_present.cumsum() - 1)[pixels.polygons]
        is_line = shapely.get_dimensions(shapes) == 1
        return np.where(is_line[owners], 1, covered_shares(shapes, owners, pixels))

    def assemble(self, window: Window) -> Labelled:
        tile = window.tile
        points = self._points.select(self._points_by_tile.get((tile.row, tile.col), np.empty(0, np.int64)))
        numbers = near(self._tree, tile)
        return Labelled.join(points, self._burn(numbers, tile)) if len(numbers) else points

    def _burn(self, numbers: np.ndarray, tile: Tile) -> Labelled:
        """The last shape drawn wins a pixel, so drawing the classes in both orders shows where they conflict."""
        numbers = numbers[np.argsort(self._codes[numbers], kind="stable")]
        shapes = self._shapes[numbers]
        last, first = _draw_both_ways(shapes, numbers, tile)
        unseen = np.flatnonzero(~np.isin(numbers, np.union1d(last[last >= 0], first[first >= 0])))
        points = shapely.point_on_surface(shapely.make_valid(shapes[unseen]))
        needs_point = shapely.intersects(points, outline(tile))
        leaves_tile = ~shapely.covers(outline(tile), shapely.envelope(shapes[unseen]))
        for at in np.flatnonzero(needs_point & leaves_tile):
            needs_point[at] = not self._holds_a_centre(shapes[unseen[at]])
        if needs_point.any():
            shapes[unseen[needs_point]] = points[needs_point]
            last, first = _draw_both_ways(shapes, numbers, tile)
        rows, cols = np.nonzero(last >= 0)
        polygons = last[rows, cols].astype(np.int64)
        agreed = self._codes[polygons] == self._codes[first[rows, cols]]
        self.dropped["pixels where polygons of different classes overlap"] += int((~agreed).sum())
        return Labelled(rows + tile.row, cols + tile.col, self._codes[polygons], polygons).select(agreed)

    def _holds_a_centre(self, shape: shapely.Geometry) -> bool:
        """Whether a shape labels a pixel in any tile."""
        extent = self.grid.clip(pixels_around(shape))
        parts = (tile.overlap(extent) for tile in extent.cut(TILE_SIZE, TILE_SIZE))
        return any(centres_inside(shape, part).any() for part in parts)


def _draw_both_ways(shapes: np.ndarray, numbers: np.ndarray, tile: Tile) -> tuple[np.ndarray, np.ndarray]:
    """The number of the last shape over each pixel, and of the first."""
    return draw(shapes, numbers, tile), draw(shapes[::-1], numbers[::-1], tile)
