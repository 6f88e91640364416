"""Suggesting where to label next."""

from collections.abc import Sequence

import numpy as np

from torchrs.api.keywords import MEANINGS, documented
from torchrs.api.models import as_model, model_files
from torchrs.api.running import announce_device, limits
from torchrs.api.sources import one_each
from torchrs.core.device import Device, describe_device, resolve_device
from torchrs.core.errors import check_number, refuse_unused
from torchrs.core.files import PathLike, claim_outputs
from torchrs.model.model import Model
from torchrs.raster.datasets import own_files
from torchrs.raster.grid import Grid
from torchrs.raster.labels.opening import open_labels
from torchrs.raster.labels.pixels import Labels
from torchrs.raster.objects import Data, holds_shapes
from torchrs.raster.outputs.points import check_points_name, write_points
from torchrs.raster.scenes.opening import Image, open_scene
from torchrs.raster.scenes.options import Bounds, SceneOptions
from torchrs.suggestions.places import Suggestion, suggest_places

_MOST_PLACES = 1000


@documented(
    model="a `Model`, or the path of its file.",
    output="a GeoPackage, GeoJSON or CSV file for the points, with an empty field `class` to fill in.",
    count="how many places to give. There are fewer if the scene has no room for them.",
    labels=f"the labels so far, which the places keep away from and look unlike: {MEANINGS['labels']}"
    " A list gives several, such as the points of earlier rounds.",
    field="the attribute that holds the class: one name for all the labels, or a list with one for each.",
    layer="the layer, in a file that has several: one name for all the labels, or a list with one for each.",
    device='"auto", "cpu", "cuda" or "cuda:N".',
    seed="the same seed gives the same places. In a large scene, another looks at other windows.",
)
def suggest(
    model: Model | PathLike,
    scene: Image,
    output: PathLike | None = None,
    *,
    count: int = 20,
    labels: Data | Sequence[Data] = None,
    field: str | Sequence[str | None] | None = None,
    layer: str | Sequence[str | None] | None = None,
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
    overwrite: bool = False,
    device: Device = "auto",
    seed: int = 0,
    threads: int | None = None,
    memory: int | str | None = None,
) -> list[Suggestion]:
    """Find places that the model is unsure of, that are unlike its training pixels, and that are spread out.

    Each has a `row`, `col`, `x` and `y`, and the map's `code`, `name` and `confidence`. The most useful comes first.
    """
    reading = SceneOptions(
        bands=bands, bounds=bounds, mask=mask, mask_band=mask_band, mask_values=mask_values, mask_bits=mask_bits,
        invert_mask=invert_mask, keep_clouds=keep_clouds, nodata=nodata, scale=scale, offset=offset,
        resolution=resolution, mosaic=mosaic, series=series, composite=composite, any_names=any_names,
    )  # fmt: skip
    check_number("count", count, 1, _MOST_PLACES, whole=True)
    check_number("seed", seed, 0, whole=True)
    check_points_name(output)
    given = labels if isinstance(labels, list | tuple) else [labels]
    sources = [] if labels is None else list(given)
    if not sources:
        refuse_unused("without labels", field=field, layer=layer)
    if output is None:
        refuse_unused("without an output", overwrite=overwrite)
    inputs = model_files(model)
    inputs += [file for source in sources for file in own_files(source)]
    with limits(threads, memory):
        opened = open_scene(scene, reading)
        with claim_outputs([output], overwrite, [*opened.files, *inputs]):
            place = resolve_device(device, opened.given)
            announce_device(describe_device(place))
            trained = as_model(model, place)
            matched = trained.bands.match(opened)
            known = _open_each(sources, matched.grid, field, layer)
            places = suggest_places(trained, matched, known, count, place, seed)
            if output is not None:
                write_points(output, np.array([(one.x, one.y) for one in places]), matched.grid.crs, overwrite)
    return places


def _open_each(
    sources: list[Data], grid: Grid, field: str | Sequence[str | None] | None, layer: str | Sequence[str | None] | None
) -> list[Labels]:
    are_vectors = [holds_shapes(source) for source in sources]
    fields = one_each("field", field, are_vectors)
    layers = one_each("layer", layer, are_vectors)
    return [open_labels(source, grid, fields[at], layers[at]) for at, source in enumerate(sources)]
