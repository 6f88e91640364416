from datetime import datetime
from pathlib import PurePath
from typing import Any

import click

import torchrs
from torchrs.cli import options, printing


@click.command()
@click.argument("source", nargs=-1, metavar="[MODEL | IMAGE...]")
@options.combine(options.selection, options.labels(required=False), options.seed, options.limits, options.as_json)
def info(source: tuple[str, ...], as_json: bool, **settings: Any) -> None:
    """Describe a model, or a scene or product and its labels, or else devices and versions."""
    summary = options.call(torchrs.info, source, **settings)
    printing.show(summary, as_json, {"model": _model, "scene": _scene, "installation": _installation}[summary["kind"]])


def _model(summary: printing.Summary) -> None:
    printing.model(summary)
    click.echo(f"\nBands: {', '.join(summary['bands'])}")
    for step in summary["pretrained"]:
        click.echo(f"Pretrained weights: {step['weights']}, with SHA-256 {step['sha256']}")
    printing.table(["Parameter", "Value"], summary["parameters"].items(), 2)


def _scene(summary: printing.Summary) -> None:
    for product in summary.get("products", ()):
        _product(product)
    click.echo(summary["grid"])
    bands = summary["bands"]
    if "products" in summary:
        bands = [band | {"file": PurePath(band["file"]).name} for band in bands]
    words = ["number", "name", "role", "file", "dtype"]
    if not any(band["role"] for band in bands):
        words.remove("role")
    rows = (
        [*(band[key] for key in words), band["nodata"] or "-", f"{band['scale']:.8g}", f"{band['offset']:.8g}"]
        for band in bands
    )
    printing.table(["Band", *(key.capitalize() for key in words[1:]), "Nodata", "Scale", "Offset"], rows, len(words))
    if summary.get("other_bands"):
        others = (
            f"{band['name']} ({band['role']})" if band["role"] else band["name"] for band in summary["other_bands"]
        )
        click.echo(f"Not in use unless chosen with -b: {', '.join(others)}")
    for mask in summary.get("masks", ()):
        _mask(mask)
    if "classes" in summary:
        _labels(summary)


def _product(product: printing.Summary) -> None:
    facts = [f"{product['sensor']} {product['level']}".strip()]
    if product["time"]:
        facts.append(f"{datetime.fromisoformat(product['time']):%Y-%m-%d %H:%M} UTC")
    if product["sun_azimuth"] is not None:
        facts.append(f"sun azimuth {product['sun_azimuth']:.1f}")
    if product["sun_elevation"] is not None:
        facts.append(f"sun elevation {product['sun_elevation']:.1f}")
    if product["cloud_cover"] is not None:
        facts.append(f"cloud cover {product['cloud_cover']:.1%}")
    click.echo(f"{product['name']}\n{', '.join(facts)}")


def _mask(mask: printing.Summary) -> None:
    marks = [f"{kind} {', '.join(map(str, mask[kind]))}" for kind in ("values", "bits") if mask[kind]]
    action = "drops" if mask["drops_marked"] else "keeps"
    cause = f" ({mask['cause']})" if mask["cause"] else ""
    place = f"band {mask['band']} of {PurePath(mask['file']).name}"
    click.echo(f"Mask: {place} {action} {' and '.join(marks) or 'values other than 0'}{cause}")


def _labels(summary: printing.Summary) -> None:
    click.echo()
    rows = ([printing.title(row), f"{row['pixels']:,}", row["polygons"]] for row in summary["classes"])
    printing.table(["Class", "Pixels", "Polygons"], rows)
    click.echo(f"\nPairs of classes that their spectra can hardly separate: {len(summary['inseparable'])}")
    pairs = [[*row["classes"], f"{row['jeffries_matusita']:.2f}"] for row in summary["inseparable"]]
    if pairs:
        printing.table(["Class", "Class", "Jeffries-Matusita (0 to 2)"], pairs, 2)
    click.echo(f"\nPolygons that look like another class: {len(summary['suspect'])}")
    suspects = [
        [
            row["feature"],
            row["labelled"],
            row["looks_like"],
            f"{row['share']:.0%}",
            f"{row['x']:.8g}",
            f"{row['y']:.8g}",
        ]
        for row in summary["suspect"]
    ]
    if suspects:
        printing.table(["Feature (from 1)", "Labelled", "Looks like", "Pixels", "x", "y"], suspects, 3)


def _installation(summary: printing.Summary) -> None:
    click.echo(f"Devices: {', '.join(summary['devices'])}; by default {summary['default_device']}")
    printing.table(["Package", "Version"], summary["versions"].items(), 2)
