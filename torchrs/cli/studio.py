from contextlib import suppress
from importlib.util import find_spec
from typing import Any

import click

from torchrs.cli import options
from torchrs.model.registry import AUTOMATIC, FEATURES, METHODS


@click.command()
@options.scene
@click.option("--labels", required=True, metavar="PATH", help="A GeoPackage, new or not, or other labels to copy.")
@options.fields
@options.per_class()
@click.option("--method", type=click.Choice([AUTOMATIC, *METHODS]), metavar="NAME", help="The method to start with.")
@click.option("--features", multiple=True, type=click.Choice(list(FEATURES)), help="A feature step. Repeatable.")
@options.smooth
@click.option("--port", type=click.IntRange(0, 65535), default=0, metavar="N", help="By default any that is free.")
@click.option("--no-browser", is_flag=True, help="Only print the address.")
@options.combine(options.device, options.seed, options.limits)
def studio(
    scene: tuple[str, ...], labels: str, field: str | None, layer: str | None, legend: str | None,
    per_class: int | None, method: str | None, features: tuple[str, ...], smooth: str | None, port: int,
    no_browser: bool, device: str, seed: int | None, threads: int | None, memory: str | None, **reading: Any,
) -> None:  # fmt: skip
    """Draw labels in a browser, and watch the map follow."""
    if not all(map(find_spec, ("starlette", "uvicorn", "xstatic"))):
        raise click.ClickException('The studio is an extra. Install it with: pip install ".[studio]"')
    from torchrs.api.labelling import Project, Session, Settings
    from torchrs.studio.server import Server, listen

    project = Project(
        scene, labels, options.given(reading), field, layer, legend, per_class, device, seed, threads, memory
    )
    settings = Settings(method or ("svm" if features else AUTOMATIC), features, smooth)
    with listen(port) as listener, Session(project, settings) as session, suppress(KeyboardInterrupt):
        server = Server(session, listener)
        click.echo(server.address)
        click.echo(f"Each edit is saved to {session.project.labels}. Press Ctrl-C to stop.", err=True)
        if not no_browser:
            server.open_browser()
        server.run_until_stopped()
