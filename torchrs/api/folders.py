"""Mapping many scenes into a folder, each by itself."""

import logging
import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import torch

from torchrs.api.naming import messages_about
from torchrs.api.reporting import Reporting
from torchrs.api.running import announce_device
from torchrs.core.budget import host_budget
from torchrs.core.errors import TorchrsError, check_choice, refuse_unused
from torchrs.core.files import PathLike, check_outputs, hidden_beside
from torchrs.core.progress import job
from torchrs.core.threads import Pool, thread_count, thread_limit
from torchrs.mapping.maps import MapOptions, MapResult
from torchrs.model.model import Model
from torchrs.raster.datasets import own_files
from torchrs.raster.outputs.vectors import DRIVERS, companions
from torchrs.raster.scenes.opening import Image, open_scene
from torchrs.raster.scenes.options import SceneOptions
from torchrs.raster.scenes.products.downloads import is_product_folder, scene_stem
from torchrs.raster.scenes.scene import Scene

log = logging.getLogger("torchrs")

MAP_FORMATS = ("tif", *(ending.removeprefix(".") for ending in DRIVERS))

# A scene of up to so many values is mapped by one thread, beside others. So much memory is planned for each.
_SMALL_VALUES = 1 << 21
_SMALL_SCENE_BYTES = 64 << 20
_WORKING_BYTES = 1 << 30
# It lies in the folder while a run is under way, and says what that run is.
_RECORD = ".torchrs-run"


@dataclass(frozen=True)
class FolderResult:
    """What became of each scene, by the path that it was given as, in their order."""

    maps: dict[str, MapResult]
    skipped: dict[str, str]  # the map that an earlier run had finished
    failed: dict[str, str]  # why it has no map

    def summary(self) -> dict[str, Any]:
        maps = {scene: result.summary() for scene, result in self.maps.items()}
        return {"maps": maps, "skipped": self.skipped, "failed": self.failed}


class Folders(NamedTuple):
    """Where the files of each kind go."""

    output: PathLike
    proba: PathLike | None
    confidence: PathLike | None
    report: PathLike | None


class _Target(NamedTuple):
    """A scene, and the files that are made of it."""

    source: str
    output: Path
    proba: Path | None
    confidence: Path | None
    report: Path | None

    @property
    def paths(self) -> list[Path]:
        return [path for path in (self.output, self.proba, self.confidence, self.report) if path is not None]


def is_folder(path: PathLike) -> bool:
    """Whether an output is an existing folder, or has a name that ends in a slash."""
    return os.fspath(path).endswith(("/", os.sep)) or os.path.isdir(path)


class FolderJob:
    """Scenes and the files to make of them. Creating it refuses names that clash, and writes nothing."""

    def __init__(
        self, scenes: Image, folders: Folders, reading: SceneOptions, model_files: Sequence[str], format: str
    ) -> None:
        check_choice("format", format, MAP_FORMATS)
        refuse_unused(
            "with a folder as the output, where each image is a scene of its own. Give the name of a file",
            mosaic=reading.mosaic, series=reading.series, composite=reading.composite,
        )  # fmt: skip
        for name, folder in folders._asdict().items():
            if folder is not None and not is_folder(folder):
                raise TorchrsError(f"As the output is a folder, `{name}` must be one too. End its name with a slash.")
            if folder is not None and is_product_folder(folder):
                raise TorchrsError(f"{folder} is a product, so it cannot be the folder for `{name}`. Choose another.")
        sources = list(scenes) if isinstance(scenes, list | tuple) else [scenes]
        if not sources or not all(isinstance(source, str | os.PathLike) for source in sources):
            raise TorchrsError(
                "With a folder as the output, give the path of each scene, which its map is named after."
            )
        self._folders = folders
        self._reading = reading
        self._targets = [_target(os.fspath(source), folders, format) for source in sources]
        _refuse_clashes(self._targets)
        _refuse_inputs(self._targets, [*model_files, *(file for mask in reading.masks for file in own_files(mask))])

    @property
    def first_files(self) -> tuple[Path, Path | None, Path | None]:
        """The map, the probabilities and the confidence of the first scene."""
        first = self._targets[0]
        return first.output, first.proba, first.confidence

    def run(self, model: Model, options: MapOptions, reporting: Reporting) -> FolderResult:
        """Map each scene with these options, but to files of its own."""
        for folder in self._folders:
            if folder is not None:
                os.makedirs(folder, exist_ok=True)
        record = Path(self._folders.output, _RECORD)
        description = self._describe(model, options)
        is_resumed = options.run.resume and record.exists()
        if is_resumed and record.read_text() != description:
            raise TorchrsError(
                f"Cannot resume {self._folders.output}: the model or the options changed. Leave out --resume to start"
                " again."
            )
        skipped = {
            target.source: str(target.output)
            for target in self._targets
            if options.run.resume and _is_finished(target, record, options.geotiff.overwrite)
        }
        waiting = [target for target in self._targets if target.source not in skipped]
        for target in waiting:
            # An interrupted run may have written only some of a scene's files.
            check_outputs([*target.paths, *companions(target.output)], options.geotiff.overwrite or is_resumed)
        if is_resumed:
            options = replace(options, geotiff=replace(options.geotiff, overwrite=True))
        else:
            record.write_text(description)
        with job("Scenes", len(waiting)) as report:
            mapper = _Mapper(model, self._reading, options, reporting, report)
            mapper.map_all(waiting)
        record.unlink(missing_ok=True)

        maps = {target.source: mapper.maps[target.source] for target in waiting if target.source in mapper.maps}
        failed = {target.source: mapper.failed[target.source] for target in waiting if target.source not in maps}
        return FolderResult(maps, skipped, failed)

    def _describe(self, model: Model, options: MapOptions) -> str:
        return repr((model.digest(), self._reading, options.alpha, options.geotiff, options.tolerance))


