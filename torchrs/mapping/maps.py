"""Classifying a whole scene, into files or into memory."""

import os
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from torchrs.accuracy.areas import area_unit, unit_size
from torchrs.core.errors import TorchrsError, check_number, refuse_unused
from torchrs.core.estimator import Tags
from torchrs.core.files import PathLike
from torchrs.mapping.classes import Drift, Tally, TileClassifier
from torchrs.mapping.one_class import estimated_pixels, warn_of_one_class
from torchrs.mapping.sieving import Sieving
from torchrs.model.model import Model
from torchrs.patches.areas import ClassTotals
from torchrs.patches.maps import warn_of_lost_pixels
from torchrs.patches.polygons import Polygons
from torchrs.patches.sizes import MinArea, Tolerance
from torchrs.raster.grid import Grid
from torchrs.raster.objects import is_lazy_scene
from torchrs.raster.outputs.arrays import MapArray, as_given
from torchrs.raster.outputs.base import Output
from torchrs.raster.outputs.geotiff import GeoTiff, GeoTiffOptions, check_geotiff_names, map_type
from torchrs.raster.outputs.vectors import (
    check_map_name,
    check_vector_crs,
    companions,
    is_vector_name,
)
from torchrs.raster.scenes.identity import scene_identity
from torchrs.raster.scenes.scene import Scene
from torchrs.tiles.engine import Run, Totals, process

_USUAL_ALPHA = 0.25


@dataclass(frozen=True)
class MapResult:
    """What a map holds."""

    path: str
    device: str
    area_unit: str  # "ha", or "pixels" without a CRS
    # Code, name, pixels and area. For fuzzy methods also lower_area and upper_area, and for polygons their number.
    classes: list[dict[str, Any]]
    nodata_pixels: int
    nodata_causes: dict[str, int]  # those of them that are cloud, undeclared fill or the like
    routes: dict[str, float]  # the share of pixels that got their label in each way, where a method has several

    def summary(self) -> dict[str, Any]:
        return asdict(self)


@dataclass(frozen=True)
class MapOptions:
    """How a map is made and where it goes. Creating it checks what can be checked before any work."""

    output: PathLike | None
    proba: PathLike | None = None
    confidence: PathLike | None = None
    alpha: float | None = None
    geotiff: GeoTiffOptions = field(default_factory=GeoTiffOptions)
    run: Run = field(default_factory=Run)
    simplify: float | str | None = None
    raster: PathLike | None = None  # a GeoTIFF of the map beside its polygons, which a report is drawn from

    def __post_init__(self) -> None:
        self._check_format()
        check_geotiff_names(self.proba, self.confidence)
        if self.alpha is not None:
            check_number("alpha", self.alpha, 0, 0.5)
        if self.output is None:
            refuse_unused("without an output, as a map in memory comes without its areas", alpha=self.alpha)
        if not self.paths:
            refuse_unused(
                "without a file to write", creation_options=self.geotiff.creation, cog=self.geotiff.cog,
                overwrite=self.geotiff.overwrite, resume=self.run.resume,
            )  # fmt: skip

    def _check_format(self) -> None:
        if self.output is not None:
            check_map_name(self.output)
        if self.writes_polygons and self.proba is None and self.confidence is None:
            refuse_unused(
                "when only polygons are written", creation_options=self.geotiff.creation, cog=self.geotiff.cog
            )
        if self.tolerance is not None and not self.writes_polygons:
            refuse_unused("unless the map is written as polygons, such as a .gpkg file", simplify=self.simplify)

    @property
    def writes_polygons(self) -> bool:
        return is_vector_name(self.output)

    @property
    def tolerance(self) -> Tolerance | None:
        return None if self.simplify is None else Tolerance.parse(self.simplify)

    @property
    def paths(self) -> list[PathLike]:
        paths = self.output, *companions(self.output), self.proba, self.confidence
        return [path for path in paths if path is not None]

    def check_scene(self, scene: Scene, min_area: MinArea | None) -> None:
        """Refuse, before any work, a scene of which this map cannot be made."""
        if min_area is not None:
            min_area.check(scene.grid)
            if self.output is None and is_lazy_scene(scene.given):
                raise TorchrsError(
                    f"A lazy map is computed a chunk at a time, so its patches under {min_area} cannot be merged. Give"
                    ' an output, load the scene first, or give min_area="none".'
                )
        if self.tolerance is not None:
            self.tolerance.check(scene.grid)
        if self.output is not None:
            check_vector_crs(self.output, scene.grid)

    def check_method(self, name: str, tags: Tags) -> None:
        if not tags.fuzzy:
            refuse_unused(f"with {name}: only a fuzzy method has alpha-cuts", alpha=self.alpha)


def map_scene(model: Model, scene: Scene, options: MapOptions) -> Any:
    """Write a scene's map and return its `MapResult`; or without an output, return the map as the kind given."""
    options.check_scene(scene, model.min_area)
    task = _classifier(model, scene, options)
    if options.output is None and is_lazy_scene(scene.given):
        return _lazy_map(task, scene, options)

    grid = scene.grid
    in_memory = MapArray("map", grid.extent, model.legend, scene.given)
    main = in_memory if options.output is None else _map_file(options.output, model, grid, options)
    outputs = [main, *_further_files(model, grid, options)]
    if model.min_area is None:
        totals = process(scene, task, outputs, options.run, "Mapping")
    else:
        totals = _process_and_sieve(scene, task, outputs, options.run, model.min_area)

    drift = Drift(*(totals.sums[name] for name in Drift._fields))
    if drift.probed:
        model.bands.warn_of_zeros(drift.zeros / drift.probed, scene.bands, scene.band_names)
        scores = drift.scores / drift.probed
        # Labels need not have the mean of their own scene.
        if model.bands.is_shifted(scores) and model.origin and scene_identity(scene) in model.origin.identities:
            scores = np.zeros_like(scores)
        model.bands.warn_of_drift(drift.outside / drift.probed, scores, scene.band_names)
    if options.output is None:
        warn_of_one_class(model, estimated_pixels(model, in_memory.codes))
        return as_given(scene, in_memory.codes, model.legend)
    warn_of_one_class(model, totals.sums["pixels"])
    polygons = main.totals if isinstance(main, Polygons) else None
    return _result(os.fspath(options.output), options.run.describe(scene), task, totals, polygons)


