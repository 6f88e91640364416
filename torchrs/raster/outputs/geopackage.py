"""Writing millions of polygons to a GeoPackage. GDAL makes the empty layer, and SQLite fills it."""

import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from torchrs.core.compiling import compiled, inlined
from torchrs.core.errors import TorchrsError
from torchrs.core.files import PathLike, replacing
from torchrs.raster.grid import Grid
from torchrs.raster.ogr import GEOPACKAGE, write_layer
from torchrs.raster.outputs.rtree import PackedRTree, insert_rows

_JOURNALS = ("-wal", "-shm", "-journal")
# "GP", version 0, and the flags for little-endian numbers and a box in two dimensions.
_MAGIC = b"GP\x00\x03"
_WKB_POLYGON = 3
# The magic, the CRS's number and the box; then WKB's byte order, type and number of rings.
WKB_START = 4 + 4 + 32
_HEADER_BYTES = WKB_START + 1 + 4 + 4
# So many points are encoded at a time.
_BATCH_POINTS = 1 << 18
# The table in which QGIS looks for a layer's style.
_STYLES = """CREATE TABLE layer_styles (
    id INTEGER PRIMARY KEY AUTOINCREMENT NOT NULL, f_table_catalog TEXT(256), f_table_schema TEXT(256),
    f_table_name TEXT(256), f_geometry_column TEXT(256), styleName TEXT(30), styleQML TEXT, styleSLD TEXT,
    useAsDefault BOOLEAN, description TEXT, owner TEXT(30), ui TEXT(30), update_time DATETIME
)"""


def is_geopackage(path: PathLike) -> bool:
    return Path(path).suffix.lower() == ".gpkg"


class RaggedPolygons(NamedTuple):
    """Polygons as shapely's ragged arrays have them."""

    points: np.ndarray  # (points, 2)
    ring_starts: np.ndarray  # (rings + 1,) among the points
    polygon_starts: np.ndarray  # (polygons + 1,) among the rings


@contextmanager
def polygon_layer(
    path: PathLike,
    name: str,
    fields: Mapping[str, type],
    grid: Grid,
    overwrite: bool,
    shown: PathLike,
    tags: Mapping[str, str] | None = None,
) -> Iterator["PolygonLayer"]:
    """A new file with one layer, which gets its name when the block ends. Call the layer's `finish` before that.

    `name` is a plain word, and `fields` gives NumPy's type for each attribute, with `object` for text.
    Errors name the file `shown`. `tags` are kept in the layer's metadata.
    """
    with replacing(path, overwrite, _JOURNALS) as partial:
        columns: dict[str, np.ndarray] = {field: np.empty(0, dtype) for field, dtype in fields.items()}
        options = {"layer": name, "geometry_type": "Polygon", "layer_metadata": dict(tags or {}) or None, **GEOPACKAGE}
        with _explained(shown):
            write_layer(partial, np.empty(0, object), columns, grid.crs, **options)
        with closing(sqlite3.connect(partial, isolation_level=None, check_same_thread=False)) as database:
            with _explained(shown):
                layer = PolygonLayer(shown, database, name, grid)
            yield layer


@contextmanager
def _explained(path: PathLike) -> Iterator[None]:
    try:
        yield
    except (sqlite3.DataError, OverflowError) as error:
        raise TorchrsError(
            f"Cannot write {path}: a polygon has too many holes for a GeoPackage. Merge them with `min_area`."
        ) from error
    except (sqlite3.Error, OSError) as error:
        raise TorchrsError(f"Cannot write {path}. Is the disk full? {error}") from error