def _target(source: str, folders: Folders, format: str) -> _Target:
    stem = scene_stem(source)

    def named(folder: PathLike | None, ending: str) -> Path | None:
        return None if folder is None else Path(folder, stem + ending)

    return _Target(
        source, Path(folders.output, f"{stem}.{format}"), named(folders.proba, "_proba.tif"),
        named(folders.confidence, "_confidence.tif"), named(folders.report, ".html"),
    )  # fmt: skip


def _refuse_clashes(targets: Sequence[_Target]) -> None:
    """Names that differ only in case clash too, as they do on some file systems."""
    owners: dict[str, _Target] = {}
    for target in targets:
        for path in target.paths:
            owner = owners.setdefault(os.path.realpath(path).casefold(), target)
            if owner is not target:
                raise TorchrsError(
                    f"{owner.source} and {target.source} would both be mapped to {path}. Rename one, or map them to"
                    " different folders."
                )


def _refuse_inputs(targets: Sequence[_Target], others: Sequence[str]) -> None:
    inputs = list(others)
    for target in targets:
        # A scene that cannot be opened fails later, by itself.
        with suppress(TorchrsError):
            inputs += own_files(target.source)
    identities = {_identity(file) for file in inputs}
    for target in targets:
        for path in target.paths:
            if _identity(path) in identities:
                raise TorchrsError(f"{path} is also an input. Choose another folder for the output.")


def _identity(path: PathLike) -> tuple[int, int] | str:
    """What is the same for all the names of one file."""
    if not os.path.exists(path):
        return os.path.realpath(path)
    status = os.stat(path)
    return status.st_dev, status.st_ino


def _is_finished(target: _Target, record: Path, overwrite: bool) -> bool:
    """Whether a scene has all its files. With `overwrite`, only those that the interrupted run wrote count."""
    if not all(path.is_file() for path in target.paths):
        return False
    if not overwrite:
        return True
    return record.exists() and all(path.stat().st_mtime_ns > record.stat().st_mtime_ns for path in target.paths)


class _Mapper:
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

    def map_all(self, targets: Sequence[_Target]) -> None:
        """The first scene also prepares the model. Then small ones go side by side, and large ones in turn."""
        opened = self._opened(targets)
        small: list[tuple[_Target, Scene]] = []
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

    def _lanes(self, target: _Target, scene: Scene) -> int:
        """How many small scenes are mapped at once. Plots are not drawn on several threads."""
        run = self._options.run
        if run.scheduler is not None or target.report is not None or run.devices(scene) != [torch.device("cpu")]:
            return 1
        return min(thread_count(), host_budget(_WORKING_BYTES) // _SMALL_SCENE_BYTES)

    def _opened(self, targets: Sequence[_Target]) -> Iterator[tuple[_Target, Scene]]:
        for target in targets:
            with self._attempt(target):
                scene = self._model.bands.match(open_scene(target.source, self._reading))
            if target.source not in self.failed:
                yield target, scene

    def _map_side_by_side(self, waiting: deque[tuple[_Target, Scene]], lanes: int) -> None:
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

    def _map(self, target: _Target, scene: Scene) -> None:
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
    def _attempt(self, target: _Target) -> Iterator[None]:
        """Name the scene in messages, and carry on if it fails."""
        with messages_about(target.source):
            try:
                yield
            except (TorchrsError, OSError) as error:
                self.failed[target.source] = str(error)
                log.warning(f"Not mapped. {error}")
        self._report(len(self.maps) + len(self.failed))
