"""Writing a small vector file with pyogrio, and the names that pyogrio misreads.

pyogrio is imported on first use, so that a run which writes only rasters does not wait for it.
"""

import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from rasterio.crs import CRS

from torchrs.core.files import PathLike
from torchrs.raster.datasets import ignoring

# Older readers warn of the later versions, which add nothing that is used here.
GEOPACKAGE = {"driver": "GPKG", "dataset_options": {"VERSION": "1.2"}}


def is_misread(path: PathLike) -> bool:
    """Whether pyogrio would take a path for a URL with parts, and so use another file: "b.gpkg" for "a!b.gpkg"."""
    from pyogrio.util import vsi_path

    return vsi_path(str(path)) != str(path)


def write_layer(
    path: Path, geometries: np.ndarray, fields: Mapping[str, np.ndarray], crs: CRS | None, **options: Any
) -> None:
    """Write geometries, given as WKB, with a column for each field. `options` are those of `pyogrio.raw.write`."""
    import pyogrio

    # Given the name, pyogrio could misread it, and GDAL could miss that the disk is full.
    content = io.BytesIO()
    wkt = crs.to_wkt() if crs else None
    # Plain pictures have no CRS, and pyogrio warns of it.
    with ignoring(UserWarning):
        pyogrio.raw.write(content, geometries, list(fields.values()), list(fields), crs=wkt, **options)
    path.write_bytes(content.getvalue())
