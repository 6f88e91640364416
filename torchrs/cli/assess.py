import math
from typing import Any

import click

import torchrs
from torchrs.cli import options, printing

_PERCENT = "{:.1%}"


@click.command()
@click.argument("map")
@click.option("--reference", required=True, metavar="PATH", help="Points, polygons or a raster of true classes.")
@options.fields
@click.option(
    "--stratified", is_flag=True, help="The reference is random points in each map class: estimate true areas."
)
@options.combine(options.limits, options.as_json)
@click.option("--csv", "as_csv", is_flag=True, help="Print the results as CSV, a row a reference class.")
def assess(as_json: bool, as_csv: bool, **settings: Any) -> None:
    """Score a map against reference labels."""
    options.refuse_two_formats(as_json, as_csv)
    accuracy = options.call(torchrs.assess, **settings)
    printing.show(accuracy.summary(), as_json, _print_csv if as_csv else _print)


def _print(summary: printing.Summary) -> None:
    printing.accuracy(summary)
    if "area_unit" not in summary:
        return
    unit = summary["area_unit"]
    classes = summary["classes"]
    total = sum(row["mapped_area"] for row in classes)
    # The whole map's area gets at least four digits.
    decimals = 0 if unit == "pixels" else max(0, 3 - math.floor(math.log10(total)))
    area = f"{{:,.{decimals}f}}"
    accuracies = ("producers_accuracy", "users_accuracy")

    overall = _with_interval(summary, "overall_accuracy")
    click.echo(f"\nWeighted by area, with 95% intervals: overall accuracy {overall}")
    rows = (
        [
            printing.title(row),
            area.format(row["mapped_area"]),
            area.format(row["adjusted_area"]),
            " to ".join(map(area.format, row["area_interval"])),
            *(_with_interval(row, key) for key in accuracies),
        ]
        for row in classes
    )
    header = ["Class", f"Mapped ({unit})", f"Estimated ({unit})", f"Interval ({unit})", "Producer's", "User's"]
    printing.table(header, rows)
    unseen = area.format(summary["unseen_area_limit"])
    click.echo(f"A class that neither the map nor any point shows may still cover up to {unseen} {unit}.")

    overall = _with_margin(summary, "overall_accuracy", _PERCENT)
    click.echo(f"\nOlofsson's margins, which are too narrow where errors are few: overall accuracy {overall}")
    rows = (
        [
            printing.title(row),
            _with_margin(row, "area", area),
            *(_with_margin(row, key, _PERCENT) for key in accuracies),
        ]
        for row in classes
    )
    printing.table(["Class", f"Estimated ({unit})", "Producer's", "User's"], rows)


def _with_interval(figures: printing.Summary, key: str) -> str:
    value = figures[f"adjusted_{key}"]
    if value is None:
        return "-"
    low, high = figures[f"adjusted_{key}_interval"]
    return f"{value:.1%} ({low:.1%} to {high:.1%})"


def _with_margin(figures: printing.Summary, key: str, form: str) -> str:
    """A margin of 0 only means that the sample shows no error, so it is not printed."""
    value = figures[f"adjusted_{key}"]
    margin = figures[f"adjusted_{key}_margin"]
    if value is None:
        return "-"
    return f"{form.format(value)} +/- {form.format(margin)}" if margin else form.format(value)


def _print_csv(summary: printing.Summary) -> None:
    classes = [_flattened(row) for row in summary["classes"]]
    skipped = ("samples", "classes", "confusion_matrix")
    overall = _flattened({key: value for key, value in summary.items() if key not in skipped})
    columns = [f"mapped_as_{row['code']}" for row in classes]
    lines = zip(classes, summary["confusion_matrix"], strict=True)
    printing.csv_table([row | dict(zip(columns, counts, strict=True)) | overall for row, counts in lines])


def _flattened(figures: printing.Summary) -> printing.Summary:
    """With two columns for each interval."""
    columns: printing.Summary = {}
    for key, value in figures.items():
        if key.endswith("_interval"):
            columns[f"{key}_low"], columns[f"{key}_high"] = value or (None, None)
        else:
            columns[key] = value
    return columns
