"""Filling one of SQLite's R-trees in bulk, as GDAL does. Inserting boxes one by one is many times slower.

The tree is three ordinary tables. A node is a blob of its depth (for the root), its number of cells, and the cells.
"""

import math
import sqlite3

import numpy as np

# A box is min x, max x, min y and max y, here as in a GeoPackage.
_CELL = np.dtype([("id", ">i8"), ("box", ">f4", 4)])
_ROOT = 1


class PackedRTree:
    """Packs each batch of boxes into leaves by sort-tile-recursive. Only a box for each leaf is held until the end."""

    def __init__(self, database: sqlite3.Connection, name: str) -> None:
        """`name` is an empty R-tree of two dimensions."""
        self._database = database
        self._name = name
        (self._node_bytes,) = database.execute(f"SELECT length(data) FROM {name}_node").fetchone()
        self._capacity = (self._node_bytes - 4) // _CELL.itemsize
        self._next_node = _ROOT + 1
        self._leaves: list[np.ndarray] = []

    def add(self, ids: np.ndarray, boxes: np.ndarray) -> None:
        """Add (boxes, 4) with their rising ids."""
        cells = np.empty(len(ids), _CELL)
        cells["id"] = ids
        # Rounding must never make a box smaller.
        cells["box"] = np.nextafter(boxes.astype(np.float32), np.array([-np.inf, np.inf] * 2, np.float32))
        self._leaves.append(self._pack(cells, "rowid"))

    def finish(self) -> None:
        if not self._leaves:
            return
        cells = np.concatenate(self._leaves, dtype=_CELL)
        depth = 1
        while len(cells) > self._capacity:
            cells = self._pack(cells, "parent")
            depth += 1
        self._write_node(_ROOT, cells, depth)
        self._link("parent", cells["id"], np.full(len(cells), _ROOT))

    def _pack(self, cells: np.ndarray, link_table: str) -> np.ndarray:
        """Write nodes that hold the cells, and give a cell for each node."""
        order = self._near_together(cells["box"])
        packed = cells[order]
        firsts = np.arange(0, len(cells), self._capacity)
        nodes = np.empty(len(firsts), _CELL)
        nodes["id"] = self._next_node + np.arange(len(firsts))
        nodes["box"][:, ::2] = np.minimum.reduceat(packed["box"][:, ::2], firsts)
        nodes["box"][:, 1::2] = np.maximum.reduceat(packed["box"][:, 1::2], firsts)
        for node, first in zip(nodes["id"].tolist(), firsts.tolist(), strict=True):
            self._write_node(node, packed[first : first + self._capacity])
        owners = np.empty(len(cells), np.int64)
        owners[order] = self._next_node + np.arange(len(cells)) // self._capacity
        self._link(link_table, cells["id"], owners)
        self._next_node += len(nodes)
        return nodes

    def _near_together(self, boxes: np.ndarray) -> np.ndarray:
        """An order in which each node's worth of boxes covers about a square: in columns, and then down each."""
        x = boxes[:, :2].sum(1, float)
        y = boxes[:, 2:].sum(1, float)
        nodes = math.ceil(len(boxes) / self._capacity)
        aspect = np.ptp(x) / np.ptp(y) if np.ptp(y) else nodes
        nodes_in_column = math.ceil(math.sqrt(nodes / max(aspect, 1 / nodes)))
        by_x = x.argsort()
        columns = np.arange(len(boxes)) // (nodes_in_column * self._capacity)
        return by_x if nodes_in_column == 1 else by_x[np.lexsort((y[by_x], columns))]

    def _write_node(self, number: int, cells: np.ndarray, depth: int = 0) -> None:
        data = depth.to_bytes(2) + len(cells).to_bytes(2) + cells.tobytes()
        statement = f"INSERT OR REPLACE INTO {self._name}_node VALUES (?, ?)"
        self._database.execute(statement, (number, data.ljust(self._node_bytes, b"\0")))

    def _link(self, table: str, children: np.ndarray, nodes: np.ndarray) -> None:
        insert_rows(self._database, f"{self._name}_{table}", [children.tolist(), nodes.tolist()])


# Every SQLite takes so many values in a statement.
_MOST_VALUES = 999


def insert_rows(database: sqlite3.Connection, table: str, columns: list[list]) -> None:
    """Insert rows, given as a list for each column. Many rows a statement take half the time of one each."""
    width = len(columns)
    values: list[object] = [None] * (width * len(columns[0]))
    for position, column in enumerate(columns):
        values[position::width] = column
    row = f"({','.join('?' * width)})"
    size = _MOST_VALUES // width * width
    whole = len(values) // size * size
    statement = f"INSERT INTO {table} VALUES {','.join([row] * (size // width))}"
    database.executemany(statement, (values[first : first + size] for first in range(0, whole, size)))
    rest = (values[first : first + width] for first in range(whole, len(values), width))
    database.executemany(f"INSERT INTO {table} VALUES {row}", rest)
