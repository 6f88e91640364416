"""Writing a scene's features as a raster."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from torchrs.api.keywords import documented
from torchrs.api.running import announce_device, limits
from torchrs.core.device import Device
from torchrs.core.errors import TorchrsError, refuse_unused
from torchrs.core.files import PathLike, claim_outputs
from torchrs.filters.stack import FeatureStack
from torchrs.mapping.features import TileFeatures
from torchrs.model.indices import Index, named_formulas, with_indices
from torchrs.model.pipeline import build_stack, step_names
from torchrs.model.registry import Parameters, split_parameters
from torchrs.raster.legend import LegendSource
from torchrs.raster.objects import Data
from torchrs.raster.outputs.geotiff import GeoTiff, GeoTiffOptions, check_geotiff_names
from torchrs.raster.scenes.opening import Image, open_scene
from torchrs.raster.scenes.options import Bounds, SceneOptions
from torchrs.raster.scenes.scene import Scene
from torchrs.samples.drawing import LabelOptions, draw_labelled, draw_unlabelled
from torchrs.tiles.dead_bands import without_dead_bands
from torchrs.tiles.engine import Run, process

_UNLABELLED = 10_000


@documented(output="the GeoTIFF to write.", labels='what "matched" and "select" learn from. The other steps need none.')
def write_features(
    scene: Image,
    output: PathLike,
    features: str | Sequence[str] = (),
    *,
    index: Index = None,
    params: Parameters | None = None,
    labels: Data = None,
    field: str | None = None,
    layer: str | None = None,
    legend: LegendSource = None,
    per_class: int | None = None,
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
) -> list[str]:
    """Write the bands and their features as a float32 GeoTIFF, with NaN as nodata. Returns the band names.

    With no step and no index, it writes the bands as they are read.
    """
    reading = SceneOptions(
        bands=bands, bounds=bounds, mask=mask, mask_band=mask_band, mask_values=mask_values, mask_bits=mask_bits,
        invert_mask=invert_mask, keep_clouds=keep_clouds, nodata=nodata, scale=scale, offset=offset,
        resolution=resolution, mosaic=mosaic, series=series, composite=composite,
    )  # fmt: skip
    labelling = LabelOptions(labels, field, layer, legend, per_class)
    geotiff = GeoTiffOptions(creation_options or {}, cog, overwrite)
    run = Run(device, tile_size, resume, scheduler)
    check_geotiff_names(output)
    steps = step_names(features)
    formulas = named_formulas(index)
    if not steps and not formulas:
        refuse_unused("without a feature step to learn from them", labels=labels)
    owned = split_parameters(params, steps)
    if owned[""]:
        name = next(iter(owned[""]))
        raise TorchrsError(f"Name the step that the parameter {name} is for, as in {(steps or ['texture'])[0]}.{name}.")
    with limits(threads, memory):
        opened = open_scene(scene, reading)
        stack = build_stack(steps, owned, run.devices(opened)[0], seed)
        # Indices that the scene has no bands for are refused before it is read.
        with_indices(stack, formulas, opened)
        with claim_outputs([output], overwrite, opened.files + labelling.files):
            announce_device(run.describe(opened))
            stack, used = _fitted(stack, formulas, opened, labelling, seed)
            names = stack.feature_names(used.band_names)
            raster = GeoTiff(output, "features", used.grid, names, None, geotiff)
            process(used, TileFeatures(stack), [raster], run, "Computing features")
    return names


def _fitted(
    stack: FeatureStack, formulas: Mapping[str, str], scene: Scene, labelling: LabelOptions, seed: int
) -> tuple[FeatureStack, Scene]:
    """The fitted steps, and the scene with the bands that they take."""
    if not stack.steps and not formulas:
        scene = without_dead_bands(scene, scene.chosen, or_constant=False)
        # Without steps there is nothing to learn but the number of bands.
        return stack.fit(np.zeros((len(scene.bands), 1, 1))), scene
    if labelling.labels is None:
        # Without labels, only a step that sees the scene learns from more than the pixels' own spectra.
        halo = stack.halo if stack.sees_scene else 0
        samples = draw_unlabelled(scene, _UNLABELLED, 0, seed, halo)
        return with_indices(stack, formulas, samples.scene).fit_chips(samples.chips(halo), None), samples.scene
    samples = draw_labelled(scene, labelling, seed, stack.halo)
    stack = with_indices(stack, formulas, samples.scene)
    return stack.fit_chips(samples.chips(stack.halo), samples.y, samples.groups), samples.scene
