"""A confusion matrix and what follows from it."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from torchrs.raster.legend import Legend


def count_pairs(reference: np.ndarray, mapped: np.ndarray) -> Counter[tuple[int, int]]:
    """How often each (reference, mapped) pair of 32-bit codes occurs."""
    if not len(reference):
        return Counter()
    least_reference, least_mapped = reference.min(), mapped.min()
    height = int(reference.max()) - int(least_reference) + 1
    width = int(mapped.max()) - int(least_mapped) + 1
    # Narrow keys sort several times as fast. A cast may wrap a code around, but not a difference.
    dtype = np.uint16 if height * width < 1 << 16 else np.uint64
    rows = reference.astype(dtype) - least_reference.astype(dtype)
    cols = mapped.astype(dtype) - least_mapped.astype(dtype)
    keys, counts = np.unique(rows * dtype(width) + cols, return_counts=True)
    pairs = ((int(least_reference) + key // width, int(least_mapped) + key % width) for key in keys.tolist())
    return Counter(dict(zip(pairs, counts.tolist(), strict=True)))


@dataclass(frozen=True)
class Accuracy:
    """`matrix[i, j]` counts samples of reference class `legend.codes[i]` that were mapped as `legend.codes[j]`.

    Figures for single classes are NaN where they are undefined.
    """

    legend: Legend
    matrix: np.ndarray

    @classmethod
    def of(cls, pairs: Counter[tuple[int, int]], legend: Legend) -> "Accuracy":
        legend = legend.only({*legend.codes, *(code for pair in pairs for code in pair)})
        return cls(legend, np.array([[pairs[row, col] for col in legend.codes] for row in legend.codes], np.int64))

    @property
    def samples(self) -> int:
        return int(self.matrix.sum())

    @property
    def weighted(self) -> np.ndarray:
        """The matrix that the figures come from. Here every sample counts alike."""
        return self.matrix

    @property
    def overall(self) -> float:
        return float(self.weighted.trace() / self.weighted.sum())

    @property
    def kappa(self) -> float:
        shares = self.weighted / self.weighted.sum()
        chance = shares.sum(0) @ shares.sum(1)
        return float(ratio(self.overall - chance, 1 - chance))

    @property
    def producers(self) -> np.ndarray:
        """Recall of each class."""
        return ratio(self.weighted.diagonal(), self.weighted.sum(1))

    @property
    def users(self) -> np.ndarray:
        """Precision of each class."""
        return ratio(self.weighted.diagonal(), self.weighted.sum(0))

    @property
    def f1(self) -> np.ndarray:
        return ratio(2 * self.weighted.diagonal(), self.weighted.sum(0) + self.weighted.sum(1))

    @property
    def macro_f1(self) -> float:
        """The mean F1 of the classes that have reference samples."""
        return float(self.f1[self.matrix.any(1)].mean())

    @property
    def iou(self) -> np.ndarray:
        return self.f1 / (2 - self.f1)

    @property
    def untested(self) -> list[int]:
        """Classes with no reference sample."""
        return [code for code, row in zip(self.legend.codes, self.matrix, strict=True) if not row.any()]

    def summary(self) -> dict[str, Any]:
        """Everything, in JSON's types."""
        figures = {"producers_accuracy": self.producers, "users_accuracy": self.users, "f1": self.f1, "iou": self.iou}
        classes = [
            {"code": code, "name": name, "samples": int(self.matrix[at].sum())}
            | {key: finite(values[at]) for key, values in figures.items()}
            for at, (code, name) in enumerate(zip(self.legend.codes, self.legend.names, strict=True))
        ]
        overall = {"samples": self.samples, "overall_accuracy": self.overall, "kappa": finite(self.kappa)}
        return overall | {"classes": classes, "confusion_matrix": self.matrix.tolist()}


def ratio(top: Any, bottom: Any) -> np.ndarray:
    return np.divide(top, bottom, out=np.full(np.shape(top), np.nan), where=bottom != 0)


def finite(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None
