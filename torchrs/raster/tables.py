"""CSV files as spreadsheets save them."""

import csv
import io
import re
import unicodedata
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from torchrs.core.errors import TorchrsError
from torchrs.core.files import PathLike

_HEADER_WITHIN = 50


class Table(NamedTuple):
    columns: dict[str, list[str]]  # by their titles
    lines: list[int]  # the line of each row
    roles: dict[str, str]  # the title of the column for each role that was found


def is_table_name(path: PathLike) -> bool:
    return Path(path).suffix.lower() in (".csv", ".tsv", ".txt")


def looks_like_formula(text: str) -> bool:
    """Whether a spreadsheet would run a cell that holds this text."""
    return text.lstrip().startswith(("=", "+", "-", "@"))


def clean_text(text: str) -> str:
    """Text without stray spaces, and with accents spelt one way."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def read_table(path: PathLike, required: Mapping[str, Sequence[str]], optional: Mapping[str, Sequence[str]]) -> Table:
    """Read the rows under the first line that has a title for each required role, given each role's synonyms."""
    synonyms = {**required, **optional}
    try:
        text = Path(path).read_text("utf-8-sig")
        for delimiter in ",;\t|":
            reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
            for row in reader:
                header = [clean_text(cell) for cell in row]
                roles = _find_roles(header, synonyms)
                if all(role in roles for role in required):
                    rows = [(reader.line_num, [clean_text(cell) for cell in cells]) for cells in reader]
                    return _table(path, header, rows, roles)
                if reader.line_num > _HEADER_WITHIN:
                    break
    except (OSError, UnicodeError, csv.Error) as error:
        raise TorchrsError(f"Cannot read {path}, which must be a CSV file in UTF-8: {error}") from error
    wanted = " and ".join(" or ".join(words[:3]) for words in required.values())
    raise TorchrsError(f"{path} needs a header line with the columns {wanted}.")


def _find_roles(header: list[str], synonyms: Mapping[str, Sequence[str]]) -> dict[str, str]:
    """The title for each role that has one. Earlier synonyms win, and then earlier columns."""
    titles = {re.sub(r"[ -]", "_", title.lower()): title for title in reversed(header)}
    roles = {}
    for role, words in synonyms.items():
        found = [titles[word] for word in words if word in titles]
        if found:
            roles[role] = found[0]
    return roles


def _table(path: PathLike, header: list[str], rows: list[tuple[int, list[str]]], roles: dict[str, str]) -> Table:
    rows = [(line, cells) for line, cells in rows if any(cells) and cells != header]
    for line, cells in rows:
        if any(cells[len(header) :]):
            raise TorchrsError(f"{path}, line {line}, has more cells than the header. Quote cells that hold a comma.")
    repeated = [title for title in header if title and header.count(title) > 1]
    if repeated:
        raise TorchrsError(f"{path} has two columns called {repeated[0]}. Rename one.")
    columns = {}
    for at, title in enumerate(header):
        if title:
            columns[title] = [cells[at] if at < len(cells) else "" for _, cells in rows]
    return Table(columns, [line for line, _ in rows], roles)
