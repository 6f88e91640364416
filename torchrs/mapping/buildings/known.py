"""A layer of some known footprints, such as an old map, laid on a scene."""

import hashlib
import logging

import numpy as np
import shapely

from torchrs.core.errors import TorchrsError, refuse_unused
from torchrs.mapping.buildings.tracing import Tracer
from torchrs.raster.drawing import draw_near, near
from torchrs.raster.grid import Grid, Tile
from torchrs.raster.maps import CodeRaster
from torchrs.raster.objects import Data, as_raster, holds_shapes
from torchrs.raster.placing import Shapes
from torchrs.raster.shapes import read_features
from torchrs.tiles.reading import read

log = logging.getLogger("torchrs")
# A footprint is new if known ones cover less than this share of it.
_KNOWN_SHARE = 0.25
_TRACED_SIDE = 1024
# The values of a field `building`, as text, that are empty or say no.
_NO_BUILDING = ("none", "nan", "", "no", "0", "0.0", "false")


class KnownFootprints:
    """The polygons of a vector layer, or the patches of a mask, that touch a grid.

    Attributes:
        outlines: valid shapes in the grid's pixels.
    """

    def __init__(self, source: Data, layer: str | None, grid: Grid) -> None:
        if holds_shapes(source):
            self.outlines = _polygons(source, layer, grid)
        else:
            refuse_unused("with labels that are a raster", layer=layer)
            self.outlines = _patches(CodeRaster(as_raster(source, "the array of labels"), grid))
        self._tree = shapely.STRtree(self.outlines)

    def fingerprint(self) -> str:
        return hashlib.sha256(b"".join(shapely.to_wkb(self.outlines))).hexdigest()

    def count_in(self, tile: Tile) -> int:
        return len(near(self._tree, tile))

    def draw(self, tile: Tile) -> np.ndarray:
        """(rows, cols) a number from 1 for each footprint, and 0 elsewhere."""
        return draw_near(self._tree, tile) + 1

    def are_new(self, outlines: np.ndarray, offset: tuple[float, float]) -> np.ndarray:
        """Whether each of some outlines is missing from the layer, once that is moved down and to the right."""
        down, right = offset
        in_layer = shapely.transform(outlines, lambda points: points - (right, down))
        own, known = self._tree.query(in_layer, "intersects")
        shared = shapely.area(shapely.intersection(in_layer[own], self.outlines[known]))
        return np.bincount(own, shared, len(outlines)) < _KNOWN_SHARE * shapely.area(outlines)


def _polygons(source: Data, layer: str | None, grid: Grid) -> np.ndarray:
    features = read_features(source, layer, grid, only_near=True)
    wanted = shapely.get_dimensions(features.geometries) == 2
    left_out = {"features that are not polygons": int((~wanted).sum())}
    # An extract of OpenStreetMap holds lakes and parks in the same layer.
    if (tags := features.attributes.get("building")) is not None:
        is_building = np.array([str(tag).lower() not in _NO_BUILDING for tag in tags], bool)
        left_out["polygons whose field `building` is empty or no"] = int((wanted & ~is_building).sum())
        wanted &= is_building
    causes = [f"{count:,} {cause}" for cause, count in left_out.items() if count]
    if not wanted.any():
        others = f", only {' and '.join(causes)}" if causes else ""
        raise TorchrsError(f"{features.name} has no polygons of buildings in the scene{others}.")
    shapes = Shapes(features, wanted, grid)
    if causes:
        log.info(f"Left out of {features.name}: {', '.join(causes)}.")
    outlines = shapely.make_valid(shapes.shapes, method="structure", keep_collapsed=False)
    has_area = shapely.area(outlines) > 0
    if not has_area.any():
        raise TorchrsError(f"The polygons of {features.name} in the scene have no area.")
    return outlines[has_area]


def _patches(raster: CodeRaster) -> np.ndarray:
    tracer = Tracer(raster.grid)
    tiles = raster.grid.tiles(_TRACED_SIDE)
    found = []
    with read(raster, tiles) as windows:
        for tile, (codes, has_code) in zip(tiles, windows, strict=True):
            found += tracer.add(tile, has_code & (codes != 0), np.ones(tile.shape), np.ones(tile.rows))
    if not found:
        raise TorchrsError(f"{raster} marks no building in the scene: there, every pixel is 0 or nodata.")
    return np.array([footprint.outline for footprint in found])
