"""Building footprints from an image file, with no labels."""

import logging
import math
import os
import re
from collections.abc import Generator, Iterable, Mapping
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from torchrs.core.arrays import to_numpy
from torchrs.core.device import Device
from torchrs.core.errors import TorchrsError, check_choice, check_number
from torchrs.core.files import PathLike, check_outputs, replacing
from torchrs.core.memory import host_budget
from torchrs.pu import BuildingExtractor, Buildings
from torchrs.pu.collar import collar_values, without_collar
from torchrs.raster.datasets import open_raster
from torchrs.raster.footprints import Compass, Tracer, footprint_writer, is_geopackage
from torchrs.raster.grid import Tile
from torchrs.raster.legend import Legend
from torchrs.raster.pipeline import choose_tile_size, process_tiles
from torchrs.raster.scene import Scene, Source, open_scene
from torchrs.raster.writer import check_geotiff_names, map_type, raster_writer

log = logging.getLogger("torchrs")

_LEGEND = Legend((0, 1), ("other", "building"), ("#e8e4da", "#d1392f"))
_PARAMETERS = ("segmenter", "learner", "thresholds", "min_area", "weights")
# What files call red, green, blue and near-infrared, once `_role` has removed numbers and punctuation.
_BAND_NAMES = ("r|red", "g|green", "b|blue", "n|nir|ir|infrared|near(ir|infrared)(nir)?|nirnarrow|narrownir")
# The side of a tile in working pixels. A larger scene is learnt from a few windows of half that side.
_TILE, _TRAINING_WINDOWS = 1024, 8
# Square metres of convincing roofs that are enough to learn from. With less, the scene is searched for more.
_ENOUGH_M2 = 5000
_HALO_METRES = 50
# Limits in the file's own pixels, which bound the memory for very fine imagery.
_LARGEST_TILE, _LARGEST_HALO = 2048, 768

# The values and the validity of a window.
_Pixels = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class BuildingsResult:
    """What `extract_buildings` wrote."""

    path: str
    buildings: int
    area_m2: float
    share: float  # of the valid pixels
    bands: tuple[int, ...]  # the numbers of red, green, blue and any near-infrared, from 1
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
        collar = _collar(scene)
        whole = _learn(scene, collar, extractor, picture, seed)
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
        finest = extractor.pixel_size / max(extractor.reduction.squeeze) ** 0.5
        halo = min(round(_HALO_METRES / finest), _LARGEST_HALO) + extractor.grid_step
        tracer, totals = Tracer(grid), np.zeros(4)

        def compute(tile: Tile, values: np.ndarray, valid: np.ndarray) -> list[np.ndarray]:
            valid = without_collar(values, valid, collar)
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
    bands = scene.chosen[: extractor.bands_used_]
    return BuildingsResult(os.fspath(output), int(count), area, marked / pixels, bands, *settings)


def _check_names(output: PathLike, confidence: PathLike | None, stages: PathLike | None) -> None:
    if not is_geopackage(output):
        try:
            check_geotiff_names(output)
        except TorchrsError:
            raise TorchrsError(f"{output} should end in .gpkg for polygons, or in .tif for a mask.") from None
    check_geotiff_names(confidence)
    if stages is not None and Path(stages).suffix.lower() != ".png":
        raise TorchrsError(f"The stages are drawn as a PNG, so {stages} should end in .png.")


def _role(name: str) -> int | None:
    """The place in `_BAND_NAMES` of a name such as "R", "B2 (blue)", "NIR1" or "Near Infrared"."""
    letters = re.sub(r"\bb\d+a?|band|nm\b|[^a-z]", "", name.lower().replace("_", " "))
    return next((at for at, names in enumerate(_BAND_NAMES) if re.fullmatch(names, letters)), None)


def _tagged_roles(scene: Scene) -> list[int | None]:
    """The role of each band by its file's colour interpretation."""
    tags = {}
    for path in {band.path for band in scene.bands}:
        with open_raster(path) as dataset:
            tags[path] = dataset.colorinterp
    return [_role(tags[band.path][band.number - 1].name) for band in scene.bands]


def _in_band_order(scene: Scene) -> Scene:
    """Red, green, blue and any near-infrared: as the user chose, else by names, else by tags, else as they come."""
    remedy = "Pick them in that order with --bidx, such as --bidx 3,2,1,4."
    needs = "Finding buildings takes red, green, blue and optionally near-infrared"
    if not scene.selected:
        named, colours = [_role(band.name) for band in scene.bands], {0, 1, 2}
        by_name = colours <= set(named)
        roles = named if by_name else _tagged_roles(scene)
        order = [roles.index(role) for role in range(4) if role in roles]
        if not colours <= set(roles):
            order = list(range(len(roles)))
        elif len(roles) == 4 and len(order) == 3:
            # The band that is left over is near-infrared, unless it is named as something else.
            order += [at for at in range(4) if at not in order and not (by_name and scene.bands[at].name)]
        if any(named[at] not in (None, role) for role, at in enumerate(order)):
            raise TorchrsError(f"{needs}, but the bands are {', '.join(scene.band_names[:12])}. {remedy}")
        scene = scene.select([scene.chosen[at] for at in order])
    if len(scene.bands) not in (3, 4):
        raise TorchrsError(f"{needs}, but {len(scene.bands)} band(s) are in use. {remedy}")
    return scene


