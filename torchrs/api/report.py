"""Writing the page that shows a map."""

from collections.abc import Sequence
from pathlib import Path

from torchrs.accuracy.areas import mapped_areas
from torchrs.accuracy.confusion import Accuracy
from torchrs.accuracy.reference import score
from torchrs.api.keywords import documented
from torchrs.api.running import limits
from torchrs.changes.table import ChangeResult
from torchrs.core.errors import TorchrsError, refuse_unused
from torchrs.core.files import PathLike, claim_outputs, replacing
from torchrs.mapping.buildings.result import BuildingsResult
from torchrs.mapping.maps import MapResult
from torchrs.model.loading import load
from torchrs.model.model import Model
from torchrs.raster.datasets import own_files
from torchrs.raster.legend import LegendSource, read_legend
from torchrs.raster.maps import open_map
from torchrs.raster.objects import Data, as_raster
from torchrs.raster.scenes.opening import Image, open_scene
from torchrs.report.page import Page


@documented(
    map="a raster of class codes: a path, or a map in memory.",
    output="the HTML file to write.",
    model="adds what it learned, and its validation unless there is a `reference`.",
    result="of the run that made the map. It adds the routes taken, or what was found of buildings and the sun.",
    confidence="a raster from `confidence=`, shown as a layer.",
    stages="a picture from `extract_buildings`.",
    reference="labels to assess the map against.",
)
def write_report(
    map: Data,
    scene: Image,
    output: PathLike,
    *,
    model: Model | PathLike | None = None,
    result: MapResult | BuildingsResult | ChangeResult | None = None,
    confidence: PathLike | None = None,
    stages: PathLike | None = None,
    reference: Data = None,
    field: str | None = None,
    layer: str | None = None,
    legend: LegendSource = None,
    rgb: Sequence[int] | None = None,
    command: Sequence[str] = (),
    overwrite: bool = False,
    threads: int | None = None,
    memory: int | str | None = None,
) -> None:
    """Write a page that shows a map over its scene, and works offline."""
    if reference is None:
        refuse_unused("without a reference", field=field, layer=layer)
    rgb = None if rgb is None else list(rgb)
    opened = open_scene(scene)
    inputs = [file for source in (map, model, confidence, stages, reference, legend) for file in own_files(source)]
    with limits(threads, memory), claim_outputs([output], overwrite, [*opened.files, *inputs]):
        trained = model if isinstance(model, Model) or model is None else load(model)
        raster = open_map(as_raster(map, "the map"))
        given = read_legend(legend)
        mapped = result if isinstance(result, MapResult) else None
        buildings = result if isinstance(result, BuildingsResult) else None
        areas = {row["code"]: row["area"] for row in mapped.classes} if mapped else mapped_areas(raster)
        if not sum(areas.values()):
            raise TorchrsError(f"{raster} has no classified pixel.")

        accuracy: Accuracy | None
        if reference is not None:
            accuracy = score(raster, reference, field, layer, given, stratified=False)
            names = [Path(file).name for file in own_files(reference)]
            source = f"the reference {names[0]}" if names else "the reference"
            shown = raster.legend.named_by(given)
        else:
            is_validated = trained is not None and not trained.estimator.TAGS.learns_from_positives
            accuracy = trained.validation if trained and is_validated else None
            source = "held-out polygons or blocks of the training labels, before smoothing"
            shown = raster.legend.updated(given)

        page = Page(
            title=Path(buildings.path if buildings else str(raster)).name,
            map=raster,
            legend=shown.only(areas),
            areas=areas,
            scene=opened,
            rgb=rgb or (buildings.bands[:3] if buildings else None),
            confidence=None if confidence is None else open_scene(confidence),
            accuracy=accuracy,
            accuracy_source=source,
            model=trained,
            routes=mapped.routes if mapped else {},
            buildings=buildings,
            stages=None if stages is None else Path(stages).read_bytes(),
            command=command,
            change=result if isinstance(result, ChangeResult) else None,
        )
        with replacing(output, overwrite) as partial:
            partial.write_text(page.render(), "utf-8", "replace")
