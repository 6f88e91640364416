"""Maps in memory, as the kind of object that the scene was."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self
from uuid import uuid4

import numpy as np

from torchrs.raster.datasets import open_raster
from torchrs.raster.grid import Grid, Tile
from torchrs.raster.legend import Legend
from torchrs.raster.maps import CodeRaster
from torchrs.raster.objects import is_dataset, is_tensor, is_xarray
from torchrs.raster.outputs.base import Layers, Output
from torchrs.raster.outputs.geotiff import map_type, map_type_like, store_legend
from torchrs.raster.scenes.scene import Scene


class MapArray(Output):
    """The codes of a map, or of a part of one, as (rows, cols): a tensor beside `like` if that is one."""

    def __init__(self, layer: str, extent: Tile, legend: Legend, like: Any = None) -> None:
        self.layers = (layer,)
        self.takes_tensors = is_tensor(like)
        self._extent = extent
        self._dtype, _ = map_type(legend.codes)
        self._like = like

    def __repr__(self) -> str:
        return repr(self.layers)

    @contextmanager
    def open(self, tile_size: int) -> Iterator[Self]:
        if self.takes_tensors:
            import torch

            self.codes = self._like.new_empty(self._extent.shape, dtype=getattr(torch, tensor_type(self._dtype)))
        else:
            self.codes = np.empty(self._extent.shape, self._dtype)
        yield self

    def write(self, tile: Tile, layers: Layers) -> int:
        values = layers[self.layers[0]][0]
        if self.takes_tensors and not is_tensor(values):
            values = self.codes.new_tensor(values)
        self.codes[tile.within(self._extent)] = values
        return 0


def tensor_type(dtype: str) -> str:
    """The dtype in which a map's codes travel as tensors. PyTorch can do little with its wider unsigned types."""
    return "int32" if dtype == "uint16" else dtype


def as_given(scene: Scene, codes: Any, legend: Legend) -> Any:
    """A scene's (rows, cols) map, as the kind of object that the scene was given as. For files that is an array."""
    _, nodata = map_type(legend.codes)
    if is_xarray(scene.given):
        from torchrs.raster.xarrays import to_xarray

        return to_xarray(scene.given, scene.grid, codes, legend, nodata)
    if is_dataset(scene.given):
        return _as_dataset(codes, scene.grid, legend, nodata)
    if np.ma.isMaskedArray(scene.given):
        return np.ma.masked_equal(codes, nodata, copy=False)
    return codes


def with_codes(given: Any, raster: CodeRaster, codes: np.ndarray, has_code: np.ndarray) -> Any:
    """A map with other (rows, cols) codes, as the kind of object that it was. For a file or a dataset, an array."""
    if is_tensor(given):
        changed = given.new_tensor(codes).reshape(given.shape)
        return changed.where(given.new_tensor(has_code).bool().reshape(given.shape), given)
    if isinstance(given, np.ndarray):
        result = given.copy()
        np.copyto(np.ma.getdata(result), codes, "unsafe", has_code)
        return result
    legend = raster.legend.only({*raster.legend.codes, *np.unique(codes[has_code]).tolist()})
    dtype, nodata = map_type_like(raster, legend.codes)
    values = codes.astype(dtype)
    values[~has_code] = nodata
    if is_xarray(given):
        from torchrs.raster.xarrays import to_xarray

        return to_xarray(given, raster.grid, values, legend, nodata)
    return values


def _as_dataset(codes: np.ndarray, grid: Grid, legend: Legend, nodata: int) -> Any:
    profile = {"driver": "MEM", "height": grid.rows, "width": grid.cols, "count": 1, "dtype": codes.dtype}
    profile |= {"nodata": nodata, "transform": grid.transform, "crs": grid.crs, **grid.unrectified}
    dataset = open_raster(f"/vsimem/{uuid4().hex}", "w+", **profile)
    dataset.write(codes, 1)
    store_legend(dataset, legend)
    return dataset
