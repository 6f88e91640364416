"""Fit the weights that tell whole buildings among the candidates, and right footprints from wrong ones.

It prints them for wholes.py and ranking.py in pu/buildings.

python -m papers.building_objects
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy import ndimage
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from papers.building_tiles import Tile, overlaps, tiles, turned
from torchrs.pu import BuildingExtractor
from torchrs.pu.buildings import ranking
from torchrs.raster.drawing import polygons_of
from torchrs.raster.grid import Grid

# So many candidates of a tile are fitted to, from those with some confidence.
_CANDIDATES = 3000
_LEAST_CONFIDENCE = 0.08


class Table(NamedTuple):
    """The candidates or the footprints of a tile."""

    name: str
    terms: dict[str, np.ndarray]
    overlap: np.ndarray  # the best intersection over union of each with a true building


def candidates(tile: Tile) -> Table:
    extractor = BuildingExtractor(tile.pixel_size, tile.azimuth, device="cpu")
    (scored,) = extractor._fit([extractor._window(tile.image, None)])
    terms = scored.whole_terms(scored.clusters(extractor.thresholds_), extractor.usual_area_)
    likely = np.flatnonzero(terms["confidence"] > _LEAST_CONFIDENCE)
    drawn = np.random.default_rng(0).permutation(likely)[:_CANDIDATES]

    buildings, count = ndimage.label(tile.truth)
    shared = np.zeros((count + 1, scored.segments.count), np.float32)
    np.add.at(shared, (buildings, scored.segments.labels.numpy()), 1)
    within = scored.measured.candidates.total(torch.from_numpy(shared)).numpy()[:, drawn]
    overlap = within / (within.sum(0) + shared.sum(1, keepdims=True) - within)
    return Table(tile.name, {name: term.numpy()[drawn] for name, term in terms.items()}, overlap[1:].max(0))


def footprints(tile: Tile) -> Table:
    found = BuildingExtractor(tile.pixel_size, tile.azimuth, device="cpu").fit_extract(tile.image)
    outlines, numbers = polygons_of(found.labels, Grid(*tile.truth.shape).extent)
    frames = np.tile(tile.pixel_size * np.eye(2), (len(numbers), 1, 1))
    terms = ranking.footprint_terms(outlines, frames, ndimage.mean(found.confidence, found.labels, numbers))
    return Table(tile.name, terms, overlaps(found.labels, tile.truth).max(1)[numbers - 1])


def fit_weights(tables: Sequence[Table], ridge: float = 3e-4) -> dict[str, float]:
    """A logistic regression of whether the overlap is a match, with a soft edge. The first term is the constant."""
    names = list(tables[0].terms)
    X = np.concatenate([np.column_stack(list(table.terms.values())[1:]) for table in tables]).astype(np.float64)
    match = expit(12 * (np.concatenate([table.overlap for table in tables]) - 0.55))
    mean = X.mean(0)
    deviation = X.std(0)
    # Each row is both a match and no match, by weight.
    doubled = np.tile((X - mean) / deviation, (2, 1))
    regression = LogisticRegression(C=1 / (ridge * len(X)), solver="newton-cholesky")
    regression.fit(doubled, np.repeat([1, 0], len(X)), np.concatenate([match, 1 - match]))
    weights = regression.coef_[0] / deviation
    constant = regression.intercept_[0] - weights @ mean
    return dict(zip(names, np.round([constant, *weights], 2).tolist(), strict=True))


def tables(make: Callable[[Tile], Table]) -> list[Table]:
    return [make(turned(tile, turns)) for tile in tiles() for turns in (0, 1)]


if __name__ == "__main__":
    print("wholes.WEIGHTS =", fit_weights(tables(candidates)))
    print("ranking.WEIGHTS =", fit_weights(tables(footprints)))
