"""Turning a map that exists into polygons."""

from torchrs.api.keywords import documented
from torchrs.api.running import limits
from torchrs.core.files import PathLike, claim_outputs
from torchrs.patches.maps import PatchResult
from torchrs.patches.polygons import write_polygons
from torchrs.patches.sizes import MinArea, Tolerance
from torchrs.raster.datasets import own_files
from torchrs.raster.legend import LegendSource, read_legend
from torchrs.raster.maps import open_map
from torchrs.raster.objects import Data, as_raster
from torchrs.raster.outputs.vectors import ENDINGS, check_vector_name, companions


@documented(map="a raster of class codes: a path, or a map in memory.", output=f"the {ENDINGS} file to write.")
def polygonise(
    map: Data,
    output: PathLike,
    *,
    min_area: str | None = None,
    connectivity: int | None = None,
    simplify: float | str | None = None,
    legend: LegendSource = None,
    overwrite: bool = False,
    threads: int | None = None,
    memory: int | str | None = None,
) -> PatchResult:
    """Write a valid polygon for each patch of a map, with its code, name and area, and in a GeoPackage a style."""
    smallest = MinArea.optional(min_area, connectivity)
    tolerance = None if simplify is None else Tolerance.parse(simplify)
    check_vector_name(output)
    inputs = [*own_files(map), *own_files(legend)]
    with limits(threads, memory), claim_outputs([output, *companions(output)], overwrite, inputs):
        raster = open_map(as_raster(map, "the map"))
        raster.point_out_nodata()
        full_legend = raster.described().updated(read_legend(legend))
        return write_polygons(raster, output, full_legend, smallest, tolerance, overwrite)
