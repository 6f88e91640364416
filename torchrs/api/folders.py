"""A map for each of many scenes: the files that they get in a folder, and which of those are still to be made."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from torchrs.api.folder_mapper import FolderMapper, Target
from torchrs.api.reporting import Reporting
from torchrs.core.errors import TorchrsError, check_choice, refuse_unused
from torchrs.core.files import PathLike, check_outputs
from torchrs.core.progress import job
from torchrs.mapping.maps import MapOptions, MapResult
from torchrs.model.model import Model
from torchrs.raster.datasets import own_files
from torchrs.raster.outputs.vectors import DRIVERS, companions
from torchrs.raster.scenes.opening import Image
from torchrs.raster.scenes.options import SceneOptions
from torchrs.raster.scenes.products.downloads import is_product_folder, scene_stem

MAP_FORMATS = ("tif", *(ending.removeprefix(".") for ending in DRIVERS))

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
            mapper = FolderMapper(model, self._reading, options, reporting, report)
            mapper.map_all(waiting)
        record.unlink(missing_ok=True)

        maps = {target.source: mapper.maps[target.source] for target in waiting if target.source in mapper.maps}
        failed = {target.source: mapper.failed[target.source] for target in waiting if target.source not in maps}
        return FolderResult(maps, skipped, failed)

    def _describe(self, model: Model, options: MapOptions) -> str:
        return repr((model.digest(), self._reading, options.alpha, options.geotiff, options.tolerance))


def _target(source: str, folders: Folders, format: str) -> Target:
    stem = scene_stem(source)

    def named(folder: PathLike | None, ending: str) -> Path | None:
        return None if folder is None else Path(folder, stem + ending)

    return Target(
        source, Path(folders.output, f"{stem}.{format}"), named(folders.proba, "_proba.tif"),
        named(folders.confidence, "_confidence.tif"), named(folders.report, ".html"),
    )  # fmt: skip


def _refuse_clashes(targets: Sequence[Target]) -> None:
    """Names that differ only in case clash too, as they do on some file systems."""
    owners: dict[str, Target] = {}
    for target in targets:
        for path in target.paths:
            owner = owners.setdefault(os.path.realpath(path).casefold(), target)
            if owner is not target:
                raise TorchrsError(
                    f"{owner.source} and {target.source} would both be mapped to {path}. Rename one, or map them to"
                    " different folders."
                )


def _refuse_inputs(targets: Sequence[Target], others: Sequence[str]) -> None:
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


def _is_finished(target: Target, record: Path, overwrite: bool) -> bool:
    """Whether a scene has all its files. With `overwrite`, only those that the interrupted run wrote count."""
    if not all(path.is_file() for path in target.paths):
        return False
    if not overwrite:
        return True
    return record.exists() and all(path.stat().st_mtime_ns > record.stat().st_mtime_ns for path in target.paths)
