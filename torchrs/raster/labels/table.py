"""The rows of a GeoPackage's layer, read and changed through SQLite, so that all else in the file stays as it is."""

import os
import shutil
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import shapely

from torchrs.core.errors import TorchrsError
from torchrs.core.files import replacing
from torchrs.raster.legend import Legend

Row = dict[str, Any]
POLYGON_KINDS = ("POLYGON", "MULTIPOLYGON", "GEOMETRY")
_WAIT_SECONDS = 2
# The numbers in the box of a geometry's header, by the three bits that tell its kind.
_BOX_NUMBERS = (0, 4, 6, 6, 8)
_HEADER_BYTES = 8
# "GP", version 0, and the flags for little-endian numbers and no box.
_MAGIC = b"GP\x00\x01"
_CLASSES = """CREATE TABLE IF NOT EXISTS torchrs_classes (
    id INTEGER PRIMARY KEY AUTOINCREMENT NOT NULL, layer TEXT, field TEXT, code INTEGER, name TEXT, colour TEXT
)"""
_NOW = "strftime('%Y-%m-%dT%H:%M:%fZ', 'now')"


def decode_geometry(blob: bytes | None) -> shapely.Geometry | None:
    """None for a missing or empty geometry, and for a curve, which Shapely does not know."""
    if blob is None:
        return None
    start = _HEADER_BYTES + 8 * _BOX_NUMBERS[blob[3] >> 1 & 7]
    try:
        geometry = shapely.from_wkb(blob[start:], on_invalid="fix")
    except NotImplementedError:
        return None
    return None if geometry is None or geometry.is_empty else geometry


def stamp(path: Path) -> tuple[tuple[int, ...], ...]:
    """Numbers that change whenever the file does."""
    stats = []
    for file in (path, path.with_name(f"{path.name}-wal")):
        try:
            stats.append(os.stat(file))
        except FileNotFoundError:
            continue
    return tuple((stat.st_ino, stat.st_size, stat.st_mtime_ns) for stat in stats if stat.st_size)


def _bound(position: int, blob: bytes | None) -> float | None:
    geometry = decode_geometry(blob)
    return None if geometry is None else geometry.bounds[position]


@contextmanager
def connect(path: Path) -> Iterator[sqlite3.Connection]:
    """A connection with the functions that the triggers of a spatial index call."""
    try:
        address = f"{path.as_uri()}?mode=rw"
        with closing(sqlite3.connect(address, _WAIT_SECONDS, isolation_level=None, uri=True)) as database:
            database.create_function("ST_IsEmpty", 1, lambda blob: decode_geometry(blob) is None)
            for position, name in enumerate(("ST_MinX", "ST_MinY", "ST_MaxX", "ST_MaxY")):
                database.create_function(name, 1, partial(_bound, position))
            yield database
    except sqlite3.Error as error:
        raise TorchrsError(f"Cannot use {path.name} as a GeoPackage of labels: {error}.") from error


@contextmanager
def transaction(path: Path) -> Iterator[sqlite3.Connection]:
    """A connection whose changes reach the disk all at once when the block ends, or not at all.

    They are made in a copy, since a kill within SQLite's own transaction leaves a journal that stops GDAL from
    reading. A file with a write-ahead log, as while QGIS edits it, must be changed in place, and so must any on
    Windows, where a file that is open cannot be replaced.
    """
    with connect(path) as original:
        original.execute("BEGIN IMMEDIATE")
        (journal,) = original.execute("PRAGMA journal_mode").fetchone()
        if journal == "wal" or os.name == "nt":
            yield original
            original.execute("COMMIT")
            return
        if not os.access(path, os.W_OK):
            raise TorchrsError(f"{path} is read-only.")
        copied = stamp(path)
        # Closing any handle of a file ends the process's locks on it, so this one stays open until it is replaced.
        with path.open("rb") as source, replacing(path, overwrite=True) as copy:
            with copy.open("wb") as target:
                shutil.copyfileobj(source, target)
            shutil.copymode(path, copy)
            with connect(copy) as database:
                database.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; BEGIN")
                yield database
                database.execute("COMMIT")
            if stamp(path) != copied:
                raise TorchrsError(f"Another program changed {path} just now. Try again.")


def layer_names(database: sqlite3.Connection) -> list[str]:
    return [name for (name,) in database.execute("SELECT table_name FROM gpkg_geometry_columns")]


def _has_table(database: sqlite3.Connection, name: str) -> bool:
    return database.execute("SELECT 1 FROM sqlite_master WHERE name = ?", [name]).fetchone() is not None


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


