from typing import Any

import click

import torchrs
from torchrs.cli import options, printing


@click.command()
@click.argument("map")
@click.option("--reference", required=True, metavar="PATH", help="Points, polygons or a raster of true classes.")
@options.combine(options.fields, options.as_json)
def assess(as_json: bool, **settings: Any) -> None:
    """Score a map against reference labels."""
    printing.show(torchrs.assess(**settings).summary(), as_json, printing.accuracy)
