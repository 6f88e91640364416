"""Building footprints from an image file, with no labels."""

import logging
import math
import os
from collections.abc import Generator, Mapping
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from torchrs.core.arrays import to_numpy
from torchrs.core.device import Device
from torchrs.core.errors import TorchrsError, check_choice, check_number
from torchrs.core.files import PathLike, check_outputs, replacing
from torchrs.core.memory import host_budget
from torchrs.pu import BuildingExtractor, Buildings
from torchrs.pu.images import reduction
from torchrs.raster.footprints import Compass, Tracer, footprint_writer, is_geopackage
from torchrs.raster.grid import Tile
from torchrs.raster.legend import Legend
from torchrs.raster.pipeline import choose_tile_size, process_tiles
from torchrs.raster.scene import Scene, Source, open_scene
from torchrs.raster.writer import check_geotiff_names, map_type, raster_writer

log = logging.getLogger("torchrs")

_LEGEND = Legend((0, 1), ("other", "building"), ("#e8e4da", "#d1392f"))
_PARAMETERS = ("segmenter", "learner", "thresholds", "min_area", "weights")
_BAND_NAMES = ("red", "green", "blue", "nir")
# The side of a tile in working pixels. A larger scene is learnt from a few windows of half that side.
_TILE, _TRAINING_WINDOWS = 1024, 8
_HALO_METRES = 50
# Limits in the file's own pixels, which bound the memory for very fine imagery.
_LARGEST_TILE, _LARGEST_HALO = 2048, 768


@dataclass(frozen=True)
class BuildingsResult:
    """What `extract_buildings` wrote."""

    path: str
    buildings: int
    area_m2: float
    share: float  # of the valid pixels
    pixel_size: float
    sun_azimuth: float  # clockwise from north, or from image-up without georeferencing
    sun_estimated: bool
    refused: bool  # whether the evidence was too weak to mark anything
    warning: str | None

    def summary(self) -> dict[str, Any]:
        return asdict(self)


def extract_buildings(
    scene: Source,
    output: PathLike,
    *,
    sun_azimuth: float | None = None,
    pixel_size: float | None = None,
    params: Mapping[str, Any] | None = None,
    confidence: PathLike | None = None,
    stages: PathLike | None = None,
    tile_size: int | None = None,
    creation_options: Mapping[str, Any] | None = None,
    cog: bool = False,
    overwrite: bool = False,
    device: Device = "auto",
    seed: int = 0,
) -> BuildingsResult:
    """Write a scene's buildings as polygons (.gpkg) or as a mask (.tif).

    Args:
        sun_azimuth: degrees clockwise from north, or from image-up without georeferencing. By default estimated.
        pixel_size: in metres. By default from the georeferencing.
        params: for `BuildingExtractor`: segmenter, learner, thresholds, min_area and weights.
        confidence: a GeoTIFF to write each pixel's confidence to.
        stages: a PNG to draw each stage in; for a large scene, on one of the windows that it was learnt from.
    """
    scene = _in_band_order(open_scene(scene))
    _check_names(output, confidence, stages)
    check_outputs([output, confidence, stages], overwrite, scene.files)
    grid, compass = scene.grid, Compass(scene.grid)
    extractor = _build(compass, sun_azimuth, pixel_size, params or {}, device, seed)
    size = _tile_side(extractor) if tile_size is None else choose_tile_size(1, tile_size)

    with ExitStack() as stack:
        picture = None if stages is None else stack.enter_context(replacing(stages, overwrite))
        whole = _learn(scene, extractor, picture, seed)
        azimuth = compass.to_ground(extractor.sun_azimuth_) if sun_azimuth is None else sun_azimuth % 360
        as_polygons, writers = is_geopackage(output), []
        if as_polygons:
            write_polygons = stack.enter_context(footprint_writer(output, grid, overwrite))
        for path, name, legend in (
            (None if as_polygons else output, "building", _LEGEND),
            (confidence, "confidence", None),
        ):
            if path is not None:
                writers.append(
                    stack.enter_context(raster_writer(path, grid, [name], legend, overwrite, creation_options, cog))
                )
        halo = min(round(_HALO_METRES / extractor.pixel_size), _LARGEST_HALO) + extractor.grid_step
        tracer, totals = Tracer(grid), np.zeros(4)

        def compute(tile: Tile, values: np.ndarray, valid: np.ndarray) -> list[np.ndarray]:
            window = _aligned(grid.clip(tile.grown(halo)), extractor.grid_step)
            if whole is not None and tile[2:] == (grid.rows, grid.cols):
                result = whole
            else:
                part = window.within(tile.grown(halo))
                result = extractor.extract(values[:, *part], valid[part])
            mask, sure = (to_numpy(image)[tile.within(window)] for image in (result.mask, result.confidence))
            known = valid[tile.within(tile.grown(halo))]
            areas = grid.pixel_areas(tile) if pixel_size is None else None
            footprints = tracer.add(
                tile, mask, sure, np.full(tile.rows, extractor.pixel_size**2) if areas is None else areas
            )
            totals[:] += len(footprints), sum(one.area for one in footprints), mask.sum(), known.sum()
            if as_polygons:
                write_polygons(footprints)
            rasters = [] if as_polygons else [np.where(known, mask, map_type(_LEGEND.codes)[1])[None]]
            return rasters + ([] if confidence is None else [np.where(known, sure, np.nan)[None]])

        process_tiles(scene, size, halo, compute, writers, "Finding buildings")
    count, area, marked, pixels = totals.tolist()
    settings = float(extractor.pixel_size), azimuth, sun_azimuth is None, extractor.refused_, extractor.warning_
    return BuildingsResult(os.fspath(output), int(count), area, marked / pixels, *settings)


