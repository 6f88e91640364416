"""Class codes, names and colours."""

import colorsys
import csv
import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from itertools import chain
from pathlib import Path

from torchrs.core.errors import TorchrsError
from torchrs.core.files import PathLike
from torchrs.core.limits import MAX_CLASSES
from torchrs.raster.tables import looks_like_formula, read_table

MAX_CODE = 2**31 - 2
_TAG = "TORCHRS_LEGEND"
# Colours that readers of a map expect, by a word in the class's name.
_CONVENTIONS = {
    "water|lake|river|sea": "#3b76c4",
    "forest|woods?|woodland|trees?": "#1f6b35",
    "urban|developed|built|buildings?|village": "#d1392f",
    "grass|grassland|herbaceous|pasture|vegetation": "#9ccb5b",
    "agriculture|crops?|cropland": "#e8c33f",
    "barren|bare|soil|sand|sediment|land": "#c9b08a",
    "shrubs?|shrubland": "#8a8f3c",
    "roads?": "#5c5c5c",
    "snow|ice|clouds?": "#eef3f7",
}
# The saturation and value of the colours that the other classes get.
_TONES = ((0.7, 0.9), (0.45, 0.95), (0.8, 0.62))
_COLUMNS = {
    "code": ("code", "id", "value", "class_id", "classid"),
    "name": ("name", "label", "class", "class_name"),
}


@dataclass(frozen=True)
class Legend:
    """The classes of a map. Names and colours ("#rrggbb") are "" where unknown."""

    codes: tuple[int, ...] = ()
    names: tuple[str, ...] = ()
    colours: tuple[str, ...] = ()
    # Whether torchrs numbered the classes, because the labels were text.
    numbered: bool = False

    def __post_init__(self) -> None:
        """Legends also come from files, and their colours go into pages and palettes."""
        for code, name, colour in zip(self.codes, self.names, self.colours, strict=True):
            is_colour = re.fullmatch("(#[0-9a-f]{6})?", colour)
            if not (type(code) is int and isinstance(name, str) and is_colour):
                raise TorchrsError("A legend needs whole numbers as codes, text as names, and colours as #rrggbb.")

    @classmethod
    def of(cls, names: Mapping[int, str], colours: Mapping[int, str] | None = None, numbered: bool = False) -> "Legend":
        codes = tuple(sorted(int(code) for code in names))
        colours = colours or {}
        ordered_names = tuple(names[code] for code in codes)
        ordered_colours = tuple(colours.get(code, "") for code in codes)
        return cls(codes, ordered_names, ordered_colours, numbered)

    @classmethod
    def from_tags(cls, tags: Mapping[str, str]) -> "Legend":
        """The legend of a map that torchrs made; for any other raster, an empty one."""
        try:
            stored = json.loads(tags[_TAG])
            return cls(tuple(stored["codes"]), tuple(stored["names"]), tuple(stored["colours"]), stored["numbered"])
        except (KeyError, TypeError, ValueError):
            return cls()

    def to_tags(self) -> dict[str, str]:
        return {_TAG: json.dumps(asdict(self))}

    @property
    def names_by_code(self) -> dict[int, str]:
        return {code: name for code, name in zip(self.codes, self.names, strict=True) if name}

    def title(self, code: int) -> str:
        """A class as it is shown to users, such as "5 forest"."""
        return f"{code} {self.names_by_code.get(code, '')}".rstrip()

    def contradiction(self, other: "Legend") -> str:
        """How the two give one name to different codes, or "" if they do not."""
        codes = {name.casefold(): code for code, name in other.names_by_code.items()}
        for code, name in self.names_by_code.items():
            folded = name.casefold()
            agrees = other.names_by_code.get(code, "").casefold() == folded
            if folded in codes and not agrees:
                return f"{name} is {code} in one and {codes[folded]} in the other"
        return ""

    def named_by(self, other: "Legend") -> "Legend":
        """A map's legend with the names of `other`, unless it has its own."""
        return self if self.names_by_code else self.updated(other)

    def updated(self, other: "Legend") -> "Legend":
        """With the classes of `other` added, and its names and colours where it has them."""
        names = dict.fromkeys(self.codes + other.codes, "") | self.names_by_code | other.names_by_code
        pairs = zip(self.codes + other.codes, self.colours + other.colours, strict=True)
        colours = {code: colour for code, colour in pairs if colour}
        return Legend.of(names, colours, self.numbered or other.numbered)

    def only(self, codes: Iterable[int]) -> "Legend":
        """The legend of exactly these classes, each with a colour of its own."""
        known = self.names_by_code
        given = dict(zip(self.codes, self.colours, strict=True))
        names = {int(code): known.get(code, "") for code in codes}
        colours = {code: given[code] for code in names if given.get(code)}
        colourless = sorted(names.keys() - colours.keys())
        taken = set(colours.values())
        for position, code in enumerate(colourless):
            # A raster may have thousands of values. Beyond the limit of classes, their colours may repeat.
            hues = map(_distinct_colour, range(position, MAX_CLASSES))
            unused = (colour for colour in chain(_conventional_colours(names[code]), hues) if colour not in taken)
            colours[code] = next(unused, _distinct_colour(position))
            taken.add(colours[code])
        return Legend.of(names, colours, self.numbered)


