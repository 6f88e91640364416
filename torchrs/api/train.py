"""Training a model."""

from collections.abc import Sequence
from typing import Any

from torchrs.api.keywords import MEANINGS, documented
from torchrs.api.running import announce_device, limits
from torchrs.api.sources import Also, TrainingData
from torchrs.core.device import Device, describe_device, resolve_device
from torchrs.core.errors import TorchrsError, refuse_unused
from torchrs.core.files import PathLike, claim_outputs
from torchrs.model.indices import Index
from torchrs.model.model import Model
from torchrs.model.recipe import Recipe
from torchrs.model.registry import Parameters
from torchrs.model.scikit_learn import ScikitLearn
from torchrs.model.training import check_folds, fit_model
from torchrs.patches.sizes import MinArea
from torchrs.raster.legend import LegendSource
from torchrs.raster.objects import Data
from torchrs.raster.scenes.opening import Image
from torchrs.raster.scenes.options import Bounds, SceneOptions
from torchrs.samples.samples import Samples


@documented(source=f"`Samples`; or with `labels`, a scene: {MEANINGS['scene']}", output="a file to save the model to.")
def train(
    source: Samples | Image,
    labels: Data = None,
    field: str | Sequence[str | None] | None = None,
    *,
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
    output: PathLike | None = None,
    overwrite: bool = False,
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
    device: Device = "auto",
    seed: int | None = None,
    threads: int | None = None,
    memory: int | str | None = None,
) -> Model:
    """Train on all the samples, and validate the whole procedure on held-out polygons or blocks."""
    reading = SceneOptions(
        bands=bands, bounds=bounds, mask=mask, mask_band=mask_band, mask_values=mask_values, mask_bits=mask_bits,
        invert_mask=invert_mask, keep_clouds=keep_clouds, nodata=nodata, scale=scale, offset=offset,
        resolution=resolution, mosaic=mosaic, series=series, composite=composite, any_names=any_names,
    )  # fmt: skip
    labelling = {"labels": labels, "field": field, "layer": layer, "legend": legend, "per_class": per_class}
    check_folds(folds)
    smallest = MinArea.optional(min_area, connectivity)
    if output is None:
        refuse_unused("without an output", overwrite=overwrite)
    with limits(threads, memory):
        data = TrainingData(source, reading, labelling, also)
        place = resolve_device(device, data.scene.given)
        recipe = Recipe.of(method, params, features, place, seed, index, smooth)
        recipe.check_bands(data.scene)
        if smallest is not None:
            smallest.check(data.scene.grid)
        if output is not None and isinstance(recipe.estimator, ScikitLearn):
            raise TorchrsError(
                f"scikit-learn's {recipe.name} cannot be saved without pickle. Use it with classify or compare."
            )
        with claim_outputs([output], overwrite, data.files):
            announce_device(describe_device(place))
            model = fit_model(
                recipe, data.draw(seed or 0, recipe.stack.halo), folds, seed or 0, smallest, for_later=True
            )
            if output is not None:
                model.save(output, overwrite)
    return model
