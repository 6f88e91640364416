"""Results on stdout, as tables or JSON. Every function takes a `summary()`."""

import csv
import json
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import click
from rich.cells import cell_len

from torchrs.core.limits import MAX_CLASSES
from torchrs.mapping.wording import describe_method
from torchrs.raster.tables import looks_like_formula

Summary = dict[str, Any]


def show(summary: Any, as_json: bool, printer: Callable[[Any], None]) -> None:
    if as_json:
        click.echo(json.dumps(summary, indent=2))
    else:
        printer(summary)


def table(header: Sequence[str], rows: Iterable[Sequence[object]], text_columns: int = 1) -> None:
    """Print aligned columns, never wrapped or cut: the first ones to the left, and the numbers to the right."""
    lines = [[_printable(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = []
        for column, (cell, width) in enumerate(zip(line, widths, strict=True)):
            padding = " " * (width - cell_len(cell))
            cells.append(cell + padding if column < text_columns else padding + cell)
        click.echo(("  " + "  ".join(cells)).rstrip())


def _printable(cell: object) -> str:
    return "".join(character if character.isprintable() else " " for character in str(cell))


def csv_table(rows: Sequence[Summary]) -> None:
    """Print a CSV file with a column for each key. A class's name stays text in a spreadsheet."""
    writer = csv.DictWriter(sys.stdout, list(rows[0]), lineterminator="\n")
    writer.writeheader()
    for row in rows:
        name = row["name"]
        writer.writerow(row | {"name": f"'{name}" if looks_like_formula(name) else name})


def title(row: Summary) -> str:
    return f"{row['code']} {row['name']}".rstrip()


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def accuracy(summary: Summary, of: str = "reference samples", matrix: bool = True) -> None:
    kappa = "-" if summary["kappa"] is None else f"{summary['kappa']:.3f}"
    click.echo(f"Overall accuracy {summary['overall_accuracy']:.1%}, kappa {kappa}, on {summary['samples']:,} {of}")
    if interval := summary.get("overall_accuracy_interval"):
        low, high = interval
        click.echo(f"The 95% interval is {low:.1%} to {high:.1%}, from {summary['groups']:,} separate places.")
    classes = summary["classes"]
    keys = ("producers_accuracy", "users_accuracy", "f1", "iou")
    rows = []
    for row in classes:
        if row["code"] in summary.get("not_validated", ()):
            rows.append([title(row), "not validated", *("-" for _ in keys)])
        else:
            rows.append([title(row), f"{row['samples']:,}", *(_percent(row[key]) for key in keys)])
    table(["Class", "Samples", "Producer's", "User's", "F1", "IoU"], rows)
    if matrix:
        click.echo("\nConfusion matrix (rows: reference; columns: map)")
        counts = zip(classes, summary["confusion_matrix"], strict=True)
        table(["", *(row["code"] for row in classes)], ([title(row), *line] for row, line in counts))


def _choice(summary: Summary) -> str:
    """The method, the features and the smoothing, in a few words."""
    words = [describe_method(summary)]
    if summary["smoothing"] != "none":
        strength = summary["smoothing_parameters"].get("strength")
        words.append(f"smoothed by {summary['smoothing']}" + ("" if strength is None else f" of strength {strength:g}"))
    elif summary["context"]:
        words.append("not smoothed")
    if summary["min_area"]:
        words.append(f"with patches under {summary['min_area']} merged")
    return ", ".join(words)


def _setting(name: str, value: object) -> str:
    return f"{name}={value:.4g}" if isinstance(value, float) else f"{name}={value}"


def model(summary: Summary) -> None:
    pixels = sum(row["samples"] for row in summary["classes"])
    click.echo(f"Model: {_choice(summary)}; {pixels:,} training pixels")
    if summary["tuned"]:
        click.echo("Tuned: " + ", ".join(_setting(name, summary["parameters"][name]) for name in summary["tuned"]))
    validation = summary["validation"] or {}
    if "recall" in validation:
        click.echo(f"Recall {validation['recall']:.1%} on {validation['samples']:,} held-out pixels of the class.")
        click.echo("False alarms cannot be measured without labels of anything else.")
    elif validation:
        click.echo()
        accuracy(validation, "held-out pixels", matrix=False)
        if validation["shows_edges"] is False:
            click.echo(
                "The labels lie inside regions, and most errors lie at edges. `torchrs stratify` tests the whole map."
            )
        for row in validation["scenes"]:
            click.echo(
                f"Scene {row['scene']}, mapped by a model of the other scenes: {_percent(row['overall_accuracy'])}"
            )
        if validation["not_validated"]:
            click.echo("A class with a single polygon or block stays in training, and is not validated.")
    else:
        table(["Class", "Samples"], ([title(row), f"{row['samples']:,}"] for row in summary["classes"]))


def _class_areas(summary: Summary, decimals: int) -> None:
    """Each class's share of the area, and whichever figures its row has. `decimals` are those of hectares."""
    classes = summary["classes"]
    unit = summary["area_unit"]
    headings = {
        "area": f"Area ({unit})", "lower_area": "At least", "upper_area": "At most", "area_before": "Before merging",
        "polygons": "Polygons",
    }  # fmt: skip
    keys = [key for key in headings if key in classes[0]]
    formats = dict.fromkeys(headings, f",.{decimals}f" if unit == "ha" else ",.0f") | {"polygons": ","}
    total = sum(row["area"] for row in classes) or 1
    rows = (
        [title(row), _percent(row["area"] / total), *(format(row[key], formats[key]) for key in keys)]
        for row in classes
    )
    table(["Class", "Share", *(headings[key] for key in keys)], rows)


def patch_result(summary: Summary) -> None:
    """What `sieve` or `polygonise` wrote."""
    classes = summary["classes"]
    kind = "Map"
    if "polygons" in classes[0]:
        count = sum(row["polygons"] for row in classes)
        kind = "1 polygon" if count == 1 else f"{count:,} polygons"
    click.echo(f"{kind}: {summary['path']}; {summary['nodata_pixels']:,} pixels are nodata")
    if len(classes) > MAX_CLASSES:
        click.echo(f"It has {len(classes):,} codes. --json lists their areas.")
    else:
        _class_areas(summary, decimals=2)


def map_result(summary: Summary) -> None:
    click.echo(f"Map: {summary['path']}; {summary['nodata_pixels']:,} pixels are nodata")
    _class_areas(summary, decimals=1)
    if summary["routes"]:
        click.echo("Routes: " + ", ".join(f"{name} {share:.1%}" for name, share in summary["routes"].items()))


def folder_result(summary: Summary) -> None:
    maps = summary["maps"]
    if maps:
        rows = (
            [scene, one["path"], f"{sum(row['pixels'] for row in one['classes']):,}", f"{one['nodata_pixels']:,}"]
            for scene, one in maps.items()
        )
        table(["Scene", "Map", "Pixels", "Nodata"], rows, text_columns=2)
    skipped = f", {len(summary['skipped']):,} already finished" if summary["skipped"] else ""
    click.echo(f"Scenes: {len(maps):,} mapped{skipped}, {len(summary['failed']):,} failed")


def model_and_map(summary: Summary) -> None:
    model(summary["model"])
    click.echo()
    map_result(summary["map"])
