"""Scoring a map against reference labels."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from typing import NamedTuple

import numpy as np

from torchrs.accuracy.confusion import Accuracy, count_pairs
from torchrs.accuracy.matching import MASK_VALUES, Pairs, Side, match_classes, recoded
from torchrs.accuracy.stratified import adjust
from torchrs.core.errors import TorchrsError
from torchrs.core.limits import MAX_CLASSES
from torchrs.raster.blocks import Window
from torchrs.raster.grid import Tile
from torchrs.raster.labels.opening import open_labels
from torchrs.raster.labels.pixels import Labelled, Labels
from torchrs.raster.labels.rasters import RasterLabels
from torchrs.raster.legend import Legend
from torchrs.raster.maps import CodeRaster, Codes
from torchrs.raster.objects import Data
from torchrs.samples.streams import read_under
from torchrs.tiles.reading import read


class _Pairs(NamedTuple):
    """Some pixels of the reference. Each array is (pixels,)."""

    reference: np.ndarray
    mapped: np.ndarray
    is_mapped: np.ndarray


class _Planes:
    """A raster's labels as a `Source` of whole planes."""

    def __init__(self, labels: RasterLabels) -> None:
        self.grid = labels.grid
        self.needs = labels.needs
        self._labels = labels

    def assemble(self, window: Window) -> Codes:
        return self._labels.codes_in(window)


def score(
    mapped: CodeRaster, reference: Data, field: str | None, layer: str | None, given: Legend, stratified: bool
) -> Accuracy:
    """Compare a map with a reference at every pixel that both cover. `given` names the reference's classes."""
    known = mapped.legend.named_by(given)
    labels = open_labels(reference, mapped.grid, field, layer, given if given.codes else known)
    # A vector file's legend lists its classes, and a raster's are not known in advance.
    titles = labels.legend.updated(given.only(labels.legend.codes) if labels.legend.codes else given)
    if mapped.nodata == 0 and not mapped.declares_nodata and _has_class_zero(labels):
        mapped = copy(mapped)
        mapped.nodata = None
    mapped.point_out_nodata()

    pairs = _count_with_zeros(labels, mapped, stratified)
    # In a stratified sample 0 is a stratum, whatever it means.
    if not (stratified or mapped.declares_nodata or 0 in known.codes or 0 in titles.codes):
        pairs = _without_unclassified(pairs, labels)
    labels.report_dropped()
    if not pairs:
        raise TorchrsError(f"No sample of {labels} lies on a classified pixel of {mapped}.")
    recoding = match_classes(pairs, Side(str(mapped), known), Side(str(labels), titles), labels.other_codes())
    pairs = recoded(pairs, recoding)
    names = {recoding.get(code, code): name for code, name in titles.names_by_code.items()}
    legend = Legend.of(names).updated(known)
    if not stratified:
        return Accuracy.of(pairs, legend)
    # A class that only the given legend knows may be one that both the map and the sample have missed.
    named = {name.casefold() for name in legend.names}
    missed = [code for code, name in given.names_by_code.items() if name.casefold() not in named]
    return adjust(pairs, given.only(missed).updated(legend), mapped)


def _has_class_zero(labels: Labels) -> bool:
    return labels.raster.has_class_zero() if isinstance(labels, RasterLabels) else 0 in labels.legend.codes


def _without_unclassified(pairs: Pairs, labels: Labels) -> Pairs:
    """In a map of several classes, a 0 that the reference never has is no class."""
    if any(truth == 0 for truth, _ in pairs) or len({code for _, code in pairs} - {0}) < 2:
        return pairs
    classified = Counter({pair: count for pair, count in pairs.items() if pair[1] != 0})
    reason = "reference samples that are 0 in the map (to keep 0 as a class, name it in --legend)"
    labels.dropped[reason] = pairs.total() - classified.total()
    return classified


def _count_with_zeros(labels: Labels, mapped: CodeRaster, stratified: bool) -> Pairs:
    """In a reference raster 0 is unlabelled, unless it and the map are both masks, in which 0 means "no"."""
    legend = mapped.legend
    may_be_mask = mapped.nodata != 0 and (not legend.codes or (0 in legend.codes and len(legend.codes) <= 2))
    if not (may_be_mask and isinstance(labels, RasterLabels) and not labels.raster.declares_nodata):
        return _count(labels, mapped, stratified)

    labels.raster.nodata = None
    pairs = _count(labels, mapped, stratified)
    truths = {truth for truth, _ in pairs}
    codes = {code for _, code in pairs} | set(legend.codes)
    is_mask = 0 in codes and (len(codes) <= 2 or codes - {0} <= MASK_VALUES)
    if is_mask and len(truths - {0}) <= 1:
        return pairs
    labelled = Counter({pair: count for pair, count in pairs.items() if pair[0] != 0})
    labels.labelled_pixels = labelled.total()
    labels.unlabelled_zeros = pairs.total() - labelled.total()
    return labelled


def _count(labels: Labels, mapped: CodeRaster, stratified: bool) -> Pairs:
    pairs: Pairs = Counter()
    with _beside(labels, mapped, stratified) as parts:
        for part in parts:
            unmapped = part.reference[~part.is_mapped]
            if isinstance(labels, RasterLabels) and labels.raster.nodata is None:
                # It is not yet known whether these zeros are samples.
                unmapped = unmapped[unmapped != 0]
            labels.dropped["reference samples that are nodata in the map"] += len(unmapped)
            pairs.update(count_pairs(part.reference[part.is_mapped], part.mapped[part.is_mapped]))
            if len(np.unique(list(pairs))) > MAX_CLASSES:
                raise TorchrsError(f"{mapped} and {labels} have over {MAX_CLASSES} classes, which is the limit.")
    return pairs


@contextmanager
def _beside(labels: Labels, mapped: CodeRaster, stratified: bool) -> Iterator[Iterator[_Pairs]]:
    """Yield the reference's pixels with the map's, a tile at a time."""
    if isinstance(labels, RasterLabels):
        # A raster may label every pixel, and whole planes are then much quicker than lists of positions.
        def pair_planes(truth: Codes, found: Codes) -> _Pairs:
            return _Pairs(*(plane[truth.has_code] for plane in (truth.codes, found.codes, found.has_code)))

        with read(_Planes(labels), labels.tiles, title="Assessing") as truths, read(mapped, labels.tiles) as maps:
            yield map(pair_planes, truths, maps)
        return

    def pair_pixels(part: Labelled, window: Tile, found: Codes) -> _Pairs:
        if stratified and (part.polygons >= 0).any():
            raise TorchrsError("A stratified estimate needs random points, but the reference holds polygons.")
        return _Pairs(part.codes, part.pick(found.codes, window), part.pick(found.has_code, window))

    with read_under(labels, mapped, title="Assessing") as parts:
        yield (pair_pixels(*part) for part in parts)
