"""Reading rasters of class codes: maps, and label rasters."""

import logging
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np
import rasterio.shutil
from rasterio.enums import ColorInterp

from torchrs.core.errors import TorchrsError
from torchrs.raster.arrays import ArrayRaster
from torchrs.raster.background import undeclared_nodata
from torchrs.raster.blocks import Need, Window
from torchrs.raster.datasets import Dataset, Raster, explained, ignoring, open_raster
from torchrs.raster.files import RasterFile
from torchrs.raster.grid import Grid
from torchrs.raster.legend import MAX_CODE, Legend
from torchrs.raster.preview import preview

log = logging.getLogger("torchrs")
_SURVEY_SIDE = 1024


class Codes(NamedTuple):
    """Each is (rows, cols)."""

    codes: np.ndarray  # integers
    has_code: np.ndarray


class CodeRaster:
    """A raster of class codes as a `Source`, optionally seen on another grid.

    Attributes:
        nodata: the value that means no class, if any. It is 0 unless the file declares another; but see `open_map`.
        declares_nodata: whether the file does.
    """

    def __init__(self, raster: Raster, grid: Grid | None = None) -> None:
        with open_raster(raster) as dataset:
            if dataset.count != 1:
                raise TorchrsError(f"{raster} has {dataset.count} bands, but a raster of class codes has one.")
            self.file = RasterFile.of(raster, dataset)
            self.tags = dataset.tags()
            self.legend = Legend.from_tags(self.tags)
            self.declares_nodata = dataset.nodatavals[0] is not None
            self.nodata: float | None = dataset.nodatavals[0] or 0
        self.grid = grid or self.file.grid

    def __str__(self) -> str:
        return str(self.file)

    @property
    def needs(self) -> list[Need]:
        return [(self.file, 1)]

    def preview(self, side: int) -> Codes:
        """The codes at the pixels that a preview of the scene shows.

        Overviews hold those of other pixels, and other programs often build them by averaging, which invents codes.
        """
        return preview(self, side, overviews=False)

    def described(self) -> Legend:
        """Its legend; or for another program's map, the names in its categories and the colours in its palette."""
        if self.legend.codes or isinstance(self.file.raster, ArrayRaster):
            return self.legend
        with open_raster(self.file.raster) as dataset:
            names = _category_names(dataset)
            palette = dataset.colormap(1) if dataset.colorinterp[0] == ColorInterp.palette else {}
        colours = {code: f"#{bytes(rgba[:3]).hex()}" for code, rgba in palette.items()}
        return Legend.of(dict.fromkeys(colours, "") | names, colours)

    def assemble(self, window: Window) -> Codes:
        values = window.read(self.file, [1])[0]
        has_code = window.covered(self.file)
        if values.dtype.kind == "f":
            has_code &= np.isfinite(values)
        if self.nodata is not None and values.dtype.kind == "f":
            # A nodata value near the limit of float32 is often written with too few digits.
            has_code &= ~np.isclose(values, self.nodata, rtol=1e-6, atol=0)
        elif self.nodata is not None and float(self.nodata).is_integer():
            has_code &= values != int(self.nodata)
        if values.dtype.itemsize <= 2:
            return Codes(values, has_code)
        numbers = np.where(has_code, values, 0).astype(np.float64)
        wrong = (numbers != numbers.round()) | (np.abs(numbers) > MAX_CODE)
        if wrong.any():
            raise TorchrsError(
                f"{self} holds {numbers[wrong][0]:.10g}, which is not a class code. Codes are whole numbers, up to"
                f" {MAX_CODE:,}: resample labels by nearest neighbour, and declare the file's nodata value."
            )
        return Codes(numbers.astype(np.int64), has_code)

    def has_class_zero(self) -> bool:
        """Whether a reduced view of it shows 0 as a class."""
        if self.nodata == 0:
            return False
        codes, has_code = self.preview(_SURVEY_SIDE)
        return bool((has_code & (codes == 0)).any())

    def empty_error(self) -> TorchrsError:
        return TorchrsError(f"{self} has no classified pixel.")

    def point_out_nodata(self) -> None:
        """For a map, say so if a value that it does not declare is taken as nodata."""
        if not self.declares_nodata and self.nodata is not None:
            log.info(
                f"{self.nodata} is taken as nodata in {self}, which declares none. If it is a class, declare"
                " another nodata value."
            )


def _category_names(dataset: Dataset) -> dict[int, str]:
    """rasterio cannot read them, but GDAL writes them into a VRT."""
    with rasterio.MemoryFile(ext=".vrt") as view, explained(f"read {dataset.name}"), ignoring():
        rasterio.shutil.copy(dataset, view.name, driver="VRT")
        with rasterio.open(view.name) as copy:
            root = ElementTree.fromstring(copy.tags(ns="xml:VRT")["xml:VRT"])
    return {code: category.text for code, category in enumerate(root.iter("Category")) if category.text}


def open_map(raster: Raster) -> CodeRaster:
    """A map. Unlike labels, one that declares no nodata has none, unless that is plainly wrong."""
    opened = CodeRaster(raster)
    if opened.declares_nodata:
        return opened
    opened.nodata = None
    if 0 not in opened.legend.codes and not opened.file.has_mask:
        is_array = isinstance(raster, ArrayRaster) and raster.crs is None
        opened.nodata = undeclared_nodata(*opened.preview(_SURVEY_SIDE), is_array)
    return opened