def _collar(scene: Scene) -> list[float]:
    """The values of any undeclared collar. The scene's own sides tell, as a tile's may cut through a white roof."""
    rows, cols = scene.grid.rows, scene.grid.cols
    sides = Tile(0, 0, 1, cols), Tile(rows - 1, 0, 1, cols), Tile(0, 0, rows, 1), Tile(0, cols - 1, rows, 1)
    with scene.reader() as read:
        return collar_values([(values.reshape(len(values), -1), valid.ravel()) for values, valid in map(read, sides)])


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
    return BuildingExtractor(
        metres, azimuth, **params, aspect=compass.aspect, find_collar=False, random_state=seed, device=device
    )


def _tile_side(extractor: BuildingExtractor) -> int:
    """In the file's pixels. It shrinks with the memory limit."""
    usual = min(_TILE * extractor.reduction.factor, _LARGEST_TILE)
    return min(usual, math.isqrt(host_budget(usual**2)))


def _aligned(window: Tile, step: int) -> Tile:
    """A window with its corner moved inwards to a multiple of `step`."""
    down, right = -window.row % step, -window.col % step
    return Tile(window.row + down, window.col + right, window.rows - down, window.cols - right)


def _training_windows(scene: Scene, collar: list[float], side: int, seed: int) -> Generator[_Pixels, None, None]:
    """The values and validity of every window that holds data, in random order."""
    grid, tiles = scene.grid, scene.grid.tiles(side)
    with scene.reader(side) as read:
        for at in np.random.default_rng(seed).permutation(len(tiles)):
            row, col = min(tiles[at].row, grid.rows - side), min(tiles[at].col, grid.cols - side)
            values, valid = read(grid.clip(Tile(max(row, 0), max(col, 0), side, side)))
            if (valid := without_collar(values, valid, collar)).any():
                yield values, valid


def _fit(extractor: BuildingExtractor, windows: list[_Pixels]) -> float:
    """Learn from some windows, and give the square metres of convincing roofs in them; 0 if they are refused."""
    extractor.fit(*map(list, zip(*windows, strict=True)))
    return 0 if extractor.refused_ else extractor.convincing_area_


def _richest(extractor: BuildingExtractor, windows: Iterable[_Pixels]) -> list[_Pixels]:
    """The few windows with most evidence, each judged alone, the richest first. It stops once they hold enough."""
    best: list[tuple[float, _Pixels]] = []
    for seen, window in enumerate(windows, 1):
        if area := _fit(extractor, [window]):
            best = sorted([*best, (area, window)], key=lambda pair: -pair[0])[:_TRAINING_WINDOWS]
        if seen >= _TRAINING_WINDOWS and sum(area for area, _ in best) >= _ENOUGH_M2:
            break
    return [window for _, window in best]


def _learn(
    scene: Scene, collar: list[float], extractor: BuildingExtractor, picture: Path | None, seed: int
) -> Buildings | None:
    """Fit the extractor once for all tiles. A scene small enough to be learnt whole is mapped in passing."""
    side, grid, whole = _tile_side(extractor), scene.grid, None
    if max(grid.rows, grid.cols) <= side:
        with scene.reader() as read:
            values, valid = read(Tile(0, 0, grid.rows, grid.cols))
        shown = values, without_collar(values, valid, collar)
        whole = extractor.fit_extract(*shown, stages=bool(picture))
    else:
        with closing(_training_windows(scene, collar, side // 2, seed)) as windows:
            if not (batch := list(islice(windows, _TRAINING_WINDOWS))):
                raise TorchrsError("The scene has no valid pixels. Check its nodata value and mask.")
            # In open country, random windows hold too few roofs to tell the sun or to outweigh the trees.
            if _fit(extractor, batch) < _ENOUGH_M2:
                batch = _richest(extractor, chain(batch, windows)) or batch
                _fit(extractor, batch)
        if extractor.warning_:
            log.warning(extractor.warning_)
        shown = max(batch, key=lambda window: window[1].sum())
    if picture:
        from torchrs.workflow.building_stages import draw_stages

        draw_stages(picture, *shown, whole or extractor.extract(*shown, stages=True))
    return whole
