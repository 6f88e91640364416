"""Training and mapping in one go."""

from collections.abc import Sequence
from dataclasses import fields
from typing import Any

from torchrs.core.device import Device, resolve_device
from torchrs.core.files import PathLike, check_outputs
from torchrs.raster.labels import label_files
from torchrs.raster.scene import Source, open_scene
from torchrs.workflow.mapping import MapOptions, MapResult, write_map
from torchrs.workflow.model import Model
from torchrs.workflow.registry import Parameters
from torchrs.workflow.training import train


def split_options(
    output: PathLike, options: dict[str, Any], inputs: Sequence[Any]
) -> tuple[MapOptions, dict[str, Any]]:
    """The options for the map, checked against the `inputs` before any work is done, and the others."""
    names = {field.name for field in fields(MapOptions)}
    settings = MapOptions(output, **{key: value for key, value in options.items() if key in names})
    check_outputs(settings.paths, settings.overwrite, inputs)
    return settings, {key: value for key, value in options.items() if key not in names}


def classify(
    scene: Source,
    labels: PathLike,
    field: str | None = None,
    *,
    output: PathLike,
    params: Parameters | None = None,
    device: Device = "auto",
    seed: int = 0,
    **options: Any,
) -> tuple[Model, MapResult]:
    """Train, validate and map a scene. It takes the options of `train`, `sample` and `predict`."""
    scene, place = open_scene(scene), resolve_device(device)
    settings, training = split_options(output, options, [*scene.files, *label_files(labels)])
    smoother, params = settings.smoother(params, place, seed)
    model = train(scene, labels, field, params=params, device=place, seed=seed, **training)
    return model, write_map(model, scene, settings, smoother, place)
