"""Printing what `sieve` and `polygonise` wrote."""

import click

from torchrs.cli import printing
from torchrs.core.limits import MAX_CLASSES


def print_result(summary: printing.Summary) -> None:
    classes = summary["classes"]
    unit = summary["area_unit"]
    area_format = ",.2f" if unit == "ha" else ",.0f"
    columns = {
        "polygons": ("Polygons", ","),
        "area": (f"Area ({unit})", area_format),
        "area_before": ("Before merging", area_format),
    }
    columns = {key: column for key, column in columns.items() if key in classes[0]}
    kind = "Map"
    if "polygons" in columns:
        count = sum(row["polygons"] for row in classes)
        kind = "1 polygon" if count == 1 else f"{count:,} polygons"
    click.echo(f"{kind}: {summary['path']}; {summary['nodata_pixels']:,} pixels are nodata")
    if len(classes) > MAX_CLASSES:
        click.echo(f"It has {len(classes):,} codes. --json lists their areas.")
        return
    total = sum(row["area"] for row in classes) or 1
    rows = (
        [printing.title(row), f"{row['area'] / total:.1%}", *(format(row[key], columns[key][1]) for key in columns)]
        for row in classes
    )
    printing.table(["Class", "Share", *(title for title, _ in columns.values())], rows)
