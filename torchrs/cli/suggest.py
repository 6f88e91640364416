from functools import partial
from typing import Any

import click

import torchrs
from torchrs.cli import options, printing


@click.command()
@click.argument("model")
@options.combine(options.scene, options.any_names, options.points_output)
@click.option("--count", type=int, default=20, show_default=True, metavar="N", help="How many places to suggest.")
@options.repeatable(
    "--labels", metavar="PATH", help="The labels so far, which the places keep away from and look unlike. Repeatable."
)
@options.repeatable(
    "--field", metavar="NAME", help="The attribute that holds the class: once for all the labels, or once for each."
)
@options.repeatable(
    "--layer", metavar="NAME", help="The layer, in a file that has several: once for all the labels, or once for each."
)
@options.run
def suggest(as_json: bool, **settings: Any) -> None:
    """Write points where new labels would improve a model most."""
    places = options.call(torchrs.suggest, **settings)
    printing.show([place._asdict() for place in places], as_json, partial(_print, settings["output"]))


def _print(path: str, places: list[printing.Summary]) -> None:
    click.echo(f"Points: {path}; {len(places):,} places, the most useful first")
    rows = (
        [number, printing.title(place), f"{place['confidence']:.0%}", f"{place['x']:.9g}", f"{place['y']:.9g}"]
        for number, place in enumerate(places, 1)
    )
    printing.table(["Point", "Mapped as", "Confidence", "x", "y"], rows, text_columns=2)
    click.echo("Fill in the field class where you can tell it, and train again with --also IMAGE POINTS.")
