from typing import Any

import click

import torchrs
from torchrs.cli import options, printing


@click.command()
@click.option(
    "-o", "--output", "folder", metavar="FOLDER", default="torchrs-demo", show_default=True, help="The folder to write."
)
@options.combine(options.overwrite, options.device, options.limits, options.as_json)
def demo(as_json: bool, **settings: Any) -> None:
    """Map the Indian Pines scene, and draw a picture of it."""
    result, accuracy, picture = options.call(torchrs.demo, **settings)
    printing.show({"map": result.summary(), "accuracy": accuracy.summary(), "picture": str(picture)}, as_json, _print)


def _print(summary: printing.Summary) -> None:
    printing.accuracy(summary["accuracy"], "labelled pixels that training did not see", matrix=False)
    click.echo("Test pixels lie beside training pixels, as is usual with this scene, which flatters the figure.")
    click.echo(f"Map: {summary['map']['path']}\nPicture: {summary['picture']}")
