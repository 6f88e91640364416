"""Mapping the scenes of a folder job: small ones side by side, and past any that fails."""

import logging
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import torch

from torchrs.api.naming import messages_about
from torchrs.api.reporting import Reporting
from torchrs.api.running import announce_device
from torchrs.core.budget import host_budget
from torchrs.core.errors import TorchrsError
from torchrs.core.files import hidden_beside
from torchrs.core.threads import Pool, thread_count, thread_limit
from torchrs.mapping.maps import MapOptions, MapResult
from torchrs.model.model import Model
from torchrs.raster.scenes.opening import open_scene
from torchrs.raster.scenes.options import SceneOptions
from torchrs.raster.scenes.scene import Scene

log = logging.getLogger("torchrs")

# A scene of up to so many values is mapped by one thread, beside others. So much memory is planned for each.
_SMALL_VALUES = 1 << 21
_SMALL_SCENE_BYTES = 64 << 20
_WORKING_BYTES = 1 << 30


class Target(NamedTuple):
    """A scene, and the files that are made of it."""

    source: str
    output: Path
    proba: Path | None
    confidence: Path | None
    report: Path | None

    @property
    def paths(self) -> list[Path]:
        return [path for path in (self.output, self.proba, self.confidence, self.report) if path is not None]


class FolderMapper:
    """Maps scenes with one model, and keeps what became of each."""

    def __init__(
        self, model: Model, reading: SceneOptions, options: MapOptions, reporting: Reporting,
        report: Callable[[float], None],
    ) -> None:  # fmt: skip
        self.maps: dict[str, MapResult] = {}
        self.failed: dict[str, str] = {}
        self._model = model
        self._reading = reading
        self._options = options
        self._reporting = reporting
        self._report = report

    def map_all(self, targets: Sequence[Target]) -> None:
        """The first scene also prepares the model. Then small ones go side by side, and large ones in turn."""
        opened = self._opened(targets)
        small: list[tuple[Target, Scene]] = []
        lanes = 1
        for number, (target, scene) in enumerate(opened):
            if number == 0:
                announce_device(self._options.run.describe(scene))
                lanes = self._lanes(target, scene)
            if self.maps and lanes > 1 and scene.grid.extent.pixels * len(scene.bands) <= _SMALL_VALUES:
                small.append((target, scene))
            else:
                self._map(target, scene)
        if len(small) > 1:
            self._map_side_by_side(deque(small), min(lanes, len(small)))
        elif small:
            self._map(*small[0])

    def _lanes(self, target: Target, scene: Scene) -> int:
        """How many small scenes are mapped at once. Plots are not drawn on several threads."""
        run = self._options.run
        if run.scheduler is not None or target.report is not None or run.devices(scene) != [torch.device("cpu")]:
            return 1
        return min(thread_count(), host_budget(_WORKING_BYTES) // _SMALL_SCENE_BYTES)

    def _opened(self, targets: Sequence[Target]) -> Iterator[tuple[Target, Scene]]:
        for target in targets:
            with self._attempt(target):
                scene = self._model.bands.match(open_scene(target.source, self._reading))
            if target.source not in self.failed:
                yield target, scene

    def _map_side_by_side(self, waiting: deque[tuple[Target, Scene]], lanes: int) -> None:
        taking = threading.Lock()

        def work() -> None:
            with thread_limit(1):
                while True:
                    with taking:
                        if not waiting:
                            return
                        target, scene = waiting.popleft()
                    self._map(target, scene)

        # BLAS has one limit for the whole process, which the outer block restores after the last lane.
        with thread_limit(1), Pool(lanes) as pool:
            try:
                for lane in [pool.submit(work) for _ in range(lanes)]:
                    lane.result()
            finally:
                with taking:
                    waiting.clear()

    def _map(self, target: Target, scene: Scene) -> None:
        run = self._options.run
        with self._attempt(target):
            options = replace(
                self._options, output=target.output, proba=target.proba, confidence=target.confidence,
                run=replace(run, resume=run.resume and hidden_beside(target.output, "resume").exists()),
            )  # fmt: skip
            reporting = self._reporting.to(target.report, options.geotiff.overwrite)
            with reporting.claim(scene, options.paths, scene.files):
                self.maps[target.source] = reporting.map_and_report(self._model, scene, options)

    @contextmanager
    def _attempt(self, target: Target) -> Iterator[None]:
        """Name the scene in messages, and carry on if it fails."""
        with messages_about(target.source):
            try:
                yield
            except (TorchrsError, OSError) as error:
                self.failed[target.source] = str(error)
                log.warning(f"Not mapped. {error}")
        self._report(len(self.maps) + len(self.failed))
