"""Finding what changed between two maps."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from torchrs.api.keywords import documented
from torchrs.api.running import limits
from torchrs.changes.maps import map_change
from torchrs.changes.table import ChangeResult
from torchrs.core.errors import refuse_unused
from torchrs.core.files import PathLike, claim_outputs
from torchrs.patches.sizes import MinArea
from torchrs.raster.datasets import own_files
from torchrs.raster.legend import LegendSource, read_legend
from torchrs.raster.maps import open_map
from torchrs.raster.objects import Data, as_raster
from torchrs.raster.outputs.geotiff import GeoTiffOptions, is_geotiff_name

# Only a report needs a scene, and the other runs do not wait for its modules.
if TYPE_CHECKING:
    from torchrs.raster.scenes.opening import Image
    from torchrs.raster.scenes.scene import Scene


@documented(
    before="the earlier map, a raster of class codes: a path, or a map in memory.",
    after="the later map. It may have another CRS, pixel size or extent.",
    output="the from-to map to write, as a GeoTIFF or as polygons. Without it only areas are measured.",
    min_area='the smallest patch of change, with its unit: "0.5ha", "500m2" or "9px". Smaller ones count as unchanged.',
    legend="names and colours for a map that has no names, or else for both: {code: name}, or a CSV file with the"
    " columns code, name and optionally colour.",
    scene="the image that the report shows under the change. By default it shows the later map, in greys.",
)
def change(
    before: Data,
    after: Data,
    output: PathLike | None = None,
    *,
    min_area: str | None = None,
    connectivity: int | None = None,
    legend: LegendSource = None,
    report: PathLike | None = None,
    scene: "Image | None" = None,
    rgb: Sequence[int] | None = None,
    command: Sequence[str] = (),
    creation_options: Mapping[str, Any] | None = None,
    cog: bool = False,
    overwrite: bool = False,
    threads: int | None = None,
    memory: int | str | None = None,
) -> ChangeResult:
    """Measure how much of each class became each other class, where both maps have one.

    The errors of the two maps add up. For an area with an interval, use `stratify` and `assess` on the output.
    """
    smallest = MinArea.optional(min_area, connectivity)
    options = GeoTiffOptions(creation_options or {}, cog, overwrite)
    is_raster = output is not None and is_geotiff_name(output)
    further_files = [] if output is None or is_raster else _further_vector_files(output)
    if not is_raster:
        refuse_unused("without a GeoTIFF to write", creation_options=options.creation, cog=cog)
    if report is None:
        refuse_unused("without a report", scene=scene, rgb=rgb, command=command)
    if scene is None:
        refuse_unused("without an image", rgb=rgb)
    if output is None and report is None:
        refuse_unused("without a file to write", overwrite=overwrite)

    with limits(threads, memory), ExitStack() as stack:
        backdrop = None if report is None else _backdrop(after if scene is None else scene, rgb)
        inputs = [*own_files(before), *own_files(after), *own_files(legend), *(backdrop.files if backdrop else ())]
        stack.enter_context(claim_outputs([output, *further_files, report], overwrite, inputs))
        maps = open_map(as_raster(before, "the earlier map")), open_map(as_raster(after, "the later map"))
        for raster in maps:
            raster.point_out_nodata()
        paths = [] if output is None else [output]
        if report is not None and not is_raster:
            folder = stack.enter_context(TemporaryDirectory())
            paths.append(Path(folder, f"{Path(output or 'change').stem}.tif"))
        result = map_change(*maps, paths, read_legend(legend), smallest, options)
        if output is None:
            result = replace(result, path=None)
        if report is not None and backdrop is not None:
            from torchrs.api.report import write_report

            write_report(paths[-1], backdrop, report, result=result, rgb=rgb, command=command, overwrite=overwrite)
    return result


def _further_vector_files(output: PathLike) -> list[Path]:
    """Check the name of a file of polygons, and give those that are written with it."""
    # This imports Numba, which a run that writes a raster does not wait for.
    from torchrs.raster.outputs.vectors import check_map_name, companions

    check_map_name(output)
    return companions(output)


def _backdrop(source: "Image", rgb: Sequence[int] | None) -> "Scene":
    """The report's scene, checked before any work."""
    from torchrs.raster.scenes.display import display_bands
    from torchrs.raster.scenes.opening import open_scene

    scene = open_scene(source)
    scene.select(display_bands(scene, rgb))
    return scene
