"""The change between two maps, as a whole command with its start-up."""

import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import numpy as np
import rasterio

from benchmarks.harness import Case, Run
from benchmarks.programs import command, same_maps, scratch_file, torchrs_command
from benchmarks.suites.patches import SIDES, SPECKLE, class_map

_BY_HAND = Path(__file__).parents[1] / "change_by_hand.py"


@cache
def later_map(side: int, kind: str) -> Path:
    """The same map with every patch moved by a few pixels."""
    file = scratch_file(f"later_{kind}{side}.tif")
    with rasterio.open(class_map(side, kind)) as source, rasterio.open(file, "w", **source.profile) as target:
        target.write(np.roll(source.read(), (1, 2), (1, 2)))
    return file


def _case(side: int, kind: str) -> Case:
    def ours() -> Run:
        return torchrs_command("change", class_map(side, kind), later_map(side, kind), output=scratch_file("ours.tif"))

    def by_hand() -> Run:
        output = scratch_file("by_hand.tif")
        return command(sys.executable, _BY_HAND, class_map(side, kind), later_map(side, kind), output, result=output)

    scene = f"{side**2 / 1e6:.0f} million pixels"
    return Case(f"`torchrs change`, {kind}", ours, {"rasterio and NumPy": by_hand}, same_maps, 1, scene)


def cases(device: str) -> Iterator[Case]:
    for side in SIDES:
        for kind in SPECKLE:
            yield _case(side, kind)
