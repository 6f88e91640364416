"""What the bands of a set of files are: their names, and which of them only mark holes."""

import logging
import os
import re
from collections.abc import Sequence
from pathlib import PurePath
from typing import NamedTuple

import numpy as np
from rasterio.enums import ColorInterp

from torchrs.core.errors import TorchrsError
from torchrs.core.privacy import file_name
from torchrs.raster.datasets import Dataset, Raster, explained
from torchrs.raster.files import RasterFile
from torchrs.raster.grid import Grid, Tile
from torchrs.raster.scenes.roles import role_named

log = logging.getLogger("torchrs")


class Band(NamedTuple):
    file: RasterFile
    number: int  # in its file, from 1
    name: str  # "" where neither the file nor its name tells
    dtype: str
    nodata: float | None
    scale: float
    offset: float
    tag: str  # its colour interpretation, such as "red" or "undefined"
    is_alpha: bool  # whether it is real transparency
    role: str = ""  # one of `roles.ROLES`, or "" where it is not known
    is_bad: bool = False  # whether it is on the bad-band list of an ENVI header

    @property
    def is_colour(self) -> bool:
        """Whether it is a channel of an 8-bit RGB picture."""
        return self.tag in ("red", "green", "blue") and self.dtype == "uint8"

    @property
    def is_scaled(self) -> bool:
        return (self.scale, self.offset) != (1, 0)


def file_labels(paths: list[str]) -> list[str]:
    """The part of each file's name that tells it from the others, such as "B04"; "" for a lone file."""
    stems = [PurePath(file_name(path)).stem for path in paths]
    shared = re.sub(r"[^\W_]*$", "", os.path.commonprefix(stems))  # noqa: RUF071 (names, not paths)
    return [stem[len(shared) :] if len(paths) > 1 else "" for stem in stems]


def list_bands(dataset: Dataset, path: Raster, label: str) -> list[Band]:
    if not dataset.count:
        inside = "".join(f"\n  {name}" for name in dataset.subdatasets)
        raise TorchrsError(f"{path} has no bands of its own. Name the data sets in it instead:{inside}")
    if any("complex" in dtype for dtype in dataset.dtypes):
        raise TorchrsError(f"{path} holds complex numbers. Convert them to amplitude first.")
    file = RasterFile.of(path, dataset)
    bad = _bad_bands(dataset)
    bands = []
    for at, (dtype, meaning) in enumerate(zip(dataset.dtypes, dataset.colorinterp, strict=True)):
        name = dataset.descriptions[at] or ""
        if label:
            name = label if dataset.count == 1 else f"{label} {name or at + 1}"
        is_alpha = meaning == ColorInterp.alpha and _is_transparency(dataset, at + 1)
        if meaning == ColorInterp.alpha:
            use = "transparency, and only marks holes" if is_alpha else "data, such as near-infrared, and is used"
            log.info(f"Band {at + 1} of {path} is flagged as alpha. Its values look like {use}.")
        if meaning == ColorInterp.palette:
            log.warning(
                f"{path} has a colour table. Its codes are used as values, not the colours that they stand for."
            )
        role = role_named(name) or role_named(dataset.descriptions[at] or "")
        band = Band(
            file, at + 1, name, dtype, dataset.nodatavals[at], dataset.scales[at], dataset.offsets[at],
            tag=meaning.name, is_alpha=is_alpha, role=role, is_bad=at in bad,
        )  # fmt: skip
        bands.append(band)
    return bands


def _bad_bands(dataset: Dataset) -> list[int]:
    """The positions of the bands that have a 0 in the list `bbl` of an ENVI header."""
    if dataset.driver != "ENVI":
        return []
    header = {key.lower(): value for key, value in dataset.tags(ns="ENVI").items()}
    flags = re.findall(r"[^\s,{}]+", header.get("bbl", ""))
    bad = [at for at, flag in enumerate(flags) if re.fullmatch(r"0+(\.0*)?([eE][+-]?\d+)?", flag)]
    if flags and (len(flags) != dataset.count or len(bad) == dataset.count):
        log.warning(f"The bad-band list of {dataset.name} is ignored: it does not fit the bands, or leaves none.")
        return []
    return bad


def _is_transparency(dataset: Dataset, number: int) -> bool:
    """GDAL flags any fourth 8-bit band as alpha. Real transparency is fully opaque wherever it is not clear."""
    grid = Grid.of(dataset)
    steps = np.linspace(0, 0.95, 5)
    tiles = [grid.clip(Tile(int(r * grid.rows), int(c * grid.cols), 64, 64)) for r in steps for c in steps]
    with explained(f"read {dataset.name}"):
        values = np.concatenate([dataset.read(number, window=tile.window).ravel() for tile in tiles])
    return bool(2 * np.isin(values, (255, 65535)).sum() >= np.count_nonzero(values))


def plain_name(name: str) -> str:
    """A band's name without what varies between spellings of it: "B04_10m", "b4" and "SR_B4" all give "b4"."""
    name = re.sub(r"[_ ]\d+m$", "", name.strip().lower())
    return re.sub(r"^(?:sr_|st_)?b0*(?=\d)", "b", name)


def positions_of(bands: Sequence[Band], name: str) -> list[int]:
    """The positions of the bands that have a name: as it is, else as a plain name, else as their role."""
    exact = [at for at, band in enumerate(bands) if band.name == name]
    plain = [at for at, band in enumerate(bands) if band.name and plain_name(band.name) == plain_name(name)]
    return exact or plain or [at for at, band in enumerate(bands) if band.role and band.role == role_named(name)]


def matching_positions(bands: Sequence[Band], name: str, role: str) -> list[int]:
    """The positions of the bands that could be the same as one of another image, whose name or role may be "".

    A name counts only where the roles do not differ, since B4 is red or infrared by the sensor.
    """
    namesakes = positions_of(bands, name) if name else []
    by_name = [at for at in namesakes if not role or bands[at].role in ("", role)]
    return by_name or [at for at, band in enumerate(bands) if role and band.role == role]


def matching_numbers(ours: Sequence[Band], theirs: Sequence[Band]) -> dict[int, int]:
    """For each band of one image that another has just once, its number there. Both count from 1."""
    numbers = {}
    for number, band in enumerate(ours, 1):
        found = matching_positions(theirs, band.name, band.role)
        if len(found) == 1:
            numbers[number] = found[0] + 1
    return numbers


def are_named_alike(ours: Sequence[Band], theirs: Sequence[Band]) -> bool:
    return [(band.name, band.role) for band in ours] == [(band.name, band.role) for band in theirs]


def find_band(bands: Sequence[Band], name: str) -> int:
    """The position of the one band that has a name or a role."""
    found = positions_of(bands, name)
    if len(found) == 1:
        return found[0]
    if found:
        raise TorchrsError(f"Bands {', '.join(str(at + 1) for at in found)} are all {name}. Choose one by its number.")
    known = [f"{band.name} ({band.role})" if band.role else band.name for band in bands if band.name or band.role]
    listing = f"It has: {', '.join(known[:20])}." if known else "Its bands have no names, so choose them by number."
    raise TorchrsError(f"The scene has no band {name!r}. {listing}")
