"""Reading vector files and tables of points, and laying their geometries on a grid."""

import logging
import os
import re
import zipfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyogrio
import shapely
from pyogrio.errors import DataLayerError, DataSourceError
from rasterio.crs import CRS
from rasterio.features import rasterize
from rasterio.transform import Affine

from torchrs.core.errors import TorchrsError, refuse_unused
from torchrs.core.files import PathLike
from torchrs.raster.datasets import ignoring
from torchrs.raster.grid import Bounds, Grid, Tile, describe_extent
from torchrs.raster.lattice import mesh
from torchrs.raster.projection import full_turn, project, turns_towards, unbroken
from torchrs.raster.tables import read_table

log = logging.getLogger("torchrs")
_LONGITUDES = ("lon", "longitude", "long", "lng")
_COORDINATES = {"x": ("x", *_LONGITUDES, "easting", "point_x"), "y": ("y", "lat", "latitude", "northing", "point_y")}
_NOWHERE = -1e9


class Features(NamedTuple):
    name: str  # of the file
    geometries: np.ndarray  # shapely's, or None
    attributes: dict[str, np.ndarray]
    crs: CRS | None
    lines: Sequence[int] = ()  # for a table, the line of each feature

    def title(self, position: int) -> str:
        """A feature as messages call it."""
        return f"line {self.lines[position]}" if self.lines else f"feature {position + 1}"


def read_features(source: Any, layer: str | None, grid: Grid, only_near: bool = False) -> Features:
    """Read a vector file, a table of points, or a GeoPandas frame or series.

    With `only_near`, the features of a vector file that lie far from the grid may be left unread.
    """
    if not isinstance(source, str | os.PathLike):
        refuse_unused("with a GeoDataFrame, which is a single layer", layer=layer)
        return _from_geopandas(source)
    if Path(source).suffix.lower() in (".csv", ".tsv", ".txt"):
        refuse_unused(f"with {source}, which is a single table", layer=layer)
        return _read_points(source, grid)
    return _read_vectors(source, layer, grid if only_near else None)


def _from_geopandas(frame: Any) -> Features:
    if not hasattr(frame, "geometry"):
        raise TorchrsError("The GeoDataFrame has no active geometry column. Choose one with set_geometry.")
    names = [name for name in getattr(frame, "columns", ()) if frame[name].dtype.name != "geometry"]
    attributes = {str(name): frame[name].to_numpy(object, na_value=None) for name in names}
    for name in names:
        if frame[name].dtype.kind in "biuf":
            attributes[str(name)] = frame[name].to_numpy(float, na_value=np.nan)
    geometries = shapely.force_2d(frame.geometry.to_numpy())
    return Features("the GeoDataFrame", geometries, attributes, _located(frame.crs and frame.crs.to_wkt()))


def _located(text: str | None) -> CRS | None:
    """The CRS that a text names, if it says where on the ground the coordinates are."""
    crs = CRS.from_user_input(text) if text else None
    return crs if crs is not None and (crs.is_geographic or crs.is_projected) else None


def _read_vectors(path: PathLike, layer: str | None, around: Grid | None) -> Features:
    try:
        source = _inside_archive(path)
        layers = [name for name, geometry in pyogrio.list_layers(source) if geometry is not None]
        if not layers:
            raise TorchrsError(f"{path} has no geometry. Give polygons, points or a raster.")
        if layer not in layers and (layer is not None or len(layers) > 1):
            raise TorchrsError(
                f"Choose a layer of {path} with --layer, one of: {', '.join(layers)}. A mask must have only one."
            )
        layer = layer or layers[0]
        if around is None:
            meta, _, geometries, columns = pyogrio.raw.read(source, layer, force_2d=True)
        else:
            meta, _, geometries, columns = _read_around(around, source, layer, str(path))
    except (DataSourceError, DataLayerError, UnicodeError) as error:
        raise TorchrsError(f"Cannot read {path}: {error}") from error
    attributes = dict(zip(meta["fields"], columns, strict=True))
    return Features(str(path), shapely.from_wkb(geometries, on_invalid="fix"), attributes, _located(meta["crs"]))


