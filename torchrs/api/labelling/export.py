"""Writing a session's map, model, report and legend beside its labels."""

import re
import shlex
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from torchrs.api.labelling.learner import Trained
from torchrs.api.labelling.project import Project, Settings
from torchrs.api.naming import keeping_warnings
from torchrs.core.errors import TorchrsError
from torchrs.core.files import PathLike, claim_outputs, replacing
from torchrs.core.progress import job
from torchrs.raster.legend import Legend, write_legend
from torchrs.raster.outputs.geotiff import SIDECARS

_ENDINGS = {"map": ".tif", "model": ".torchrs", "report": ".html", "legend": ".legend.csv"}


class Export:
    """The files of one name. The name is never a path, so nothing is written to another folder."""

    def __init__(self, project: Project, settings: Settings, name: str) -> None:
        if not re.fullmatch(r"\w[\w .-]{0,79}", name):
            raise TorchrsError("Name the map with up to 80 letters, digits, spaces, dots and dashes.")
        stem = name.removesuffix(_ENDINGS["map"])
        folder = Path(project.labels).parent
        self._project = project
        self.paths = {kind: folder / (stem + ending) for kind, ending in _ENDINGS.items()}
        self.command = project.command(settings, self.paths["legend"], self.paths["map"])
        for path in self.paths.values():
            if path.is_symlink():
                raise TorchrsError(f"{path} is a link to another file. Choose another name.")

    def summary(self) -> dict[str, Any]:
        files = [{"kind": kind, "path": str(path), "exists": path.exists()} for kind, path in self.paths.items()]
        return {"files": files, "command": shlex.join(self.command)}

    def write(self, trained: Trained, legend: Legend, inputs: Iterable[PathLike], overwrite: bool) -> None:
        """The files get their names together at the end, so an export that is cancelled changes nothing."""
        from torchrs.api.predict import predict

        project = self._project
        model = trained.model
        # A class may have been given another colour since training.
        shown = model.legend.updated(legend).only(model.legend.codes)
        validation = model.validation and replace(model.validation, legend=shown.only(model.validation.legend.codes))
        model = replace(model, legend=shown, validation=validation)
        with (
            claim_outputs(self.paths.values(), overwrite, inputs),
            replacing(self.paths["map"], overwrite, SIDECARS) as partial,
            keeping_warnings(trained.warnings),
        ):
            paths = {kind: partial.with_name(path.name) for kind, path in self.paths.items()}
            predict(
                model, trained.scene, partial, report=paths["report"], command=self.command,
                device=project.device, threads=project.threads, memory=project.memory,
            )  # fmt: skip
            with job("Saving the model", 1):
                model.save(paths["model"])
                write_legend(paths["legend"], legend)