class PolygonLayer:
    """An open layer, from `polygon_layer`."""

    def __init__(self, path: PathLike, database: sqlite3.Connection, name: str, grid: Grid) -> None:
        self._grid = grid
        self._path = path
        self._database = database
        self._name = name
        self._count = 0
        self._boxes: list[np.ndarray] = []
        # A file that is not finished is thrown away, so it needs no journal.
        database.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; BEGIN")
        (srs_id,) = database.execute("SELECT srs_id FROM gpkg_geometry_columns").fetchone()
        self._prefix = np.frombuffer(_MAGIC + srs_id.to_bytes(4, "little", signed=True), np.uint8)
        # The triggers keep the index and the count up to date, a row at a time. They go with the table below,
        # and come back at the end.
        query = "SELECT sql FROM sqlite_master WHERE type = 'trigger' AND tbl_name = ?"
        self._triggers = [statement for (statement,) in database.execute(query, [name])]
        # SQLite makes room for a large blob without holding it in memory only if that is in the last column.
        query = "SELECT name, type FROM pragma_table_info(?) WHERE name != 'fid' ORDER BY name = 'geom', cid"
        columns = ", ".join(f'"{column}" {kind}' for column, kind in database.execute(query, [name]))
        database.execute(f"DROP TABLE {name}")
        database.execute(f'CREATE TABLE "{name}" ("fid" INTEGER PRIMARY KEY AUTOINCREMENT NOT NULL, {columns})')
        self._index = PackedRTree(database, f"rtree_{name}_geom")

    def add(self, polygons: RaggedPolygons, *columns: np.ndarray) -> None:
        """Add polygons in the grid's pixels, with a column for each field."""
        first_points = polygons.ring_starts[polygons.polygon_starts]
        for first, end in _batches(first_points):
            ids = self._count + 1 + np.arange(end - first)
            rows = [ids.tolist(), *(column[first:end].tolist() for column in columns)]
            with _explained(self._path):
                if first_points[end] - first_points[first] > _BATCH_POINTS:
                    boxes = self._insert_large(polygons, first, rows)
                else:
                    boxes = self._insert(polygons, first, end, rows)
                self._index.add(ids, boxes)
            self._count += len(ids)
            self._boxes += [boxes.min(0), boxes.max(0)]

    def _insert(self, polygons: RaggedPolygons, first: int, end: int, rows: list[list]) -> np.ndarray:
        """Insert some of the polygons, and give their boxes."""
        data, starts, boxes = self._encoded(polygons, polygons.polygon_starts[first : end + 1])
        view = data.data
        blobs = [view[start:stop] for start, stop in pairwise(starts.tolist())]
        insert_rows(self._database, self._name, [*rows, blobs])
        return boxes

    def _insert_large(self, polygons: RaggedPolygons, polygon: int, rows: list[list]) -> np.ndarray:
        """Insert one polygon a few rings at a time, and give its box. In one piece it would be copied four times."""
        shell, end = polygons.polygon_starts[polygon : polygon + 2].tolist()
        ring_starts = polygons.ring_starts[shell : end + 1]
        size = _HEADER_BYTES + 4 * (end - shell) + 16 * int(ring_starts[-1] - ring_starts[0])
        values = [value for (value,) in rows]
        self._database.execute(f"INSERT INTO {self._name} VALUES ({'?, ' * len(values)}zeroblob(?))", [*values, size])
        header, _, boxes = self._encoded(polygons, np.array([shell, shell + 1]))
        with self._database.blobopen(self._name, "geom", values[0]) as blob:
            blob.write(header[: _HEADER_BYTES - 4].tobytes() + (end - shell).to_bytes(4, "little"))
            for rings in _batches(ring_starts):
                data, _, _ = self._encoded(polygons, shell + np.array(rings))
                blob.write(data[_HEADER_BYTES:].data)
        return boxes

    def _encoded(self, polygons: RaggedPolygons, polygon_starts: np.ndarray) -> tuple[np.ndarray, ...]:
        """`_encode` of the polygons that some of the rings make."""
        ring_starts = polygons.ring_starts[polygon_starts[0] : polygon_starts[-1] + 1]
        points = _on_ground(self._grid, polygons.points[ring_starts[0] : ring_starts[-1]])
        part = RaggedPolygons(points, ring_starts - ring_starts[0], polygon_starts - polygon_starts[0])
        return _encode(part, self._prefix)

    def finish(self, style: str | None = None) -> None:
        """Complete the file, with a style in QML that QGIS applies when it opens the layer."""
        database = self._database
        with _explained(self._path):
            self._index.finish()
            for statement in self._triggers:
                database.execute(statement)
            database.execute("UPDATE gpkg_ogr_contents SET feature_count = ?", [self._count])
            if self._boxes:
                left, _, bottom, _ = np.min(self._boxes, 0).tolist()
                _, right, _, top = np.max(self._boxes, 0).tolist()
                statement = "UPDATE gpkg_contents SET min_x = ?, min_y = ?, max_x = ?, max_y = ?"
                database.execute(statement, [left, bottom, right, top])
            if style is not None:
                self._add_style(style)
            database.execute("COMMIT")

    def _add_style(self, style: str) -> None:
        self._database.execute(_STYLES)
        self._database.execute(
            "INSERT INTO layer_styles (f_table_catalog, f_table_schema, f_table_name, f_geometry_column, styleName,"
            " styleQML, useAsDefault) VALUES ('', '', :layer, 'geom', :layer, :style, 1)",
            {"layer": self._name, "style": style},
        )
        self._database.execute(
            "INSERT INTO gpkg_contents (table_name, data_type, identifier, srs_id)"
            " VALUES ('layer_styles', 'attributes', 'layer_styles', 0)"
        )


