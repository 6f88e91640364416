"""Comparing two maps, and writing the from-to map."""

import logging
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from itertools import chain, islice
from pathlib import Path

import numpy as np

from torchrs.accuracy.areas import area_unit, unit_size
from torchrs.accuracy.matching import Pairs
from torchrs.changes.matching import shared_classes
from torchrs.changes.overlay import Amount, Overlay
from torchrs.changes.table import ChangeResult
from torchrs.changes.transitions import Transitions
from torchrs.core.errors import TorchrsError
from torchrs.core.files import PathLike
from torchrs.core.limits import MAX_CLASSES
from torchrs.core.overlap import behind
from torchrs.core.progress import job
from torchrs.core.threads import thread_count
from torchrs.patches.runs import runs_in, strips_of
from torchrs.patches.sizes import MinArea
from torchrs.raster.grid import Grid, Tile
from torchrs.raster.legend import Legend
from torchrs.raster.maps import CodeRaster, Codes
from torchrs.raster.outputs.base import Output
from torchrs.raster.outputs.geotiff import GeoTiff, GeoTiffOptions, is_geotiff_name, map_type

log = logging.getLogger("torchrs")


def map_change(
    before: CodeRaster, after: CodeRaster, paths: Sequence[PathLike], given: Legend, min_area: MinArea | None,
    options: GeoTiffOptions,
) -> ChangeResult:  # fmt: skip
    """Measure the change, and write its map to each path. The result names the first."""
    overlay = Overlay(before, after)
    grid = overlay.grid
    if min_area is not None:
        min_area.check(grid)
    is_painted = bool(paths) or min_area is not None
    found = overlay.measure(hold=is_painted)
    if not found:
        raise TorchrsError(f"No pixel has a class in both {before} and {after}.")
    pairs = Pairs({pair: amount.pixels for pair, amount in found.items()})
    classes, recoding = shared_classes(before, after, pairs, given)
    transitions = Transitions(classes)
    codes = {(old, new): transitions.code(old, recoding[new]) for old, new in found}
    amounts = _added_up((codes[pair], amount) for pair, amount in found.items())
    all_change = _changed_area(amounts, transitions)

    if is_painted:
        undone = set() if min_area is None else set(map(transitions.undone, amounts))
        legend = transitions.legend(amounts.keys() | undone)
        storage = map_type(legend.codes)
        planes = overlay.painted(codes, *storage)
        if min_area is not None:
            amounts = {}
            folder = Path(paths[0]).resolve().parent if paths else None
            planes = _sieved(planes, overlay, storage, transitions, min_area, folder, amounts)
        _write([_output(path, grid, legend, options) for path in paths], overlay.windows, planes)
    if paths and len(amounts) > MAX_CLASSES:
        log.warning(f"The map has {len(amounts):,} classes, and assess and reports take at most {MAX_CLASSES}.")
    dropped = max(all_change - _changed_area(amounts, transitions), 0.0)
    path = os.fspath(paths[0]) if paths else None
    return ChangeResult.of(path, area_unit(grid), transitions, amounts, grid.extent.pixels, dropped)


def _added_up(parts: Iterable[tuple[int, Amount]]) -> dict[int, Amount]:
    amounts: dict[int, Amount] = {}
    for code, part in parts:
        pixels, area = amounts.get(code, (0, 0.0))
        amounts[code] = Amount(pixels + part.pixels, area + part.area)
    return amounts


def _changed_area(amounts: Mapping[int, Amount], transitions: Transitions) -> float:
    return sum(amount.area for code, amount in amounts.items() if code != transitions.undone(code))


def _sieved(
    planes: Iterator[np.ndarray], overlay: Overlay, storage: tuple[str, int], transitions: Transitions,
    min_area: MinArea, folder: Path | None, amounts: dict[int, Amount],
) -> Iterator[np.ndarray]:  # fmt: skip
    """The windows without their small patches. After the last, `amounts` is filled with what they hold."""
    # These import Numba, which a run without a smallest patch does not wait for.
    from torchrs.changes.small import without_small_patches
    from torchrs.patches.areas import ClassTotals

    grid = overlay.grid
    _, nodata = storage
    windows = zip(overlay.windows, planes, strict=True)
    strips = chain.from_iterable(runs_in(window, Codes(plane, plane != nodata)) for window, plane in windows)
    totals = ClassTotals()
    with without_small_patches(strips, grid, transitions, min_area, folder) as kept:
        for window in overlay.windows:
            parts = list(islice(kept, len(strips_of(window))))
            for runs in parts:
                totals.add_runs(runs, grid)
            yield np.concatenate([runs.painted(*storage) for runs in parts])
    scale = unit_size(grid)
    amounts.update({code: Amount(pixels, totals.areas[code] / scale) for code, pixels in totals.pixels.items()})


def _output(path: PathLike, grid: Grid, legend: Legend, options: GeoTiffOptions) -> Output:
    if is_geotiff_name(path):
        return GeoTiff(path, "map", grid, ["change"], legend, options)
    from torchrs.patches.polygons import Polygons

    return Polygons(path, "map", grid, legend, overwrite=options.overwrite)


def _write(outputs: Sequence[Output], windows: Sequence[Tile], planes: Iterator[np.ndarray]) -> None:
    def write_window(window: Tile, plane: np.ndarray) -> None:
        for output in outputs:
            output.write(window, {"map": plane[None]})

    can_overlap = len(windows) > 1 and thread_count() > 1
    with ExitStack() as stack:
        for output in outputs:
            stack.enter_context(output.open(windows[0].rows))
        with behind(write_window, can_overlap) as write, job("Writing", len(windows)) as report:
            for done, (window, plane) in enumerate(zip(windows, planes, strict=True), 1):
                write(window, plane)
                report(done)
        for output in outputs:
            output.finish()
