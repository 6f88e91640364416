"""Checking a device against scikit-learn: on built-in data with the proof of its kernels, or on a user's pixels."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from torchrs.api.keywords import documented
from torchrs.api.running import announce_device, limits
from torchrs.core.device import Device, describe_device, resolve_device
from torchrs.core.errors import TorchrsError, check_choice, refuse_unused
from torchrs.core.seeds import check_seed
from torchrs.model.agreement import PIXELS, Comparison, Pixels, compare_methods
from torchrs.model.diagnosis import Diagnosis, diagnose
from torchrs.model.registry import CHECKED
from torchrs.raster.scenes.options import Bounds, SceneOptions

# The check without a scene must also run where GDAL is missing or broken.
if TYPE_CHECKING:
    from torchrs.raster.legend import LegendSource
    from torchrs.raster.objects import Data
    from torchrs.raster.scenes.opening import Image


@documented(methods="the methods to compare; by default all that have a counterpart in scikit-learn.")
def check(
    scene: "Image" = None,
    labels: "Data" = None,
    field: str | None = None,
    *,
    methods: Sequence[str] = (),
    layer: str | None = None,
    legend: "LegendSource" = None,
    per_class: int | None = None,
    bands: Sequence[int | str] | None = None,
    bounds: Bounds | None = None,
    mask: "Data" = None,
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
    device: Device = "auto",
    seed: int = 0,
    threads: int | None = None,
    memory: int | str | None = None,
) -> list[Comparison] | Diagnosis:
    """Train and classify with torchrs, its CPU path and scikit-learn, and compare the labels.

    With a scene and its labels, it gives a row for each comparison. With neither, it proves the device's kernels,
    compares on synthetic pixels and gives a `Diagnosis`.
    """
    reading = SceneOptions(
        bands=bands, bounds=bounds, mask=mask, mask_band=mask_band, mask_values=mask_values, mask_bits=mask_bits,
        invert_mask=invert_mask, keep_clouds=keep_clouds, nodata=nodata, scale=scale, offset=offset,
        resolution=resolution, mosaic=mosaic, series=series, composite=composite,
    )  # fmt: skip
    check_seed(seed)
    methods = [methods] if isinstance(methods, str) else methods or CHECKED
    for method in methods:
        check_choice("method", method, CHECKED)
    with limits(threads, memory):
        if scene is None:
            labelling = {"labels": labels, "field": field, "layer": layer, "legend": legend, "per_class": per_class}
            refuse_unused("without an image", **labelling, **reading.given())
            return diagnose(device, methods, seed)
        if labels is None:
            raise TorchrsError("Give the labels of the image, or no image to check on built-in data.")
        from torchrs.raster.scenes.opening import open_scene
        from torchrs.samples.drawing import LabelOptions, draw_labelled, draw_unlabelled

        opened = open_scene(scene, reading)
        place = resolve_device(device, opened.given)
        announce_device(describe_device(place))
        samples = draw_labelled(opened, LabelOptions(labels, field, layer, legend, per_class), seed)
        samples.require_two_classes()
        queries = draw_unlabelled(opened, PIXELS, 0, seed).X
        return compare_methods(Pixels(samples.X, samples.y, queries), methods, place, seed)