def _map_file(path: PathLike, model: Model, grid: Grid, options: MapOptions) -> Output:
    if options.writes_polygons:
        return Polygons(path, "map", grid, model.legend, options.tolerance, options.geotiff.overwrite, model.min_area)
    return GeoTiff(path, "map", grid, ["class"], model.legend, options.geotiff)


def _further_files(model: Model, grid: Grid, options: MapOptions) -> list[Output]:
    outputs: list[Output] = []
    if options.proba is not None:
        _, class_names = model.names()
        outputs.append(GeoTiff(options.proba, "proba", grid, class_names, None, options.geotiff))
    if options.confidence is not None:
        outputs.append(GeoTiff(options.confidence, "confidence", grid, ["confidence"], None, options.geotiff))
    if options.raster is not None:
        tagged = GeoTiffOptions(tags=options.geotiff.tags)
        outputs.append(GeoTiff(options.raster, "map", grid, ["class"], model.legend, tagged))
    return outputs


def _process_and_sieve(
    scene: Scene, task: TileClassifier, outputs: list[Output], run: Run, min_area: MinArea
) -> Totals:
    """As `process`, but the outputs, the pixels and the areas are those of the map without its small patches."""
    model = task.model
    # Which probability is the confidence, and what the alpha-cuts hold, is known only after the sieve.
    layers = ("map",) if task.layers == ("map",) and task.alpha is None else ("map", "proba")
    sieving = Sieving(model, scene.grid, min_area, layers, task.alpha, outputs)
    totals = process(scene, replace(task, layers=layers, alpha=None, tallies=True), sieving.outputs, run, "Mapping")
    before = dict(zip(model.codes, totals.sums["pixels"].tolist(), strict=True))
    after = dict(zip(model.codes, sieving.pixels.tolist(), strict=True))
    warn_of_lost_pixels(model.legend, before, after)
    return totals._replace(sums=totals.sums | {"pixels": sieving.pixels, "areas": sieving.areas})


def _classifier(model: Model, scene: Scene, options: MapOptions) -> TileClassifier:
    extras = {"proba": options.proba, "confidence": options.confidence}
    layers = ("map", *(name for name, path in extras.items() if path is not None))
    tallies = options.output is not None
    alpha = None
    if tallies and model.estimator.TAGS.fuzzy:
        alpha = _USUAL_ALPHA if options.alpha is None else options.alpha
    task = TileClassifier(model, scene.grid, layers, alpha, tallies)
    if task.needs_probabilities:
        # Calibration then happens once and on all threads, rather than in whichever worker is first.
        model.estimator._complete()
    return task


def _lazy_map(task: TileClassifier, scene: Scene, options: MapOptions) -> Any:
    from torchrs.tiles.lazy import lazy_layer

    refuse_unused(
        "for a lazy map, which Dask computes later. Give an output as well", proba=options.proba,
        confidence=options.confidence, scheduler=options.run.scheduler,
    )  # fmt: skip
    if "," in str(options.run.device):
        raise TorchrsError("A lazy map takes one device; each of Dask's workers uses its own of that name.")
    dtype, _ = map_type(task.model.codes)
    codes = lazy_layer(scene, task, "map", dtype, options.run.device, options.run.tile_size)
    return as_given(scene, codes, task.model.legend)


def _result(path: str, device: str, task: TileClassifier, totals: Totals, polygons: ClassTotals | None) -> MapResult:
    model = task.model
    tally = Tally(*(totals.sums[name] for name in Tally._fields))
    classes = []
    for position, code in sorted(enumerate(model.codes), key=lambda pair: pair[1]):
        row = {"code": code, "name": model.legend.names_by_code.get(code, ""), "pixels": int(tally.pixels[position])}
        areas = zip(("area", "lower_area", "upper_area"), tally.areas[:, position].tolist(), strict=False)
        row |= dict(areas)
        classes.append(row if polygons is None else _of_polygons(row, polygons, task.grid))
    routes = dict(zip(model.estimator.ROUTES, (tally.routes / totals.valid_pixels).tolist(), strict=True))
    nodata_pixels = task.grid.extent.pixels - int(tally.pixels.sum())
    return MapResult(path, device, area_unit(task.grid), classes, nodata_pixels, totals.dropped, routes)


def _of_polygons(row: dict[str, Any], polygons: ClassTotals, grid: Grid) -> dict[str, Any]:
    """A class's row with the area of its polygons, which differs from that of its pixels if they are simplified."""
    area = polygons.areas[row["code"]] / unit_size(grid)
    row = row | {"area": area, "polygons": polygons.polygons[row["code"]]}
    if "lower_area" in row:
        row |= {"lower_area": min(row["lower_area"], area), "upper_area": max(row["upper_area"], area)}
    return row
