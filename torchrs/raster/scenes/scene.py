"""A scene: bands on one grid, which gives any window of them with its validity."""

import hashlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from itertools import groupby
from typing import Any, NamedTuple, Self

import numpy as np

from torchrs.core.errors import TorchrsError, check_number
from torchrs.core.limits import MAX_FEATURES, MAX_VALUE
from torchrs.raster.arrays import ArrayRaster
from torchrs.raster.blocks import Need, Window
from torchrs.raster.files import RasterFile
from torchrs.raster.grid import Grid
from torchrs.raster.scenes.bands import Band, find_band
from torchrs.raster.scenes.fill import CAUSE, find_fill, sensor_groups
from torchrs.raster.scenes.mask import Mask

NO_VALID_PIXELS = "The scene has no valid pixels: everywhere, a band is nodata or the mask excludes it."


class Pixels(NamedTuple):
    """A window of a scene, as NumPy arrays or, for a scene that is a tensor, as tensors on its device."""

    values: Any  # (bands, rows, cols), 0 where not valid; integers of up to 16 bits, or else float32
    valid: Any  # (rows, cols) bool
    # Pixels that are not valid for a reason that the user should hear of, such as "cloud": (rows, cols) bool by reason.
    causes: Mapping[str, Any] = {}

    def part(self, place: tuple[slice, slice]) -> "Pixels":
        causes = {cause: where[place] for cause, where in self.causes.items()}
        return Pixels(self.values[:, *place], self.valid[place], causes)


class Product(NamedTuple):
    """What a downloaded product says of itself."""

    name: str
    sensor: str  # such as "Sentinel-2A MSI"
    level: str  # such as "L2A"
    time: datetime | None  # in UTC
    sun_azimuth: float | None  # degrees clockwise from north
    sun_elevation: float | None
    cloud_cover: float | None  # a share, by its metadata


