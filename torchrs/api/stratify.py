"""Drawing a stratified random sample of a map, for someone to label."""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from torchrs.accuracy.areas import mapped_areas
from torchrs.api.keywords import documented
from torchrs.api.running import limits
from torchrs.core.errors import TorchrsError, check_number
from torchrs.core.files import PathLike, claim_outputs
from torchrs.raster.datasets import own_files
from torchrs.raster.labels.rasters import RasterLabels
from torchrs.raster.maps import open_map
from torchrs.raster.objects import Data, as_raster
from torchrs.raster.outputs.points import check_points_name, write_points
from torchrs.samples.reservoir import Reservoir
from torchrs.tiles.reading import read


@documented(
    map="a raster of class codes: a path, or a map in memory.",
    output="the GeoPackage, GeoJSON or CSV file to write.",
    per_class="the points in each class of the map.",
    total="the points in all. Those beyond `per_class` in each class are shared out by area, which narrows the"
    " intervals of the areas most.",
)
def stratify(
    map: Data,
    output: PathLike,
    *,
    per_class: int = 50,
    total: int | None = None,
    overwrite: bool = False,
    seed: int = 0,
    threads: int | None = None,
    memory: int | str | None = None,
) -> dict[int, int]:
    """Write random points of each class of a map, shuffled, with an empty field `class` to fill in.

    Returns the number of points of each class.
    """
    check_number("per_class", per_class, 2, 100_000, whole=True)
    if total is not None:
        check_number("total", total, 2, 100_000, whole=True)
    check_number("seed", seed, 0, whole=True)
    check_points_name(output)
    with limits(threads, memory), claim_outputs([output], overwrite, own_files(map)):
        mapped = open_map(as_raster(map, "the map"))
        mapped.point_out_nodata()
        labels = RasterLabels(mapped)
        random = np.random.default_rng(seed)
        quotas = {} if total is None else _quotas(mapped_areas(mapped), per_class, total)
        reservoir = Reservoir(max(quotas.values(), default=per_class), random)
        with read(labels, labels.tiles, title="Drawing points") as parts:
            for part in parts:
                reservoir.offer(part)
        if not reservoir.pixels.size:
            raise mapped.empty_error()
        for code, quota in quotas.items():
            surplus = random.permutation(np.flatnonzero(reservoir.pixels.codes == code))[quota:]
            reservoir.keep(~np.isin(np.arange(reservoir.pixels.size), surplus))
        # The map's own classes are left out and the order is random, so that whoever labels the points is not led.
        points = reservoir.pixels.select(random.permutation(reservoir.pixels.size))
        centres = np.column_stack([points.cols, points.rows]) + 0.5
        write_points(output, labels.grid.to_ground(centres), labels.grid.crs, overwrite)
    return dict(sorted(Counter(points.codes.tolist()).items()))


def _quotas(areas: Mapping[int, float], per_class: int, total: int) -> dict[int, int]:
    """The points of each class: `per_class`, and its share by area of the rest."""
    least = per_class * len(areas)
    if total < least:
        raise TorchrsError(
            f"The map's {len(areas)} classes need at least {least:,} points. Raise --total, or lower --per-class."
        )
    shares = np.array(list(areas.values())) / sum(areas.values())
    # Rounding the running sum keeps the total exact.
    ends = (shares.cumsum() * (total - least)).round().astype(int)
    return dict(zip(areas, (per_class + np.diff(ends, prepend=0)).tolist(), strict=True))
