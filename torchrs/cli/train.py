from typing import Any

import click

import torchrs
from torchrs.cli import options, printing


@click.command()
@options.combine(options.scene, options.output("MODEL"), options.training, options.smooth)
@options.combine(options.min_area(), options.run)
def train(scene: Any, as_json: bool, **settings: Any) -> None:
    """Train and validate a model, and save it."""
    model = options.call(torchrs.train, scene, **settings)
    printing.show(model.summary(), as_json, printing.model)
