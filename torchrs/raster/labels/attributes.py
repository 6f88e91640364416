"""Classes from the attribute table of a vector file."""

import logging
import re
from collections import Counter, defaultdict
from typing import Any

import numpy as np

from torchrs.core.errors import TorchrsError
from torchrs.core.files import PathLike
from torchrs.core.limits import MAX_CLASSES
from torchrs.raster.legend import Legend, parse_code
from torchrs.raster.shapes import Features
from torchrs.raster.tables import clean_text

log = logging.getLogger("torchrs")
# How R, spreadsheets, databases and NumPy write a missing value.
_NULLS = ("NA", "N/A", "#N/A", "NULL", "nan", "NaN")
_MOST_LISTED = 3
Table = dict[str, np.ndarray]


def choose_field(table: Table, field: str | None, path: PathLike) -> str:
    """The field asked for, in any case. By default the one called "class", or the only one."""
    if field in table:
        return str(field)
    matches = [name for name in table if name.casefold() == (field or "class").casefold()]
    if matches:
        return matches[0]
    if field is None and len(table) == 1:
        return next(iter(table))
    problem = f"{path} has no field {field!r}." if field else f"Which field of {path} holds the class?"
    raise TorchrsError(f"{problem} Give --field, one of: {', '.join(table) or '(it has none)'}.")


def _texts(column: np.ndarray) -> list[str]:
    """Each value as text, and "" where it is null. One null turns a column of integers into floats."""
    values: list[Any] = column.astype(int).tolist() if column.dtype == bool else column.tolist()
    texts = ("" if value is None else clean_text(str(value)) for value in values)
    return ["" if text in _NULLS else text for text in texts]


def read_classes(features: Features, field: str, known: Legend) -> tuple[np.ndarray, np.ndarray, Legend]:
    """The code of each feature, whether it has one, and the legend.

    Numbers are codes, and another text field that matches them one to one supplies their names. Text takes
    its codes from `known`, and otherwise the next free numbers in alphabetical order.
    """
    column = features.attributes[field]
    texts = _texts(column)
    distinct = sorted(set(texts) - {""})
    if len(distinct) > MAX_CLASSES:
        raise TorchrsError(
            f"The field {field!r} of {features.name} has {len(distinct):,} values; the limit is {MAX_CLASSES} classes."
        )
    codes = {}
    for text in distinct:
        try:
            code = parse_code(text)
        except TorchrsError as error:
            raise TorchrsError(f"{features.name}, {features.title(texts.index(text))}: {error}") from error
        if code is not None:
            codes[text] = code
    if len(codes) == len(distinct):
        names = _companion_names(features, field, [codes.get(text) for text in texts])
        legend = Legend.of(dict.fromkeys(codes.values(), "") | names)
    elif column.dtype.kind == "f" or 2 * len(codes) >= len(distinct):
        position = next(at for at, text in enumerate(texts) if text and text not in codes)
        raise TorchrsError(
            f"{features.name}, {features.title(position)}: the field {field!r} holds {texts[position]}. Its classes"
            " must be all whole numbers, or all names."
        )
    else:
        codes, legend = _number(distinct, known)
    return np.array([codes.get(text, 0) for text in texts], np.int64), np.array(texts) != "", legend


# For each code, its names in another field, each with the positions of the features that have both.
_Naming = dict[int, dict[str, list[int]]]


def _companion_names(features: Features, field: str, codes: list[int | None]) -> dict[int, str]:
    """The names from a field that matches the codes. Failing that, the sure ones from a field that nearly does."""
    classes = len(set(codes) - {None})
    near_matches = []
    for other, column in features.attributes.items():
        if other == field or column.dtype != object:
            continue
        naming = _naming(codes, _texts(column))
        names = {name for own in naming.values() for name in own}
        pairs = sum(len(own) for own in naming.values())
        if len(naming) < classes or len(names) < classes or all(name.isdecimal() for name in names):
            continue
        if pairs == classes:
            return _sure_names(naming)
        # The names of sites are nearly as many as the features, and those of surveyors go with any class.
        are_few = len(names) <= 1.5 * classes or 2 * len(names) <= len(codes)
        if are_few and pairs <= 1.5 * len(names):
            near_matches.append((pairs, other, naming))
    if not near_matches:
        return {}
    _, other, naming = min(near_matches)
    clashes = [_clash(features, code, names) for code, names in sorted(naming.items()) if len(names) > 1]
    log.warning(
        f"In {features.name}, the fields {field!r} and {other!r} disagree: {'; '.join(clashes[:_MOST_LISTED])}. The"
        f" codes are used as they are. Correct them, or give --field {other} to use the names."
    )
    return _sure_names(naming)


def _naming(codes: list[int | None], texts: list[str]) -> _Naming:
    naming: _Naming = defaultdict(lambda: defaultdict(list))
    for position, (code, text) in enumerate(zip(codes, texts, strict=True)):
        if code is not None and text:
            naming[code][text].append(position)
    return naming


def _sure_names(naming: _Naming) -> dict[int, str]:
    """The names that are their code's only one, and no other code's."""
    uses = Counter(name for names in naming.values() for name in names)
    return {code: name for code, names in naming.items() for name in names if len(names) == uses[name] == 1}


def _clash(features: Features, code: int, names: dict[str, list[int]]) -> str:
    ordered = sorted(names)
    examples = ", ".join(f"{features.title(names[name][0])} is {name}" for name in ordered)
    return f"{code} is {'both ' if len(ordered) == 2 else ''}{' and '.join(ordered)} ({examples})"


def numbering_fields(table: Table, codes: list[int | None]) -> list[dict[int, int]]:
    """For each field of whole numbers that matches some features' codes one to one, its number for each code."""
    numberings = []
    for column in table.values():
        naming = _naming(codes, _texts(column))
        texts = _sure_names(naming)
        numbers = {code: int(float(text)) for code, text in texts.items() if re.fullmatch(r"-?\d{1,9}(\.0)?", text)}
        # Where each class has one feature, the features' own numbers would match too.
        is_repeated = any(len(positions) > 1 for names in naming.values() for positions in names.values())
        if is_repeated and numbers.keys() == set(codes) - {None}:
            numberings.append(numbers)
    return numberings


def _number(names: list[str], known: Legend) -> tuple[dict[str, int], Legend]:
    if len({name.casefold() for name in names}) < len(names):
        twins = [name for name in names if sum(name.casefold() == other.casefold() for other in names) > 1]
        log.warning(f"These classes differ only in case, and are kept apart: {', '.join(twins)}.")
    exact = {name: code for code, name in known.names_by_code.items()}
    loose = {name.casefold(): code for name, code in exact.items()}
    found = {name: exact.get(name, loose.get(name.casefold())) for name in names}
    codes = {name: code for name, code in found.items() if code is not None}
    new = [name for name in names if name not in codes]
    if new and known.codes:
        log.warning(f"Classes that the legend does not name: {', '.join(new)}.")
    first_free = max((0, *known.codes)) + 1
    codes |= {name: code for code, name in enumerate(new, first_free)}
    return codes, Legend.of({code: name for name, code in codes.items()}, numbered=bool(new))