def _batches(first_points: np.ndarray) -> Iterator[tuple[int, int]]:
    """The first and the end of each batch of items that start at these points. A large item is a batch of its own."""
    first = 0
    while first < len(first_points) - 1:
        end = max(first + 1, int(first_points.searchsorted(first_points[first] + _BATCH_POINTS, "right")) - 1)
        yield first, end
        first = end


def _on_ground(grid: Grid, pixels: np.ndarray) -> np.ndarray:
    if grid.placement:
        return np.ascontiguousarray(grid.to_ground(pixels.astype(float)))
    # The matrix product of `to_ground` may round one vertex in two ways, which would leave slivers between neighbours.
    a, b, c, d, e, f = grid.transform[:6]
    cols, rows = pixels.T.astype(float, order="C")
    return np.column_stack([a * cols + b * rows + c, d * cols + e * rows + f])


@inlined
def _put_bytes(data: np.ndarray, place: int, source: np.ndarray, first: int, count: int) -> int:
    for offset in range(count):
        data[np.uint64(place + offset)] = source[np.uint64(first + offset)]
    return place + count


@inlined
def _put_integer(data: np.ndarray, place: int, value: int) -> int:
    for offset in range(4):
        data[place + offset] = value >> 8 * offset & 255
    return place + 4


@compiled
def _encode(polygons: RaggedPolygons, prefix: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The polygons' blobs one after another, where each starts, and their (polygons, 4) boxes."""
    points, ring_starts, polygon_starts = polygons
    count = len(polygon_starts) - 1
    data = np.empty(_HEADER_BYTES * count + 4 * (len(ring_starts) - 1) + 16 * len(points), np.uint8)
    starts = np.zeros(count + 1, np.int64)
    boxes = np.empty((count, 4))
    point_bytes = points.reshape(-1).view(np.uint8)
    box_bytes = boxes.reshape(-1).view(np.uint8)
    place = 0
    for polygon in range(count):
        shell, end = polygon_starts[polygon], polygon_starts[polygon + 1]
        for axis in range(2):
            low = high = points[ring_starts[shell], axis]
            for point in range(ring_starts[shell], ring_starts[shell + 1]):
                low, high = min(low, points[point, axis]), max(high, points[point, axis])
            boxes[polygon, 2 * axis] = low
            boxes[polygon, 2 * axis + 1] = high
        place = _put_bytes(data, place, prefix, 0, 8)
        place = _put_bytes(data, place, box_bytes, 32 * polygon, 32)
        # WKB marks little-endian numbers with a 1.
        data[place] = 1
        place = _put_integer(data, place + 1, _WKB_POLYGON)
        place = _put_integer(data, place, end - shell)
        for ring in range(shell, end):
            size = ring_starts[ring + 1] - ring_starts[ring]
            place = _put_integer(data, place, size)
            place = _put_bytes(data, place, point_bytes, 16 * ring_starts[ring], 16 * size)
        starts[polygon + 1] = place
    return data, starts, boxes
