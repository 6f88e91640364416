import math
import shlex
from typing import Any

import click

import torchrs
from torchrs.cli import options, printing

# With more classes than this, the largest transitions are listed in place of the matrix.
_WIDEST_MATRIX = 12
_MOST_LISTED = 20
_COLUMNS = ("before", "after", "gain", "loss", "net")


@click.command()
@click.argument("before")
@click.argument("after")
@click.option("-o", "--output", metavar="TIF|GPKG", help="The from-to map to write, as a raster or as polygons.")
@options.overwrite
@click.option("--min-area", metavar="AREA", help="Count smaller patches of change as unchanged: 0.5ha, 500m2 or 9px.")
@options.combine(options.connectivity, options.legend, options.report)
@options.repeatable(
    "--image",
    "scene",
    metavar="IMAGE",
    help="The image that the report shows under the change. Repeatable, for its bands.",
)
@options.combine(options.geotiff, options.limits, options.as_json)
@click.option("--csv", "as_csv", is_flag=True, help="Print the results as CSV, a row a class.")
def change(as_json: bool, as_csv: bool, **settings: Any) -> None:
    """Map and measure what changed between two maps."""
    options.refuse_two_formats(as_json, as_csv)
    command = options.command_line() if settings["report"] else None
    summary = options.call(torchrs.change, command=command, **settings).summary()
    printing.show(summary, as_json, _print_csv if as_csv else _print)
    click.echo(_advice(summary), err=as_json or as_csv)


def _print(summary: printing.Summary) -> None:
    unit = summary["area_unit"]
    classes = summary["classes"]
    total = summary["area"]
    # The whole area gets at least five digits.
    decimals = 0 if unit == "pixels" or not total else max(1, 4 - math.floor(math.log10(total)))
    area = f"{{:,.{decimals}f}}".format
    signed = f"{{:+z,.{decimals}f}}".format

    if summary["path"]:
        click.echo(f"Change map: {summary['path']}")
    changed = summary["changed_area"]
    click.echo(
        f"{area(changed)} of {area(total)} {unit} differ ({changed / (total or 1):.1%});"
        f" {summary['nodata_pixels']:,} pixels are nodata in either map"
    )
    if summary["dropped_area"]:
        click.echo(f"Another {area(summary['dropped_area'])} {unit} differ in smaller patches, and count as unchanged.")

    if len(classes) <= _WIDEST_MATRIX:
        click.echo(f"\nTransitions in {unit} (rows: before; columns: after)")
        lines = zip(classes, summary["matrix"], strict=True)
        rows = ([printing.title(row), *map(area, line)] for row, line in lines)
        printing.table(["", *map(printing.title, classes)], rows)
    else:
        click.echo("\nThe largest transitions. --json and --csv give all of them.")
        changes = [row for row in summary["transitions"] if row["from_code"] != row["to_code"]]
        largest = sorted(changes, key=lambda row: -row["area"])[:_MOST_LISTED]
        printing.table(["Transition", f"Area ({unit})"], ([printing.title(row), area(row["area"])] for row in largest))

    click.echo()
    rows = ([printing.title(row), *(area(row[key]) for key in _COLUMNS[:-1]), signed(row["net"])] for row in classes)
    printing.table(["Class", *(f"{key.capitalize()} ({unit})" for key in _COLUMNS)], rows)
    click.echo()


def _print_csv(summary: printing.Summary) -> None:
    classes = summary["classes"]
    columns = [f"to_{row['code']}" for row in classes]
    unit = {"area_unit": summary["area_unit"]}
    lines = zip(classes, summary["matrix"], strict=True)
    printing.csv_table([row | dict(zip(columns, areas, strict=True)) | unit for row, areas in lines])


def _advice(summary: printing.Summary) -> str:
    from torchrs.raster.outputs.geotiff import is_geotiff_name

    path = summary["path"]
    is_raster = path and is_geotiff_name(path)
    raster = shlex.quote(path) if is_raster else "change.tif"
    first = "" if is_raster else f" write the map with -o {raster}, and"
    return (
        f"{summary['caution']}\nFor areas with 95% intervals,{first} label a sample from the images of both dates:\n"
        f"  torchrs stratify {raster} --per-class 20 -o points.gpkg\n"
        f"  torchrs assess {raster} --reference points.gpkg --stratified"
    )
