"""The accuracy of the footprints that are written: their outlines, their confidence, and with some known.

python -m papers.building_footprints
"""

import logging
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
import pyogrio
import shapely
from datasets import Missing
from rasterio.features import rasterize
from scipy import ndimage
from sklearn.metrics import roc_auc_score

import torchrs
from papers import building_objects, building_weights
from papers.building_experiments import table
from papers.building_tiles import Tile, f1_away_from, overlaps, pixel_scores, some_footprints, tiles
from torchrs.pu.buildings import evidence, ranking, wholes

_DRAWS = 3
_OFFSET = (3, -2)


class Written(NamedTuple):
    labels: np.ndarray  # (rows, cols) the footprints, numbered from 1
    corners: np.ndarray  # (footprints,)
    confidence: np.ndarray  # (footprints,)
    is_right: np.ndarray  # (footprints,)


def write(tile: Tile, **options: Any) -> Written:
    with TemporaryDirectory() as folder:
        path = Path(folder, "found.gpkg")
        torchrs.extract_buildings(tile.image, path, pixel_size=tile.pixel_size, sun_azimuth=tile.azimuth, **options)
        _, _, geometries, (_, confidence, *_) = pyogrio.raw.read(path)
    outlines = shapely.from_wkb(geometries)
    labels = rasterize(zip(outlines, range(1, len(outlines) + 1), strict=True), tile.truth.shape)
    corners = shapely.get_num_coordinates(outlines) - 1 - shapely.get_num_interior_rings(outlines)
    return Written(labels, corners, confidence, overlaps(labels, tile.truth).max(1) > 0.5)


def summary(scenes: list[Tile], results: list[Written]) -> list[Any]:
    """The median corners, the mean pixel and object F1, and the area under the ROC curve of the confidence."""
    pixel_f1 = []
    object_f1 = []
    for tile, written in zip(scenes, results, strict=True):
        pixel_f1.append(pixel_scores(written.labels > 0, tile.truth).f1)
        object_f1.append(2 * written.is_right.sum() / (len(written.is_right) + ndimage.label(tile.truth)[1]))
    _, *columns = zip(*results, strict=True)
    corners, confidence, is_right = map(np.concatenate, columns)
    return [f"{np.median(corners):.0f}", np.mean(pixel_f1), np.mean(object_f1), roc_auc_score(is_right, confidence)]


def with_known(tile: Tile, offset: tuple[int, int] | None) -> float:
    """The F1 away from 30% of the footprints, which are given so many pixels off, or not at all."""
    scores = []
    for seed in range(_DRAWS):
        known = some_footprints(tile, seed)
        labels = None if offset is None else ndimage.shift(known, offset, order=0).astype(np.uint8)
        scores.append(f1_away_from(known, write(tile, labels=labels).labels > 0, tile.truth))
    return float(np.mean(scores))


def left_out(scenes: list[Tile]) -> tuple[list[Written], list[list[float]]]:
    """Each tile's footprints, and its F1 without and with known ones, when no weight is fitted to that tile."""
    examples = [building_weights.example(tile) for tile in scenes]
    bare = building_weights.bare_examples()
    candidates = building_objects.tables(building_objects.candidates)
    footprints = building_objects.tables(building_objects.footprints)
    results = []
    known_scores = []
    for at, tile in enumerate(scenes):
        of_wholes, of_ranking = (
            building_objects.fit_weights([own for own in tables if own.name != tile.name])
            for tables in (candidates, footprints)
        )
        with (
            patch.dict(evidence.WEIGHTS, building_weights.fit_weights(examples[:at] + examples[at + 1 :] + bare)),
            patch.dict(wholes.WEIGHTS, of_wholes),
            patch.dict(ranking.WEIGHTS, of_ranking),
        ):
            results.append(write(tile))
            known_scores.append([with_known(tile, None), with_known(tile, (0, 0))])
    return results, known_scores


def main() -> None:
    logging.getLogger("torchrs").setLevel(logging.ERROR)
    scenes = tiles()
    rows = {f"`{name}`": [write(tile, outline=name) for tile in scenes] for name in ("square", "simple", "pixels")}
    rows["`square`, each tile left out of the fitting"], known_scores = left_out(scenes)
    table(
        ["Outline", "Median corners", "Pixel F1", "Object F1", "AUC of confidence"],
        ([name, *summary(scenes, results)] for name, results in rows.items()),
    )
    means = [np.mean([with_known(tile, offset) for tile in scenes]) for offset in (None, (0, 0), _OFFSET)]
    table(
        ["Pixel F1 away from 30% of the footprints", "Not given", "Given", "Given 3 and 2 pixels off"],
        [["Defaults", *means], ["Each tile left out of the fitting", *np.mean(known_scores, 0), ""]],
    )


if __name__ == "__main__":
    try:
        main()
    except Missing as error:
        sys.exit(f"{error}. Set it to the data folder.")
