"""Building footprints, with no labels or with some."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from torchrs.api.keywords import documented
from torchrs.api.reporting import Reporting
from torchrs.api.running import announce_device, limits
from torchrs.core.device import Device
from torchrs.core.errors import TorchrsError, check_choice, check_number, refuse_unused
from torchrs.core.files import PathLike, replacing
from torchrs.core.seeds import check_seed
from torchrs.mapping.buildings.bands import in_band_order
from torchrs.mapping.buildings.outlining import Outliner
from torchrs.mapping.buildings.outputs import Footprints, OutlinedMask
from torchrs.mapping.buildings.result import BuildingsResult
from torchrs.mapping.buildings.tiles import LEGEND, NODATA, TileBuildings, as_layers
from torchrs.mapping.buildings.training import Learnt, find_collar, learn, usual_side
from torchrs.mapping.provenance import Provenance
from torchrs.pu import BuildingExtractor
from torchrs.pu.buildings.outlines import OUTLINES
from torchrs.raster.compass import Compass
from torchrs.raster.datasets import own_files
from torchrs.raster.grid import Grid
from torchrs.raster.objects import Data
from torchrs.raster.outputs.arrays import MapArray, as_given
from torchrs.raster.outputs.base import Output
from torchrs.raster.outputs.geopackage import is_geopackage
from torchrs.raster.outputs.geotiff import GeoTiff, GeoTiffOptions, check_geotiff_names, is_geotiff_name
from torchrs.raster.scenes.opening import Image, open_scene
from torchrs.raster.scenes.options import Bounds, SceneOptions
from torchrs.tiles.engine import Run, process

if TYPE_CHECKING:
    from torchrs.mapping.buildings.known import KnownFootprints

_PARAMETERS = ("segmenter", "learner", "thresholds", "min_area", "weights")


@documented(
    output="polygons (.gpkg) or a mask (.tif). Without it the mask is returned, as the scene's kind of object.",
    labels="some known footprints to learn from, such as an old map: polygons in any CRS, or a mask.",
    outline='"square", "simple" or "pixels": the shape of the footprints, in the polygons and in the mask.',
    sun_azimuth="degrees clockwise from north, or from image-up without georeferencing. By default it is estimated.",
    pixel_size="in metres. By default from the georeferencing.",
    params="for `BuildingExtractor`: segmenter, learner, thresholds, min_area and weights.",
    raster="a GeoTIFF to write the mask to, beside polygons.",
    confidence="a GeoTIFF for each pixel's score.",
    stages="a PNG to draw each stage in; for a large scene, on one of the windows that it was learnt from.",
)
def extract_buildings(
    scene: Image,
    output: PathLike | None = None,
    *,
    labels: Data = None,
    layer: str | None = None,
    outline: str = "square",
    sun_azimuth: float | None = None,
    pixel_size: float | None = None,
    params: Mapping[str, Any] | None = None,
    raster: PathLike | None = None,
    confidence: PathLike | None = None,
    stages: PathLike | None = None,
    report: PathLike | None = None,
    rgb: Sequence[int] | None = None,
    command: Sequence[str] = (),
    bands: Sequence[int | str] | None = None,
    bounds: Bounds | None = None,
    mask: Data = None,
    mask_band: int | None = None,
    mask_values: Sequence[int] | None = None,
    mask_bits: Sequence[int] | None = None,
    invert_mask: bool = False,
    keep_clouds: bool = False,
    nodata: float | None = None,
    scale: bool | None = None,
    offset: float | None = None,
    resolution: float | None = None,
    mosaic: bool = False,
    series: bool = False,
    composite: str | None = None,
    creation_options: Mapping[str, Any] | None = None,
    cog: bool = False,
    overwrite: bool = False,
    tile_size: int | None = None,
    resume: bool = False,
    scheduler: Any = None,
    device: Device = "auto",
    seed: int = 0,
    threads: int | None = None,
    memory: int | str | None = None,
) -> Any:
    """Find a scene's buildings. Returns a `BuildingsResult`, or without `output` the mask."""
    reading = SceneOptions(
        bands=bands, bounds=bounds, mask=mask, mask_band=mask_band, mask_values=mask_values, mask_bits=mask_bits,
        invert_mask=invert_mask, keep_clouds=keep_clouds, nodata=nodata, scale=scale, offset=offset,
        resolution=resolution, mosaic=mosaic, series=series, composite=composite,
    )  # fmt: skip
    geotiff = GeoTiffOptions(creation_options or {}, cog, overwrite)
    run = Run(device, tile_size, resume, scheduler)
    reporting = Reporting(report, rgb, command, output, overwrite)
    _check_names(output, raster, confidence, stages)
    check_choice("outline", outline, OUTLINES)
    if labels is None:
        refuse_unused("without labels", layer=layer)
    polygons = None
    mask_file = raster
    if output is not None and is_geopackage(output):
        polygons = output
    elif output is not None:
        mask_file = output
    if mask_file is None and confidence is None:
        refuse_unused("without a raster to write", creation_options=creation_options, cog=cog)
        if polygons is None:
            refuse_unused("without a file to write", resume=resume, overwrite=overwrite and stages is None)

    with limits(threads, memory):
        opened = in_band_order(open_scene(scene, reading))
        grid = opened.grid
        compass = Compass(grid)
        extractor = _build(compass, sun_azimuth, pixel_size, params or {}, run.devices(opened)[0], seed)
        inputs = [*opened.files, *own_files(labels)]
        with reporting.claim(opened, [output, raster, confidence, stages], inputs):
            known = None if labels is None else _open_known(labels, layer, grid)
            announce_device(run.describe(opened))
            mask_file = mask_file or reporting.scratch("mask.tif")
            confidence = confidence or reporting.scratch("confidence.tif")
            stages = stages or reporting.scratch("stages.png")

            geotiff = reporting.tagged(geotiff, Provenance.of_buildings(opened))
            on_host = opened.on_host()
            collar = find_collar(on_host)
            learnt = learn(on_host, collar, known, extractor, stages is not None, seed)

            label_offset = extractor.reduction.to_given(extractor.known_offset_ or (0, 0))
            are_new = None if known is None else partial(known.are_new, offset=label_offset)
            outliner = Outliner(grid, outline, extractor.min_area, pixel_size)
            footprints = Footprints(polygons, grid, outliner, overwrite, geotiff.tags, are_new)
            in_memory = MapArray("mask", grid.extent, LEGEND, opened.given)
            rasters: list[Output] = [in_memory] if output is None else []
            if mask_file is not None:
                rasters.append(GeoTiff(mask_file, "mask", grid, ["building"], LEGEND, geotiff))
            masks = [OutlinedMask(one, outliner, NODATA) for one in rasters]
            outputs: list[Output] = [footprints, *masks]
            if confidence is not None:
                outputs.append(GeoTiff(confidence, "confidence", grid, ["confidence"], None, geotiff))
            whole = None if learnt.whole is None else as_layers(learnt.whole, learnt.example.valid)
            task = TileBuildings(extractor, grid, collar, known, usual_side(extractor), whole)
            if tile_size is not None:
                run = replace(run, tile_size=task.tile_size(tile_size))
            totals = process(opened, task, outputs, run, "Finding buildings", task.block_side)
            if stages is not None:
                own_outliner = Outliner(grid.part(learnt.example.place), outline, extractor.min_area, pixel_size)
                _draw_stages(stages, learnt, extractor, own_outliner, overwrite)
            if output is None:
                return as_given(opened, in_memory.codes, LEGEND)

            written = footprints if polygons else masks[-1]
            result = BuildingsResult(
                path=os.fspath(output),
                buildings=footprints.count,
                area_m2=written.area,
                share=written.pixels / totals.valid_pixels,
                bands=opened.chosen[: extractor.bands_used_],
                pixel_size=float(extractor.pixel_size),
                sun_azimuth=compass.to_ground(extractor.sun_azimuth_) if sun_azimuth is None else sun_azimuth % 360,
                sun_estimated=sun_azimuth is None,
                refused=extractor.refused_,
                warning=extractor.warning_,
                thresholds=extractor.thresholds_,
                outline=outline,
            )
            if known is not None:
                moved = _on_ground(label_offset, grid, compass, pixel_size)
                result = replace(result, known=len(known.outlines), new=footprints.new, label_offset=moved)
            reporting.write(mask_file, opened, result=result, confidence=confidence, stages=stages)
            return result


