"""Which spectral indices a job adds, and which bands of its scene they and a pretrained network mean."""

import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

from sklearn.base import clone

from torchrs.core.errors import TorchrsError
from torchrs.filters.formulas import band_number, parse_formula
from torchrs.filters.indices import Indices
from torchrs.filters.pretrained import Pretrained
from torchrs.filters.stack import FeatureStack
from torchrs.filters.windowed import listed
from torchrs.raster.scenes.bands import Band, positions_of
from torchrs.raster.scenes.products.sensors import with_sentinel2_roles
from torchrs.raster.scenes.scene import Scene

# Formulas by name, or "NAME=FORMULA", or several of those.
Index = Mapping[str, str] | str | Sequence[str] | None

# They are all ratios, so that they hold for raw numbers as well as for reflectance.
USUAL = {
    "NDVI": "(nir - red) / (nir + red)",
    "NDWI": "(green - nir) / (green + nir)",
    "MNDWI": "(green - swir1) / (green + swir1)",
    "NDBI": "(swir1 - nir) / (swir1 + nir)",
    "NBR": "(nir - swir2) / (nir + swir2)",
    "NBR2": "(swir1 - swir2) / (swir1 + swir2)",
    "NDRE": "(nir - rededge1) / (nir + rededge1)",
    "BSI": "(swir1 + red - nir - blue) / (swir1 + red + nir + blue)",
}

_COLOURS = "red", "green", "blue"


def named_formulas(index: Index) -> dict[str, str]:
    """The user's own formulas by name, checked."""
    pairs: list[tuple[Any, Any]]
    if index is None:
        pairs = []
    elif isinstance(index, Mapping):
        pairs = list(index.items())
    else:
        pairs = [_split(entry) for entry in (index if isinstance(index, list | tuple) else [index])]
    formulas: dict[str, str] = {}
    for name, text in pairs:
        if not isinstance(name, str) or not name.strip() or not name.isprintable():
            raise TorchrsError(f'The index {text!r} needs a name, as in "NDVI={USUAL["NDVI"]}".')
        if name.strip() in formulas:
            raise TorchrsError(f"Two indices are called {name.strip()}. Give each its own name.")
        formulas[name.strip()] = parse_formula(text).text
    return formulas


def _split(entry: Any) -> tuple[str, str]:
    if not isinstance(entry, str) or "=" not in entry:
        raise TorchrsError(f'An index must be NAME=FORMULA, as in "NDVI={USUAL["NDVI"]}", not {entry!r}.')
    name, _, text = entry.partition("=")
    return name, text


def with_indices(stack: FeatureStack, own: Mapping[str, str], scene: Scene) -> FeatureStack:
    """An unfitted stack for one scene: with the user's formulas, and the usual ones if it has a step for them.

    A pretrained step is told which of the scene's bands to look at.
    """
    steps = [_with_colours(step, scene) if isinstance(step, Pretrained) else step for step in stack.steps]
    stack = FeatureStack(steps, device=stack.device)
    asked = [step for step in stack.steps if isinstance(step, Indices)]
    if not asked and not own:
        return stack
    formulas = dict(own)
    if asked:
        formulas = (named_formulas(asked[0].formulas) or _usual(scene)) | formulas
    by_position: dict[str, str] = {}
    for name, text in formulas.items():
        by_position |= _on_bands(name, text, scene)
    others = [step for step in stack.steps if not isinstance(step, Indices)]
    return FeatureStack([Indices(by_position, device=stack.device), *others], device=stack.device)


def _with_colours(step: Pretrained, scene: Scene) -> Pretrained:
    """A copy whose `bands` count among those in use. As typed they are names, roles or numbers, as for --bidx."""
    positions = _colour_positions(scene) if step.bands is None else _chosen_positions(step.bands, scene)
    # A model file can hold a folder only as text.
    weights = os.fspath(step.weights) if isinstance(step.weights, os.PathLike) else step.weights
    return clone(step).set_params(bands=tuple(position + 1 for position in positions), weights=weights)


