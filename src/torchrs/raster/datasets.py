"""Opening rasters, with GDAL's failures turned into clear errors."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import rasterio
from rasterio.errors import NotGeoreferencedWarning, RasterioError

from torchrs.core.errors import TorchrsError
from torchrs.core.files import PathLike

Dataset = Any


@contextmanager
def explained(action: str) -> Iterator[None]:
    """Report a GDAL error as "Cannot <action>", with its first cause."""
    try:
        yield
    except RasterioError as error:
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
        return rasterio.open(path, mode, **profile)


def block_cache(size: int) -> Any:
    """A context that limits GDAL's block cache, which would otherwise take 5% of the machine's memory."""
    return rasterio.Env(GDAL_CACHEMAX=size)