def _read_around(grid: Grid, source: PathLike, layer: str, name: str) -> tuple[Any, ...]:
    """As `pyogrio.raw.read`, for the features around a grid."""
    info = pyogrio.read_info(source, layer, force_total_bounds=True)
    crs = _located(info["crs"])
    bounds = info["total_bounds"]
    is_empty = bounds is None or info["features"] == 0
    box = None if is_empty else _box_around(grid, crs, bounds)
    meta, ids, geometries, columns = pyogrio.raw.read(source, layer, force_2d=True, bbox=box)
    if box is not None and not len(geometries):
        raise _missing_the_scene(name, bounds, crs, grid)
    return meta, ids, geometries, columns


def _box_around(grid: Grid, crs: CRS | None, layer_bounds: Bounds) -> Bounds | None:
    """A box around a grid in a layer's CRS, or None if one box might leave out features that lie on the grid."""
    # The margin holds the sides where they curve between the points.
    fractions = np.linspace(-0.02, 1.02, 9)
    points = project(grid.to_ground(mesh(fractions * grid.cols, fractions * grid.rows)), grid.crs, crs)
    if not np.isfinite(points).all():
        return None
    left, bottom = points.min(0).tolist()
    right, top = points.max(0).tolist()
    half_turn = full_turn(crs or grid.crs) / 2
    # Longitudes may jump at the antimeridian or run on past it, and numbers out of range may be no degrees at all.
    if half_turn and (right - left > half_turn or np.abs([left, right, *layer_bounds]).max() > half_turn):
        return None
    return left, bottom, right, top


def _missing_the_scene(name: str, bounds: Bounds, crs: CRS | None, grid: Grid) -> TorchrsError:
    return TorchrsError(
        f"The features of {name} ({describe_extent(bounds, crs)}) miss the scene ({grid.describe()})."
        " Check that both files have the right CRS."
    )


def _inside_archive(path: PathLike) -> PathLike:
    """GDAL looks only at the top of a zip file, but zipping a folder puts the Shapefile one level down."""
    if not (str(path).lower().endswith(".zip") and zipfile.is_zipfile(path)):
        return path
    with zipfile.ZipFile(path) as archive:
        found = [n for n in archive.namelist() if n.lower().endswith(".shp") and not n.startswith("__MACOSX")]
    return f"/vsizip/{path}/{found[0]}" if len(found) == 1 else path


def _read_points(path: PathLike, grid: Grid) -> Features:
    """Columns called longitude and latitude are WGS 84. Any others are in the scene's CRS."""
    table = read_table(path, _COORDINATES, {})
    points = np.full((len(table.lines), 2), np.nan)
    for axis, title in enumerate(table.roles.values()):
        for row, text in enumerate(table.columns.pop(title)):
            number = text.replace("\N{MINUS SIGN}", "-").replace(",", ".")
            if text and not re.fullmatch(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", number):
                raise TorchrsError(
                    f"{path}, line {table.lines[row]}: {title} is {text!r}. Write coordinates as plain decimal"
                    " numbers, with no thousands separators or units."
                )
            points[row, axis] = number or np.nan
    geometries = shapely.points(np.nan_to_num(points))
    geometries[np.isnan(points).any(1)] = None
    attributes = {title: np.array(cells, dtype=object) for title, cells in table.columns.items()}
    crs = CRS.from_epsg(4326) if table.roles["x"].lower() in _LONGITUDES else grid.crs
    return Features(str(path), geometries, attributes, crs, table.lines)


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
            raise _missing_the_scene(features.name, bounds, crs, grid)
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


def opens_as_vectors(path: PathLike) -> bool:
    try:
        return len(pyogrio.list_layers(path)) > 0
    except DataSourceError:
        return False
