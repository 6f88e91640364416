"""`report=` and `command=`, for the jobs that make maps."""

import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import Any

from torchrs.core.errors import refuse_unused
from torchrs.core.files import PathLike, claim_outputs, hidden_beside
from torchrs.core.privacy import public_command
from torchrs.mapping.maps import MapOptions, map_scene
from torchrs.mapping.provenance import Provenance
from torchrs.model.model import Model
from torchrs.raster.outputs.geotiff import GeoTiffOptions
from torchrs.raster.scenes.display import display_bands
from torchrs.raster.scenes.scene import Scene


class Reporting:
    """The report of a job, if one is wanted. Creating it refuses options that would have no effect."""

    def __init__(
        self, report: PathLike | None, rgb: Sequence[int] | None, command: Sequence[str], output: PathLike | None,
        overwrite: bool,
    ) -> None:  # fmt: skip
        rgb = None if rgb is None else list(rgb)
        if report is None:
            refuse_unused("without a report", rgb=rgb)
        if output is None:
            refuse_unused("without an output. For a map in memory, call write_report", report=report)
            refuse_unused("without an output, whose tags would keep it", command=command)
        self._report = report
        self._rgb = rgb
        self._command = command
        self._overwrite = overwrite

    def to(self, report: PathLike | None, overwrite: bool) -> "Reporting":
        """The same kind of report, in another file."""
        other = copy(self)
        other._report = report
        other._overwrite = overwrite
        return other

    @contextmanager
    def claim(self, scene: Scene, outputs: Iterable[PathLike | None], inputs: Iterable[PathLike]) -> Iterator[None]:
        """Hold the job's outputs and the report, and check before any work that the report can be drawn."""
        with claim_outputs([*outputs, self._report], self._overwrite, inputs):
            if self._report is None:
                yield
                return
            scene.select(display_bands(scene, self._rgb))
            # It has a fixed name, so that a run that is resumed finds what the report's rasters held.
            folder = hidden_beside(self._report, "layers")
            folder.mkdir(exist_ok=True)
            try:
                _remove_files(folder)
                yield
            finally:
                _remove_files(folder)
                if not any(folder.glob("*.resume")):
                    shutil.rmtree(folder, ignore_errors=True)

    def scratch(self, name: str) -> Path | None:
        """A file that the report needs though the user did not ask for it; None without a report."""
        return None if self._report is None else hidden_beside(self._report, "layers") / name

    def write(self, map: PathLike | None, scene: Scene, **shown: Any) -> None:
        if self._report is not None:
            from torchrs.api.report import write_report

            write_report(
                map, scene, self._report, rgb=self._rgb, command=self._command, overwrite=self._overwrite, **shown
            )

    def tagged(self, options: GeoTiffOptions, provenance: Provenance) -> GeoTiffOptions:
        """Options under which a map keeps how it was made, with the job's command."""
        provenance = replace(provenance, command=public_command(self._command))
        return replace(options, tags=provenance.to_tags())

    def map_and_report(self, model: Model, scene: Scene, options: MapOptions) -> Any:
        """`map_scene`, followed by the report."""
        options = replace(options, confidence=options.confidence or self.scratch("confidence.tif"))
        if options.output is not None:
            options = replace(options, geotiff=self.tagged(options.geotiff, Provenance.of(model, scene)))
        if options.output is not None and options.writes_polygons:
            options = replace(options, raster=self.scratch(f"{Path(options.output).name}.tif"))
        result = map_scene(model, scene, options)
        self.write(options.raster or options.output, scene, model=model, result=result, confidence=options.confidence)
        return result


def _remove_files(folder: Path) -> None:
    for path in folder.iterdir():
        if path.is_file():
            path.unlink()
