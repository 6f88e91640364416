"""Polygons in any of the vector formats. All but GeoPackage are copied from a draft GeoPackage, a polygon at a time."""

import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from torchrs.core.errors import TorchrsError
from torchrs.core.files import PathLike, check_outputs, replacing
from torchrs.raster.datasets import SHAPEFILE_PARTS, ignoring
from torchrs.raster.grid import Grid
from torchrs.raster.ogr import is_misread
from torchrs.raster.outputs.geopackage import (
    WKB_START,
    PolygonLayer,
    RaggedPolygons,
    is_geopackage,
    polygon_layer,
)
from torchrs.raster.outputs.geotiff import is_geotiff_name

DRIVERS = {".gpkg": "GPKG", ".geojson": "GeoJSON", ".fgb": "FlatGeobuf", ".shp": "ESRI Shapefile"}
ENDINGS = ".gpkg, .geojson, .fgb or .shp"
_SHAPEFILE_INDEXES = (".qix", ".sbn", ".sbx")
# GDAL builds a FlatGeobuf's index in memory, so a larger file gets none.
_MOST_INDEXED = 1_000_000


def is_vector_name(path: PathLike | None) -> bool:
    return path is not None and Path(path).suffix.lower() in DRIVERS


def check_vector_name(path: PathLike) -> None:
    if not is_vector_name(path):
        raise TorchrsError(f"{path} should end in {ENDINGS}, which are the formats for polygons.")
    if _is_shapefile(path) and Path(path).suffix != ".shp":
        raise TorchrsError(f"The files of a shapefile have lower-case endings, so {path} should end in .shp.")
    full_name = Path(path).resolve()
    if not is_geopackage(path) and is_misread(full_name):
        raise TorchrsError(f'Only a .gpkg file can have a "!" or ";" in its path, so {full_name} needs another name.')


def check_map_name(path: PathLike) -> None:
    """For a map that is written as a GeoTIFF or as polygons."""
    if is_vector_name(path):
        check_vector_name(path)
    elif not is_geotiff_name(path):
        raise TorchrsError(f"{path} should end in .tif for a GeoTIFF, or in {ENDINGS} for polygons.")


def check_vector_crs(path: PathLike, grid: Grid) -> None:
    if Path(path).suffix.lower() == ".geojson" and grid.crs and not grid.crs.to_epsg(confidence_threshold=100):
        raise TorchrsError(
            f"GeoJSON names a CRS only by its EPSG code, and the map's has none, so {path} would lie in the wrong"
            " place. Write a .gpkg, .fgb or .shp file instead."
        )


def companions(path: PathLike | None) -> list[Path]:
    """The other files that are written with one, which only a shapefile has."""
    if path is None or not _is_shapefile(path):
        return []
    return [Path(path).with_suffix(ending) for ending in SHAPEFILE_PARTS]


def _is_shapefile(path: PathLike) -> bool:
    return Path(path).suffix.lower() == ".shp"


@contextmanager
def vector_layer(
    path: PathLike, name: str, fields: Mapping[str, type], grid: Grid, overwrite: bool
) -> Iterator["PolygonLayer | CopiedLayer"]:
    """`polygon_layer`, in the format that the file's ending names."""
    if is_geopackage(path):
        with polygon_layer(path, name, fields, grid, overwrite, shown=path) as layer:
            yield layer
        return
    check_outputs(companions(path), overwrite)
    with replacing(path, overwrite) as partial, CopiedLayer(path, partial, name, fields, grid) as copied:
        yield copied
        if _is_shapefile(path):
            # An earlier file's CRS or index would be taken for this one's.
            for ending in (".prj", *_SHAPEFILE_INDEXES):
                Path(path).with_suffix(ending).unlink(missing_ok=True)


class CopiedLayer(ExitStack):
    """An open layer, from `vector_layer`, that `finish` copies to `partial`."""

    def __init__(self, path: PathLike, partial: Path, name: str, fields: Mapping[str, type], grid: Grid) -> None:
        super().__init__()
        self._path = path
        self._partial = partial
        self._name = name
        self._fields = fields
        self._crs = grid.crs
        self._draft = partial.with_name(f"{partial.name}.gpkg")
        self._layer = self.enter_context(polygon_layer(self._draft, name, fields, grid, overwrite=False, shown=path))

    def add(self, polygons: RaggedPolygons, *columns: np.ndarray) -> None:
        self._layer.add(polygons, *columns)

    def finish(self, style: str | None = None) -> None:
        """Complete the file. These formats have no place for the style."""
        import pyogrio

        self._layer.finish()
        self.close()
        try:
            with closing(sqlite3.connect(self._draft)) as database, ignoring(UserWarning):
                count = self._copy(database)
                info = pyogrio.read_info(self._partial, force_feature_count=True, force_total_bounds=count > 0)
        except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError) as error:
            raise TorchrsError(
                f"Cannot write {self._path}. Is the disk full, or the map too large for this format? A .gpkg file"
                f" holds the most. {error}"
            ) from error
        if info["features"] != count:
            raise TorchrsError(f"{self._path} did not read back as written. Is the disk full?")
        self._draft.unlink()

    def _copy(self, database: sqlite3.Connection) -> int:
        """Write the draft's polygons, and give their number."""
        import pyogrio

        columns = [self._column(database, field, dtype) for field, dtype in self._fields.items()]
        count = len(columns[0])
        driver = DRIVERS[Path(self._path).suffix.lower()]
        crs = self._crs.to_wkt() if self._crs else None
        options = {}
        if driver == "GeoJSON" and self._crs:
            crs = f"EPSG:{self._crs.to_epsg()}"
        elif driver == "FlatGeobuf" and count > _MOST_INDEXED:
            options["SPATIAL_INDEX"] = "NO"
        elif driver == "ESRI Shapefile":
            options |= {"2GB_LIMIT": "YES", "RESIZE": "YES"}
        pyogrio.raw.write(
            self._partial, _Geometries(database, self._name, count), columns, list(self._fields), driver=driver,
            layer=self._partial.stem, geometry_type="Polygon", crs=crs, promote_to_multi=False, layer_options=options,
        )  # fmt: skip
        return count

    def _column(self, database: sqlite3.Connection, field: str, dtype: type) -> np.ndarray:
        values = (value for (value,) in database.execute(f'SELECT "{field}" FROM {self._name} ORDER BY fid'))
        if dtype is object:
            # Equal texts share their memory.
            texts: dict[str, str] = {}
            values = (texts.setdefault(text, text) for text in values)
        return np.fromiter(values, dtype)


class _Geometries:
    """A layer's polygons as WKB, each read when pyogrio asks for it.

    Appending in batches would not do, as GDAL reads or rewrites all of a GeoJSON or FlatGeobuf file for each batch.
    """

    def __init__(self, database: sqlite3.Connection, name: str, count: int) -> None:
        self._database = database
        self._query = f"SELECT substr(geom, {WKB_START + 1}) FROM {name} WHERE fid = ?"
        self._count = count

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, position: int) -> Any:
        (wkb,) = self._database.execute(self._query, [position + 1]).fetchone()
        return wkb
