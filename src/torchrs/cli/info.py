import click

import torchrs
from torchrs.cli import options, printing


@click.command()
@click.argument("paths", nargs=-1, metavar="[MODEL | IMAGE...]")
@options.as_json
def info(paths: tuple[str, ...], as_json: bool) -> None:
    """Describe a model or a scene, or else devices and versions."""
    summary = torchrs.info(paths)
    printing.show(summary, as_json, {"model": _model, "scene": _scene, "installation": _installation}[summary["kind"]])


def _model(summary: printing.Summary) -> None:
    printing.model(summary)
    click.echo(f"\nBands: {', '.join(summary['bands'])}")
    printing.table(["Parameter", "Value"], summary["parameters"].items(), 2)


def _scene(summary: printing.Summary) -> None:
    click.echo(summary["grid"])
    keys = ["number", "name", "file", "dtype", "nodata", "scale", "offset"]
    rows = (["-" if band[key] is None else band[key] for key in keys] for band in summary["bands"])
    printing.table(["Band", *(key.capitalize() for key in keys[1:])], rows, 4)


def _installation(summary: printing.Summary) -> None:
    click.echo(f"Devices: {', '.join(summary['devices'])}; by default {summary['default_device']}")
    printing.table(["Package", "Version"], summary["versions"].items(), 2)
