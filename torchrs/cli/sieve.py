from typing import Any

import click

import torchrs
from torchrs.cli import options, printing


@click.command()
@click.argument("map")
@options.min_area(required=True)
@options.output("TIF")
@options.combine(options.legend, options.geotiff, options.limits, options.as_json)
def sieve(as_json: bool, **settings: Any) -> None:
    """Merge a map's small patches into their neighbours."""
    printing.show(options.call(torchrs.sieve, **settings).summary(), as_json, printing.patch_result)
