from typing import Any

import click

import torchrs
from torchrs.cli import options, printing


@click.command()
@click.argument("map")
@options.points_output
@click.option(
    "--per-class", type=int, default=50, show_default=True, metavar="N", help="Points in each class of the map."
)
@click.option("--total", type=int, metavar="N", help="Points in all; those beyond --per-class are shared out by area.")
@options.combine(options.seed, options.limits, options.as_json)
def stratify(as_json: bool, **settings: Any) -> None:
    """Draw a stratified random sample to label, for assess --stratified."""
    counts = options.call(torchrs.stratify, **settings)
    printing.show(counts, as_json, lambda _: printing.table(["Class", "Points"], counts.items()))
