"""Opening rasters, with GDAL's failures turned into clear errors."""

import os
import re
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np
import rasterio
import rasterio.shutil
import rasterio.vrt
from rasterio._err import CPLE_BaseError
from rasterio.enums import ColorInterp
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.windows import Window

from torchrs.core.errors import TorchrsError
from torchrs.core.files import PathLike
from torchrs.raster.arrays import ArrayRaster
from torchrs.raster.cubes import read_cube, split_cube_path
from torchrs.raster.tables import is_table_name

Dataset = Any

# The files that lie beside a .shp file.
SHAPEFILE_PARTS = (".shx", ".dbf", ".prj", ".cpg")
# GDAL names a data set inside a file by the driver, the path and the data set, as in NETCDF:"a.nc":Band1.
_DRIVER_PREFIX = re.compile(r"\w{2,}:(?!//)")
_NAME_PART = re.compile(r'(?<=:")[^"]+(?=")|(?<=:)[^:"]+')


class BorrowedDataset:
    """A dataset that the user opened, and that only they may close."""

    def __init__(self, dataset: Dataset) -> None:
        self.dataset = dataset

    def __str__(self) -> str:
        return self.dataset.name

    def __enter__(self) -> Dataset:
        return self.dataset

    def __exit__(self, *_: object) -> None:
        """It stays open."""

    def __reduce__(self) -> Any:
        raise TorchrsError(f"The open dataset {self} cannot be sent to other processes. Give the path of a file.")


Raster = PathLike | ArrayRaster | BorrowedDataset

# Python's warning filters belong to the whole process, so only one thread may have them changed at a time.
_FILTERING = threading.RLock()


@contextmanager
def ignoring(category: type[Warning] = NotGeoreferencedWarning) -> Iterator[None]:
    """Silence a warning. Plain pictures are welcome, so a lack of georeferencing is no cause for one."""
    with _FILTERING, warnings.catch_warnings(action="ignore", category=category):
        yield


@contextmanager
def explained(action: str) -> Iterator[None]:
    """Report a GDAL error as "Cannot <action>", with its first cause."""
    try:
        yield
    except (RasterioError, CPLE_BaseError) as error:
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        raise TorchrsError(f"Cannot {action}: {cause}") from error


def open_raster(raster: Raster, mode: str = "r", **profile: Any) -> Dataset:
    """Open a dataset, for a `with` block."""
    if isinstance(raster, ArrayRaster | BorrowedDataset):
        return raster
    cube = split_cube_path(raster)
    if cube and mode == "r":
        return ArrayRaster(read_cube(cube.file, cube.variable), os.fspath(raster))
    action = "read" if mode == "r" else "write"
    with explained(f"{action} {raster}"), ignoring():
        dataset = rasterio.open(raster, mode, **profile)
        if _is_truncated(dataset):
            dataset.close()
            raise TorchrsError(f"{dataset.name} is truncated: it is shorter than its header says.")
        return dataset


def keep_open(dataset: Dataset, stack: ExitStack) -> Dataset:
    """Keep a dataset open until a stack closes, in any thread. A `with` block would tie it to this one."""
    if isinstance(dataset, BorrowedDataset):
        return dataset.dataset
    if not isinstance(dataset, ArrayRaster):
        stack.callback(dataset.close)
    return dataset


def _is_truncated(dataset: Dataset) -> bool:
    """GDAL pads a truncated ENVI file with zeros."""
    if dataset.driver != "ENVI" or not os.path.isfile(dataset.name):
        return False
    header = dataset.tags(ns="ENVI")
    if not header or header.get("file_compression", "0") != "0":
        return False
    size = dataset.count * dataset.height * dataset.width * np.dtype(dataset.dtypes[0]).itemsize
    return os.path.getsize(dataset.name) < size + int(header.get("header_offset", 0))


def in_gdal(array: ArrayRaster) -> Dataset:
    """A copy of an array as a real dataset, which GDAL can warp."""
    whole = Window(0, 0, array.width, array.height)
    shape = {"count": array.count, "height": array.height, "width": array.width, "dtype": array.dtypes[0]}
    # Opening for writing removes whatever has the name, so the name must not be a file's.
    dataset = open_raster(
        f"/vsimem/{uuid4().hex}", "w+", driver="MEM", transform=array.transform, crs=array.crs, **shape
    )
    dataset.write(array.read(range(1, array.count + 1), whole, out_dtype=array.dtypes[0]))
    return dataset


def without_alpha(dataset: Dataset, stack: ExitStack) -> Dataset:
    """A view in which no band is flagged as alpha, so that resampling treats them all as data."""
    view = stack.enter_context(rasterio.MemoryFile(ext=".vrt"))
    rasterio.shutil.copy(dataset, view.name, driver="VRT")
    with open_raster(view.name, "r+") as editable:
        editable.colorinterp = [ColorInterp.undefined] * dataset.count
    return keep_open(open_raster(view.name), stack)


def is_raster(path: PathLike) -> bool:
    """Whether a file of labels or a mask is a raster, rather than vectors or a table."""
    ending = Path(path).suffix.lower()
    if split_cube_path(path):
        return True
    if is_table_name(path):
        return False
    # Where no reader opens it, the error of the one that fits the name is the one that helps.
    return opens_as_raster(path) or ending in (".tif", ".tiff", ".gtif", ".png", ".img", ".vrt", ".jp2")


def opens_as_raster(path: PathLike) -> bool:
    try:
        with open_raster(path):
            return True
    except TorchrsError:
        return False


def path_within(name: str) -> re.Match[str] | None:
    """Where GDAL's name for a data set inside a file holds the path of that file; None for any other name."""
    if os.path.exists(name) or not _DRIVER_PREFIX.match(name):
        return None
    return next((part for part in _NAME_PART.finditer(name) if os.path.exists(part[0])), None)


def own_files(source: object, depth: int = 8) -> list[str]:
    """A path, the companions that its name implies and a VRT's sources, none of which an output may replace.

    An array has none, unless xarray remembers the file that it was opened from.
    """
    if isinstance(source, BorrowedDataset):
        return own_files(source.dataset)
    if isinstance(source, rasterio.vrt.WarpedVRT):
        return own_files(source.src_dataset)
    if isinstance(source, rasterio.io.DatasetReaderBase):
        return list(source.files)
    if not isinstance(source, str | os.PathLike):
        encoding = getattr(source, "encoding", None)
        origin = encoding.get("source") if isinstance(encoding, dict) else None
        return own_files(origin, depth) if origin and os.path.isfile(origin) else []
    if part := path_within(os.fspath(source)):
        return [part[0]]
    cube = split_cube_path(source)
    file = Path(cube.file if cube else source)
    if file.suffix.lower() == ".vrt" and depth:
        with open_raster(source) as dataset:
            parts = dataset.files[1:]
        files = [str(source)]
        for part in parts:
            files += own_files(part, depth - 1)
        return files
    endings = SHAPEFILE_PARTS if file.suffix.lower() == ".shp" else ()
    # `Path` would spoil the two slashes of a URL.
    itself = os.fspath(source) if "://" in str(source) else str(file)
    return [itself, *(str(file.with_suffix(ending)) for ending in endings)]
