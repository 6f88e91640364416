"""Mapping a scene with a trained model."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from torchrs.api.folders import FolderJob, Folders, is_folder
from torchrs.api.keywords import MEANINGS, documented
from torchrs.api.models import as_model, model_files
from torchrs.api.reporting import Reporting
from torchrs.api.running import announce_device, limits
from torchrs.core.device import Device
from torchrs.core.errors import TorchrsError, refuse_unused
from torchrs.core.files import PathLike
from torchrs.mapping.maps import MapOptions
from torchrs.model.model import Model
from torchrs.model.registry import Parameters
from torchrs.model.smoothing import read_smoothing, smoother_name
from torchrs.patches.sizes import MinArea
from torchrs.raster.objects import Data, is_lazy_scene
from torchrs.raster.outputs.geotiff import GeoTiffOptions
from torchrs.raster.scenes.opening import Image, open_scene
from torchrs.raster.scenes.options import Bounds, SceneOptions
from torchrs.raster.scenes.scene import Scene
from torchrs.tiles.engine import Run

# The parameters of a smoother that each run sets anew.
_NOT_KEPT = ("device", "random_state")


@documented(
    model="a `Model`, or the path of its file.",
    output=f"{MEANINGS['output']} With a folder, which exists or ends in a slash, each path of `scene` is mapped by"
    " itself to a file of its name there. `proba`, `confidence` and `report` are then folders too.",
    params='the smoother\'s parameters, as "mrf.strength".',
    smooth='"mrf", "majority" or "none", in place of the model\'s own smoothing.',
    min_area='the smallest patch, as "0.5ha", "500m2" or "9px", or "none", in place of the model\'s own.',
    format='of the maps in a folder: "tif", which is the default, or for polygons "gpkg", "geojson", "fgb" or "shp".',
    seed="of a smoother that draws random numbers.",
)
def predict(
    model: Model | PathLike,
    scene: Image,
    output: PathLike | None = None,
    *,
    params: Parameters | None = None,
    smooth: str | None = None,
    min_area: str | None = None,
    connectivity: int | None = None,
    simplify: float | str | None = None,
    format: str | None = None,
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
    seed: int = 0,
    threads: int | None = None,
    memory: int | str | None = None,
) -> Any:
    """Map a scene. Returns a `MapResult`, or without `output` the map; a lazy array gives a lazy map.

    With a folder as `output` it returns a `FolderResult`. A scene that cannot be mapped raises no error then, and is
    listed in its `failed`.
    """
    reading = SceneOptions(
        bands=bands, bounds=bounds, mask=mask, mask_band=mask_band, mask_values=mask_values, mask_bits=mask_bits,
        invert_mask=invert_mask, keep_clouds=keep_clouds, nodata=nodata, scale=scale, offset=offset,
        resolution=resolution, mosaic=mosaic, series=series, composite=composite, any_names=any_names,
    )  # fmt: skip
    read_smoothing(smooth, params, seed)
    MinArea.optional(min_area)
    geotiff = GeoTiffOptions(creation_options or {}, cog, overwrite)
    run = Run(device, tile_size, resume, scheduler)
    reporting = Reporting(report, rgb, command, output, overwrite)

    def prepared(options: MapOptions, opened: Scene | None = None) -> Model:
        """The model, loaded if it is a path, and finished as this run asks."""
        if scheduler is not None:
            # The device of Dask's workers need not exist here.
            place: Device = "cpu"
        else:
            place = device if opened is None else run.devices(opened)[0]
        trained = as_model(model, place)
        options.check_method(trained.method, trained.estimator.TAGS)
        return _with_min_area(_with_smoothing(trained, smooth, params, seed), min_area, connectivity)

    inputs = model_files(model)
    if output is not None and is_folder(output):
        many = FolderJob(scene, Folders(output, proba, confidence, report), reading, inputs, format or "tif")
        # Each scene's own files take the place of the first one's.
        options = MapOptions(*many.first_files, alpha, geotiff, run, simplify)
        with limits(threads, memory):
            return many.run(prepared(options), options, reporting)

    refuse_unused("unless the output is a folder. The ending of a file's name gives its format", format=format)
    options = MapOptions(output, proba, confidence, alpha, geotiff, run, simplify)
    with limits(threads, memory):
        opened = open_scene(scene, reading)
        if output is None and is_lazy_scene(opened.given):
            refuse_unused("for a lazy map, whose threads are Dask's", threads=threads)
        with reporting.claim(opened, options.paths, [*opened.files, *inputs]):
            announce_device(run.describe(opened))
            trained = prepared(options, opened)
            return reporting.map_and_report(trained, trained.bands.match(opened), options)


def _with_min_area(model: Model, min_area: str | None, connectivity: int | None) -> Model:
    """The model with the smallest patch that is asked for. Its validation describes maps with its own limit only."""
    smallest = MinArea.optional(model.min_area if min_area is None else min_area, connectivity)
    if smallest and model.min_area and connectivity is None:
        smallest = replace(smallest, diagonal=model.min_area.diagonal)
    if smallest == model.min_area:
        return model
    return replace(model, min_area=smallest, validation=None)


def _with_smoothing(trained: Model, smooth: str | None, params: Parameters | None, seed: int) -> Model:
    """The model with the smoothing that is asked for."""
    if smooth is None and not params and not seed:
        return trained
    if smooth is None and trained.smoother is not None:
        smooth = smoother_name(trained.smoother)
        own = trained.smoother.get_params().items()
        params = {f"{smooth}.{name}": value for name, value in own if name not in _NOT_KEPT} | dict(params or {})
    smoothing, others = read_smoothing(smooth, params, seed)
    if others:
        names = ", ".join(others)
        raise TorchrsError(f"The parameter {names} cannot change after training; only those of --smooth can be set.")
    return replace(trained, smoother=smoothing.smoother)
