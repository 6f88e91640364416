"""Keeping a bounded random sample of a stream of labelled pixels."""

from collections.abc import Callable

import numpy as np

from torchrs.raster.labels.pixels import Labelled


class Reservoir:
    """Up to `cap` random pixels of each class, spread evenly across its polygons, and `width` values for each.

    Attributes:
        grades: (pixels,) the number that each pixel was offered with.
    """

    def __init__(self, cap: int, random: np.random.Generator, width: int = 0) -> None:
        self.pixels = Labelled.none()
        self.values = np.empty((0, width), np.float32)
        self.grades = np.empty(0, np.int64)
        self._keys = np.empty(0)
        self._cap = cap
        self._random = random

    def offer(
        self, part: Labelled, values_at: Callable[[Labelled], np.ndarray] | None = None, grades: np.ndarray | int = 0
    ) -> Labelled:
        """Take in more pixels, and return those that stay for now. `values_at` gives their (pixels, width) values."""
        held = self.pixels.size
        pixels = Labelled.join(self.pixels, part)
        keys = np.concatenate([self._keys, self._random.random(part.size)])
        staying = _spread(pixels, keys, self._cap)
        arrivals = pixels.select(staying[staying >= held])
        values = values_at(arrivals) if values_at else np.empty((arrivals.size, 0), np.float32)
        self.values = np.concatenate([self.values[staying[staying < held]], values])
        self.grades = np.concatenate([self.grades, np.broadcast_to(grades, part.size)])[staying]
        self.pixels = pixels.select(staying)
        self._keys = keys[staying]
        return arrivals

    def keep(self, staying: np.ndarray) -> None:
        """Let go of the pixels that a (pixels,) mask does not mark."""
        self.pixels = self.pixels.select(staying)
        self.values = self.values[staying]
        self.grades = self.grades[staying]
        self._keys = self._keys[staying]


def _spread(pixels: Labelled, keys: np.ndarray, cap: int) -> np.ndarray:
    """Which pixels stay: in each class, every polygon's lowest key, then every polygon's second, and so on.

    A pixel that loses here would lose among any more pixels too, so a stream can be cut down as it comes.
    """
    sources = pixels.polygons + (pixels.codes << 32)
    # Sorting is the cost, so it is spared the pixels that are sure to lose within their own polygon or class.
    low = keys < 0.05
    crowded, counts = np.unique(sources[low], return_counts=True)
    hopeful = np.flatnonzero(low | ~np.isin(sources, crowded[counts >= cap]))
    by_class = hopeful[pixels.codes[hopeful].argsort()]
    stays = np.zeros(len(keys), bool)
    for members in np.split(by_class, np.flatnonzero(np.diff(pixels.codes[by_class])) + 1):
        stays[members[_first_in_turn(pixels.polygons[members], keys[members], cap)]] = True
    return np.flatnonzero(stays)


def _first_in_turn(polygons: np.ndarray, keys: np.ndarray, cap: int) -> np.ndarray:
    """The positions of up to `cap` pixels of one class, in any order."""
    if len(keys) <= cap:
        return np.arange(len(keys))
    has_one_source = (polygons == polygons[0]).all()
    turns = keys if has_one_source else _ranks(polygons, keys) + keys
    return np.argpartition(turns, cap)[:cap]


def _ranks(groups: np.ndarray, keys: np.ndarray) -> np.ndarray:
    order = np.lexsort([keys, groups])
    ranks = np.empty(len(order), np.int64)
    ranks[order] = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
    return ranks