def _open_known(labels: Data, layer: str | None, grid: Grid) -> "KnownFootprints":
    # It loads the vector drivers, which a mask does without.
    from torchrs.mapping.buildings.known import KnownFootprints

    return KnownFootprints(labels, layer, grid)


def _on_ground(
    offset: tuple[float, float], grid: Grid, compass: Compass, pixel_size: float | None
) -> tuple[float, float]:
    """The metres east and north in so many rows and columns, at the centre of a grid."""
    down, right = offset
    (frame,) = compass.frames(np.array([[grid.cols / 2, grid.rows / 2]]), pixel_size)
    east, north = (np.array([right, down]) @ frame).round(2).tolist()
    # Adding zero turns -0.0 into 0.0.
    return east + 0.0, north + 0.0


def _draw_stages(
    path: PathLike, learnt: Learnt, extractor: BuildingExtractor, outliner: Outliner, overwrite: bool
) -> None:
    from torchrs.report.stages import draw_stages

    place, values, valid, known = learnt.example
    found = learnt.whole or extractor.extract(values, valid, stages=True, known=known)
    layers = as_layers(found, valid)
    extent = place._replace(row=0, col=0)
    outliner.add(extent, layers["mask"][0], layers["confidence"][0])
    with replacing(path, overwrite) as unfinished:
        draw_stages(unfinished, values, valid, found._replace(labels=outliner.draw(extent, nodata=0)))


def _check_names(
    output: PathLike | None, raster: PathLike | None, confidence: PathLike | None, stages: PathLike | None
) -> None:
    if output is not None and not is_geopackage(output):
        if not is_geotiff_name(output):
            raise TorchrsError(f"{output} should end in .gpkg for polygons, or in .tif for a mask.")
        if raster is not None:
            raise TorchrsError(f"{output} is already a mask. Leave out `raster`, or write polygons to a .gpkg.")
    check_geotiff_names(raster, confidence)
    if stages is not None and Path(stages).suffix.lower() != ".png":
        raise TorchrsError(f"The stages are drawn as a PNG, so {stages} should end in .png.")


def _build(
    compass: Compass,
    azimuth: float | None,
    pixel_size: float | None,
    params: Mapping[str, Any],
    device: Device,
    seed: int,
) -> BuildingExtractor:
    check_seed(seed)
    for name in params:
        check_choice("A parameter's name", name, _PARAMETERS)
    metres = compass.pixel_size if pixel_size is None else pixel_size
    if metres is None:
        raise TorchrsError("The image has no CRS to tell the size of its pixels. Give it in metres with --pixel-size.")
    if azimuth is not None:
        check_number("sun_azimuth", azimuth, -360, 360)
        azimuth = compass.to_image(azimuth)
    return BuildingExtractor(
        metres, azimuth, **params, aspect=compass.aspect, find_collar=False, random_state=seed, device=str(device)
    )
