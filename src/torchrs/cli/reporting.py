"""`--report`, for the commands that make maps."""

from collections.abc import Callable
from typing import Any

import torchrs
from torchrs.cli import options
from torchrs.core.files import check_outputs


def make_map(
    job: Callable[..., tuple[Any, Any]], report: str | None, rgb: list[int], **settings: Any
) -> tuple[Any, Any]:
    """Run a job that returns a model and a map's result, and write its report if one is wanted."""
    settings = options.given(settings)
    with options.working(settings["device"], settings.get("scheduler")):
        if report is None:
            return job(**settings)
        from torchrs.report.page import confidence_file
        from torchrs.report.pictures import display_bands
        from torchrs.workflow.training import input_files

        scene, others = settings["scene"], [settings.get(name) for name in ("model", "legend")]
        inputs = [*input_files(scene, settings.get("labels"), settings.get("also", ())), *others]
        check_outputs([*map(settings.get, ("output", "proba", "confidence")), report], settings["overwrite"], inputs)
        scene.select(display_bands(scene, rgb))
        with confidence_file(settings.pop("confidence", None), report) as confidence:
            model, result = job(confidence=confidence, **settings)
            shown = {"model": model, "result": result, "confidence": confidence, "rgb": rgb}
            torchrs.write_report(
                result.path, scene, report, command=options.command_line(), overwrite=settings["overwrite"], **shown
            )
        return model, result
