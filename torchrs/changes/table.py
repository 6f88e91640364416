"""The areas of change."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from torchrs.changes.overlay import Amount
from torchrs.changes.transitions import Transitions

CAUTION = (
    "The errors of the two maps add up: a pixel that either has wrong usually counts as change. So these areas can be"
    " far from the true ones, and are most often too high."
)


@dataclass(frozen=True)
class ChangeResult:
    """What a from-to map holds. Every area is of the ground where both maps have a class."""

    path: str | None
    area_unit: str  # "ha", or "pixels" without a CRS
    # Code and name; the area before, after and unchanged; and the gain, the loss and the net change.
    classes: list[dict[str, Any]]
    matrix: list[list[float]]  # areas, with a row for each class before and a column for each after
    # Each class of the from-to map: code, name, from_code, to_code, pixels and area.
    transitions: list[dict[str, Any]]
    area: float
    changed_area: float
    dropped_area: float  # the change that was undone because its patches were under `min_area`
    nodata_pixels: int
    caution: str = CAUTION

    @classmethod
    def of(
        cls, path: str | None, unit: str, transitions: Transitions, amounts: Mapping[int, Amount], pixels: int,
        dropped_area: float,
    ) -> "ChangeResult":  # fmt: skip
        """From the amount of each code of a from-to map of so many pixels."""
        legend = transitions.classes
        places = {code: place for place, code in enumerate(legend.codes)}
        matrix = np.zeros((len(places), len(places)))
        rows = []
        for code, amount in sorted(amounts.items()):
            before, after = transitions.ends(code)
            matrix[places[before], places[after]] = amount.area
            names = {"code": code, "name": transitions.name(code), "from_code": before, "to_code": after}
            rows.append(names | amount._asdict())

        changes = matrix - np.diag(matrix.diagonal())
        gains = changes.sum(0)
        losses = changes.sum(1)
        columns = {
            "before": matrix.sum(1), "after": matrix.sum(0), "unchanged": matrix.diagonal(), "gain": gains,
            "loss": losses, "net": gains - losses,
        }  # fmt: skip
        classes = [
            {"code": code, "name": legend.names[place]} | {key: float(areas[place]) for key, areas in columns.items()}
            for code, place in places.items()
        ]
        nodata_pixels = pixels - sum(amount.pixels for amount in amounts.values())
        return cls(
            path, unit, classes, matrix.tolist(), rows, float(matrix.sum()), float(changes.sum()), dropped_area,
            nodata_pixels,
        )  # fmt: skip

    def summary(self) -> dict[str, Any]:
        return asdict(self)
