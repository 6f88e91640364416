"""Writing the page that shows a map."""

import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from pathlib import Path
from tempfile import TemporaryDirectory

from torchrs.accuracy.areas import measure_map
from torchrs.accuracy.reference import score
from torchrs.api.keywords import documented
from torchrs.api.models import as_model, model_files
from torchrs.api.naming import warnings_so_far
from torchrs.api.running import limits
from torchrs.changes.table import ChangeResult
from torchrs.core.errors import TorchrsError, refuse_unused
from torchrs.core.files import PathLike, claim_outputs, replacing
from torchrs.core.privacy import file_name, public_command, public_message
from torchrs.mapping.buildings.result import BuildingsResult
from torchrs.mapping.buildings.tiles import LEGEND as BUILDINGS
from torchrs.mapping.maps import MapResult
from torchrs.mapping.provenance import Provenance
from torchrs.model.model import Model
from torchrs.raster.datasets import is_raster, own_files
from torchrs.raster.legend import Legend, LegendSource, read_legend
from torchrs.raster.maps import CodeRaster, open_map
from torchrs.raster.objects import Data, as_raster
from torchrs.raster.outlines import Outlines, read_outlines
from torchrs.raster.scenes.opening import Image, open_scene
from torchrs.raster.scenes.scene import Scene
from torchrs.raster.shapes import opens_as_vectors
from torchrs.report.change import change_note, change_table
from torchrs.report.footprints import write_mask
from torchrs.report.page import Assessment, Census, Page, Table

log = logging.getLogger("torchrs")


@documented(
    map="a raster of class codes, as a path or a map in memory; or the path of footprints from `extract_buildings`.",
    output="the HTML file to write.",
    model="adds what it learned. Its validation is shown if there is no `reference`, and if the map's tags say that"
    " this model made it, of its training scene and with its own smoothing.",
    result="of the run that made the map. It adds the routes taken, the bounds of fuzzy areas and the causes of nodata,"
    " or what was found of buildings and the sun.",
    confidence="a raster from `confidence=`, shown as a layer.",
    stages="a picture from `extract_buildings`.",
    reference="labels to assess the map against.",
    tables="further tables to show under the map, each as (title, header, rows) or (title, header, rows, note).",
    notes="further sentences to show above the map.",
    command="the words of the command that writes the page, which shows them without any folders.",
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
    tables: Sequence[Table | tuple] = (),
    notes: str | Sequence[str] = (),
    command: Sequence[str] = (),
    overwrite: bool = False,
    threads: int | None = None,
    memory: int | str | None = None,
) -> None:
    """Write a page that shows a map over its scene, and works offline."""
    if reference is None:
        refuse_unused("without a reference", field=field, layer=layer)
    rgb = None if rgb is None else list(rgb)
    further_tables = [_as_table(table) for table in tables]
    further_notes = [notes] if isinstance(notes, str) else list(notes)
    if isinstance(result, ChangeResult):
        further_tables.insert(0, change_table(result))
        further_notes.insert(0, change_note(result))
    mapped = result if isinstance(result, MapResult) else None
    buildings = result if isinstance(result, BuildingsResult) else None
    with limits(threads, memory):
        opened = open_scene(scene)
        sources = map, confidence, stages, reference, legend
        inputs = [*opened.files, *model_files(model), *(file for source in sources for file in own_files(source))]
        with claim_outputs([output], overwrite, inputs), _opened_map(map, buildings, opened) as (raster, footprints):
            trained = None if model is None else as_model(model)
            given = read_legend(legend)
            census = _census(raster, mapped)
            provenance = Provenance.from_tags(footprints.tags if footprints else raster.tags)
            if trained is not None and provenance.names_another_model(trained):
                log.warning("The model that was given did not make this map, so its accuracy is not shown.")

            shown = raster.described().updated(given)
            if reference is None:
                assessment = _by_validation(trained, provenance, raster)
            else:
                assessment = _against_reference(raster, reference, field, layer, given, provenance)
                if raster.legend.contradiction(given):
                    # The legend numbers the classes otherwise than the map does, so it is the reference's alone.
                    shown = raster.legend

            paths = [*inputs, *command, *(trained.sources if trained else ())]
            source = map if footprints else raster
            page = Page(
                title=file_name(result.path if result and result.path else source),
                map=raster,
                legend=shown.only(census.classes),
                census=census,
                provenance=provenance,
                assessment=assessment,
                scene=opened,
                rgb=rgb or (buildings.bands[:3] if buildings else None),
                confidence=None if confidence is None else open_scene(confidence),
                model=trained,
                routes=mapped.routes if mapped else {},
                has_signatures=not isinstance(result, ChangeResult),
                is_of_buildings=raster.legend == BUILDINGS,
                footprints=footprints,
                buildings=buildings,
                stages=None if stages is None else Path(stages).read_bytes(),
                tables=further_tables,
                notes=further_notes,
                warnings=[public_message(message, paths) for message in _warnings(buildings)],
                command=public_command(command),
            )
            with replacing(output, overwrite) as partial:
                partial.write_text(page.render(), "utf-8", "replace")