def _conventional_colours(name: str) -> list[str]:
    return [colour for words, colour in _CONVENTIONS.items() if re.search(rf"\b({words})\b", name, re.IGNORECASE)]


def _distinct_colour(position: int) -> str:
    """Hues a golden angle apart, in three tones."""
    hue = (0.08 + position * 0.381966) % 1
    saturation, value = _TONES[position % len(_TONES)]
    return colour_text(colorsys.hsv_to_rgb(hue, saturation, value))


def colour_text(channels: Iterable[float]) -> str:
    """Red, green and blue from 0 to 1, as "#rrggbb"."""
    return "#" + bytes(round(255 * channel) for channel in channels).hex()


def colour_bytes(colour: str) -> bytes:
    """The red, green and blue of "#rrggbb", from 0 to 255."""
    return bytes.fromhex(colour.removeprefix("#"))


def xml_text(name: str) -> str:
    """A class's name with spaces in place of control characters, which XML cannot hold."""
    return re.sub(r"[\x00-\x1f]", " ", name)


def parse_code(value: object) -> int | None:
    """The class code that a number or a text stands for, if it is a whole number."""
    match = re.fullmatch(r"([+-]?\d{1,18})([.,]0*)?", str(value).strip())
    if match is None:
        return None
    code = int(match[1])
    if abs(code) > MAX_CODE:
        raise TorchrsError(f"The class code {value} is too large; the limit is {MAX_CODE:,}.")
    return code


def _key_as_code(key: object) -> int:
    """The keys of a legend that was read from JSON are text."""
    code = parse_code(key)
    if code is None:
        raise TorchrsError(f"A legend must be given as {{code: name}}, but its key {key!r} is not a whole number.")
    return code


LegendSource = Legend | Mapping[int, str] | PathLike | None


def read_legend(source: LegendSource) -> Legend:
    """A legend from {code: name}, or from a CSV file with the columns code, name and optionally colour."""
    if source is None or isinstance(source, Legend):
        return source or Legend()
    if isinstance(source, Mapping):
        return Legend.of({_key_as_code(key): name for key, name in source.items()})
    names: dict[int, str] = {}
    colours = {}
    table = read_table(source, _COLUMNS, {"colour": ("colour", "color")})
    for row, line in enumerate(table.lines):
        cells = {role: table.columns[title][row] for role, title in table.roles.items()}
        code = parse_code(cells["code"])
        name = cells["name"]
        colour = cells.get("colour", "").lower()
        if code is None:
            raise TorchrsError(f"{source}, line {line}: the code {cells['code']!r} is not a whole number.")
        if colour and not re.fullmatch("#?[0-9a-f]{6}", colour):
            raise TorchrsError(f"{source}, line {line}: write the colour as #rrggbb, not {colour!r}.")
        if code in names and names[code] != name:
            raise TorchrsError(f"{source}, line {line}: code {code} is both {names[code]!r} and {name!r}.")
        names[code] = name
        colours[code] = "#" + colour.removeprefix("#") if colour else ""
    return Legend.of(names, colours)


def write_legend(path: Path, legend: Legend) -> None:
    """Write the CSV file that `read_legend` reads."""
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["code", "name", "colour"])
        for code, name, colour in zip(legend.codes, legend.names, legend.colours, strict=True):
            # A tab keeps a spreadsheet from running a name as a formula, and reading drops it again.
            writer.writerow([code, f"\t{name}" if looks_like_formula(name) else name, colour])
