"""A layer of labels as it stood at one moment, and the changes that edits make to it."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import shapely
from rasterio.crs import CRS

from torchrs.core.errors import TorchrsError
from torchrs.core.limits import MAX_CLASSES
from torchrs.raster.grid import Grid
from torchrs.raster.labels.attributes import read_classes
from torchrs.raster.labels.strokes import single_parts, valid
from torchrs.raster.labels.table import LayerTable, Row, decode_geometry
from torchrs.raster.legend import Legend, parse_code
from torchrs.raster.projection import project
from torchrs.raster.shapes import Features
from torchrs.raster.tables import clean_text

_LONGEST_NAME = 80
# A polygon that holds no pixel's centre still labels a pixel, so an edit leaves no remnant under this many pixels.
_LEAST_AREA = 0.25
# A straight edge bends in another CRS, so it gets a vertex every so many pixels.
_LONGEST_EDGE = 64


class Placement(NamedTuple):
    """How the coordinates of a layer lie on a scene."""

    grid: Grid
    crs: CRS | None

    def to_pixels(self, geometry: shapely.Geometry) -> shapely.Geometry | None:
        """None if it has no place there."""
        moved = self.grid.to_pixels(shapely.get_coordinates(geometry), self.crs)
        return shapely.set_coordinates(shapely.force_2d(geometry), moved) if np.isfinite(moved).all() else None

    def to_layer(self, geometry: shapely.Geometry) -> shapely.Geometry:
        if self.crs != self.grid.crs or self.grid.placement:
            geometry = geometry.segmentize(_LONGEST_EDGE)
        moved = project(self.grid.to_ground(shapely.get_coordinates(geometry)), self.grid.crs, self.crs)
        if not np.isfinite(moved).all():
            raise TorchrsError("This place has no coordinates in the CRS of the labels.")
        return valid(shapely.set_coordinates(geometry, moved))


class Label(NamedTuple):
    """A feature that has a class."""

    code: int
    geometry: shapely.Geometry | None  # in the layer's CRS
    in_pixels: shapely.Geometry | None


@dataclass
class Change:
    legend: Legend  # all the classes, after the change
    replaced: dict[int, Row | None] = field(default_factory=dict)  # by key; None deletes a row
    added: list[Row] = field(default_factory=list)


class LabelLayer:
    """The features and classes of a layer. Its edits change nothing themselves: each gives a `Change`.

    Attributes:
        rows: every row of the table, by its key.
        labels: those that have a class. One that has not changed is the same object as in the `earlier` layer.
        legend: the classes, with those that have no label yet.
    """

    def __init__(
        self, table: LayerTable, class_field: str, placement: Placement, given: Legend, earlier: "LabelLayer | None"
    ) -> None:
        if class_field not in table.fields:
            raise TorchrsError(f"The labels no longer have the field {class_field!r}.")
        self._table = table
        self._class_field = class_field
        self._placement = placement
        self.rows = table.rows()
        stored = table.classes(class_field)
        if earlier and not stored.codes:
            stored = earlier.legend
        known = stored.updated(given)

        columns = {name: self._column(name) for name in table.fields if name == class_field or table.is_text(name)}
        codes, has_class, found = read_classes(Features("the labels", np.empty(0), columns, None), class_field, known)
        classes = {key: int(code) for key, code, has in zip(self.rows, codes, has_class, strict=True) if has}
        values = [self.rows[key][class_field] for key in classes]
        holds_codes = bool(values) and all(parse_code(value) is not None for value in values)
        self._holds_names = table.is_text(class_field) and not holds_codes
        self._name_field = self._find_name_field(classes, {*found.names, *known.names})
        if self._name_field is None and not self._holds_names:
            # The layer has no place for names, so those that were chosen for it count.
            legend = found.updated(known)
        else:
            legend = known.updated(found).updated(given)
        self.legend: Legend = _coloured(legend)
        self.labels: dict[int, Label] = {key: self._label(key, code, earlier) for key, code in classes.items()}

    def _column(self, name: str) -> np.ndarray:
        return np.array([row[name] for row in self.rows.values()], object)

    def _find_name_field(self, keys: Collection[int], class_names: set[str]) -> str | None:
        """The field that holds only the names of classes. A code that was corrected by hand may have the wrong one."""
        if self._holds_names:
            return None
        for name in self._table.fields:
            could_be = re.fullmatch(r"(class_?)?(name|label)?", name, re.IGNORECASE) and self._table.is_text(name)
            if name == self._class_field or not could_be:
                continue
            texts = {clean_text(str(self.rows[key][name] or "")) for key in keys}
            if texts - {""} <= class_names:
                return name
        return None

    def _label(self, key: int, code: int, earlier: "LabelLayer | None") -> Label:
        if earlier and key in earlier.labels and earlier._placement == self._placement:
            label = earlier.labels[key]
            if label.code == code and earlier.rows[key] == self.rows[key]:
                return label
        geometry = decode_geometry(self.rows[key][self._table.geometry])
        return Label(code, geometry, geometry and self._placement.to_pixels(geometry))

    @property
    def bounds(self) -> list[float] | None:
        """Left, bottom, right and top of all the features, in the layer's CRS."""
        unlabelled = (row[self._table.geometry] for key, row in self.rows.items() if key not in self.labels)
        geometries = [*(label.geometry for label in self.labels.values()), *map(decode_geometry, unlabelled)]
        return shapely.total_bounds(geometries).tolist() if any(geometries) else None

    def same_as(self, other: "LabelLayer") -> bool:
        return self.rows == other.rows and self.legend == other.legend and self._placement == other._placement

    def change_to(self, other: "LabelLayer") -> Change:
        """The change that makes this layer the other."""
        keys = sorted(self.rows.keys() | other.rows.keys())
        differing = [key for key in keys if self.rows.get(key) != other.rows.get(key)]
        return Change(other.legend, {key: other.rows.get(key) for key in differing})

    def paint(self, area: shapely.Geometry, code: int) -> Change:
        """Give an area of pixels to a class, and take it from the others.

        It joins the class's polygons that it touches, unless they have attributes of their own.
        """
        self._check_class(code)
        change = Change(self.legend)
        painted = self._placement.to_layer(area)
        joined = [painted]
        for key, label in self._touching(area).items():
            if label.code != code:
                self._cut(key, painted, change)
            elif self._is_plain_polygon(key):
                joined.append(valid(label.geometry))
                change.replaced[key] = None
        row = self._table.blank_row() | self._class_values(code, self.legend)
        polygons = single_parts(shapely.union_all(joined))
        change.added += [row | {self._table.geometry: self._table.encode(polygon)} for polygon in polygons]
        return change

    def erase(self, area: shapely.Geometry) -> Change:
        change = Change(self.legend)
        erased = self._placement.to_layer(area)
        for key in self._touching(area):
            self._cut(key, erased, change)
        return change

    def add_class(self, name: str) -> Change:
        if len(self.legend.codes) >= MAX_CLASSES:
            raise TorchrsError(f"The limit is {MAX_CLASSES} classes.")
        code = max((0, *self.legend.codes)) + 1
        legend = self.legend.updated(Legend.of({code: self._checked_name(name, code)}))
        return Change(_coloured(legend))

    def rename_class(self, code: int, name: str) -> Change:
        self._check_class(code)
        legend = self.legend.updated(Legend.of({code: self._checked_name(name, code)}))
        values = self._class_values(code, legend)
        return Change(legend, {key: self.rows[key] | values for key in self._keys_of(code)})

    def recolour_class(self, code: int, colour: str) -> Change:
        self._check_class(code)
        return Change(self.legend.updated(Legend.of({code: ""}, {code: colour.lower()})))

    def delete_class(self, code: int) -> Change:
        self._check_class(code)
        return Change(self.legend.only(set(self.legend.codes) - {code}), dict.fromkeys(self._keys_of(code)))

    def _keys_of(self, code: int) -> list[int]:
        return [key for key, label in self.labels.items() if label.code == code]

    def _check_class(self, code: int) -> None:
        if code not in self.legend.codes:
            raise TorchrsError(f"There is no class {code}. It may have been deleted in another tab.")

    def _checked_name(self, text: str, code: int) -> str:
        name = clean_text(text)
        if not 0 < len(name) <= _LONGEST_NAME or re.search(r"[\x00-\x1f\ud800-\udfff]", name):
            raise TorchrsError(f"A class needs a name of 1 to {_LONGEST_NAME} printable characters.")
        others = [other.casefold() for own, other in self.legend.names_by_code.items() if own != code]
        if name.casefold() in others:
            raise TorchrsError(f"There is a class called {name} already.")
        alone = Features("the labels", np.empty(0), {"name": np.array([name], object)}, None)
        _, _, as_read = read_classes(alone, "name", Legend())
        if not as_read.names_by_code:
            raise TorchrsError(f"{name} would be read as a code or as a missing value. Choose another name.")
        return name

    def _class_values(self, code: int, legend: Legend) -> Row:
        name = legend.names_by_code.get(code)
        if self._holds_names:
            return {self._class_field: name}
        return {self._class_field: code} | ({self._name_field: name} if self._name_field else {})

    def _touching(self, area: shapely.Geometry) -> dict[int, Label]:
        shapely.prepare(area)
        touches = shapely.intersects(area, np.array([label.in_pixels for label in self.labels.values()], object))
        return {key: label for (key, label), near in zip(self.labels.items(), touches, strict=True) if near}

    def _is_plain_polygon(self, key: int) -> bool:
        others = self._table.fields.keys() - {self._class_field, self._name_field}
        has_attributes = any(self.rows[key][name] is not None for name in others)
        return not has_attributes and isinstance(self.labels[key].geometry, shapely.Polygon | shapely.MultiPolygon)

    def _cut(self, key: int, area: shapely.Geometry, change: Change) -> None:
        """Take an area in the layer's CRS out of a feature. Each part of it that is left keeps its attributes."""
        geometry = valid(self.labels[key].geometry)
        if geometry.disjoint(area) or geometry.touches(area):
            return
        parts = [part for part in single_parts(geometry.difference(area)) if not self._is_remnant(part, area)]
        if len(parts) > 1 and self._table.kind != "POLYGON":
            parts = [shapely.union_all(parts)]
        rows = [self.rows[key] | {self._table.geometry: self._table.encode(part)} for part in parts]
        change.replaced[key] = rows[0] if rows else None
        change.added += map(self._table.duplicate, rows[1:])

    def _is_remnant(self, part: shapely.Geometry, cut: shapely.Geometry) -> bool:
        in_pixels = self._placement.to_pixels(part)
        if not isinstance(in_pixels, shapely.Polygon) or in_pixels.area >= _LEAST_AREA:
            return False
        return part.dwithin(cut, 1e-3 * part.length)


def _coloured(legend: Legend) -> Legend:
    """With a colour for each class that has none: the usual one for its name, or else one that no other class has."""
    colours = dict(zip(legend.codes, legend.colours, strict=True))
    usual = legend.only(legend.codes).colours
    spare = Legend().only(range(len(colours))).colours
    for code, first_choice in zip(legend.codes, usual, strict=True):
        unused = (colour for colour in (first_choice, *spare) if colour not in colours.values())
        colours[code] = colours[code] or next(unused, first_choice)
    return Legend(legend.codes, legend.names, tuple(colours.values()))
