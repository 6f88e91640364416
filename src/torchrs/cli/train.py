from typing import Any

import click

import torchrs
from torchrs.cli import options, printing
from torchrs.core.files import check_outputs


@click.command()
@options.combine(options.scene, options.output("MODEL"), options.training, options.run)
def train(scene: Any, output: str, overwrite: bool, as_json: bool, **settings: Any) -> None:
    """Train and validate a model, and save it."""
    from torchrs.workflow.training import input_files

    check_outputs([output], overwrite, [*input_files(scene, settings["labels"], settings["also"]), settings["legend"]])
    with options.working(settings["device"]):
        model = torchrs.train(scene, **options.given(settings))
        model.save(output, overwrite)
    printing.show(model.summary(), as_json, printing.model)