class LayerTable:
    """A layer in an open GeoPackage.

    Attributes:
        key, geometry: the names of those two columns.
        kind: the type of its geometries, such as "POLYGON".
        fields: the SQL type of each other column.
    """

    def __init__(self, database: sqlite3.Connection, name: str) -> None:
        self._database = database
        self._name = name
        self._table = _quoted(name)
        query = "SELECT column_name, upper(geometry_type_name), srs_id, z FROM gpkg_geometry_columns WHERE table_name=?"
        found = database.execute(query, [name]).fetchone()
        query = 'SELECT name, upper(type), pk, "notnull" AND dflt_value IS NULL FROM pragma_table_info(?)'
        columns = database.execute(query, [name]).fetchall()
        keys = [column for column, _, is_key, _ in columns if is_key]
        if found is None or len(keys) != 1:
            raise TorchrsError(f"The labels have no layer {name!r} that can be edited.")
        self.key = keys[0]
        self.geometry, self.kind, self._srs_id, self._heights = found
        self.fields = {column: kind for column, kind, _, _ in columns if column not in (self.key, self.geometry)}
        self._required = [column for column, _, _, is_required in columns if is_required and column in self.fields]
        query = 'SELECT part.name FROM pragma_index_list(?) AS own, pragma_index_info(own.name) AS part WHERE "unique"'
        query += " GROUP BY own.name HAVING count(*) = 1"
        self._unique = [column for (column,) in database.execute(query, [name]) if column in self.fields]

    def crs_definition(self) -> tuple[Any, ...] | None:
        query = "SELECT * FROM gpkg_spatial_ref_sys WHERE srs_id = ?"
        return self._database.execute(query, [self._srs_id]).fetchone()

    def has_curves(self) -> bool:
        if not _has_table(self._database, "gpkg_extensions"):
            return False
        query = "SELECT 1 FROM gpkg_extensions WHERE table_name = ? AND extension_name LIKE 'gpkg_geom_%'"
        return self._database.execute(query, [self._name]).fetchone() is not None

    def is_text(self, field: str) -> bool:
        return self.fields[field].startswith(("TEXT", "VARCHAR"))

    def blank_row(self) -> Row:
        """The least that a new row needs."""
        return {field: "" if self.is_text(field) else 0 for field in self._required}

    def duplicate(self, row: Row) -> Row:
        """A row without the values that no other row may share."""
        return row | dict.fromkeys(self._unique)

    def encode(self, geometry: shapely.Geometry) -> bytes:
        if self.kind == "MULTIPOLYGON":
            geometry = shapely.multipolygons(shapely.get_parts(geometry))
        if self._heights == 1:
            geometry = shapely.force_3d(geometry)
        return _MAGIC + self._srs_id.to_bytes(4, "little", signed=True) + shapely.to_wkb(geometry, flavor="iso")

    def rows(self) -> dict[int, Row]:
        """Every row by its key, with its values as SQLite has them."""
        # Generated columns are not among these, and cannot be written.
        names = [self.key, self.geometry, *self.fields]
        columns = ", ".join(map(_quoted, names))
        cursor = self._database.execute(f"SELECT {columns} FROM {self._table} ORDER BY {_quoted(self.key)}")
        rows = (dict(zip(names, values, strict=True)) for values in cursor)
        return {row.pop(self.key): row for row in rows}

    def add(self, row: Row) -> None:
        names = ", ".join(map(_quoted, row))
        marks = ", ".join("?" * len(row))
        self._database.execute(f"INSERT INTO {self._table} ({names}) VALUES ({marks})", list(row.values()))

    def replace(self, rows: Mapping[int, Row | None]) -> None:
        """Put these rows under their keys. None deletes a row."""
        for key, row in rows.items():
            self._database.execute(f"DELETE FROM {self._table} WHERE {_quoted(self.key)} = ?", [key])
            if row is not None:
                self.add({self.key: key} | row)

    def note_change(self, bounds: list[float] | None) -> None:
        """Record the time, and the left, bottom, right and top of the layer."""
        self._database.execute(
            f"UPDATE gpkg_contents SET last_change = {_NOW}, min_x = ?, min_y = ?, max_x = ?, max_y = ?"
            " WHERE table_name = ?",
            [*(bounds or (None,) * 4), self._name],
        )

    def classes(self, field: str) -> Legend:
        """The classes that are stored beside the layer, used or not."""
        if not _has_table(self._database, "torchrs_classes"):
            return Legend()
        query = "SELECT code, name, colour FROM torchrs_classes WHERE layer = ? AND field = ? ORDER BY code"
        rows = self._database.execute(query, [self._name, field]).fetchall()
        return Legend.of({code: name for code, name, _ in rows}, {code: colour for code, _, colour in rows})

    def store_classes(self, field: str, legend: Legend) -> None:
        self._database.execute(_CLASSES)
        self._database.execute(
            "INSERT OR IGNORE INTO gpkg_contents (table_name, data_type, identifier, srs_id)"
            " VALUES ('torchrs_classes', 'attributes', 'torchrs_classes', 0)"
        )
        self._database.execute("DELETE FROM torchrs_classes WHERE layer = ? AND field = ?", [self._name, field])
        statement = "INSERT INTO torchrs_classes (layer, field, code, name, colour) VALUES (?, ?, ?, ?, ?)"
        classes = zip(legend.codes, legend.names, legend.colours, strict=True)
        self._database.executemany(statement, [(self._name, field, *one) for one in classes])
