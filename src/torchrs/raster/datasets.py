"""Opening rasters, with GDAL's failures turned into clear errors."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from uuid import uuid4

import rasterio
from rasterio._err import CPLE_BaseError
from rasterio.errors import NotGeoreferencedWarning, RasterioError

from torchrs.core.errors import TorchrsError
from torchrs.core.files import PathLike
from torchrs.raster.cubes import read_cube, split_cube_path

Dataset = Any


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


def open_raster(path: PathLike, mode: str = "r", **profile: Any) -> Dataset:
    """Open a dataset. Plain pictures are welcome, so a lack of georeferencing is no cause for a warning."""
    with (
        explained(f"{'read' if mode == 'r' else 'write'} {path}"),
        warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning),
    ):
        if mode != "r" or not (source := split_cube_path(path)):
            return rasterio.open(path, mode, **profile)
        cube = read_cube(*source)
        shape = dict(zip(("count", "height", "width"), cube.shape, strict=True))
        # Opening for writing removes whatever has the name, so the name must not be a file's.
        dataset = rasterio.open(f"/vsimem/{uuid4().hex}/{Path(source[0]).name}", "w+", "MEM", dtype=cube.dtype, **shape)
        dataset.write(cube)
        return dataset


def is_raster(path: PathLike) -> bool:
    """Whether a file of labels or a mask is a raster, rather than vectors or a table."""
    if split_cube_path(path) or Path(path).suffix.lower() in (".csv", ".tsv", ".txt"):
        return bool(split_cube_path(path))
    try:
        open_raster(path).close()
    except TorchrsError:
        # The error of the reader that fits the name is the one that helps.
        return Path(path).suffix.lower() in (".tif", ".tiff", ".gtif", ".png", ".img", ".vrt", ".jp2")
    return True


def own_files(path: PathLike) -> list[str]:
    """A path and the companions that its name implies, none of which an output may replace."""
    file = Path((split_cube_path(path) or [path])[0])
    endings = (".shx", ".dbf", ".prj", ".cpg") if file.suffix.lower() == ".shp" else ()
    return [str(file), *(str(file.with_suffix(ending)) for ending in endings)]


def block_cache(size: int) -> Any:
    """A context that limits GDAL's block cache, which would otherwise take 5% of the machine's memory."""
    return rasterio.Env(GDAL_CACHEMAX=size)
