"""Leaving out the mixed pixels on the borders of training polygons."""

import numpy as np

from torchrs.raster.labels.pixels import Labelled, Labels

# A pixel's grade is the share of it that its polygon covers, in whole tenths. From eight tenths it counts as whole:
# it is then nearly pure, and drawn outlines are seldom more exact than that.
_WHOLE = 8
# With fewer whole pixels than these, the best covered of the others are kept too.
_ENOUGH_FOR_POLYGON = 1
_ENOUGH_FOR_CLASS = 10


class Borders:
    """Which pixels of a stream are covered well enough to train on, going by all the pixels so far.

    More pixels can only raise the bar, so those that pass in the end do not depend on how the stream was cut up.
    """

    def __init__(self, labels: Labels) -> None:
        self._labels = labels
        self._codes = np.sort(labels.legend.codes)
        # How many pixels of each grade there are.
        self._by_polygon = np.zeros((len(labels.features), _WHOLE + 1), np.int64)
        self._by_class = np.zeros((len(self._codes), _WHOLE + 1), np.int64)
        self._polygon_classes = np.zeros(len(labels.features), np.int64)
        self._polygon_bars = np.zeros(len(labels.features), np.int64)

    def grade(self, part: Labelled) -> np.ndarray:
        """Take in more valid pixels, and return their (pixels,) grades."""
        grades = np.full(part.size, _WHOLE)
        is_drawn = part.polygons >= 0
        if not is_drawn.any():
            return grades
        drawn = part.select(is_drawn)
        # Rounding errors differ from tile to tile, and must not decide the grade of a share such as 0.5.
        tenths = (10 * self._labels.cover(drawn)).round(5)
        grades[is_drawn] = tenths.astype(np.int64).clip(max=_WHOLE)
        classes = self._codes.searchsorted(drawn.codes)
        self._polygon_classes[drawn.polygons] = classes
        _tally(self._by_polygon, drawn.polygons, grades[is_drawn])
        _tally(self._by_class, classes, grades[is_drawn])
        touched = np.flatnonzero(np.bincount(drawn.polygons))
        self._polygon_bars[touched] = _bars(self._by_polygon[touched], _ENOUGH_FOR_POLYGON)
        return grades

    def passes(self, pixels: Labelled, grades: np.ndarray) -> np.ndarray:
        """(pixels,) whether each is whole, or among the best that its polygon or its class has."""
        passing = grades == _WHOLE
        mixed = np.flatnonzero(~passing)
        passing[mixed] = grades[mixed] >= self._least_grades(pixels.polygons[mixed])
        return passing

    @property
    def left_out(self) -> int:
        """How many of the pixels so far do not pass."""
        least = self._least_grades(np.arange(len(self._by_polygon)))
        return int(self._by_polygon[np.arange(_WHOLE + 1) < least[:, None]].sum())

    def _least_grades(self, polygons: np.ndarray) -> np.ndarray:
        class_bars = _bars(self._by_class, _ENOUGH_FOR_CLASS)
        return np.minimum(self._polygon_bars[polygons], class_bars[self._polygon_classes[polygons]])


def _tally(counts: np.ndarray, rows: np.ndarray, grades: np.ndarray) -> None:
    # With a flat index, `add.at` is many times as fast.
    np.add.at(counts.reshape(-1), rows * (_WHOLE + 1) + grades, 1)


def _bars(counts: np.ndarray, enough: int) -> np.ndarray:
    """For each row of counts by grade, the highest grade that `enough` pixels reach, or else 0."""
    reaching = counts[:, ::-1].cumsum(1)[:, ::-1]
    return (reaching[:, 1:] >= enough).sum(1)
