"""Opening a scene from files, arrays or datasets."""

import logging
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from numbers import Real

import numpy as np
from rasterio.transform import Affine

from torchrs.core.errors import TorchrsError, check_number, check_positive, refuse_unused
from torchrs.core.limits import MAX_VALUE
from torchrs.raster.compass import Compass
from torchrs.raster.datasets import Raster, open_raster, own_files
from torchrs.raster.files import AlignedFile, RasterFile
from torchrs.raster.grid import Grid, finest_grid
from torchrs.raster.objects import Data, as_raster, is_tensor
from torchrs.raster.scenes.bands import Band, file_labels, list_bands
from torchrs.raster.scenes.collar import find_collar
from torchrs.raster.scenes.mask import band_mask, open_masks
from torchrs.raster.scenes.mosaic import Mosaic, join_neighbours
from torchrs.raster.scenes.options import Bounds, SceneOptions
from torchrs.raster.scenes.products.downloads import each_product
from torchrs.raster.scenes.products.levels import warn_of_mixed_levels
from torchrs.raster.scenes.products.sensors import recognised, with_sentinel2_roles
from torchrs.raster.scenes.products.stacking import stack_product
from torchrs.raster.scenes.scene import Scene

log = logging.getLogger("torchrs")
_MOST_ENLARGEMENT = 100

# A `Scene`, or any raster that `as_raster` takes, or a list of rasters whose bands are stacked.
Image = Data


def open_scene(source: Image, options: SceneOptions | None = None) -> Scene:
    options = options or SceneOptions()
    if isinstance(source, Scene):
        fixed = ("keep_clouds", "nodata", "offset", "resolution", "mosaic", "series", "composite")
        refuse_unused("with a scene that is already open", **{name: options.given()[name] for name in fixed})
        if isinstance(source, Mosaic) and not options.masks:
            refuse_unused("with a mosaic that is already open", mask_band=options.mask_band)
        scene = refined(source, options)
    else:
        sources = list(source) if isinstance(source, list | tuple) else [source]
        if not sources:
            raise TorchrsError("A scene needs at least one image file.")
        scene = _open(sources, options)
        warn_of_mixed_levels(scene.products)
        if not scene.products:
            refuse_unused("without a product, which alone has a cloud mask", keep_clouds=options.keep_clouds)
    if options.any_names:
        scene = replace(scene, any_names=True)
    if options.bounds is not None:
        scene = replace(scene, grid=_cut(scene.grid, options.bounds))
    if options.masks:
        files = [file for mask in options.masks for file in own_files(mask)]
        scene = replace(scene, masks=(*scene.masks, *open_masks(scene.grid, options)), files=(*scene.files, *files))
    if options.masks or options.mask_band is not None:
        log.info(
            f"Pixels marked in the mask are {'dropped' if options.invert_mask else 'kept, and all others dropped'}."
        )
    else:
        marks = {"mask_values": options.mask_values, "mask_bits": options.mask_bits, "invert_mask": options.invert_mask}
        refuse_unused("without a mask", **marks)
    return scene


def _open(sources: list[Data], options: SceneOptions) -> Scene:
    if options.mosaic:
        refuse_unused("with `mosaic`, whose images are neighbours", series=options.series, composite=options.composite)
        images = [list(source) if isinstance(source, list | tuple) else [source] for source in each_product(sources)]
        return join_neighbours([_open_neighbour(image, options) for image in images])
    if options.series or options.composite is not None:
        from torchrs.raster.scenes.series.opening import open_dates

        return open_dates(each_product(sources), options)
    return open_image(sources, options)


def _open_neighbour(sources: list[Data], options: SceneOptions) -> Scene:
    if not sources or not isinstance(sources[0], str | os.PathLike):
        return open_image(sources, options)
    with naming_image(os.fspath(sources[0])):
        return open_image(sources, options)


@contextmanager
def naming_image(name: str) -> Iterator[None]:
    """Make an error say which of several images it is about."""
    try:
        yield
    except TorchrsError as error:
        if name in str(error):
            raise
        raise TorchrsError(f"In {name}: {error}") from error


def open_image(sources: list[Data], options: SceneOptions) -> Scene:
    """One image, from a product or from rasters whose bands are stacked: a whole scene, or one part or date of it.

    It follows the options for an image's own bands. The bounds and the masks from other files are the caller's.
    """
    scene = _stack(sources, options)
    if options.nodata is not None:
        if not isinstance(options.nodata, Real):
            raise TorchrsError(f"nodata must be a number, not {options.nodata!r}.")
        scene = replace(scene, nodata=float(options.nodata))
    elif not (scene.products or scene.gives_tensors):
        collar = find_collar(replace(scene, scaled=False))
        scene = scene if collar is None else replace(scene, masks=(*scene.masks, collar))
    scene = refined(scene, options)
    if options.offset is not None:
        scene = _with_offset(scene, options.offset)
    if options.resolution is not None:
        if not isinstance(scene.given, str | os.PathLike | None):
            raise TorchrsError("`resolution` is for files. Resample an array or a dataset before handing it over.")
        scene = replace(scene, grid=_at_resolution(scene.grid, options.resolution))
    return scene


def _with_offset(scene: Scene, offset: float) -> Scene:
    check_number("offset", offset, -MAX_VALUE, MAX_VALUE)
    stack = [band._replace(offset=offset) for band in scene.stack]
    if scene.scaled is False:
        stack = [band._replace(scale=1.0) for band in stack]
    return replace(scene, stack=tuple(stack), scaled=True)


