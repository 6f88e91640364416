"""Making a GeoPackage whose labels can be edited: an empty one, or a copy of labels of another kind."""

import logging
from pathlib import Path

import numpy as np
import pyogrio
import shapely

from torchrs.core.errors import TorchrsError
from torchrs.core.files import PathLike, replacing
from torchrs.raster.grid import Grid
from torchrs.raster.labels.attributes import choose_field
from torchrs.raster.labels.table import POLYGON_KINDS, LayerTable, connect, layer_names
from torchrs.raster.objects import holds_shapes
from torchrs.raster.ogr import GEOPACKAGE, write_layer
from torchrs.raster.shapes import Features, read_features

log = logging.getLogger("torchrs")
_LAYER = "labels"


def editable_file(path: PathLike, grid: Grid, field: str | None, layer: str | None) -> PathLike:
    """The labels themselves, unless they exist and cannot be edited. Then it is a copy, which is made once."""
    source = Path(path)
    if not source.exists() or _is_editable(source, layer):
        return path
    if not holds_shapes(source):
        raise TorchrsError(f"{path} is a raster, which cannot be edited. Give polygons or points, or a new .gpkg file.")
    copy = source.with_suffix(".studio.gpkg")
    if not copy.exists():
        features = read_features(source, layer, grid)
        choose_field(features.attributes, field, path)
        _write(copy, layer, features, "Unknown")
        log.warning(f"{path} stays as it is. Its labels are copied to {copy}, which can be edited.")
    elif source.stat().st_mtime > copy.stat().st_mtime:
        log.warning(f"{path} has changed, but its earlier copy {copy} is used. Move that away to start again.")
    else:
        log.warning(f"Going on with {copy}, the copy of {path} that holds your edits.")
    return copy


def create_empty(path: Path, layer: str | None, field: str, grid: Grid) -> None:
    """A layer with a field for the code of each polygon's class, and one for its name."""
    name_field = "label" if field.casefold() == "name" else "name"
    fields = {field: np.empty(0, np.int32), name_field: np.empty(0, object)}
    _write(path, layer, Features(str(path), np.empty(0, object), fields, grid.crs), "Polygon")


def _is_editable(path: Path, layer: str | None) -> bool:
    """A GeoPackage with no such layer counts too, since opening it then says what is wrong."""
    if path.suffix.lower() != ".gpkg":
        return False
    with connect(path.resolve()) as database:
        names = [name for name in layer_names(database) if layer in (None, name)]
        if len(names) != 1:
            return True
        table = LayerTable(database, names[0])
        # Shapely cannot edit a curve, and GDAL gives the copy its outline in straight pieces.
        return table.kind in POLYGON_KINDS and not table.has_curves()


def _write(path: Path, layer: str | None, features: Features, kind: str) -> None:
    fields = features.attributes
    # A Shapefile that came from a GeoPackage has a field with the name of its key.
    columns = {"FID": _unused("fid", list(fields)), "GEOMETRY_NAME": _unused("geom", list(fields))}
    wkb = shapely.to_wkb(features.geometries)
    options = {"layer": layer or _LAYER, "geometry_type": kind, "layer_options": columns, **GEOPACKAGE}
    with replacing(path, overwrite=False) as partial:
        try:
            write_layer(partial, wkb, fields, features.crs, **options)
        except (OSError, pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError) as error:
            raise TorchrsError(f"Cannot write {path}: {error}") from error


def _unused(name: str, taken: list[str]) -> str:
    while name in map(str.casefold, taken):
        name += "_"
    return name
