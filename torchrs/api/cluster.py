"""Maps without labels, or with only a few."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from torchrs.api.keywords import documented
from torchrs.api.reporting import Reporting
from torchrs.api.running import announce_device, limits
from torchrs.core.device import Device
from torchrs.core.errors import check_choice
from torchrs.core.files import PathLike
from torchrs.mapping.maps import MapOptions
from torchrs.model.clustering import fit_clusters
from torchrs.model.indices import Index, named_formulas
from torchrs.model.model import Model
from torchrs.model.pipeline import step_names
from torchrs.model.registry import CLUSTERERS, Parameters, tags_of
from torchrs.model.smoothing import read_smoothing
from torchrs.patches.sizes import MinArea
from torchrs.raster.legend import LegendSource
from torchrs.raster.objects import Data
from torchrs.raster.outputs.geotiff import GeoTiffOptions
from torchrs.raster.scenes.opening import Image, open_scene
from torchrs.raster.scenes.options import Bounds, SceneOptions
from torchrs.samples.drawing import LabelOptions
from torchrs.tiles.engine import Run


@documented(
    method='"gmm-uc" or "fcm". Both choose the number of clusters, unless `params` has "n_clusters".',
    samples="the random pixels to learn from.",
    labels='a few labels that guide the start of "gmm-uc". Clusters that resemble a class are mapped as it.',
    per_class="the most labelled pixels of a class; by default 200.",
)
def cluster(
    scene: Image,
    output: PathLike | None = None,
    *,
    method: str = "gmm-uc",
    samples: int = 20_000,
    params: Parameters | None = None,
    features: str | Sequence[str] = (),
    index: Index = None,
    labels: Data = None,
    field: str | None = None,
    layer: str | None = None,
    legend: LegendSource = None,
    per_class: int | None = None,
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
) -> tuple[Model, Any]:
    """Find clusters among random pixels, and map them. Returns the model, and the `MapResult` or the map."""
    reading = SceneOptions(
        bands=bands, bounds=bounds, mask=mask, mask_band=mask_band, mask_values=mask_values, mask_bits=mask_bits,
        invert_mask=invert_mask, keep_clouds=keep_clouds, nodata=nodata, scale=scale, offset=offset,
        resolution=resolution, mosaic=mosaic, series=series, composite=composite,
    )  # fmt: skip
    labelling = LabelOptions(labels, field, layer, legend, per_class)
    smoothing, others = read_smoothing(smooth, params, seed)
    smallest = MinArea.optional(min_area, connectivity)
    geotiff = GeoTiffOptions(creation_options or {}, cog, overwrite)
    run = Run(device, tile_size, resume, scheduler)
    options = MapOptions(output, proba, confidence, alpha, geotiff, run, simplify)
    reporting = Reporting(report, rgb, command, output, overwrite)
    steps = step_names(features)
    formulas = named_formulas(index)
    check_choice("method", method, CLUSTERERS)
    options.check_method(method, tags_of(method))
    with limits(threads, memory):
        opened = open_scene(scene, reading)
        options.check_scene(opened, smallest)
        place = run.devices(opened)[0]
        with reporting.claim(opened, options.paths, opened.files + labelling.files):
            announce_device(run.describe(opened))
            model, used = fit_clusters(opened, labelling, method, others, steps, formulas, samples, place, seed)
            model = replace(model, smoother=smoothing.smoother, min_area=smallest)
            return model, reporting.map_and_report(model, used, options)
