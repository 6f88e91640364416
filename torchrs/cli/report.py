from typing import Any

import click

import torchrs
from torchrs.cli import options, printing


@click.command()
@click.argument("map")
@click.argument("more_images", nargs=-1, metavar="")
@click.option("--image", "scene", multiple=True, required=True, metavar="IMAGE...", help="The scene's file or files.")
@options.output("HTML")
@click.option("--model", metavar="MODEL", help="Show what this model learned, and its validation if that fits the map.")
@click.option("--confidence", metavar="TIF", help="Show this confidence raster as a layer.")
@click.option("--stages", metavar="PNG", help="Show this picture of the stages of finding buildings.")
@click.option("--reference", metavar="PATH", help="Assess the map against these labels.")
@options.combine(options.fields, options.rgb, options.limits, options.as_json)
def report(scene: tuple[str, ...], more_images: tuple[str, ...], as_json: bool, **settings: Any) -> None:
    """Write a page that shows a map over its scene, and works offline.

    MAP is a raster of class codes, or the footprints that `torchrs buildings` wrote.
    """
    options.call(torchrs.write_report, scene=[*scene, *more_images], command=options.command_line(), **settings)
    printing.show({"path": settings["output"]}, as_json, lambda summary: click.echo(f"Report: {summary['path']}"))
