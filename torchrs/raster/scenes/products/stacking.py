"""Making a scene of a product, and of any rasters that are stacked with it."""

import logging
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import PurePath
from typing import TypeVar

import rasterio

from torchrs.core.errors import TorchrsError, check_positive
from torchrs.raster.datasets import open_raster
from torchrs.raster.files import AlignedFile
from torchrs.raster.grid import Grid
from torchrs.raster.objects import Data
from torchrs.raster.scenes.bands import Band, list_bands, positions_of
from torchrs.raster.scenes.mask import RasterMask
from torchrs.raster.scenes.options import SceneOptions
from torchrs.raster.scenes.products.contents import BandFile, Contents, is_usual
from torchrs.raster.scenes.products.finding import read_product
from torchrs.raster.scenes.products.masks import outline_masks, quality_masks
from torchrs.raster.scenes.scene import Scene

log = logging.getLogger("torchrs")

T = TypeVar("T")


def stack_product(
    sources: list[Data], options: SceneOptions, stack_rasters: Callable[[list[Data], SceneOptions], Scene]
) -> Scene | None:
    """The scene, on its product's grid; None if no source is a product. `stack_rasters` opens the other sources."""
    found: dict[int, Contents] = {}
    for position, source in enumerate(sources):
        if contents := read_product(source):
            found[position] = contents
        if len(found) > 1:
            first, second = (sources[position] for position in found)
            raise TorchrsError(
                f"{first} and {second} are both products. Add --mosaic if they are neighbours, or --series or"
                " --composite median if they are dates."
            )
    if not found:
        return None
    [(place, contents)] = found.items()
    scene = _open(contents, options)

    stack: list[Band] = []
    chosen: list[int] = []
    files: list[str] = []
    for position, source in enumerate(sources):
        part = scene if position == place else _beside(stack_rasters([source], options), scene.grid)
        chosen += [len(stack) + number for number in part.chosen]
        stack += part.stack
        files += part.files
    return replace(scene, stack=tuple(stack), chosen=tuple(chosen), files=tuple(dict.fromkeys(files)))


def _beside(scene: Scene, grid: Grid) -> Scene:
    """A further raster, whose bands are named after its file as in any stack."""
    file = scene.stack[0].file
    if AlignedFile(file, grid).is_resampled:
        log.info(f"{file} is resampled to the product's grid; pixels that it lacks are nodata.")
    if not isinstance(file.raster, str):
        return scene
    label = PurePath(file.raster).stem
    names = [f"{label} {band.name or band.number}" for band in scene.stack] if len(scene.stack) > 1 else [label]
    return replace(scene, stack=tuple(band._replace(name=name) for band, name in zip(scene.stack, names, strict=True)))


def _open(contents: Contents, options: SceneOptions) -> Scene:
    name = contents.product.name
    if not contents.bands:
        lacking = f" It lacks {', '.join(contents.lacks)}." if contents.lacks else ""
        raise TorchrsError(f"{name} has none of its band files.{lacking} Download them beside its metadata.")
    if contents.lacks:
        log.warning(f"{name} lacks {', '.join(contents.lacks)}. It is read with the files that it has.")
    if options.resolution is not None:
        check_positive("resolution", options.resolution)

    copies: defaultdict[str, list[BandFile]] = defaultdict(list)
    for copy in contents.bands:
        copies[copy.name].append(copy)
    used = [_nearest(own, [copy.metres for copy in own], options.resolution) for own in copies.values()]
    opened = {path: _stored_bands(path) for path in dict.fromkeys(copy.path for copy in used)}
    stack = [band for copy in used for band in _described(copy, opened[copy.path])]

    numbers = range(1, len(stack) + 1)
    usual = [number for number, band in zip(numbers, stack, strict=True) if is_usual(band.role) and not band.is_alpha]
    chosen = usual or list(numbers)
    grids = [stack[number - 1].file.grid for number in (*chosen, *_asked_for(stack, options))]
    grid = _nearest(grids, [_pixel_size(grid) for grid in grids], options.resolution)
    masks = _masks(contents, grid, options)
    rasters = [copy.path for copy in contents.bands] + [copy.path for copy in contents.quality]
    files = [*contents.files, *(path for path in rasters if not path.startswith("/vsi"))]
    return Scene(grid, tuple(stack), tuple(chosen), tuple(files), tuple(masks), products=(contents.product,))


def _asked_for(stack: list[Band], options: SceneOptions) -> list[int]:
    """The numbers of the bands that the user named, of which a panchromatic one makes the grid finer."""
    names = [band for band in options.listed_bands if isinstance(band, str)]
    return [position + 1 for name in names for position in positions_of(stack, name)]


def _pixel_size(grid: Grid) -> float:
    return math.sqrt(abs(grid.transform.determinant))


def _nearest(choices: Sequence[T], sizes: Sequence[float], resolution: float | None) -> T:
    """The first choice with the coarsest pixels that are at least as fine as `resolution`; or else the finest."""
    fine_enough = [size for size in sizes if resolution is not None and size <= resolution * (1 + 1e-6)]
    return choices[sizes.index(max(fine_enough) if fine_enough else min(sizes))]


def _stored_bands(path: str) -> list[Band]:
    # GDAL would leave a file of its own beside a gzipped tar.
    with rasterio.Env(CPL_VSIL_GZIP_WRITE_PROPERTIES=False), open_raster(path) as dataset:
        # Under a band's name there could be a VRT, which leads to any other file.
        if not dataset.driver.startswith(("GTiff", "JP2")):
            raise TorchrsError(f"{path} is a {dataset.driver} file. A product's rasters are GeoTIFF or JPEG 2000.")
        return list_bands(dataset, path, "")


def _described(copy: BandFile, stored: list[Band]) -> list[Band]:
    """A file's band, or all of them, with what the product says of it."""
    if copy.number is not None and copy.number > len(stored):
        raise TorchrsError(f"{copy.name} should be band {copy.number} of {copy.path}, which has only {len(stored)}.")
    bands = stored if copy.number is None else [stored[copy.number - 1]]
    described = []
    for band in bands:
        if len(bands) == 1:
            band = band._replace(name=copy.name, role=copy.role, is_alpha=False)
        else:
            band = band._replace(name=f"{copy.name} {band.name or band.number}")
        if not (copy.is_assumed and band.is_scaled):
            band = band._replace(scale=copy.scale, offset=copy.offset)
        if copy.nodata is not None and not (copy.is_assumed and band.nodata is not None):
            band = band._replace(nodata=copy.nodata)
        described.append(band)
    return described


def _masks(contents: Contents, grid: Grid, options: SceneOptions) -> list[RasterMask]:
    if contents.quality:
        sizes = [copy.metres for copy in contents.quality]
        quality = _nearest(contents.quality, sizes, options.resolution or _pixel_size(grid))
        return quality_masks(_stored_bands(quality.path)[0].file, quality.kind, options.keep_clouds)
    if options.keep_clouds:
        return []
    if contents.cloud_outlines is None:
        log.warning(f"{contents.product.name} has no cloud mask, so clouds are mapped like the ground. See --mask.")
        return []
    return outline_masks(contents.cloud_outlines, grid)