def _check_names(output: PathLike, confidence: PathLike | None, stages: PathLike | None) -> None:
    if not is_geopackage(output):
        try:
            check_geotiff_names(output)
        except TorchrsError:
            raise TorchrsError(f"{output} should end in .gpkg for polygons, or in .tif for a mask.") from None
    check_geotiff_names(confidence)
    if stages is not None and Path(stages).suffix.lower() != ".png":
        raise TorchrsError(f"The stages are drawn as a PNG, so {stages} should end in .png.")


def _in_band_order(scene: Scene) -> Scene:
    """Red, green, blue and any near-infrared: as the user chose, else by their names, else as they come."""
    numbers = {band.name.lower(): number for band, number in zip(scene.bands, scene.chosen, strict=True)}
    if not scene.selected and numbers.keys() >= set(_BAND_NAMES[:3]):
        scene = scene.select([numbers[name] for name in _BAND_NAMES if name in numbers])
    if len(scene.bands) not in (3, 4):
        raise TorchrsError(
            f"Finding buildings takes red, green, blue and optionally near-infrared, but {len(scene.bands)} band(s)"
            " are in use. Pick them in that order with --bidx, such as --bidx 3,2,1,4."
        )
    return scene


def _build(
    compass: Compass,
    azimuth: float | None,
    pixel_size: float | None,
    params: Mapping[str, Any],
    device: Device,
    seed: int,
) -> BuildingExtractor:
    check_number("seed", seed, 0, 2**32 - 1, whole=True)
    for name in params:
        check_choice("A parameter's name", name, _PARAMETERS)
    if (metres := compass.pixel_size if pixel_size is None else pixel_size) is None:
        raise TorchrsError("The image has no CRS to tell the size of its pixels. Give it in metres with --pixel-size.")
    if azimuth is not None:
        check_number("sun_azimuth", azimuth, -360, 360)
        azimuth = compass.to_image(azimuth)
    return BuildingExtractor(metres, azimuth, **params, random_state=seed, device=device)


def _tile_side(extractor: BuildingExtractor) -> int:
    """In the file's pixels. It shrinks with the memory limit."""
    usual = min(_TILE * reduction(extractor.pixel_size), _LARGEST_TILE)
    return min(usual, math.isqrt(host_budget(usual**2)))


def _aligned(window: Tile, step: int) -> Tile:
    """A window with its corner moved inwards to a multiple of `step`."""
    down, right = -window.row % step, -window.col % step
    return Tile(window.row + down, window.col + right, window.rows - down, window.cols - right)


def _training_windows(scene: Scene, side: int, seed: int) -> Generator[tuple[np.ndarray, np.ndarray], None, None]:
    """The values and validity of every window that holds data, in random order."""
    grid, tiles = scene.grid, scene.grid.tiles(side)
    with scene.reader(side) as read:
        for at in np.random.default_rng(seed).permutation(len(tiles)):
            row, col = min(tiles[at].row, grid.rows - side), min(tiles[at].col, grid.cols - side)
            values, valid = read(grid.clip(Tile(max(row, 0), max(col, 0), side, side)))
            if valid.any():
                yield values, valid


def _learn(scene: Scene, extractor: BuildingExtractor, picture: Path | None, seed: int) -> Buildings | None:
    """Fit the extractor once for all tiles. A scene small enough to be learnt whole is mapped in passing."""
    side, grid, whole = _tile_side(extractor), scene.grid, None
    if max(grid.rows, grid.cols) <= side:
        with scene.reader() as read:
            shown = read(Tile(0, 0, grid.rows, grid.cols))
        whole = extractor.fit_extract(*shown, stages=bool(picture))
    else:
        windows = _training_windows(scene, side // 2, seed)
        batch: list[tuple[np.ndarray, np.ndarray]] = []
        # In open country the first windows may hold no buildings, so the search goes on until some do.
        while (not batch or extractor.refused_) and (following := list(islice(windows, _TRAINING_WINDOWS))):
            batch = following
            extractor.fit(*map(list, zip(*batch, strict=True)))
        windows.close()
        if not batch:
            raise TorchrsError("The scene has no valid pixels. Check its nodata value and mask.")
        if extractor.warning_:
            log.warning(extractor.warning_)
        shown = max(batch, key=lambda window: window[1].sum())
    if picture:
        from torchrs.workflow.building_stages import draw_stages

        draw_stages(picture, *shown, whole or extractor.extract(*shown, stages=True))
    return whole