@dataclass(frozen=True)
class Scene:
    """A `Source` of `Pixels`. It is a description, and holds no file open.

    A pixel is valid when it lies in the scene and its masks, and every band in use is finite and not nodata.
    """

    grid: Grid
    stack: tuple[Band, ...]  # every band of every file
    chosen: tuple[int, ...]  # the bands in use, from 1
    files: tuple[str, ...]  # everything on disk that the scene is read from
    masks: tuple[Mask, ...] = ()
    selected: bool = False  # whether the user chose the bands
    scaled: bool | None = None  # whether the files' scale and offset are applied; if the user has not said, they are
    any_names: bool = False  # whether a model takes the bands whatever they are called
    nodata: float | None = None  # the user's fill value; with one, even NaN, no other fill is looked for
    products: tuple[Product, ...] = ()  # those that it was read from
    # The array or dataset that the user gave, as whose kind a map comes back.
    given: Any = field(default=None, compare=False, repr=False)

    gives_tensors = False

    @cached_property
    def bands(self) -> list[Band]:
        return [self.stack[number - 1] for number in self.chosen]

    @property
    def band_names(self) -> list[str]:
        return [band.name or f"band {number}" for band, number in zip(self.bands, self.chosen, strict=True)]

    @property
    def declares_scale(self) -> bool:
        return any(band.is_scaled for band in self.bands)

    @property
    def days(self) -> tuple[float, ...]:
        """For a time series, the day of each of its dates; otherwise none."""
        return ()

    @property
    def spare_bands(self) -> list[int]:
        """The numbers of the bands that are not in use, and could be."""
        return [number for number in range(1, len(self.stack) + 1) if number not in self.chosen]

    def on_days(self, days: Sequence[float]) -> "Scene":
        """The scene as a model that was trained on a series with these days needs it."""
        raise TorchrsError("The model was trained on a time series. Give the images of several dates, with --series.")

    def find_band(self, band: int | str) -> int:
        """The number of a band that is given by its number, its name or its role."""
        if not isinstance(band, str):
            check_number("A band number", band, 1, len(self.stack), whole=True)
            return int(band)
        return find_band(self.stack, band) + 1

    def select(self, bands: Sequence[int | str]) -> Self:
        """The same files with other bands in use: by number from 1 through the files in order, by name or by role."""
        check_number("The number of bands", len(bands), 1, MAX_FEATURES)
        return replace(self, chosen=tuple(map(self.find_band, bands)), selected=True)

    def fingerprint(self) -> str:
        """A text that changes if what would be read changes."""
        stats = [os.stat(file) for file in self.files if os.path.exists(file)]
        digest = hashlib.sha256(repr([(stat.st_size, stat.st_mtime_ns) for stat in stats]).encode())
        bands = [(str(band.file), *band[1:]) for band in self.bands]
        digest.update(repr((bands, self.grid.bounds, self.grid.extent, self.scaled, self.nodata)).encode())
        for mask in self.masks:
            digest.update(mask.fingerprint().encode())
        for file in dict.fromkeys(file for file, _ in self.needs):
            if isinstance(file.raster, ArrayRaster):
                digest.update(file.raster.fingerprint().encode())
        return digest.hexdigest()

    def on_host(self) -> "Scene":
        """The same scene, with windows that are NumPy arrays."""
        return self

    def for_workers(self) -> "Scene":
        """The same scene for processes with another working folder."""
        folder = os.getcwd()
        stack = tuple(band._replace(file=band.file.relative_to(folder)) for band in self.stack)
        return replace(self, stack=stack, masks=tuple(mask.relative_to(folder) for mask in self.masks), given=None)

    def _nodata_of(self, band: Band) -> list[float]:
        """A band's nodata values: its file's, and the user's. NaN is never valid anyway."""
        return [value for value in (band.nodata, self.nodata) if value is not None and not np.isnan(value)]

    @cached_property
    def _sensor_groups(self) -> list[list[Band]]:
        return sensor_groups(self.stack, self.bands)

    @cached_property
    def _hole_markers(self) -> dict[RasterFile, list[Band]]:
        """For each file in use, the bands that mark its holes whether they are in use or not."""
        markers: dict[RasterFile, list[Band]] = {band.file: [] for band in self.bands}
        for band in dict.fromkeys(self.stack):
            is_transparency = band.is_alpha and band not in self.bands
            if band.file in markers and (is_transparency or (band.is_colour and self._nodata_of(band))):
                markers[band.file].append(band)
        return markers

    @property
    def needs(self) -> list[Need]:
        markers = [band for bands in self._hole_markers.values() for band in bands]
        own = [(band.file, band.number) for band in (*self.bands, *markers)]
        return own + [need for mask in self.masks for need in mask.needs]

    def assemble(self, window: Window) -> Pixels:
        valid, *others = (self._file_validity(window, file) for file in self._hole_markers)
        for other in others:
            valid &= other
        parts = []
        planes: dict[Band, np.ndarray] = {}
        with np.errstate(over="ignore", invalid="ignore"):
            for (file, _), run in groupby(self.bands, lambda band: (band.file, band.dtype)):
                bands = list(run)
                raw = window.read(file, [band.number for band in bands])
                self._clear_nodata(valid, raw, bands)
                planes.update(zip(bands, raw, strict=True))
                parts.append(raw if self.scaled is False else _scaled(raw, bands))
            dtype = np.result_type(*parts)
            if dtype.itemsize > 2:
                dtype = np.dtype(np.float32)
            values = parts[0].astype(dtype, copy=False) if len(parts) == 1 else np.concatenate(parts, dtype=dtype)
        causes = self.apply_masks(window, valid, self.undeclared_fill(planes))
        if not valid.all():
            np.copyto(values, 0, where=~valid)
        return Pixels(values, valid, causes)

    def undeclared_fill(self, planes: Mapping[Band, Any]) -> Any:
        """(rows, cols) the pixels whose raw values show them to be fill, or None. A product declares its own."""
        return find_fill(planes, self._sensor_groups) if self.nodata is None and not self.products else None

    def apply_masks(self, window: Window, valid: np.ndarray, fill: np.ndarray | None = None) -> dict[str, np.ndarray]:
        """Clear fill and what the masks drop from (rows, cols) validity, in place. Returns the pixels of each cause."""
        dropped = [(mask.cause, ~mask.kept(window, self.grid)) for mask in self.masks]
        if fill is not None:
            dropped.insert(0, (CAUSE, fill))
        causes: dict[str, np.ndarray] = {}
        # What is outside the user's region is not counted as cloud or as fill.
        for cause, where in sorted(dropped, key=lambda pair: bool(pair[0])):
            if cause:
                causes[cause] = causes.get(cause, False) | (valid & where)
            valid &= ~where
        return causes

    @property
    def pixel_bytes(self) -> int:
        """The memory that a pixel takes in `assemble` and `finish`, beyond its bands."""
        return 0

    def finish(self, pixels: Pixels) -> Pixels:
        """The last step of reading, on the device that computes: `assemble`'s result as tensors, in and out."""
        return pixels

    def _colours(self, file: RasterFile) -> list[Band]:
        """The three channels of a picture that has a nodata value; for any other file, none."""
        colours = [band for band in self._hole_markers[file] if band.is_colour]
        return colours if len(colours) == 3 else []

    def _file_validity(self, window: Window, file: RasterFile) -> np.ndarray:
        """(rows, cols) where a file has data, by the marks that hold for all of its bands."""
        valid = window.covered(file)
        if colours := self._colours(file):
            # In a picture, one channel at the nodata value is just a saturated colour.
            channels = window.read(file, [band.number for band in colours])
            for value in self._nodata_of(colours[0]):
                valid &= _differs(channels, value).any(0)
        for band in self._hole_markers[file]:
            if band.is_alpha:
                valid &= window.read(file, [band.number])[0] > 0
        return valid

    def _clear_nodata(self, valid: np.ndarray, raw: np.ndarray, bands: list[Band]) -> None:
        """Mark as not valid the pixels at which any of some bands of one file has no data."""
        colours = self._colours(bands[0].file)
        for band, plane in zip(bands, raw, strict=True):
            if band in colours:
                continue
            for value in self._nodata_of(band):
                valid &= _differs(plane, value)
        # This also catches NaN, and fill values near the float32 limit that a file fails to declare.
        may_be_huge = raw.dtype.kind == "f" or raw.dtype.itemsize == 8
        if may_be_huge and not -MAX_VALUE <= raw.min() <= raw.max() <= MAX_VALUE:
            for plane in raw:
                valid &= np.abs(plane) <= MAX_VALUE


def _differs(values: np.ndarray, nodata: Any) -> np.ndarray:
    """Against a float, every integer would be converted first."""
    is_whole = values.dtype.kind != "f" and float(nodata).is_integer()
    return values != (int(nodata) if is_whole else nodata)


def _scaled(raw: np.ndarray, bands: list[Band]) -> np.ndarray:
    if not any(band.is_scaled for band in bands):
        return raw
    values = np.empty(raw.shape, np.float32)
    for band, plane, scaled in zip(bands, raw, values, strict=True):
        scaled[:] = plane * band.scale + band.offset
    return values
