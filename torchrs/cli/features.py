from typing import Any

import click

import torchrs
from torchrs.cli import options, printing


@click.command()
@options.combine(options.scene, options.output("TIF"), options.features, options.labels(required=False))
@options.combine(options.params, options.tiled_output, options.run)
def features(as_json: bool, **settings: Any) -> None:
    """Write a scene's bands and features as a raster."""
    if not any(settings[name] for name in ("features", "index", "series", "composite")):
        raise click.UsageError("Name at least one step with --features, or give --index, --series or --composite.")
    names = options.call(torchrs.write_features, **settings)
    summary = {"path": settings["output"], "bands": names}
    printing.show(summary, as_json, lambda _: printing.table(["Band", "Name"], enumerate(names, 1), 2))
