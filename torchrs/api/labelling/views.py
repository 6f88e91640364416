"""What a session shows: the image, the map and single pixels."""

from collections.abc import Sequence
from contextvars import copy_context
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from torchrs.api.labelling.learner import Learner, Trained
from torchrs.api.labelling.project import Project
from torchrs.api.running import limits
from torchrs.core.errors import TorchrsError, check_number
from torchrs.core.threads import thread_count
from torchrs.raster.grid import Tile
from torchrs.raster.scenes.display import display_bands
from torchrs.raster.scenes.scene import Pixels, Scene
from torchrs.tiles.browsing import CELL, SceneBrowser, extent_at
from torchrs.tiles.stretch import Stretch, typical_values

_MOST_LEVELS = 16
_MOST_PIXELS = 1 << 22
# A scene of up to so many pixels is mapped in full at any zoom.
_SMALL_SCENE = 1 << 21


class Views:
    """A window is given in the pixels of its level, each of which stands for 2**level of the scene's a side."""

    def __init__(self, project: Project, scene: Scene, browser: SceneBrowser, learner: Learner) -> None:
        self._project = project
        self._scene = scene
        # What a mask hides from the model, such as clouds, is still worth seeing.
        self._unmasked = replace(scene, masks=())
        self._browser = browser
        self._learner = learner
        self._exact_levels = _MOST_LEVELS if scene.grid.extent.pixels <= _SMALL_SCENE else 0
        # Reading would otherwise ask PyTorch for the number of threads, while another thread is still loading it.
        with limits(project.threads or thread_count(), project.memory):
            self._reading = copy_context()

    def describe(self) -> dict[str, Any]:
        scene = self._scene
        numbers = sorted({*scene.chosen, *scene.spare_bands})
        bands = [{"number": number, "name": _band_title(scene, number)} for number in numbers]
        middle = scene.grid.pixel_areas(Tile(scene.grid.rows // 2, scene.grid.cols // 2, 1, 1))
        return {
            "title": ", ".join(Path(image).name for image in self._project.images),
            "rows": scene.grid.rows,
            "cols": scene.grid.cols,
            "pixel_metres": None if middle is None else middle.item() ** 0.5,
            "bands": bands,
            "rgb": display_bands(scene),
            "tile_size": CELL,
            "exact_levels": self._exact_levels,
        }

    def stretch(self, bands: Sequence[int], clip: float, window: Tile | None = None) -> Stretch:
        """The stretch that leaves out `clip` percent at each end of the scene, or of a window at level 0."""
        check_number("clip", clip, 0, 49)
        grid = self._scene.grid
        part = grid.clip(window or grid.extent)
        if part.is_empty:
            raise TorchrsError("The scene is not in view.")
        # Clouds would leave the land black.
        values = self._reading.copy().run(typical_values, self._browser, _three(self._scene, bands), part)
        if not values.size:
            values = self._reading.copy().run(typical_values, self._browser, _three(self._unmasked, bands), part)
        return Stretch.between_percentiles(values, clip)

    def image(self, bands: Sequence[int], stretch: Stretch, level: int, window: Tile) -> np.ndarray:
        """(rows, cols, 4) uint8 of the part of a window that lies in the scene."""
        return stretch.colours(self._read(_three(self._unmasked, bands), level, window))

    def prepare(self, level: int, window: Tile) -> None:
        """Read a window's bands ahead of the first model, once its image is drawn."""
        part = self._checked(level, window)
        self._learner.level = level
        self._learner.view_drawn.set()
        self._reading.copy().run(list, self._browser.cells(self._scene, level, part))

    def map(self, trained: Trained, level: int, window: Tile, step: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """The (rows, cols) codes and confidence of the part of a window that lies in the scene.

        They are those of the exported map if the model is settled, the step 1 and the level one of the exact ones.
        Otherwise they are a draft of every `step`th pixel.
        """
        part = self._checked(level, window)
        check_number("step", step, 1, 8, whole=True)
        self._learner.level = level
        engine = self._learner.engine
        if trained.settings is not None and step == 1 and level <= self._exact_levels:
            return engine.exact_map(trained, level, part)
        found = engine.draft_map(trained, level, part, step)
        self._learner.view_drawn.set()
        return found

    def pixel(self, row: int, col: int) -> dict[str, Any]:
        """A pixel's place and values; and if there is a model, its class and probabilities."""
        values, valid, _ = self._read(self._unmasked, 0, Tile(row, col, 1, 1))
        learner = self._learner
        models = [trained for trained in (learner.settled, learner.draft) if trained is not None]
        trained = max(models, key=lambda one: one.revision, default=None)
        mapped = {} if trained is None else learner.engine.pixel(trained, row, col)
        grid = self._scene.grid
        ground = grid.to_ground(np.array([[col + 0.5, row + 0.5]]))[0]
        pairs = zip(self._scene.band_names, values.ravel().tolist(), strict=True)
        return mapped | {
            "ground": ground.tolist() if grid.is_located and np.isfinite(ground).all() else None,
            "values": [{"band": name, "value": value} for name, value in pairs] if valid.item() else [],
            "is_draft": trained is not None and trained.settings is None,
        }

    def _read(self, scene: Scene, level: int, window: Tile) -> Pixels:
        return self._reading.copy().run(self._browser.read, scene, level, self._checked(level, window))

    def _checked(self, level: int, window: Tile) -> Tile:
        check_number("level", level, 0, _MOST_LEVELS, whole=True)
        part = window.overlap(extent_at(self._scene.grid, level))
        if not 0 < part.pixels <= _MOST_PIXELS:
            raise TorchrsError(f"A window must have from 1 to {_MOST_PIXELS:,} pixels of the scene.")
        return part


def _three(scene: Scene, bands: Sequence[int]) -> Scene:
    return scene.select(display_bands(scene, bands))


def _band_title(scene: Scene, number: int) -> str:
    band = scene.stack[number - 1]
    name = band.name or f"Band {number}"
    return f"{name} ({band.role})" if band.role and band.role != name.lower() else name
