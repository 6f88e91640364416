"""What a model was trained on, and so which maps its validation describes."""

from dataclasses import dataclass
from typing import Any

from torchrs.core.privacy import file_name
from torchrs.model.smoothing import smoother_name
from torchrs.raster.scenes.identity import scene_identity
from torchrs.raster.scenes.scene import Scene
from torchrs.samples.samples import Samples

# A scene of more files than this is called by its first ones.
_MOST_NAMED = 3


@dataclass(frozen=True)
class Origin:
    """Files are named without their folders."""

    scenes: tuple[str, ...]
    identities: tuple[str, ...]  # the `scene_identity` of each
    labels: tuple[str, ...]
    smoothing: str  # what it was validated with, as `describe_smoothing` puts it

    @classmethod
    def of(cls, samples: Samples, smoother: Any) -> "Origin":
        # The unlabelled samples of a scene are a part of their own.
        scenes = {scene_identity(part.scene): describe_scene(part.scene) for part in samples.parts}
        labels = dict.fromkeys(map(file_name, samples.labels))
        return cls(tuple(scenes.values()), tuple(scenes), tuple(labels), describe_smoothing(smoother))


def describe_scene(scene: Scene) -> str:
    """The names of its products, or else of its files."""
    masks = {file for mask in scene.masks for file, _ in mask.needs} - {band.file for band in scene.bands}
    files = [file for file, _ in scene.needs if file not in masks] or [scene.bands[0].file]
    sources = [product.name for product in scene.products] or [str(file) for file in dict.fromkeys(files)]
    names = ", ".join(map(file_name, sources[:_MOST_NAMED]))
    return names if len(sources) <= _MOST_NAMED else f"{names} and {len(sources) - _MOST_NAMED:,} more"


def describe_smoothing(smoother: Any) -> str:
    """Its name, and the parameters that are not the defaults, as in "mrf (strength=3)"."""
    name = smoother_name(smoother)
    if smoother is None:
        return name
    defaults = type(smoother)().get_params()
    settings = [
        f"{key}={value:g}" if isinstance(value, float) else f"{key}={value}"
        for key, value in smoother.get_params().items()
        if key not in ("device", "random_state") and value != defaults[key]
    ]
    return f"{name} ({', '.join(settings)})" if settings else name
