"""Merging the small patches of a map that exists."""

from collections.abc import Mapping
from typing import Any

from torchrs.api.keywords import documented
from torchrs.api.running import limits
from torchrs.core.errors import refuse_unused
from torchrs.core.files import PathLike, claim_outputs
from torchrs.patches.maps import PatchResult, write_sieved
from torchrs.patches.sieve import sieve_array
from torchrs.patches.sizes import MinArea
from torchrs.raster.datasets import own_files
from torchrs.raster.legend import LegendSource, read_legend
from torchrs.raster.maps import CodeRaster, open_map
from torchrs.raster.objects import Data, as_raster
from torchrs.raster.outputs.arrays import with_codes
from torchrs.raster.outputs.geotiff import GeoTiffOptions, check_geotiff_names
from torchrs.tiles.reading import read_window


@documented(
    map="a raster of class codes: a path, or a map in memory.",
    output="the GeoTIFF to write. Without it the map is returned instead: as the kind of object that it was given"
    " as, or for a file or a dataset as a NumPy array.",
)
def sieve(
    map: Data,
    output: PathLike | None = None,
    *,
    min_area: str,
    connectivity: int | None = None,
    legend: LegendSource = None,
    creation_options: Mapping[str, Any] | None = None,
    cog: bool = False,
    overwrite: bool = False,
    threads: int | None = None,
    memory: int | str | None = None,
) -> PatchResult | Any:
    """Merge each patch under `min_area` into the class with which it shares the longest border, the smallest first.

    Nodata stays nodata, and so a small patch with only nodata around it stays too.
    """
    smallest = MinArea.parse(min_area, connectivity)
    check_geotiff_names(output)
    options = GeoTiffOptions(creation_options or {}, cog, overwrite)
    with limits(threads, memory), claim_outputs([output], overwrite, [*own_files(map), *own_files(legend)]):
        raster = open_map(as_raster(map, "the map"))
        raster.point_out_nodata()
        if output is None:
            refuse_unused(
                "without a file to write", legend=legend, creation_options=options.creation, cog=cog,
                overwrite=overwrite,
            )  # fmt: skip
            return _in_memory(map, raster, smallest)
        full_legend = raster.described().updated(read_legend(legend))
        return write_sieved(raster, output, full_legend, smallest, options)


def _in_memory(given: Data, raster: CodeRaster, min_area: MinArea) -> Any:
    codes, has_code = read_window(raster, raster.grid.extent)
    if not has_code.any():
        raise raster.empty_error()
    merged = sieve_array(codes, has_code, min_area, raster.grid)
    return with_codes(given, raster, merged, has_code)