def _at_resolution(grid: Grid, metres: float) -> Grid:
    """The grid with the same corner and directions, and square pixels of so many metres."""
    check_positive("resolution", metres)
    if grid.crs is None or not (grid.crs.is_projected or grid.crs.is_geographic):
        raise TorchrsError("The image has no CRS to tell the size of its pixels, so `resolution` cannot be used.")
    if grid.crs.is_projected:
        _, unit = grid.crs.linear_units_factor
        width, height = unit * np.linalg.norm(np.reshape(grid.transform, (3, 3))[:2, :2], axis=0)
    else:
        compass = Compass(grid)
        width = (compass.pixel_size or math.nan) / math.sqrt(compass.aspect)
        height = width * compass.aspect
    across, down = float(metres / width), float(metres / height)
    if math.isclose(across, 1) and math.isclose(down, 1):
        return grid
    if not min(across, down) >= 1 / _MOST_ENLARGEMENT:
        raise TorchrsError(
            f"A resolution of {metres:g} m is far finer than the image's {width:.3g} m. Give it in metres."
        )
    rows, cols = math.ceil(grid.rows / down - 1e-6), math.ceil(grid.cols / across - 1e-6)
    return Grid(max(rows, 1), max(cols, 1), grid.transform * Affine.scale(across, down), grid.crs)


def refined(scene: Scene, options: SceneOptions) -> Scene:
    """The scene with the options that choose its bands and say how their values are read."""
    if options.scale is not None:
        scene = replace(scene, scaled=options.scale)
    if options.mask_band is not None and not options.masks:
        band = scene.stack[scene.find_band(options.mask_band) - 1]
        others = tuple(number for number in scene.chosen if number != options.mask_band)
        if not others:
            raise TorchrsError(f"Band {options.mask_band} is the scene's only one, so it cannot be its mask.")
        scene = replace(
            scene, masks=(*scene.masks, band_mask(band.file, band.number, band.nodata, options)), chosen=others
        )
    if options.listed_bands:
        scene = scene.select(options.listed_bands)
    return scene


def _cut(grid: Grid, bounds: Bounds) -> Grid:
    if np.shape(bounds) != (4,):
        raise TorchrsError(f"bounds must be four numbers: left, bottom, right and top; not {bounds!r}.")
    for number in bounds:
        check_number("Each of bounds", number, -math.inf)
    tile = grid.cover(bounds)
    in_pixels = Grid(grid.rows, grid.cols).cover(bounds)
    if tile.is_empty and grid.placement and not in_pixels.is_empty and all(number % 1 == 0 for number in bounds):
        log.warning("The bounds miss the scene on the ground, so they are taken to be its columns and rows.")
        tile = in_pixels
    if tile.is_empty:
        raise TorchrsError(f"The bounds {tuple(bounds)} miss the scene ({grid.describe()}).")
    return grid.part(tile)


def _stack(sources: list[Data], options: SceneOptions) -> Scene:
    if product := stack_product(sources, options, _stack):
        return product
    kind = Scene
    rasters: list[Raster]
    if len(sources) == 1 and is_tensor(sources[0]) and sources[0].device.type != "cpu":
        from torchrs.raster.scenes.tensors import TensorScene, stand_in

        kind = TensorScene
        rasters = [stand_in(sources[0])]
    else:
        rasters = [as_raster(one) for one in sources]

    stack: list[Band] = []
    files: list[str] = []
    labels = file_labels([raster if isinstance(raster, str) else "" for raster in rasters])
    for raster, label in zip(rasters, labels, strict=True):
        with open_raster(raster) as dataset:
            stack += map(recognised, list_bands(dataset, raster, label))
            files += [*own_files(raster), *dataset.files]
    stack = with_sentinel2_roles(stack)
    described = list(dict.fromkeys(band.file for band in stack))
    grid = finest_grid([file.grid for file in described])
    _point_out_neighbours(described, grid)
    for file in described:
        if AlignedFile(file, grid).is_resampled:
            log.info(f"{file} is resampled to the scene's grid; pixels that it lacks are nodata.")

    scene = kind(grid, tuple(stack), (), tuple(dict.fromkeys(files)), given=sources[0] if len(sources) == 1 else None)
    usual = [number for number, band in enumerate(stack, 1) if not band.is_alpha and not band.is_bad]
    bad = [str(number) for number, band in enumerate(stack, 1) if band.is_bad]
    if bad and not options.listed_bands:
        log.info(f"Left out, as the header's bad-band list says: band {', '.join(bad)}. --bidx can choose any band.")
    return replace(scene.select(usual), selected=False)


def _point_out_neighbours(files: list[RasterFile], grid: Grid) -> None:
    """Bands of one scene cover the same ground. Files that cover little of it were probably meant as a mosaic."""
    remedy = "Several images are stacked as the bands of one scene. If they are neighbours, add --mosaic."
    for file in files:
        if file.grid == grid or not (grid.is_located and file.grid.is_located):
            continue
        try:
            grid.check_overlap(file.grid, str(file))
        except TorchrsError as error:
            raise TorchrsError(f"{error} {remedy}") from error
        share = grid.cover(file.grid.bounds, file.grid.crs).pixels / grid.extent.pixels
        if 0 < share < 0.5:
            log.warning(f"{file} covers only {share:.0%} of the scene, and the rest is nodata. {remedy}")
