"""A smallest patch and polygons, as whole commands with their start-up."""

import shutil
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path

import numpy as np
import rasterio
from datasets import Missing
from scipy.ndimage import zoom

from benchmarks.harness import Case, Run
from benchmarks.programs import command, same_maps, scratch_file, torchrs_command

SIDES = (3_200, 10_000)
CLASSES = 6
# The share of pixels that get a class at random.
SPECKLE = {"smooth": 0.0, "speckled": 0.05}
SMALLEST_PATCH = 25
# Patches are about so many pixels across. The map mirrors a square of this side.
_PATCH_SIDE = 16
_SQUARE = 1600


@cache
def class_map(side: int, kind: str) -> Path:
    """A compressed GeoTIFF with the winners among smooth random fields, and speckle on those."""
    random = np.random.default_rng(0)
    fields = random.normal(size=(CLASSES, _SQUARE // _PATCH_SIDE, _SQUARE // _PATCH_SIDE)).astype(np.float32)
    square = 1 + np.argmax([zoom(field, _PATCH_SIDE) for field in fields], 0).astype(np.uint8)
    codes = np.pad(square, (0, side - _SQUARE), "symmetric")
    specks = random.integers(0, codes.size, int(SPECKLE[kind] * codes.size))
    codes.flat[specks] = random.integers(1, CLASSES + 1, len(specks))
    file = scratch_file(f"{kind}{side}.tif")
    profile = {"height": side, "width": side, "count": 1, "dtype": "uint8", "nodata": 0, "compress": "deflate"}
    place = {"crs": "EPSG:32617", "transform": rasterio.Affine(10, 0, 6e5, 0, -10, 4e6)}
    with rasterio.open(file, "w", tiled=True, **profile, **place) as target:
        target.write(codes, 1)
    return file


def _gdal(name: str, *words: object, output: Path) -> Run:
    program = shutil.which(f"{name}.py") or shutil.which(name)
    if program is None:
        raise Missing(f"{name} is not on PATH")
    running = command(program, "-q", *words, output, result=output)

    def run() -> Path:
        # gdal_polygonize would add to the file.
        output.unlink(missing_ok=True)
        return running()

    return run


def _same_areas(ours: Path, theirs: Path) -> float:
    """The share of polygons that have the same area, with both files in the order of area."""
    import pyogrio

    query = "SELECT ST_Area(geom) AS area FROM {} ORDER BY area"
    areas = [pyogrio.raw.read(file, sql=query.format(layer))[3][0] for file, layer in ((ours, "map"), (theirs, "out"))]
    return float(np.isclose(*areas).mean()) if len(areas[0]) == len(areas[1]) else 0.0


def _sieving(side: int, kind: str) -> Case:
    """GDAL gives a patch to its largest neighbour, not to that with the longest border, so some pixels differ."""

    def ours() -> Run:
        words = "sieve", class_map(side, kind), "--min-area", f"{SMALLEST_PATCH}px"
        return torchrs_command(*words, output=scratch_file("sieved.tif"))

    def gdal() -> Run:
        return _gdal("gdal_sieve", "-st", SMALLEST_PATCH, class_map(side, kind), output=scratch_file("gdal.tif"))

    return Case(f"`torchrs sieve`, {kind}", ours, {"gdal_sieve": gdal}, same_maps, 0.97, _describe(side))


def _polygonising(side: int, kind: str) -> Case:
    def ours() -> Run:
        return torchrs_command("polygonise", class_map(side, kind), output=scratch_file("polygons.gpkg"))

    def gdal() -> Run:
        return _gdal("gdal_polygonize", class_map(side, kind), output=scratch_file("gdal.gpkg"))

    return Case(f"`torchrs polygonise`, {kind}", ours, {"gdal_polygonize": gdal}, _same_areas, 1, _describe(side))


def _describe(side: int) -> str:
    return f"{side**2 / 1e6:.0f} million pixels"


def cases(device: str) -> Iterator[Case]:
    for case in (_sieving, _polygonising):
        for side in SIDES:
            yield from map(partial(case, side), SPECKLE)
