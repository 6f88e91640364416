"""The work of a session that needs PyTorch: training, and mapping what is in view."""

from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

import numpy as np

from torchrs.api.labelling.learner import Trained
from torchrs.api.labelling.project import Project, Settings
from torchrs.api.naming import keeping_warnings, warnings_so_far
from torchrs.api.running import limits
from torchrs.api.suggest import suggest
from torchrs.core.device import describe_device, resolve_device
from torchrs.core.errors import TorchrsError
from torchrs.mapping.windows import WindowMap, classify_pixel, map_reduced, map_window
from torchrs.model.draft import fit_draft, without_surroundings
from torchrs.model.origin import Origin
from torchrs.model.recipe import Recipe
from torchrs.model.training import fit_model
from torchrs.raster.grid import Tile
from torchrs.raster.labels.layer import LabelLayer
from torchrs.raster.scenes.scene import Scene
from torchrs.samples.audit import audit
from torchrs.samples.drawing import LabelOptions, draw_labelled
from torchrs.samples.quick import QuickSampler
from torchrs.samples.samples import Samples
from torchrs.tiles.browsing import BrowsedScene, SceneBrowser

P = ParamSpec("P")
T = TypeVar("T")
# As `classify` has by default.
_FOLDS = 5
_SUGGESTIONS = 12


def _within_limits(method: Callable[Concatenate["Engine", P], T]) -> Callable[Concatenate["Engine", P], T]:
    """The limits on threads and memory belong to a thread, and the engine is called from many."""

    @wraps(method)
    def limited(self: "Engine", /, *arguments: P.args, **keywords: P.kwargs) -> T:
        with limits(self._project.threads, self._project.memory):
            return method(self, *arguments, **keywords)

    return limited


class Engine:
    def __init__(self, project: Project, scene: Scene, browser: SceneBrowser) -> None:
        self._project = project
        self._scene = scene
        self._browser = browser
        self._sampler = QuickSampler(scene, browser)
        self._device = resolve_device(project.device)
        self.device_name = describe_device(self._device)

    @_within_limits
    def warm_up(self) -> None:
        """Load the compiled code of a draft, so that the first stroke does not wait for it."""
        X = np.random.default_rng(0).random((8, len(self._scene.bands)), np.float32)
        model = fit_draft(self._scene, X, np.arange(8) % 2, self._device)
        model.predict_proba(X, device=self._device)

    @_within_limits
    def draft(self, layer: LabelLayer, level: int, revision: int) -> Trained | None:
        """None until two classes have valid pixels."""
        X, y = self._sampler.draw(layer.labels.values(), level)
        if len(np.unique(y)) < 2:
            return None
        model = fit_draft(self._scene, X, y, self._device)
        return Trained(revision, model, self._scene, reduced=model)

    @_within_limits
    def train(self, layer: LabelLayer, settings: Settings, revision: int) -> tuple[Trained, Samples]:
        """The model that `classify` would train on the file of labels."""
        project = self._project
        recipe = Recipe.of(settings.method, None, settings.features, self._device, project.seed, None, settings.smooth)
        recipe.check_bands(self._scene)
        options = LabelOptions(project.labels, project.class_field, project.layer, layer.legend, project.per_class)
        scene = BrowsedScene.of(self._scene, self._browser)
        with keeping_warnings():
            samples = draw_labelled(scene, options, project.seed or 0, recipe.stack.halo)
            model = fit_model(recipe, samples, _FOLDS, project.seed or 0)
            model.estimator._complete()
            warnings = tuple(warnings_so_far())
        assert isinstance(samples.scene, BrowsedScene)
        used = samples.scene.original
        # The model names the scene's own files, which its stand-in does not read.
        from_files = replace(samples, parts=(samples.parts[0]._replace(scene=used),))
        model = replace(model, origin=Origin.of(from_files, model.smoother))
        return Trained(revision, model, used, without_surroundings(model), settings, warnings), samples

    @_within_limits
    def suspects(self, samples: Samples, layer: LabelLayer) -> list[dict[str, Any]]:
        """The polygons that look mislabelled, each with its key and a place on it."""
        keys = list(layer.rows)
        found = audit(samples)["suspect"]
        places = self._scene.grid.from_ground(np.array([(one["x"], one["y"]) for one in found]).reshape(-1, 2))
        return [
            one | {"key": keys[one["feature"] - 1], "col": col, "row": row}
            for one, (col, row) in zip(found, places.tolist(), strict=True)
        ]

    @_within_limits
    def suggestions(self, trained: Trained) -> list[dict[str, Any]]:
        project = self._project
        places = suggest(
            trained.model, trained.scene, count=_SUGGESTIONS, labels=project.labels, field=project.class_field,
            layer=project.layer, device=project.device,
        )  # fmt: skip
        return [{name: getattr(one, name) for name in ("row", "col", "code", "confidence")} for one in places]

    @_within_limits
    def exact_map(self, trained: Trained, level: int, window: Tile) -> WindowMap:
        """The first of the map's own pixels under each pixel of a level."""
        covered = self._scene.grid.clip(Tile(*(number << level for number in window)))
        whole = map_window(trained.model, trained.scene, self._browser, covered, self._device)
        step = 1 << level
        return WindowMap(whole.codes[::step, ::step], whole.confidence[::step, ::step])

    @_within_limits
    def draft_map(self, trained: Trained, level: int, window: Tile, step: int) -> WindowMap:
        if trained.reduced is None:
            raise TorchrsError("This model looks at each pixel's neighbours, so it maps only at full resolution.")
        return map_reduced(trained.reduced, trained.scene, self._browser, level, window, step, self._device)

    @_within_limits
    def pixel(self, trained: Trained, row: int, col: int) -> dict[str, Any]:
        model = trained.model
        code, shares = classify_pixel(model, trained.scene, self._browser, row, col, self._device)
        pairs = zip(model.codes, shares.tolist(), strict=True)
        return {
            "code": code if code in model.codes else None,
            "probabilities": [{"code": own, "share": share} for own, share in pairs if np.isfinite(share)],
        }
