from typing import Any

import click

import torchrs
from torchrs.cli import options, printing
from torchrs.core.files import check_outputs


@click.command()
@options.combine(options.images, options.output("MODEL"), options.training, options.run)
def train(
    images: tuple[str, ...], bidx: list[int], output: str, overwrite: bool, as_json: bool, **settings: Any
) -> None:
    """Train and validate a model, and save it."""
    from torchrs.raster.labels import label_files

    scene = torchrs.open_scene(images, bidx)
    check_outputs([output], overwrite, [*scene.files, *label_files(settings["labels"]), settings["legend"]])
    with options.working(settings["device"]):
        model = torchrs.train(scene, **options.given(settings))
        model.save(output, overwrite)
    printing.show(model.summary(), as_json, printing.model)
