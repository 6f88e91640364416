"""The tiles with reference buildings, and scores of a result against them."""

import csv
from typing import NamedTuple

import datasets
import numpy as np
from scipy import ndimage


class Tile(NamedTuple):
    name: str
    image: np.ndarray  # (3, rows, cols)
    truth: np.ndarray  # (rows, cols)
    pixel_size: float
    azimuth: float | None  # model-labelled; None where the shadows show none
    usable: bool  # whether the shadows are clear


class Scores(NamedTuple):
    precision: float
    recall: float
    f1: float


def tiles() -> list[Tile]:
    """Those with usable shadows first."""
    found = []
    for row in csv.DictReader(datasets.path("buildings/tiles.csv").read_text().splitlines()):
        image, truth = (datasets.raster(f"buildings/{row['name']}{ending}.png") for ending in ("", "_mask"))
        azimuth = float(row["sun_azimuth_deg"]) if row["sun_azimuth_deg"] else None
        usable = row["shadows"] == "usable"
        found.append(Tile(row["name"], image[:3], truth[0] > 0, float(row["pixel_size_m"]), azimuth, usable))
    return sorted(found, key=lambda tile: not tile.usable)


def bare_scenes() -> list[Tile]:
    """Two scenes of bright bare ground, which the tiles lack. Dubai's labels mark whole blocks, gardens and all."""
    vegas = datasets.raster("buildings/spacenet_vegas_rgbn.tif", "buildings/spacenet_vegas_rgbn_mask.png")
    dubai = datasets.raster("dubai/mosaic.tif", "dubai/mosaic_labels.tif")[:, 1900:2400, :500]
    return [
        Tile("spacenet_vegas", vegas[:3], vegas[4] > 0, 0.272, None, False),
        Tile("dubai_desert", dubai[:3], dubai[3] == 1, 1.0, None, False),
    ]


def turned(tile: Tile, turns: int) -> Tile:
    """A tile after so many quarter turns, less as many rows and columns, so that it is cut into other segments."""
    image, truth = (
        np.rot90(values, turns, (-2, -1))[..., turns:, turns:].copy() for values in (tile.image, tile.truth)
    )
    azimuth = None if tile.azimuth is None else (tile.azimuth - 90 * turns) % 360
    return tile._replace(image=image, truth=truth, azimuth=azimuth)


def some_footprints(tile: Tile, seed: int, share: float = 0.3) -> np.ndarray:
    """(rows, cols) a mask of a random share of the true buildings."""
    buildings, count = ndimage.label(tile.truth)
    return np.isin(buildings, 1 + np.random.default_rng(seed).permutation(count)[: round(share * count)])


def f1_away_from(known: np.ndarray, mask: np.ndarray, truth: np.ndarray) -> float:
    """The pixel F1 at more than three pixels from the known footprints."""
    away = ndimage.distance_transform_edt(~known) > 3
    return pixel_scores(mask & away, truth & away).f1


def open_ground(tile: Tile, least_metres: float = 38) -> list[Tile]:
    """Up to three of the largest squares of a tile that hold no building."""
    # The distance to the nearest building, or to the edge.
    room = ndimage.distance_transform_cdt(np.pad(~tile.truth, 1))[1:-1, 1:-1]
    squares = []
    for _ in range(3):
        half = int(room.max()) - 3
        if 2 * half * tile.pixel_size < least_metres:
            break
        row, col = np.unravel_index(room.argmax(), room.shape)
        square = np.s_[..., row - half : row + half, col - half : col + half]
        squares.append(tile._replace(image=tile.image[square], truth=tile.truth[square]))
        room[max(0, row - 2 * half) : row + 2 * half, max(0, col - 2 * half) : col + 2 * half] = 0
    return squares


def _scores(hits: int, found: int, true: int) -> Scores:
    return Scores(hits / max(found, 1), hits / max(true, 1), 2 * hits / max(found + true, 1))


def pixel_scores(mask: np.ndarray, truth: np.ndarray) -> Scores:
    """Precision, recall and F1."""
    return _scores((mask & truth).sum(), mask.sum(), truth.sum())


def overlaps(labels: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """(found, true) the intersection over union of regions numbered from 1 with the connected regions of a mask."""
    found = labels.max()
    theirs, true = ndimage.label(truth)
    pairs = labels.astype(np.int64) * (true + 1) + theirs
    shared = np.bincount(pairs.ravel(), minlength=(found + 1) * (true + 1)).reshape(found + 1, true + 1)
    union = shared.sum(0) + shared.sum(1, keepdims=True) - shared
    # The first row and column are the ground.
    return shared[1:, 1:] / union[1:, 1:]


def object_scores(mask: np.ndarray, truth: np.ndarray) -> Scores:
    """Precision, recall and F1 of connected regions, which match at an intersection over union above a half."""
    matches = overlaps(ndimage.label(mask)[0], truth) > 0.5
    return _scores(matches.sum(), *matches.shape)


def share_touched(mask: np.ndarray, truth: np.ndarray) -> float:
    """The share of the true buildings that a mask touches."""
    buildings, count = ndimage.label(truth)
    return len(np.unique(buildings[mask & truth])) / count
