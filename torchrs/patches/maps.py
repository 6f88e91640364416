"""Reading a map that exists as strips, writing it sieved, and saying what was written."""

import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from torchrs.accuracy.areas import area_unit, unit_size
from torchrs.core.files import PathLike
from torchrs.core.overlap import ahead, behind
from torchrs.core.progress import job
from torchrs.core.threads import thread_count
from torchrs.patches.areas import ClassTotals
from torchrs.patches.runs import Runs, runs_in, strips_of, windows_of
from torchrs.patches.sieve import sieved
from torchrs.patches.sizes import MinArea
from torchrs.raster.grid import Grid, Tile
from torchrs.raster.legend import Legend
from torchrs.raster.maps import CodeRaster
from torchrs.raster.outputs.geotiff import GeoTiff, GeoTiffOptions, map_type_like
from torchrs.tiles.reading import read

log = logging.getLogger("torchrs")
# A warning names so many of the classes that lose most of their area.
_MOST_NAMED = 5


@dataclass(frozen=True)
class PatchResult:
    """What a sieved map or a file of polygons holds."""

    path: str
    area_unit: str  # "ha", or "pixels" without a CRS
    # Code, name, pixels and area. After a sieve also area_before, and for polygons their number.
    classes: list[dict[str, Any]]
    nodata_pixels: int

    def summary(self) -> dict[str, Any]:
        return asdict(self)


@contextmanager
def read_strips(
    raster: CodeRaster, min_area: MinArea | None, before: ClassTotals, folder: Path | None = None
) -> Iterator[Iterator[Runs]]:
    """Yield a map's strips from the top. With `min_area` they are sieved, and `before` is filled before they come.

    `folder` is where the sieve keeps what exceeds its memory.
    """
    grid = raster.grid
    windows = windows_of(grid)
    title = "Tracing polygons" if min_area is None else "Finding patches"
    with ExitStack() as stack:
        reading = stack.enter_context(ExitStack())
        parts = reading.enter_context(read(raster, windows, title=title))

        def fetch(window: Tile) -> list[Runs]:
            strips = list(runs_in(window, next(parts)))
            if min_area is not None:
                for runs in strips:
                    before.add_runs(runs, grid)
            return strips

        strips = chain.from_iterable(reading.enter_context(ahead(fetch, windows, _can_overlap(windows))))
        if min_area is None:
            yield strips
            return
        min_area.check(grid)
        merged = stack.enter_context(sieved(strips, grid, min_area, folder))
        reading.close()
        report = stack.enter_context(job("Writing", grid.rows))

        def reported() -> Iterator[Runs]:
            for runs in merged:
                yield runs
                report(runs.tile.bottom)

        yield reported()


def _can_overlap(windows: list[Tile]) -> bool:
    return len(windows) > 1 and thread_count() > 1


def write_sieved(
    raster: CodeRaster, path: PathLike, legend: Legend, min_area: MinArea, options: GeoTiffOptions
) -> PatchResult:
    """Write a map without its small patches as a GeoTIFF. The legend need not have every code of the map."""
    grid = raster.grid
    before = ClassTotals()
    after = ClassTotals()
    with read_strips(raster, min_area, before, Path(path).resolve().parent) as strips:
        if not before.pixels:
            raise raster.empty_error()
        legend = legend.only({*raster.legend.codes, *before.pixels})
        dtype, nodata = map_type_like(raster, legend.codes)
        output = GeoTiff(path, "map", grid, ["class"], legend, options, (dtype, nodata))
        # No journal is kept, so nothing would clear away a resume folder.
        output.is_resumable = False
        windows = windows_of(grid)

        def write_window(window: Tile, parts: list[Runs]) -> None:
            output.write(window, {"map": np.concatenate([runs.painted(dtype, nodata) for runs in parts])[None]})

        with output.open(windows[0].rows):
            with behind(write_window, _can_overlap(windows)) as write:
                for window in windows:
                    parts = list(islice(strips, len(strips_of(window))))
                    write(window, parts)
                    for runs in parts:
                        after.add_runs(runs, grid)
            output.finish()
    return patch_result(path, grid, legend, before, after)


def patch_result(path: PathLike, grid: Grid, legend: Legend, before: ClassTotals, after: ClassTotals) -> PatchResult:
    scale = unit_size(grid)
    names = legend.names_by_code
    classes = []
    for code in sorted({*before.pixels, *after.pixels}):
        row = {"code": code, "name": names.get(code, ""), "pixels": after.pixels[code]}
        row["area"] = after.areas[code] / scale
        if before.pixels:
            row["area_before"] = before.areas[code] / scale
        if after.polygons:
            row["polygons"] = after.polygons[code]
        classes.append(row)
    warn_of_lost_pixels(legend, before.pixels, after.pixels)
    return PatchResult(os.fspath(path), area_unit(grid), classes, grid.extent.pixels - after.pixels.total())


def warn_of_lost_pixels(legend: Legend, before: Mapping[int, int], after: Mapping[int, int]) -> None:
    """Name the classes that the sieve took most of, given the pixels by code."""
    lost = [code for code, pixels in sorted(before.items()) if after.get(code, 0) < pixels / 2]
    if lost:
        others = f" and {len(lost) - _MOST_NAMED:,} more" if len(lost) > _MOST_NAMED else ""
        names = ", ".join(f"class {legend.title(code)}" for code in lost[:_MOST_NAMED])
        log.warning(
            f"Merging small patches took over half of {names}{others}."
            " A scattered class, or a thin one such as roads, needs a smaller limit or --connectivity 8."
        )
