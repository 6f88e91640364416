"""Writing points for someone to label."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from rasterio.crs import CRS

from torchrs.core.errors import TorchrsError
from torchrs.core.files import PathLike, replacing
from torchrs.raster.ogr import GEOPACKAGE, write_layer
from torchrs.raster.projection import project

_FORMATS: dict[str, Mapping[str, Any]] = {".gpkg": GEOPACKAGE, ".geojson": {"driver": "GeoJSON"}}


def check_points_name(path: PathLike | None) -> None:
    if path is not None and Path(path).suffix.lower() not in (*_FORMATS, ".csv"):
        raise TorchrsError(f"Points are written as .gpkg, .geojson or .csv, so {path} needs one of those endings.")


def write_points(path: PathLike, points: np.ndarray, crs: CRS | None, overwrite: bool) -> None:
    """Write (points, 2) of x and y, numbered from 1, with an empty text field `class`."""
    check_points_name(path)
    ending = Path(path).suffix.lower()
    numbers = np.arange(1, len(points) + 1)
    if ending == ".geojson" and crs is not None:
        points, crs = _for_geojson(points, crs, path)
    with replacing(path, overwrite) as partial:
        if ending == ".csv":
            lines = (f"{number},{x!r},{y!r},\n" for number, (x, y) in zip(numbers, points.tolist(), strict=True))
            partial.write_text("point,x,y,class\n" + "".join(lines))
            return
        fields = {"point": numbers, "class": np.full(len(points), None, object)}
        wkb = shapely.to_wkb(shapely.points(points))
        write_layer(partial, wkb, fields, crs, layer=partial.stem, geometry_type="Point", **_FORMATS[ending])


def _for_geojson(points: np.ndarray, crs: CRS, path: PathLike) -> tuple[np.ndarray, CRS]:
    """GeoJSON names a CRS only by its EPSG code. Without one, its readers expect longitude and latitude."""
    if code := crs.to_epsg(confidence_threshold=100):
        return points, CRS.from_epsg(code)
    wgs84 = CRS.from_epsg(4326)
    degrees = project(points, crs, wgs84)
    if np.isnan(degrees).any():
        raise TorchrsError(
            f"{path} cannot hold these points: the map's CRS has no EPSG code, and they have no longitude and latitude"
            " on Earth. Write a .gpkg file instead."
        )
    return degrees, wgs84
