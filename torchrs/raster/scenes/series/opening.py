"""Opening the images of several dates as a series or a composite."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime

import numpy as np

from torchrs.core.errors import TorchrsError
from torchrs.core.limits import MAX_FEATURES
from torchrs.raster.grid import Grid, finest_grid
from torchrs.raster.objects import Data
from torchrs.raster.scenes.opening import naming_image, open_image, refined
from torchrs.raster.scenes.options import SceneOptions
from torchrs.raster.scenes.scene import Scene
from torchrs.raster.scenes.series.cubes import Slice, along_time, slices_by_description, time_dimension, undated
from torchrs.raster.scenes.series.dates import in_utc
from torchrs.raster.scenes.series.grouping import Group, group_sources
from torchrs.raster.scenes.series.matching import matched
from torchrs.raster.scenes.series.scene import Acquisition, Composite, Series
from torchrs.raster.scenes.series.seasons import own_days
from torchrs.raster.scenes.units import warn_of_raw_numbers

log = logging.getLogger("torchrs")


def open_dates(sources: list[Data], options: SceneOptions) -> Scene:
    """The series or the composite that the options ask for."""
    if options.series and options.composite is not None:
        raise TorchrsError(
            "Give either --series, which keeps the dates, or --composite, which makes one image of them."
        )
    if options.composite not in (None, "median"):
        raise TorchrsError(f'The only composite is "median", not {options.composite!r}.')

    is_cube = len(sources) == 1 and not isinstance(sources[0], list | tuple)
    if is_cube:
        acquisitions = _from_bands(sources[0], options)
    else:
        acquisitions = [_from_group(group, options) for group in group_sources(sources)]
    _check_dates(acquisitions, options.series)
    acquisitions.sort(key=lambda one: one.time or datetime.max)
    acquisitions, chosen = matched(acquisitions, options.any_names)
    images = [one.image for one in acquisitions]
    warn_of_raw_numbers(images, [one.name for one in acquisitions])
    # Among equally fine grids, the largest leaves out least.
    grids = sorted((image.grid for image in images), key=lambda grid: -grid.extent.pixels)
    grid = finest_grid(grids)
    _warn_of_other_ground(acquisitions, grid)
    kind = Series if options.series else Composite
    scene = kind(
        grid,
        images[0].stack,
        chosen,
        tuple(dict.fromkeys(file for image in images for file in image.files)),
        selected=images[0].selected,
        scaled=images[0].scaled,
        products=tuple(product for image in images for product in image.products),
        given=sources[0] if is_cube else None,
        acquisitions=tuple(acquisitions),
    )
    times = [one.time for one in acquisitions if one.time]
    period = f", from {times[0]:%Y-%m-%d} to {times[-1]:%Y-%m-%d}" if len(times) == len(images) else ""
    log.info(f"The {kind.__name__.lower()} has {len(images)} images of {len(chosen)} band(s){period}.")
    if isinstance(scene, Series):
        return scene.laid_out(own_days(scene.dates, MAX_FEATURES // len(chosen)), scene.dates[0].year)
    return scene


def _from_group(group: Group, options: SceneOptions) -> Acquisition:
    with naming_image(group.name):
        image = open_image(group.sources, replace(options, bands=None)).on_host()
        image = replace(image, stack=tuple(map(undated, image.stack)))
        image = refined(image, SceneOptions(bands=options.bands))
    own = image.products[0].time if image.products else None
    return Acquisition(image, in_utc(own) if own else group.time, group.name)


def _from_bands(source: Data, options: SceneOptions) -> list[Acquisition]:
    whole = replace(options, bands=None, mask_band=None)
    if dimension := time_dimension(source):
        raster, times = along_time(source, dimension)
        cube = open_image([raster], whole)
        name = str(raster)
        width = len(cube.stack) // len(times)
        slices = [Slice(time, list(cube.stack[at * width : (at + 1) * width])) for at, time in enumerate(times)]
    else:
        if np.ma.isMaskedArray(source):
            # As a raster, its mask would make a hole in every date.
            source = np.ma.filled(source.astype(np.float32), np.nan)
        cube = open_image([source], whole).on_host()
        name = cube.products[0].name if cube.products else str(cube.bands[0].file)
        slices = slices_by_description(cube, name)

    within = replace(options, scale=None)
    acquisitions = []
    for time, bands in slices:
        # GDAL calls any three 8-bit bands a picture, whose channels would share their holes.
        stack = tuple(band._replace(tag="undefined") for band in bands)
        image = replace(cube, stack=stack, chosen=tuple(range(1, len(stack) + 1)))
        with naming_image(f"each date of {name}"):
            acquisitions.append(Acquisition(refined(image, within), time, f"band {bands[0].number} of {name}"))
    return acquisitions


def _check_dates(acquisitions: Sequence[Acquisition], is_series: bool) -> None:
    if len(acquisitions) < 2:
        raise TorchrsError(f"Only one image was found ({acquisitions[0].name}). Give the images of several dates.")
    if not is_series:
        return
    if missing := [one.name for one in acquisitions if one.time is None]:
        others = f" and {len(missing) - 1} more" if len(missing) > 1 else ""
        raise TorchrsError(
            f"A series needs the date of every image, and there is none, or more than one, for {missing[0]}{others}."
            " Put one date, year first as in 2020-05-17, in each file's name, its ACQUISITION_DATE tag or its band"
            " descriptions. --composite median needs no dates."
        )
    days = {one.time.date() for one in acquisitions if one.time}
    if len(days) == 1:
        raise TorchrsError(
            f"Every image is dated {days.pop()}, which may be when the files were written. A series needs several"
            " days: put them in the files' names, as in 2020-05-17."
        )


def _warn_of_other_ground(acquisitions: Sequence[Acquisition], grid: Grid) -> None:
    """Point out images that lie mostly beyond the scene's grid, as those of a neighbouring tile do."""
    outside = []
    for one in acquisitions:
        own = one.image.grid
        if own == grid or not (own.is_located and grid.is_located):
            continue
        if own.cover(grid.bounds, grid.crs).pixels < own.extent.pixels / 2:
            outside.append(one.name)
    if outside:
        others = f" and {len(outside) - 1} more" if len(outside) > 1 else ""
        log.warning(
            f"Most of {outside[0]}{others} lies outside the scene ({grid.describe()}), and is left out. For several"
            " tiles, give the dates of each tile in a run of its own."
        )
