"""Simulate stratified samples of known maps, and count how often the intervals of `assess --stratified` hold the truth.

    python -m papers.area_intervals [--maps 12] [--seeds 1000]

"Least" is the coverage of the worst class of the worst map. "Width" is the median over classes of the mean width of
`area_interval`, over that of 1.96 standard errors each way (Olofsson et al., 2014).
"""

import argparse
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from torchrs.accuracy.stratified import AdjustedAccuracy
from torchrs.raster.legend import Legend

Random = np.random.Generator


def _confused(random: Random, areas: np.ndarray, least: float, most: float) -> np.ndarray:
    """(true, mapped) shares of a map whose user's accuracies lie between two values. Large classes take more errors."""
    users = random.uniform(least, most, len(areas))
    errors = random.exponential(size=(len(areas), len(areas))) * np.sqrt(areas)[:, None]
    np.fill_diagonal(errors, 0)
    return (np.diag(users) + errors / errors.sum(0) * (1 - users)) * areas / areas.sum()


def ordinary(random: Random, classes: int) -> np.ndarray:
    return _confused(random, random.uniform(1, 5, classes), 0.7, 0.92)


def poor(random: Random, classes: int) -> np.ndarray:
    return _confused(random, random.uniform(1, 5, classes), 0.1, 0.7)


def nearly_perfect(random: Random, classes: int) -> np.ndarray:
    return _confused(random, random.uniform(1, 5, classes), 0.96, 1)


def uneven(random: Random, classes: int) -> np.ndarray:
    return _confused(random, np.geomspace(1000, 1, classes), 0.6, 0.99)


def partly_omitted(random: Random, classes: int) -> np.ndarray:
    """The last class is rare, and more of it hides in the largest class."""
    cells = _confused(random, np.geomspace(100, 1, classes), 0.9, 1)
    hidden = cells[0, 0] * 10 ** random.uniform(-3, -1)
    cells[0, 0] -= hidden
    cells[-1, 0] += hidden
    return cells


def wholly_omitted(random: Random, classes: int) -> np.ndarray:
    """The map lacks the last class."""
    cells = partly_omitted(random, classes)
    cells[:, -1] = 0
    return cells / cells.sum()


KINDS: list[Callable[[Random, int], np.ndarray]] = [
    ordinary, poor, nearly_perfect, uneven, partly_omitted, wholly_omitted
]  # fmt: skip


class Outcome(NamedTuple):
    """Of many samples of one map. Each array has a value for each figure that was tested."""

    areas: np.ndarray  # the share of samples whose interval held the truth
    accuracies: np.ndarray
    olofsson_areas: np.ndarray
    widths: np.ndarray  # of the areas' intervals, over Olofsson's


def simulate(cells: np.ndarray, per_class: int, seeds: int, random: Random) -> Outcome:
    """Sample a map, given as its (true, mapped) shares, `seeds` times."""
    mapped = cells.sum(0)
    areas = cells.sum(1)
    strata = np.flatnonzero(mapped)
    truths = {
        "area": areas,
        "users_accuracy": cells.diagonal() / np.where(mapped > 0, mapped, np.nan),
        "producers_accuracy": cells.diagonal() / areas,
        "overall_accuracy": cells.trace(),
    }
    legend = Legend.of(dict.fromkeys(range(len(cells)), ""))
    matrices = np.zeros((seeds, *cells.shape), np.int64)
    for stratum in strata:
        matrices[:, :, stratum] = random.multinomial(per_class, cells[:, stratum] / mapped[stratum], seeds)
    results = [AdjustedAccuracy(legend, matrix, mapped, "share") for matrix in matrices]
    intervals = [result.intervals() for result in results]
    limits = {name: np.array([one[name] for one in intervals]) for name in truths}
    # A figure that is undefined has NaN for its limits, and is no miss.
    misses = {
        name: ((truth < limits[name][..., 0] - 1e-12) | (truth > limits[name][..., 1] + 1e-12)).mean(0)
        for name, truth in truths.items()
    }
    estimates, margins = np.array([result.adjusted()["area"] for result in results]).transpose(1, 0, 2)
    widths = np.diff(limits["area"])[..., 0].mean(0) / (2 * margins.mean(0)).clip(1e-12)
    area_misses = misses.pop("area")
    olofsson_areas = (np.abs(estimates - areas) <= margins).mean(0)
    return Outcome(1 - area_misses, 1 - np.hstack(list(misses.values())), olofsson_areas, widths)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--maps", type=int, default=12, help="of each kind; 12 is one of each size and sample size")
    parser.add_argument("--seeds", type=int, default=1000, help="samples of each map")
    arguments = parser.parse_args()
    random = np.random.default_rng(0)
    print("| Maps | Areas: mean | least | Olofsson's: mean | least | Width | Accuracies: mean | least |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    for kind in KINDS:
        outcomes = [
            simulate(kind(random, (2, 4, 9)[at % 3]), (20, 50, 100, 300)[at % 4], arguments.seeds, random)
            for at in range(arguments.maps)
        ]
        areas, accuracies, olofsson, widths = (np.concatenate(field) for field in zip(*outcomes, strict=True))
        coverages = [f"{shares.mean():.1%} | {shares.min():.1%}" for shares in (areas, olofsson, accuracies)]
        title = kind.__name__.replace("_", " ").capitalize()
        print(f"| {title} | {coverages[0]} | {coverages[1]} | {np.median(widths):.2f} | {coverages[2]} |", flush=True)


if __name__ == "__main__":
    main()
