from typing import Any

import click

import torchrs
from torchrs.cli import options, printing


@click.command()
@click.argument("map")
@options.output("POLYGONS", "A .gpkg, .geojson, .fgb or .shp file.")
@options.combine(options.min_area(), options.simplify, options.legend, options.limits, options.as_json)
def polygonise(as_json: bool, **settings: Any) -> None:
    """Turn a map into polygons with their areas."""
    printing.show(options.call(torchrs.polygonise, **settings).summary(), as_json, printing.patch_result)
