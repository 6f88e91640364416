"""How a map was made. The map keeps it in its tags, where GDAL and QGIS show it too."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from typing import Self

from torchrs import __version__
from torchrs.mapping.wording import describe_method
from torchrs.model.model import Model
from torchrs.model.origin import describe_scene, describe_smoothing
from torchrs.raster.grid import Grid
from torchrs.raster.scenes.identity import scene_identity
from torchrs.raster.scenes.scene import Scene

_PREFIX = "TORCHRS_"
# The parts of a model's summary that may differ between its maps.
_REPLACEABLE = ("smoothing", "smoothing_parameters", "min_area", "validation")


@dataclass(frozen=True)
class Provenance:
    """Each field is "" where it is not known. Maps are handed to clients, so files are named without their folders."""

    method: str = ""
    smoothing: str = ""
    min_area: str = ""
    scene: str = ""
    training_scene: str = ""
    labels: str = ""
    command: str = ""
    version: str = ""
    model: str = ""  # a checksum
    size: str = ""  # other programs copy the tags to a part of a map
    is_training_scene: str = ""  # "yes" or "no"

    @classmethod
    def of(cls, model: Model, scene: Scene) -> Self:
        origin = model.origin
        return cls(
            method=describe_method(model.summary()),
            smoothing=describe_smoothing(model.smoother),
            min_area=str(model.min_area or ""),
            scene=describe_scene(scene),
            training_scene="; ".join(origin.scenes) if origin else "",
            labels="; ".join(origin.labels) if origin else "",
            version=__version__,
            model=_checksum(model),
            size=_size(scene.grid),
            is_training_scene=_is_training_scene(model, scene),
        )

    @classmethod
    def of_buildings(cls, scene: Scene) -> Self:
        return cls(method="buildings", scene=describe_scene(scene), version=__version__, size=_size(scene.grid))

    @classmethod
    def from_tags(cls, tags: Mapping[str, str]) -> Self:
        return cls(**{field.name: tags.get(_PREFIX + field.name.upper(), "") for field in fields(cls)})

    def to_tags(self) -> dict[str, str]:
        # A file's name may hold bytes that are no text, and GDAL takes only UTF-8.
        texts = {name: text.encode(errors="replace").decode() for name, text in asdict(self).items() if text}
        return {_PREFIX + name.upper(): text for name, text in texts.items()}

    def names_another_model(self, model: Model) -> bool:
        return bool(self.method) and self.model != _checksum(model)

    def why_not_validated(self, model: Model, grid: Grid) -> str:
        """Why a model's validation does not describe the map that has these tags and this grid; "" if it does."""
        if not self.method:
            return "The map does not record which model made it."
        if self.names_another_model(model):
            return "The model that was given did not make this map."
        if model.validation is None:
            return (
                "No validation covers this model with these options."
                if model.samples
                else "Clusters have no labels to be tested on."
            )
        if self.size != _size(grid):
            return "It was cut or resampled after it was made."
        if model.origin is None:
            return "Its model does not record which scene it was validated on."
        if self.is_training_scene != "yes":
            return "Its model was validated on another scene, or with other bounds, bands or masks."
        if self.smoothing != model.origin.smoothing:
            return "Its model was validated with other smoothing."
        if self.min_area != str(model.min_area or ""):
            return "Its model was validated with another minimum area."
        return ""


def _is_training_scene(model: Model, scene: Scene) -> str:
    if model.origin is None:
        return ""
    return "yes" if scene_identity(scene) in model.origin.identities else "no"


def _checksum(model: Model) -> str:
    """Of the method, its parameters and the training pixels."""
    summary = {key: value for key, value in model.summary().items() if key not in _REPLACEABLE}
    text = json.dumps([summary, model.bands.mean.tolist()], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _size(grid: Grid) -> str:
    return f"{grid.cols} x {grid.rows}"
