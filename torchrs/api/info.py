"""Facts about this installation, a model or a scene."""

import os
from collections.abc import Sequence
from typing import Any

import safetensors

from torchrs.api.keywords import MEANINGS, documented
from torchrs.api.running import limits
from torchrs.core.errors import refuse_unused
from torchrs.core.versions import installed_versions
from torchrs.raster.legend import LegendSource
from torchrs.raster.objects import Data
from torchrs.raster.scenes.bands import Band
from torchrs.raster.scenes.mask import RasterMask
from torchrs.raster.scenes.opening import Image, open_scene
from torchrs.raster.scenes.options import Bounds, SceneOptions
from torchrs.raster.scenes.scene import Product


@documented(source=f"a model or its file; or a scene: {MEANINGS['scene']}", labels="labels to look over, for a scene.")
def info(
    source: Image = None,
    labels: Data = None,
    field: str | None = None,
    *,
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
    seed: int | None = None,
    threads: int | None = None,
    memory: int | str | None = None,
) -> dict[str, Any]:
    """Describe a model, a scene or a product; with no argument, the devices and versions.

    The result is in JSON's types.
    """
    reading = SceneOptions(
        bands=bands, bounds=bounds, mask=mask, mask_band=mask_band, mask_values=mask_values, mask_bits=mask_bits,
        invert_mask=invert_mask, keep_clouds=keep_clouds, nodata=nodata, scale=scale, offset=offset,
        resolution=resolution, mosaic=mosaic, series=series, composite=composite,
    )  # fmt: skip
    labelling: dict[str, Any] = {"field": field, "layer": layer, "legend": legend, "per_class": per_class}
    labelling |= {"seed": seed, "threads": threads, "memory": memory}
    if isinstance(source, list | tuple) and len(source) <= 1:
        source = source[0] if source else None
    if source is None:
        refuse_unused("without an image", labels=labels, **labelling, **reading.given())
        return _installation()
    # A scene is described without importing `Model`, which would load PyTorch.
    if hasattr(source, "pipeline") or _holds_tensors(source):
        from torchrs.api.models import as_model

        refuse_unused("with a model, but only with an image", labels=labels, **labelling, **reading.given())
        return {"kind": "model"} | as_model(source).summary()

    scene = open_scene(source, reading)
    grid = scene.grid
    described = [_band(number, band) for number, band in zip(scene.chosen, scene.bands, strict=True)]
    summary: dict[str, Any] = {"kind": "scene", "grid": grid.describe(), "rows": grid.rows, "cols": grid.cols}
    summary["bands"] = described
    if scene.products:
        summary["products"] = [_product(product) for product in scene.products]
        summary["masks"] = [_mask(own) for own in scene.masks if isinstance(own, RasterMask)]
        summary["other_bands"] = [_band(number, scene.stack[number - 1]) for number in scene.spare_bands]
    if labels is None:
        refuse_unused("without labels", **labelling, mask=mask)
        return summary
    from torchrs.samples.audit import audit
    from torchrs.samples.drawing import LabelOptions, draw_labelled

    with limits(threads, memory):
        return summary | audit(draw_labelled(scene, LabelOptions(labels, field, layer, legend, per_class), seed or 0))


def _band(number: int, band: Band) -> dict[str, Any]:
    # As text, because JSON has no NaN.
    nodata = None if band.nodata is None else f"{band.nodata:.12g}"
    identity = {"number": number, "name": band.name, "role": band.role, "file": str(band.file), "dtype": band.dtype}
    return identity | {"nodata": nodata, "scale": band.scale, "offset": band.offset}


def _product(product: Product) -> dict[str, Any]:
    time = None if product.time is None else product.time.isoformat(timespec="seconds")
    return product._asdict() | {"time": time}


def _mask(mask: RasterMask) -> dict[str, Any]:
    marks = {"values": list(mask.values), "bits": list(mask.bits), "drops_marked": mask.invert}
    return {"file": str(mask.file), "band": mask.band, **marks, "cause": mask.cause}


def _holds_tensors(path: object) -> bool:
    if not isinstance(path, str | os.PathLike):
        return False
    try:
        with safetensors.safe_open(path, "numpy"):
            return True
    except (OSError, safetensors.SafetensorError):
        return False


def _installation() -> dict[str, Any]:
    from torchrs.core.device import list_devices, resolve_device

    devices = {"devices": list_devices(), "default_device": str(resolve_device())}
    return {"kind": "installation", **devices, "versions": installed_versions()}
