"""Recognising a scene again, after its files have been copied, moved or renamed."""

import hashlib
import os
from collections.abc import Iterable
from typing import Any

from torchrs.core.privacy import file_name
from torchrs.raster.arrays import ArrayRaster
from torchrs.raster.datasets import Raster
from torchrs.raster.objects import as_raster
from torchrs.raster.scenes.mask import Mask, RasterMask
from torchrs.raster.scenes.scene import Scene

# A file is read at so many places, and an array at about so many rows and columns.
_PROBES = 32
_PROBE_BYTES = 2048


def scene_identity(scene: Scene) -> str:
    """A checksum of the scene's grid, bands and masks, and of a sample of its bytes. No file is decoded for it."""
    on_disk = {os.path.abspath(path): _of_file(path) for path in scene.files if os.path.isfile(path)}
    files = dict.fromkeys([band.file for band in scene.bands] + [file for file, _ in scene.needs])
    contents = {file: on_disk.get(os.path.abspath(str(file))) or _of_other(file.raster, on_disk) for file in files}
    if scene.gives_tensors:
        # Its file only stands in for the tensor, of which no more than the sample leaves the device.
        contents[scene.bands[0].file] = _of_other(as_raster(_thinned(scene.given)))
    is_scaled = scene.scaled is not False
    bands = [(contents[band.file], band.number, is_scaled and (band.scale, band.offset)) for band in scene.bands]
    reading = scene.grid.bounds, scene.grid.extent, scene.nodata, list(map(_of_mask, scene.masks))
    parts = sorted(on_disk.values()), sorted(contents.values()), bands, reading
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def _of_file(path: str) -> str:
    size = os.path.getsize(path)
    digest = hashlib.sha256(str(size).encode())
    with open(path, "rb") as file:
        for start in range(0, size, max(size // _PROBES, _PROBE_BYTES)):
            file.seek(start)
            digest.update(file.read(_PROBE_BYTES))
    return digest.hexdigest()


def _of_other(raster: Raster, on_disk: Iterable[str] = ()) -> str:
    """An array, a remote file, or a part of a file on disk."""
    if isinstance(raster, ArrayRaster):
        return ArrayRaster(_thinned(raster.values)).fingerprint()
    name = str(raster)
    is_inside_file = any(os.path.basename(path) in name for path in on_disk)
    return file_name(name) if is_inside_file else name


def _thinned(values: Any) -> Any:
    rows, cols = values.shape[-2:]
    return values[..., :: max(rows // _PROBES, 1), :: max(cols // _PROBES, 1)]


def _of_mask(mask: Mask) -> str:
    if isinstance(mask, RasterMask):
        return repr((mask.band, mask.invert, mask.values, mask.bits))
    return mask.fingerprint()