def _as_table(parts: Table | tuple) -> Table:
    if not isinstance(parts, tuple | list) or len(parts) not in (3, 4):
        raise TorchrsError("Give each of `tables` as (title, header, rows) or (title, header, rows, note).")
    table = Table(*parts)
    if any(len(row) != len(table.header) for row in table.rows):
        raise TorchrsError(f"Each row of the table {table.title!r} needs {len(table.header)} cells, as its header has.")
    return table


def _are_vectors(source: Data) -> bool:
    return isinstance(source, str | os.PathLike) and not is_raster(source) and opens_as_vectors(source)


@contextmanager
def _opened_map(
    map: Data, buildings: BuildingsResult | None, scene: Scene
) -> Iterator[tuple[CodeRaster, Outlines | None]]:
    """Yield the map and any footprints. Footprints without a mask are drawn on the scene's grid, in a scratch file."""
    if not _are_vectors(map):
        raster = open_map(as_raster(map, "the map"))
        if buildings is not None and _are_vectors(buildings.path):
            yield raster, read_outlines(buildings.path, raster.grid)
        else:
            yield raster, None
        return
    footprints = read_outlines(map, scene.grid)
    with TemporaryDirectory() as folder:
        mask = Path(folder, f"{Path(map).stem}.tif")
        write_mask(mask, footprints, scene)
        yield open_map(mask), footprints


def _census(raster: CodeRaster, result: MapResult | None) -> Census:
    if result is not None:
        census = Census({row["code"]: row for row in result.classes}, result.nodata_pixels, result.nodata_causes)
    else:
        pixels, measured = measure_map(raster)
        nodata_pixels = raster.grid.extent.pixels - pixels.total()
        areas = dict.fromkeys(raster.legend.codes, 0.0) | measured
        census = Census({code: {"area": area} for code, area in areas.items()}, nodata_pixels)
    if not any(row["area"] for row in census.classes.values()):
        raise raster.empty_error()
    return census


def _by_validation(model: Model | None, provenance: Provenance, raster: CodeRaster) -> Assessment:
    if model is None:
        return Assessment()
    reason = provenance.why_not_validated(model, raster.grid)
    return Assessment(caveat=reason) if reason else Assessment(model.validation)


def _against_reference(
    raster: CodeRaster, reference: Data, field: str | None, layer: str | None, given: Legend, provenance: Provenance
) -> Assessment:
    named = copy(raster)
    if not raster.legend.contradiction(given):
        # Clusters then join the reference's classes by the names that they were given.
        named.legend = raster.legend.updated(given).only(raster.legend.codes) if given.codes else raster.legend
    accuracy = score(named, reference, field, layer, given, stratified=False)
    names = [file_name(file) for file in own_files(reference)]
    if not names:
        return Assessment(accuracy, "the reference")
    is_trained_on = names[0] in provenance.labels.split("; ")
    caveat = "The training labels have the same name. If they are the same labels, these figures are too high."
    return Assessment(accuracy, f"the reference {names[0]}", caveat if is_trained_on else "")


def _warnings(buildings: BuildingsResult | None) -> list[str]:
    messages = warnings_so_far()
    if buildings is not None and buildings.warning and buildings.warning not in messages:
        messages.append(buildings.warning)
    return messages
