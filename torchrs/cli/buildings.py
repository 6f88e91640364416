from typing import Any

import click

import torchrs
from torchrs.cli import options, printing


def _print(summary: printing.Summary) -> None:
    roles = ("red", "green", "blue", "near-infrared")
    click.echo("Bands: " + ", ".join(f"{role} {number}" for role, number in zip(roles, summary["bands"], strict=False)))
    origin = " (estimated)" if summary["sun_estimated"] else ""
    click.echo(f"Sun azimuth: {summary['sun_azimuth']:.0f} degrees{origin}")
    click.echo(f"Pixel size: {summary['pixel_size']:.3g} m")
    click.echo(
        f"Buildings: {summary['buildings']:,} in {summary['path']}, covering {summary['area_m2']:,.0f} square metres"
        f" ({summary['share']:.1%} of the scene)"
    )
    if summary["known"] is not None:
        east, north = summary["label_offset"]
        click.echo(f"Known footprints: {summary['known']:,}, moved {east:.1f} m east and {north:.1f} m north to fit")
        click.echo(f"New buildings: {summary['new']:,}")


@click.command()
@options.combine(options.scene, options.output("FOOTPRINTS", "A .gpkg for polygons, or a .tif for a mask."))
@click.option("--labels", metavar="PATH", help="Some known footprints to learn from, as polygons or a mask.")
@click.option("--layer", metavar="NAME", help="The layer of the labels, in a file that has several.")
@click.option(
    "--outline", type=click.Choice(["square", "simple", "pixels"]), help="The shape of footprints.  [default: square]"
)
@click.option(
    "--sun-azimuth", type=float, metavar="DEG",
    help="Clockwise from north, or from image-up without georeferencing.  [default: estimated]",
)  # fmt: skip
@click.option("--pixel-size", type=float, metavar="M", help="In metres.  [default: from the georeferencing]")
@click.option("--raster", metavar="TIF", help="Beside polygons, also write the mask.")
@click.option("--confidence", metavar="TIF", help="Also write each pixel's building score.")
@click.option("--stages", metavar="PNG", help="Also draw each stage.")
@options.combine(options.report, options.params, options.tiled_output, options.run)
def buildings(as_json: bool, **settings: Any) -> None:
    """Find building footprints, with no labels or with some.

    The bands are red, green, blue and optionally near-infrared. -p sets segmenter (slic, watershed, felzenszwalb),
    learner (bagging, elkan-noto, biased), thresholds (LOW,HIGH), min_area (square metres) and weights.
    """
    result = options.call(torchrs.extract_buildings, command=options.command_line(), **settings)
    printing.show(result.summary(), as_json, _print)
