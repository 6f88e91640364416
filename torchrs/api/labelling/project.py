"""What a session works on, and the command that makes the same map."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from torchrs.core.errors import TorchrsError, check_choice, check_number
from torchrs.core.files import PathLike
from torchrs.core.limits import MAX_THREADS
from torchrs.core.seeds import check_seed
from torchrs.model.registry import AUTOMATIC, FEATURES, METHODS, NO_SMOOTHER, SMOOTHERS, tags_of

CHOICES = {
    "methods": [AUTOMATIC, *METHODS],
    "features": list(FEATURES),
    # The automatic method brings its own spatial features.
    "features_of_auto": ["indices", "pca", "select"],
    "smoothers": [*SMOOTHERS, NO_SMOOTHER],
}


@dataclass(frozen=True)
class Settings:
    """The keywords of `classify` that can change during a session."""

    method: str = AUTOMATIC
    features: tuple[str, ...] = ()
    smooth: str | None = None

    def __post_init__(self) -> None:
        check_choice("method", self.method, CHOICES["methods"])
        allowed = CHOICES["features_of_auto" if self.method == AUTOMATIC else "features"]
        for step in self.features:
            check_choice(f"A feature step of the method {self.method}", step, allowed)
        if self.smooth is not None:
            check_choice("smooth", self.smooth, CHOICES["smoothers"])

    @property
    def learns_from_positives(self) -> bool:
        return self.method != AUTOMATIC and tags_of(self.method).learns_from_positives


@dataclass(frozen=True)
class Project:
    """The keywords of `classify` that hold for a whole session. `reading` has those of `open_scene`."""

    images: Sequence[PathLike]
    labels: PathLike
    reading: Mapping[str, Any] = field(default_factory=dict)
    class_field: str | None = None
    layer: str | None = None
    legend: PathLike | None = None
    per_class: int | None = None
    device: str = "auto"
    seed: int | None = None
    threads: int | None = None
    memory: int | str | None = None

    def __post_init__(self) -> None:
        """A mistake in these would otherwise show only once there are labels to train on."""
        if self.per_class is not None:
            check_number("per_class", self.per_class, 1, whole=True)
        if self.seed is not None:
            check_seed(self.seed)
        if self.threads is not None:
            check_number("threads", self.threads, 1, MAX_THREADS, whole=True)
        if "," in self.device:
            raise TorchrsError("The studio takes one device.")

    def command(self, settings: Settings, legend: PathLike, output: PathLike) -> list[str]:
        """The words of the `classify` command that trains the same model and writes its map."""
        is_default_method = settings.method == AUTOMATIC and not settings.features
        options = {
            "labels": self.labels, "field": self.class_field, "layer": self.layer, "legend": legend, **self.reading,
            "method": None if is_default_method else settings.method,
            "features": settings.features, "smooth": settings.smooth, "per_class": self.per_class,
            "device": None if self.device == "auto" else self.device, "seed": self.seed, "threads": self.threads,
            "memory": self.memory, "output": output, "overwrite": True,
        }  # fmt: skip
        words = [word for name, value in options.items() for word in _option(name, value)]
        return ["torchrs", "classify", *map(_as_argument, self.images), *words]


def _as_argument(path: PathLike) -> str:
    text = os.fspath(path)
    return os.path.join(os.curdir, text) if text.startswith("-") else text


def _option(keyword: str, value: Any) -> list[str]:
    """The words that give a keyword on the command line."""
    name = "--bidx" if keyword == "bands" else f"--{keyword.replace('_', '-')}"
    if keyword == "scale" and value is False:
        return ["--no-scale"]
    if value is None or value is False:
        return []
    if value is True:
        return [name]
    if not isinstance(value, list | tuple):
        return [name, str(value)]
    if keyword in ("mask", "features"):
        return [word for one in value for word in (name, str(one))]
    separator = " " if keyword == "bounds" else ","
    return [name, separator.join(map(str, value))] if value else []
