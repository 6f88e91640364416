"""Training and mapping in one go."""

from collections.abc import Mapping, Sequence
from typing import Any

from torchrs.api.keywords import documented
from torchrs.api.reporting import Reporting
from torchrs.api.running import announce_device, limits
from torchrs.api.sources import Also, TrainingData
from torchrs.core.device import Device
from torchrs.core.files import PathLike
from torchrs.mapping.maps import MapOptions
from torchrs.model.indices import Index
from torchrs.model.model import Model
from torchrs.model.recipe import Recipe
from torchrs.model.registry import Parameters
from torchrs.model.training import check_folds, fit_model
from torchrs.patches.sizes import MinArea
from torchrs.raster.legend import LegendSource
from torchrs.raster.objects import Data
from torchrs.raster.outputs.geotiff import GeoTiffOptions
from torchrs.raster.scenes.opening import Image
from torchrs.raster.scenes.options import Bounds, SceneOptions
from torchrs.tiles.engine import Run


@documented()
def classify(
    scene: Image,
    labels: Data,
    field: str | Sequence[str | None] | None = None,
    *,
    output: PathLike | None = None,
    layer: str | Sequence[str | None] | None = None,
    legend: LegendSource = None,
    per_class: int | None = None,
    also: Also = (),
    method: Any = None,
    params: Parameters | None = None,
    features: str | Sequence[str] = (),
    index: Index = None,
    folds: int = 5,
    smooth: str | None = None,
    min_area: str | None = None,
    connectivity: int | None = None,
    simplify: float | str | None = None,
    proba: PathLike | None = None,
    confidence: PathLike | None = None,
    alpha: float | None = None,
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
    any_names: bool = False,
    creation_options: Mapping[str, Any] | None = None,
    cog: bool = False,
    overwrite: bool = False,
    tile_size: int | None = None,
    resume: bool = False,
    scheduler: Any = None,
    device: Device = "auto",
    seed: int | None = None,
    threads: int | None = None,
    memory: int | str | None = None,
) -> tuple[Model, Any]:
    """Train, validate and map a scene. Returns the model, and the `MapResult` or without `output` the map."""
    reading = SceneOptions(
        bands=bands, bounds=bounds, mask=mask, mask_band=mask_band, mask_values=mask_values, mask_bits=mask_bits,
        invert_mask=invert_mask, keep_clouds=keep_clouds, nodata=nodata, scale=scale, offset=offset,
        resolution=resolution, mosaic=mosaic, series=series, composite=composite, any_names=any_names,
    )  # fmt: skip
    labelling = {"labels": labels, "field": field, "layer": layer, "legend": legend, "per_class": per_class}
    smallest = MinArea.optional(min_area, connectivity)
    geotiff = GeoTiffOptions(creation_options or {}, cog, overwrite)
    run = Run(device, tile_size, resume, scheduler)
    options = MapOptions(output, proba, confidence, alpha, geotiff, run, simplify)
    reporting = Reporting(report, rgb, command, output, overwrite)
    check_folds(folds)
    with limits(threads, memory):
        data = TrainingData(scene, reading, labelling, also)
        recipe = Recipe.of(method, params, features, run.devices(data.scene)[0], seed, index, smooth)
        recipe.check_bands(data.scene)
        options.check_scene(data.scene, smallest)
        options.check_method(recipe.name, recipe.estimator.TAGS)
        with reporting.claim(data.scene, options.paths, data.files):
            announce_device(run.describe(data.scene))
            samples = data.draw(seed or 0, recipe.stack.halo)
            model = fit_model(recipe, samples, folds, seed or 0, smallest)
            # It lacks any bands that turned out to be dead.
            used = samples.scene
            del samples
            return model, reporting.map_and_report(model, used, options)
