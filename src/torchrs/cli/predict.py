from typing import Any

import click

import torchrs
from torchrs.cli import options, printing


@click.command()
@click.argument("model")
@options.combine(options.scene, options.output("MAP"), options.mapping, options.params, options.run)
def predict(model: str, as_json: bool, **settings: Any) -> None:
    """Map a scene with a saved model."""
    with options.working(settings["device"], settings["scheduler"]):
        result = torchrs.predict(model, **options.given(settings))
    printing.show(result.summary(), as_json, printing.map_result)
