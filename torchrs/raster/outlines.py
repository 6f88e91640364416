"""The outlines of buildings in a grid's pixels: read from the footprints that torchrs wrote, or traced from a mask."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import shapely

from torchrs.core.errors import TorchrsError
from torchrs.core.files import PathLike
from torchrs.raster.drawing import polygons_of
from torchrs.raster.grid import Grid, Tile
from torchrs.raster.placing import Shapes
from torchrs.raster.shapes import read_features, read_tags


class Outlines(NamedTuple):
    polygons: np.ndarray  # shapely's
    fields: Mapping[str, np.ndarray] = {}  # each has a value for every polygon
    tags: Mapping[str, str] = {}


def read_outlines(path: PathLike, grid: Grid) -> Outlines:
    """The footprints that touch a grid."""
    features = read_features(path, None, grid)
    if not {"area_m2", "confidence"} <= features.attributes.keys():
        raise TorchrsError(
            f"{path} does not hold footprints from `torchrs buildings`, which have the fields area_m2 and confidence."
            " For a map of classes, give its raster."
        )
    tags = read_tags(path)
    if not len(features.geometries):
        return Outlines(features.geometries, features.attributes, tags)
    placed = Shapes(features, np.ones(len(features.geometries), bool), grid)
    return Outlines(placed.shapes, {name: values[placed.owners] for name, values in features.attributes.items()}, tags)


def trace_outlines(mask: np.ndarray, grid: Grid) -> Outlines:
    """Around the patches of a (rows, cols) mask that covers a grid, at its own or a reduced size."""
    traced, _ = polygons_of(mask.view(np.uint8), Tile(0, 0, *mask.shape))
    scale = np.divide(grid.extent.shape, mask.shape)[::-1]
    return Outlines(shapely.transform(traced, lambda points: points * scale))
