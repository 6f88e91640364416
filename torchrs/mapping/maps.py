"""Classifying a whole scene, into files or into memory."""

import os
from dataclasses import asdict, dataclass, field
from typing import Any

from torchrs.accuracy.areas import area_unit
from torchrs.core.errors import TorchrsError, check_number, refuse_unused
from torchrs.core.estimator import Tags
from torchrs.core.files import PathLike
from torchrs.mapping.classes import Drift, Tally, TileClassifier
from torchrs.mapping.one_class import estimated_pixels, warn_of_one_class
from torchrs.model.model import Model
from torchrs.raster.objects import is_lazy_scene
from torchrs.raster.outputs.arrays import MapArray, as_given
from torchrs.raster.outputs.base import Output
from torchrs.raster.outputs.geotiff import GeoTiff, GeoTiffOptions, check_geotiff_names, map_type
from torchrs.raster.scenes.scene import Scene
from torchrs.tiles.engine import Run, Totals, process

_USUAL_ALPHA = 0.25


@dataclass(frozen=True)
class MapResult:
    """What a map holds."""

    path: str
    device: str
    area_unit: str  # "ha", or "pixels" without a CRS
    classes: list[dict[str, Any]]  # code, name, pixels and area; for fuzzy methods lower_area and upper_area too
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

    def __post_init__(self) -> None:
        check_geotiff_names(*self.paths)
        if self.alpha is not None:
            check_number("alpha", self.alpha, 0, 0.5)
        if self.output is None:
            refuse_unused("without an output, as a map in memory comes without its areas", alpha=self.alpha)
        if not self.paths:
            refuse_unused(
                "without a file to write", creation_options=self.geotiff.creation, cog=self.geotiff.cog,
                overwrite=self.geotiff.overwrite, resume=self.run.resume,
            )  # fmt: skip

    @property
    def paths(self) -> list[PathLike]:
        return [path for path in (self.output, self.proba, self.confidence) if path is not None]

    def check_method(self, name: str, tags: Tags) -> None:
        if not tags.fuzzy:
            refuse_unused(f"with {name}: only a fuzzy method has alpha-cuts", alpha=self.alpha)


def map_scene(model: Model, scene: Scene, options: MapOptions) -> Any:
    """Write a scene's map and return its `MapResult`; or without an output, return the map as the kind given."""
    task = _classifier(model, scene, options)
    if options.output is None and is_lazy_scene(scene.given):
        return _lazy_map(task, scene, options)

    grid = scene.grid
    in_memory = MapArray("map", grid.extent, model.legend, scene.given)
    outputs: list[Output] = [in_memory]
    if options.output is not None:
        outputs = [GeoTiff(options.output, "map", grid, ["class"], model.legend, options.geotiff)]
    if options.proba is not None:
        _, class_names = model.names()
        outputs.append(GeoTiff(options.proba, "proba", grid, class_names, None, options.geotiff))
    if options.confidence is not None:
        outputs.append(GeoTiff(options.confidence, "confidence", grid, ["confidence"], None, options.geotiff))
    totals = process(scene, task, outputs, options.run, "Mapping")

    drift = Drift(*(totals.sums[name] for name in Drift._fields))
    if drift.probed:
        model.bands.warn_of_zeros(drift.zeros / drift.probed, scene.bands, scene.band_names)
        scores = model.bands.drift_scores(scene, drift.scores / drift.probed)
        model.bands.warn_of_drift(drift.outside / drift.probed, scores, scene.band_names)
    if options.output is None:
        warn_of_one_class(model, estimated_pixels(model, in_memory.codes))
        return as_given(scene, in_memory.codes, model.legend)
    warn_of_one_class(model, totals.sums["pixels"])
    return _result(os.fspath(options.output), options.run.describe(scene), task, totals)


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


def _result(path: str, device: str, task: TileClassifier, totals: Totals) -> MapResult:
    model = task.model
    tally = Tally(*(totals.sums[name] for name in Tally._fields))
    classes = []
    for position, code in sorted(enumerate(model.codes), key=lambda pair: pair[1]):
        row = {"code": code, "name": model.legend.names_by_code.get(code, ""), "pixels": int(tally.pixels[position])}
        areas = zip(("area", "lower_area", "upper_area"), tally.areas[:, position].tolist(), strict=False)
        classes.append(row | dict(areas))
    routes = dict(zip(model.estimator.ROUTES, (tally.routes / totals.valid_pixels).tolist(), strict=True))
    nodata_pixels = task.grid.extent.pixels - int(tally.pixels.sum())
    return MapResult(path, device, area_unit(task.grid), classes, nodata_pixels, totals.dropped, routes)
