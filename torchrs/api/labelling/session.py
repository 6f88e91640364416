"""One scene, its labels and the models that follow them."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from typing import Any, Self

import numpy as np
import shapely

from torchrs.api.labelling.background import Job, Lane, News
from torchrs.api.labelling.export import Export
from torchrs.api.labelling.learner import Learner, Trained
from torchrs.api.labelling.project import CHOICES, Project, Settings
from torchrs.api.labelling.views import Views
from torchrs.api.scene import open_scene
from torchrs.core.budget import memory_limit
from torchrs.core.errors import TorchrsError, check_number
from torchrs.core.files import check_outputs
from torchrs.raster.datasets import own_files
from torchrs.raster.labels.editable import editable_file
from torchrs.raster.labels.layer import Change, Label, LabelLayer
from torchrs.raster.labels.store import LabelStore
from torchrs.raster.labels.strokes import brush_stroke, enclosed
from torchrs.raster.legend import read_legend
from torchrs.tiles.browsing import SceneBrowser

_MOST_POINTS = 20_000
_FARTHEST = 1e8


class Session:
    """Any thread may use it. An edit returns once it is on disk, and training then runs in the background.

    Use it in a `with` block, which stops that work at its end. Points are given as [col, row] in the scene's pixels.
    """

    def __init__(self, project: Project, settings: Settings | None = None) -> None:
        self.settings = settings or Settings()
        with memory_limit(project.memory):
            self._scene = open_scene(list(project.images), **project.reading)
            browser = SceneBrowser()
        self._inputs = [*self._scene.files, *own_files(project.legend)]
        check_outputs([project.labels], True, self._inputs)
        legend = read_legend(project.legend)
        editable = editable_file(project.labels, self._scene.grid, project.class_field, project.layer)
        self._inputs.append(os.fspath(project.labels))
        project = replace(project, labels=editable)
        self.project = project
        self._store = LabelStore(project.labels, self._scene.grid, project.class_field, project.layer, legend)
        self._news = News()
        self._learner = Learner(project, self._scene, browser, self._news)
        self.views = Views(project, self._scene, browser, self._learner)
        self._exporting = Lane(self._news)
        self._suggesting = Lane(self._news)
        self._export: Export | None = None
        self._suggestions: list[dict[str, Any]] = []
        self._file_error: str | None = None
        self._lock = threading.RLock()
        self._layer = self._store.layer
        # It counts the changes to the layer. Each label is noted with the version in which it last changed.
        self._version = 1
        self._changed_in = dict.fromkeys(self._layer.labels, self._version)
        self._learner.follow(self._layer, self.settings)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for worker in (self._exporting, self._suggesting, self._learner):
            worker.close()

    def describe(self) -> dict[str, Any]:
        """What never changes."""
        return self.views.describe() | CHOICES | {"labels": str(self.project.labels)}

    def state(self, seen: int | None = None, seconds: float = 0) -> dict[str, Any]:
        """Everything else. With the `news` of an earlier state as `seen`, it waits so many seconds for a change."""
        if seen is not None:
            self._news.wait(seen, seconds)
        self._look_at_file()
        learner = self._learner
        with self._lock:
            legend = self._layer.legend
            classes = zip(legend.codes, legend.names, legend.colours, strict=True)
            return {
                "news": self._news.number,
                "version": self._version,
                "classes": [{"code": code, "name": name, "colour": colour} for code, name, colour in classes],
                "can_undo": self._store.can_undo,
                "can_redo": self._store.can_redo,
                "outside_changes": self._store.outside_changes,
                "file_error": self._file_error,
                "settings": asdict(self.settings),
                "device": learner.device_name,
                "revision": learner.revision,
                "drafting": learner.drafting.summary(),
                "training": learner.training.summary(),
                "draft": _summary(learner.draft),
                "settled": _summary(learner.settled),
                "warnings": learner.warnings,
                "suspects": learner.suspects,
                "suggesting": self._suggesting.summary(),
                "suggestions": self._suggestions,
                "exporting": self._exporting.summary(),
                "export": self._export and self._export.summary(),
            }

    def labels(self, since: int = 0) -> dict[str, Any]:
        """The keys of all labels, and as GeoJSON in pixels those that have changed since a version."""
        with self._lock:
            placed = {key: label for key, label in self._layer.labels.items() if label.in_pixels is not None}
            changed = [_feature(key, label) for key, label in placed.items() if self._changed_in[key] > since]
            return {"version": self._version, "keys": list(placed), "changed": changed}

    def model(self, revision: int, settled: bool) -> Trained | None:
        """None if a newer one has taken its place."""
        trained = self._learner.settled if settled else self._learner.draft
        return trained if trained is not None and trained.revision == revision else None

    def draw(self, points: Any, radius: float | None, code: int | None) -> None:
        """Label a brush's path, or without a radius the inside of an outline. Without a code, it is erased."""
        path = _as_points(points, 3 if radius is None else 1)
        if radius is None:
            area = enclosed(path, self._scene.grid)
        else:
            check_number("radius", radius, 0, _FARTHEST)
            area = brush_stroke(path, radius, self._scene.grid)
        if not area.is_empty:
            self._edit(lambda layer: layer.erase(area) if code is None else layer.paint(area, code))

    def add_class(self, name: str) -> None:
        self._edit(lambda layer: layer.add_class(name))

    def rename_class(self, code: int, name: str) -> None:
        self._edit(lambda layer: layer.rename_class(code, name))

    def recolour_class(self, code: int, colour: str) -> None:
        self._edit(lambda layer: layer.recolour_class(code, colour))

    def delete_class(self, code: int) -> None:
        self._edit(lambda layer: layer.delete_class(code))

    def undo(self) -> None:
        with self._following():
            self._store.undo()

    def redo(self) -> None:
        with self._following():
            self._store.redo()

    def configure(self, settings: Settings) -> None:
        with self._lock:
            if settings != self.settings:
                self.settings = settings
                self._learner.follow(self._layer, settings)

    def suggest(self) -> None:
        """Start looking for places to label next."""
        trained = self._learner.current()

        def find(job: Job) -> None:
            places = self._learner.engine.suggestions(trained)
            job.check()
            self._suggestions = places

        self._suggesting.start(find)

    def clear_suggestions(self) -> None:
        self._suggesting.cancel()
        self._suggestions = []
        self._news.announce()

    def plan_export(self, name: str) -> dict[str, Any]:
        """The files that an export would write, and the command that makes the same map."""
        return Export(self.project, self.settings, name).summary()

    def export(self, name: str, overwrite: bool = False) -> None:
        """Start writing the settled model, its map and its report."""
        self._look_at_file()
        with self._lock:
            if self._exporting.is_busy:
                raise TorchrsError("An export is running. Wait for it to end, or cancel it.")
            trained = self._learner.current()
            export = Export(self.project, self.settings, name)
            legend = self._layer.legend
            inputs = [*self._inputs, str(self._store.path)]
            check_outputs(export.paths.values(), overwrite, inputs)
            self._export = export
            self._exporting.start(lambda _: export.write(trained, legend, inputs, overwrite))

    def cancel_export(self) -> None:
        self._exporting.cancel()

    def _edit(self, plan: Callable[[LabelLayer], Change]) -> None:
        with self._following():
            self._store.edit(plan)

    def _look_at_file(self) -> None:
        try:
            with self._following():
                self._store.refresh()
            error = None
        except TorchrsError as failure:
            error = str(failure)
        if error != self._file_error:
            self._file_error = error
            self._news.announce()

    @contextmanager
    def _following(self) -> Iterator[None]:
        """Catch up with the store after the block. Even an edit that fails may have found the file changed."""
        with self._lock:
            try:
                yield
            finally:
                if self._store.layer is not self._layer:
                    self._take(self._store.layer)

    def _take(self, layer: LabelLayer) -> None:
        before = self._layer
        self._layer = layer
        self._version += 1
        self._changed_in = {
            key: self._changed_in[key] if label is before.labels.get(key) else self._version
            for key, label in layer.labels.items()
        }
        if layer.rows != before.rows:
            self._learner.follow(layer, self.settings)
        self._news.announce()


def _as_points(points: Any, least: int) -> np.ndarray:
    problem = f"Give from {least} to {_MOST_POINTS:,} points, each as [col, row]."
    try:
        path = np.array(points, float)
    except (TypeError, ValueError, OverflowError):
        raise TorchrsError(problem) from None
    if path.shape[1:] != (2,) or not least <= len(path) <= _MOST_POINTS or not (np.abs(path) < _FARTHEST).all():
        raise TorchrsError(problem)
    return path


def _feature(key: int, label: Label) -> dict[str, Any]:
    rounded = shapely.transform(label.in_pixels, lambda points: points.round(3))
    return {"key": key, "code": label.code, "area": rounded.area, "geometry": shapely.geometry.mapping(rounded)}


def _summary(trained: Trained | None) -> dict[str, Any] | None:
    if trained is None:
        return None
    return trained.model.summary() | {"revision": trained.revision, "maps_overviews": trained.reduced is not None}
