"""Reading vector files, tables of points and GeoPandas frames."""

import os
import re
import zipfile
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyogrio
import shapely
from pyogrio.errors import DataLayerError, DataSourceError
from rasterio.crs import CRS

from torchrs.core.errors import TorchrsError, refuse_unused
from torchrs.core.files import PathLike
from torchrs.raster.grid import Bounds, Grid, describe_extent
from torchrs.raster.lattice import mesh
from torchrs.raster.ogr import is_misread
from torchrs.raster.projection import full_turn, project
from torchrs.raster.tables import is_table_name, read_table

_LONGITUDES = ("lon", "longitude", "long", "lng")
_COORDINATES = {"x": ("x", *_LONGITUDES, "easting", "point_x"), "y": ("y", "lat", "latitude", "northing", "point_y")}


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
    if is_table_name(source):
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
        source = _name_for_gdal(path)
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
        raise missing_the_scene(name, bounds, crs, grid)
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


def missing_the_scene(name: str, bounds: Bounds, crs: CRS | None, grid: Grid) -> TorchrsError:
    return TorchrsError(
        f"The features of {name} ({describe_extent(bounds, crs)}) miss the scene ({grid.describe()})."
        " Check that both files have the right CRS."
    )


def _name_for_gdal(path: PathLike) -> PathLike:
    """The name under which pyogrio finds the layers of a file."""
    if str(path).lower().endswith(".zip") and zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            names = [name for name in archive.namelist() if not name.startswith("__MACOSX")]
        # GDAL looks only at the top of a zip file, but zipping a folder puts the Shapefile one level down.
        shapefiles = [name for name in names if name.lower().endswith(".shp")]
        if len(shapefiles) == 1:
            return f"/vsizip/{path}/{shapefiles[0]}"
        return f"/vsizip/{path}" if is_misread(path) else path
    if os.path.exists(path) and is_misread(path):
        # This is GDAL's name for a file from its first byte on, and pyogrio leaves such names alone.
        return f"/vsisubfile/0,{path}"
    return path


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


def opens_as_vectors(path: PathLike) -> bool:
    try:
        return len(pyogrio.list_layers(_name_for_gdal(path))) > 0
    except DataSourceError:
        return False


def read_tags(path: PathLike) -> dict[str, str]:
    """The metadata of a vector file's first layer."""
    return pyogrio.read_info(_name_for_gdal(path))["layer_metadata"] or {}
