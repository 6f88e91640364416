"""Results on stdout, as tables or JSON. Every function takes a `summary()`."""

import json
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import click
from rich.cells import cell_len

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


def spreadsheet_text(text: str) -> str:
    """For a cell of a CSV file. A spreadsheet would run a text that starts like a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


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
    rows = [
        [title(row), "not validated", *"----"]
        if row["code"] in summary.get("not_validated", ())
        else [title(row), f"{row['samples']:,}", *(_percent(row[key]) for key in keys)]
        for row in classes
    ]
    table(["Class", "Samples", "Producer's", "User's", "F1", "IoU"], rows)
    if matrix:
        click.echo("\nConfusion matrix (rows: reference; columns: map)")
        counts = zip(classes, summary["confusion_matrix"], strict=True)
        table(["", *(row["code"] for row in classes)], ([title(row), *line] for row, line in counts))


def _choice(summary: Summary) -> str:
    """The method, the features and the smoothing, in a few words."""
    words = [f"{summary['method']} on {len(summary['bands'])} bands", *summary["features"]]
    if context := summary["context"]:
        words.append(
            f"pooled with the surroundings within {context['reach']} pixels ({context['share']:.0%} of the vote)"
        )
    if summary["smoothing"] != "none":
        strength = summary["smoothing_parameters"].get("strength")
        words.append(f"smoothed by {summary['smoothing']}" + ("" if strength is None else f" of strength {strength:g}"))
    elif context:
        words.append("not smoothed")
    if summary["min_area"]:
        words.append(f"with patches under {summary['min_area']} merged")
    return ", ".join(words)


def model(summary: Summary) -> None:
    pixels = sum(row["samples"] for row in summary["classes"])
    click.echo(f"Model: {_choice(summary)}; {pixels:,} training pixels")
    if tuned := {name: summary["parameters"][name] for name in summary["tuned"]}:
        pairs = (f"{k}={v:.4g}" if isinstance(v, float) else f"{k}={v}" for k, v in tuned.items())
        click.echo(f"Tuned: {', '.join(pairs)}")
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


def map_result(summary: Summary) -> None:
    classes = summary["classes"]
    unit = summary["area_unit"]
    total = max(sum(row["pixels"] for row in classes), 1)
    click.echo(f"Map: {summary['path']}; {summary['nodata_pixels']:,} pixels are nodata")
    areas = {"area": f"Area ({unit})", "lower_area": "At least", "upper_area": "At most", "polygons": "Polygons"}
    keys = [key for key in areas if key in classes[0]]
    formats = dict.fromkeys(areas, ",.1f" if unit == "ha" else ",.0f") | {"polygons": ","}
    rows = (
        [title(row), _percent(row["pixels"] / total), *(format(row[key], formats[key]) for key in keys)]
        for row in classes
    )
    table(["Class", "Share", *(areas[key] for key in keys)], rows)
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
