"""What a report adds to a from-to map."""

from torchrs.changes.table import ChangeResult
from torchrs.report.page import Table

_TOTALS = ("before", "after", "gain", "loss")


def change_table(change: ChangeResult) -> Table:
    def area(value: float) -> str:
        return f"{value:,.1f}" if change.area_unit == "ha" else f"{value:,.0f}"

    names = [row["name"] or row["code"] for row in change.classes]
    rows = []
    for name, row, cells in zip(names, change.classes, change.matrix, strict=True):
        transitions = [area(cell) if cell else "·" for cell in cells]
        totals = [area(row[key]) for key in _TOTALS]
        sign = "+" if row["net"] > 0 else ""
        rows.append([name, *transitions, *totals, sign + area(row["net"])])
    title = f"Change: {area(change.changed_area)} of {area(change.area)} {change.area_unit} differ"
    dropped = (
        f"Another {area(change.dropped_area)} {change.area_unit} differ in smaller patches, and count as unchanged."
    )
    header = ["Before ↓ After →", *names, *map(str.capitalize, _TOTALS), "Net"]
    return Table(title, header, rows, dropped if change.dropped_area else "")


def change_note(change: ChangeResult) -> str:
    return (
        f"{change.caution} For areas with 95% intervals, label the points that torchrs stratify draws from this map,"
        " and give them to torchrs assess --stratified."
    )