def _colour_positions(scene: Scene) -> list[int]:
    """Red, green and blue by their roles, or else by the file's colour tags. A lone band is grey."""
    if len(scene.bands) == 1:
        return [0]
    by_role = [_positions(scene, colour) for colour in _COLOURS]
    by_tag = [
        [at for at, band in enumerate(scene.bands) if band.tag == colour and not band.role] for colour in _COLOURS
    ]
    found = [role or tag for role, tag in zip(by_role, by_tag, strict=True)]
    if any(len(positions) != 1 for positions in found):
        raise TorchrsError(
            f"Pretrained features need one band each in the roles red, green and blue, and the bands in use are:"
            f" {_listing(scene)}. Give the three to use by number or by name, as in -p pretrained.bands=3,2,1."
        )
    return [positions[0] for positions in found]


def _chosen_positions(bands: Any, scene: Scene) -> list[int]:
    entries = [entry.strip() for entry in bands.split(",")] if isinstance(bands, str) else listed(bands)
    if len(entries) not in (1, len(_COLOURS)):
        raise TorchrsError(f"pretrained.bands must be three bands, as red, green and blue, or one; not {bands!r}.")
    positions = []
    for entry in map(str, entries):
        found = _positions(scene, f"b{entry}" if entry.isdecimal() else entry)
        if len(found) != 1:
            raise TorchrsError(
                f"pretrained.bands has {entry}, which is not exactly one of the bands in use: {_listing(scene)}."
            )
        positions += found
    return positions


def _usual(scene: Scene) -> dict[str, str]:
    """Those of the usual indices for which the scene has one band in each role, or one on each date."""
    dates = max(1, len(scene.days))
    possible = {
        name: text
        for name, text in USUAL.items()
        if all(len(_positions(scene, word)) == dates for word in parse_formula(text).words)
    }
    if not possible:
        roles = ", ".join(dict.fromkeys(band.role for band in scene.bands if band.role)) or "none"
        raise TorchrsError(
            f"None of the usual indices can be made: they need one band each in roles such as red and nir, and the"
            f" roles of the bands in use are: {roles}. Give a downloaded product, or name the bands blue, green, red,"
            " nir, swir1 and swir2 in their descriptions or their files' names. Or leave out --features indices and"
            ' give the bands by number, as in --index "NDVI=(b4-b3)/(b4+b3)".'
        )
    return possible


def _positions(scene: Scene, word: str) -> list[int]:
    """The positions among the bands in use that a word may mean. Numbers count through the files, as for --bidx."""
    number = band_number(word)
    if number is not None:
        return [scene.chosen.index(number)] if number in scene.chosen else []
    bands = with_sentinel2_roles(list(map(_without_day, scene.bands))) if scene.days else scene.bands
    found = positions_of(bands, word)
    if not found and word.lower() == "nir":
        return positions_of(bands, "nir08")
    return found


def _without_day(band: Band) -> Band:
    """A band of a time series, whose name and role end with its day, as it is called on any date."""
    name, role = (re.sub(r" ?day \S+$", "", text) for text in (band.name, band.role))
    return band._replace(name=name, role=role)


def _on_bands(name: str, text: str, scene: Scene) -> dict[str, str]:
    """An index as `Indices` takes it, with b1 for the first band in use. A time series has one for each date."""
    formula = parse_formula(text)
    positions = {word: _positions(scene, word) for word in formula.words}
    for word, found in positions.items():
        if not found:
            raise TorchrsError(f"The index {name} uses {word}, which is not among the bands in use: {_listing(scene)}.")
        if len(found) not in (1, len(scene.days)):
            raise TorchrsError(
                f"The index {name} uses {word}, which {len(found)} bands are. Give one by number, as b1."
            )
    dates = max(map(len, positions.values()))
    formulas = {}
    for date in range(dates):
        words = {word: f"b{found[date if len(found) > 1 else 0] + 1}" for word, found in positions.items()}
        formulas[name if dates == 1 else f"{name} day {scene.days[date]:g}"] = formula.reworded(words)
    return formulas


def _listing(scene: Scene) -> str:
    entries = []
    for number, band in zip(scene.chosen[:20], scene.bands, strict=False):
        names = dict.fromkeys(word for word in (f"b{number}", band.name, band.role) if word)
        entries.append(" or ".join(names))
    return ", ".join(entries) + (", ..." if len(scene.chosen) > 20 else "")
