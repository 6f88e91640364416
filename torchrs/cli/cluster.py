from typing import Any

import click

import torchrs
from torchrs.cli import options, printing
from torchrs.model.registry import CLUSTERERS


@click.command()
@options.combine(options.scene, options.map_output)
@click.option(
    "--method",
    default="gmm-uc",
    show_default=True,
    type=click.Choice(list(CLUSTERERS)),
    help="A Gaussian mixture, or fuzzy c-means.",
)
@click.option("--samples", type=int, metavar="N", help="Random pixels to learn from.  [default: 20000]")
@options.labels(required=False, pixels_per_class=200)
@options.combine(options.params, options.features, options.mapping, options.run)
def cluster(as_json: bool, **settings: Any) -> None:
    """Map a scene's clusters, with no labels or only a few."""
    _, result = options.call(torchrs.cluster, command=options.command_line(), **settings)
    printing.show(result.summary(), as_json, printing.map_result)
