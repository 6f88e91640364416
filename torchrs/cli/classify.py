from typing import Any

import click

import torchrs
from torchrs.cli import options, printing


@click.command()
@options.combine(options.scene, options.map_output, options.training, options.mapping, options.run)
def classify(as_json: bool, **settings: Any) -> None:
    """Train, validate and map a scene in one go."""
    model, result = options.call(torchrs.classify, command=options.command_line(), **settings)
    printing.show({"model": model.summary(), "map": result.summary()}, as_json, printing.model_and_map)
