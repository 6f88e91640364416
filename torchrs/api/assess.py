"""Scoring a map against reference labels."""

from torchrs.accuracy.confusion import Accuracy
from torchrs.accuracy.reference import score
from torchrs.api.keywords import MEANINGS, documented
from torchrs.api.running import limits
from torchrs.raster.legend import LegendSource, read_legend
from torchrs.raster.maps import open_map
from torchrs.raster.objects import Data, as_raster


@documented(
    map="a raster of class codes: a path, or a map in memory.",
    reference=MEANINGS["labels"],
    stratified="the reference is random points within each class of the map. The result is then an `AdjustedAccuracy`,"
    " which also estimates the true areas, each with an `area_interval`.",
)
def assess(
    map: Data,
    reference: Data,
    field: str | None = None,
    *,
    layer: str | None = None,
    legend: LegendSource = None,
    stratified: bool = False,
    threads: int | None = None,
    memory: int | str | None = None,
) -> Accuracy:
    """Compare a map with reference points, polygons or a raster, at every pixel that both cover.

    Classes are joined by code, or by name where the reference or the map's own labels were text.
    """
    with limits(threads, memory):
        return score(open_map(as_raster(map, "the map")), reference, field, layer, read_legend(legend), stratified)
