"""Masks that confine a scene to a region, or cut clouds out of it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np

from torchrs.core.errors import TorchrsError, check_number, refuse_unused
from torchrs.raster.blocks import Need, Window
from torchrs.raster.datasets import open_raster
from torchrs.raster.files import RasterFile
from torchrs.raster.grid import Grid
from torchrs.raster.objects import Data, as_raster, holds_shapes
from torchrs.raster.scenes.options import SceneOptions

if TYPE_CHECKING:
    import shapely


@dataclass(frozen=True)
class RasterMask:
    """It marks the pixels where a band has one of some values or bits; by default, where it is neither 0 nor nodata."""

    file: RasterFile
    band: int
    nodata: float | None
    invert: bool  # whether the marked pixels are dropped, rather than the only ones kept
    values: tuple[int, ...] = ()
    bits: tuple[int, ...] = ()
    cause: str = ""  # if the pixels that it drops are to be counted, what they are

    @property
    def needs(self) -> list[Need]:
        return [(self.file, self.band)]

    def kept(self, window: Window, grid: Grid) -> np.ndarray:
        """(rows, cols) which pixels stay in the scene."""
        values = window.read(self.file, [self.band])[0]
        if self.values or self.bits:
            marked = np.zeros(values.shape, bool)
            for first, last in _runs(self.values):
                if first == last:
                    marked |= values == first
                else:
                    marked |= (values >= first) & (values <= last)
            if self.bits:
                flags = np.array(sum(1 << bit for bit in set(self.bits)), np.uint64)
                marked |= (values & flags.astype(values.dtype)) != 0
        else:
            marked = np.nan_to_num(values) != 0
            if self.nodata is not None:
                marked &= values != self.nodata
        marked &= window.covered(self.file)
        return marked != self.invert

    def fingerprint(self) -> str:
        return repr((str(self.file), self.band, self.invert, self.values, self.bits))

    def relative_to(self, folder: str) -> Self:
        return replace(self, file=self.file.relative_to(folder))


@dataclass(frozen=True)
class PolygonMask:
    """It marks the pixels inside polygons."""

    shapes: tuple["shapely.Geometry", ...]  # in the pixels of the whole grid
    invert: bool
    needs = ()
    cause = ""

    @cached_property
    def _tree(self) -> "shapely.STRtree":
        import shapely

        return shapely.STRtree(self.shapes)

    def kept(self, window: Window, grid: Grid) -> np.ndarray:
        from torchrs.raster.drawing import draw_near

        marked = draw_near(self._tree, grid.in_whole(window.tile)) >= 0
        return marked != self.invert

    def fingerprint(self) -> str:
        return repr(([shape.wkb for shape in self.shapes], self.invert))

    def relative_to(self, folder: str) -> Self:
        return self


Mask = RasterMask | PolygonMask


def _runs(values: tuple[int, ...]) -> list[tuple[int, int]]:
    """The first and the last of each run of consecutive values."""
    ordered = np.unique(values)
    runs = np.split(ordered, np.flatnonzero(np.diff(ordered) > 1) + 1)
    return [(int(run[0]), int(run[-1])) for run in runs if len(run)]


def open_masks(grid: Grid, options: SceneOptions) -> list[Mask]:
    """The masks that the option `mask` names. The band, the values and the bits apply to those that are rasters."""
    masks: list[Mask] = []
    for source in options.masks:
        if holds_shapes(source):
            from torchrs.raster.placing import Shapes
            from torchrs.raster.shapes import read_features

            features = read_features(source, None, grid)
            placed = Shapes(features, np.ones(len(features.geometries), bool), grid.whole)
            masks.append(PolygonMask(tuple(placed.shapes), options.invert_mask))
        else:
            masks.append(_open_raster_mask(source, options))
    if not any(isinstance(mask, RasterMask) for mask in masks):
        marks = {"mask_band": options.mask_band, "mask_values": options.mask_values, "mask_bits": options.mask_bits}
        refuse_unused("with a mask of polygons, which has no bands", **marks)
    return masks


def _open_raster_mask(source: Data, options: SceneOptions) -> RasterMask:
    raster = as_raster(source, "the array of the mask")
    with open_raster(raster) as dataset:
        if options.mask_band is None and dataset.count > 1:
            raise TorchrsError(f"The mask {raster} has {dataset.count} bands. Choose one with --mask-band.")
        band = 1 if options.mask_band is None else options.mask_band
        check_number("The mask's band", band, 1, dataset.count, whole=True)
        return band_mask(RasterFile.of(raster, dataset), band, dataset.nodatavals[band - 1], options)


def band_mask(file: RasterFile, band: int, nodata: float | None, options: SceneOptions) -> RasterMask:
    """A band of a file as a mask, with the values or bits that the options give."""
    dtype = np.dtype(file.dtypes[band - 1])
    values = _listed(options.mask_values)
    bits = _listed(options.mask_bits)
    for value in values:
        check_number("Each of mask_values", value, -(2**63), whole=True)
    if bits and dtype.kind == "f":
        raise TorchrsError(
            f"The mask {file} holds {dtype}, which has no bits. Use --mask-values, or the original file."
        )
    for bit in bits:
        check_number(f"Each bit of a mask of {dtype}", bit, 0, 8 * dtype.itemsize - 1, whole=True)
    return RasterMask(file, band, nodata, options.invert_mask, values, bits)


def _listed(numbers: Sequence[int] | None) -> tuple[int, ...]:
    return () if numbers is None else tuple(np.ravel(numbers).tolist())
