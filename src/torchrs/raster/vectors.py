"""Labels from polygons, lines and points."""

import logging
import warnings
from collections import Counter
from collections.abc import Iterator

import numpy as np
import pyogrio
import shapely
from pyogrio.errors import DataLayerError, DataSourceError
from rasterio.crs import CRS
from rasterio.errors import NotGeoreferencedWarning
from rasterio.features import rasterize
from rasterio.transform import Affine

from torchrs.core.errors import TorchrsError
from torchrs.core.files import PathLike
from torchrs.raster.attributes import Table, choose_field, read_classes
from torchrs.raster.grid import Grid, Tile, describe_extent
from torchrs.raster.labels import TILE_SIZE, Labelled, Labels
from torchrs.raster.legend import Legend

log = logging.getLogger("torchrs")


def _read(path: PathLike, layer: str | None) -> tuple[np.ndarray, Table, CRS | None]:
    try:
        layers = [name for name, geometry in pyogrio.list_layers(path) if geometry is not None]
        if not layers:
            raise TorchrsError(f"{path} has no geometry. Labels are polygons, points or a raster.")
        if layer not in layers and (layer is not None or len(layers) > 1):
            raise TorchrsError(f"Choose a layer of {path} with --layer, one of: {', '.join(layers)}.")
        meta, _, geometries, columns = pyogrio.raw.read(path, layer or layers[0], force_2d=True)
    except (DataSourceError, DataLayerError, UnicodeError) as error:
        raise TorchrsError(f"Cannot read {path} as vector labels (a raster takes no --field): {error}") from error
    crs = CRS.from_user_input(meta["crs"]) if meta["crs"] else None
    is_located = crs is not None and (crs.is_geographic or crs.is_projected)
    table = dict(zip(meta["fields"], columns, strict=True))
    return shapely.from_wkb(geometries, on_invalid="ignore"), table, crs if is_located else None


def _explode(geometries: np.ndarray, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Single parts, so that the polygons of a dissolved class can be sampled and held out one by one."""
    while (shapely.get_type_id(geometries) > shapely.GeometryType.POLYGON).any():
        geometries, owners = shapely.get_parts(geometries, return_index=True)
        codes = codes[owners]
    return geometries, codes


class VectorLabels(Labels):
    """A polygon labels the pixels whose centres it holds, or failing that the one that it lies in."""

    def __init__(self, path: PathLike, grid: Grid, field: str | None, layer: str | None, known: Legend) -> None:
        self.path, self._grid, self.dropped = path, grid, Counter()
        geometries, table, crs = _read(path, layer)
        codes, has_class, self.legend = read_classes(table, choose_field(table, field, path), known)
        has_shape = ~(shapely.is_missing(geometries) | shapely.is_empty(geometries))
        self.dropped["features without a class"] = int((~has_class).sum())
        self.dropped["features without a geometry"] = int((has_class & ~has_shape).sum())
        if not (usable := has_class & has_shape).any():
            raise TorchrsError(f"{path} has no feature with both a geometry and a class.")
        geometries, codes = _explode(geometries[usable], codes[usable])

        bounds = tuple(shapely.total_bounds(geometries))
        crs = self._trusted(crs, bounds)
        shapes = shapely.transform(geometries, lambda points: np.nan_to_num(grid.to_pixels(points, crs), nan=-1e9))
        is_point, (left, top, right, bottom) = shapely.get_type_id(shapes) == 0, shapely.bounds(shapes).T
        inside = (right >= 0) & (bottom >= 0) & (left < grid.cols) & (top < grid.rows) & (left > -1e9)
        if not inside.any():
            raise TorchrsError(
                f"The labels in {path} ({describe_extent(bounds, crs)}) miss the scene ({grid.describe()})."
                " Check that both files have the right CRS."
            )
        self.dropped["points outside the scene"] = int((is_point & ~inside).sum())
        self.dropped["polygons outside the scene"] = int((~is_point & ~inside).sum())
        points = is_point & inside
        rows, cols = top[points].astype(np.int64), left[points].astype(np.int64)
        self._points = Labelled(rows, cols, codes[points], np.full(len(rows), -1))
        self._shapes, self._codes = shapes[inside & ~is_point], codes[inside & ~is_point]

    def _trusted(self, crs: CRS | None, bounds: tuple[float, ...]) -> CRS | None:
        """The labels' CRS, or None to take their coordinates as the scene's own."""
        if crs is not None and crs.is_geographic and (np.abs(bounds) > (360, 90, 360, 90)).any():
            cause = "claims longitude and latitude, but its numbers are out of range"
        elif crs is None and self._grid.crs is not None:
            cause = "has no CRS (a Shapefile keeps it in a .prj file)"
        elif crs is not None and self._grid.crs is None:
            cause = "has a CRS, but the scene has none"
        else:
            return crs
        log.warning(f"{self.path} {cause}, so its coordinates are taken to be the scene's.")
        return None

    def __iter__(self) -> Iterator[Labelled]:
        points, tree = self._points, shapely.STRtree(self._shapes)
        for members in points.by_tile(TILE_SIZE):
            yield points.select(members)
        for tile in self._grid.tiles(TILE_SIZE) if len(self._shapes) else ():
            near = np.sort(tree.query(shapely.box(tile.col, tile.row, tile.col + tile.cols, tile.row + tile.rows)))
            if len(near) and len((found := self._burn(near, tile)).rows):
                yield found

    def _burn(self, near: np.ndarray, tile: Tile) -> Labelled:
        """The last shape drawn wins a pixel, so drawing the classes in both orders shows where they conflict."""
        near = near[np.argsort(self._codes[near], kind="stable")]
        shapes = self._shapes[near]
        last, first = _draw(shapes, near, tile), _draw(shapes[::-1], near[::-1], tile)
        if (unseen := ~np.isin(near, np.union1d(last[last >= 0], first[first >= 0]))).any():
            shapes[unseen] = shapely.point_on_surface(shapely.make_valid(shapes[unseen]))
            last, first = _draw(shapes, near, tile), _draw(shapes[::-1], near[::-1], tile)
        rows, cols = np.nonzero(last >= 0)
        polygons = last[rows, cols].astype(np.int64)
        agreed = self._codes[polygons] == self._codes[first[rows, cols]]
        self.dropped["pixels where polygons of different classes overlap"] += int((~agreed).sum())
        return Labelled(rows + tile.row, cols + tile.col, self._codes[polygons], polygons).select(agreed)


def _draw(shapes: np.ndarray, numbers: np.ndarray, tile: Tile) -> np.ndarray:
    transform = Affine.translation(tile.col, tile.row)
    with warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning):
        return rasterize(zip(shapes, numbers.tolist(), strict=True), tile[2:], -1, transform=transform, dtype="int32")
