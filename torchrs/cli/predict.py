from typing import Any

import click

import torchrs
from torchrs.cli import options, printing


@click.command()
@click.argument("model")
@options.combine(options.scene, options.any_names)
@options.output("MAP", "A .tif; for polygons a .gpkg, .geojson, .fgb or .shp file; or a folder.")
@click.option(
    "--format", metavar="ENDING", help="Of the maps in a folder: tif, gpkg, geojson, fgb or shp.  [default: tif]"
)
@options.combine(options.mapping, options.params, options.run)
def predict(as_json: bool, **settings: Any) -> None:
    """Map a scene with a saved model.

    With a folder as the output (one that exists, or a name that ends in a slash), each image or product is mapped by
    itself, to a file of its name there. --proba, --confidence and --report are then folders too.

    --smooth and --min-area replace the model's own, and both take the word none.
    """
    result = options.call(torchrs.predict, command=options.command_line(), **settings)
    summary = result.summary()
    if "maps" not in summary:
        printing.show(summary, as_json, printing.map_result)
        return
    printing.show(summary, as_json, printing.folder_result)
    if summary["failed"]:
        reasons = "".join(f"\n  {scene}: {reason}" for scene, reason in summary["failed"].items())
        raise torchrs.TorchrsError(f"{len(summary['failed']):,} of {len(settings['scene']):,} scenes failed:{reasons}")
