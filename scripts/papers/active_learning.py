"""How many labels suggested places save over random ones: python -m papers.active_learning [--seeds N] [SCENE...]

Both start from the same two discs of each class. Each round labels 20 suggested places from the scene's dense truth,
and trains the default model again. The last map is compared with those from random places.
"""

import argparse
import logging
from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from datasets import path, raster
from league_cases import CASES, drawn

import torchrs

BATCH = 20
ROUNDS = 4
RANDOM_PLACES = (80, 160, 320)


class Dense(NamedTuple):
    scene: Any
    truth: np.ndarray  # (rows, cols) codes, 0 where unknown
    radius: int  # of the disc that is labelled at a place; 0 is the pixel alone


def _dense(case: str, truth: str, radius: int) -> Dense:
    scene = torchrs.open_scene(CASES[case]().scene)
    return Dense(scene, raster(truth)[0].clip(0).astype(np.uint8), radius)


def _north_carolina() -> Dense:
    dense = _dense("North Carolina, points", "landsat7_nc/strata.tif", 1)
    has_data = raster("landsat7_nc/lsat7_2000_70.tif")[0] > 0
    return dense._replace(truth=dense.truth * has_data)


def _roofs(name: str) -> Dense:
    truth = 1 + (raster(f"buildings/{name}_mask.png")[0] > 0).astype(np.uint8)
    return Dense(torchrs.open_scene(path(f"buildings/{name}.png")), truth, 3)


SCENES: dict[str, Callable[[], Dense]] = {
    "Dubai a": lambda: _dense("Dubai a", "dubai/a_labels.tif", 3),
    "Dubai b": lambda: _dense("Dubai b", "dubai/b_labels.tif", 3),
    "Indian Pines": lambda: _dense("Indian Pines", "indian_pines/indian_pines_labels.tif", 0),
    "North Carolina": _north_carolina,
    "Cairo roofs": lambda: _roofs("whu_cairo"),
    "Khartoum roofs": lambda: _roofs("spacenet_khartoum_5"),
}


def label_at(labels: np.ndarray, dense: Dense, row: int, col: int) -> None:
    """Paint the pixels of a disc that are of the same class as its centre."""
    rows, cols = np.ogrid[: labels.shape[0], : labels.shape[1]]
    code = dense.truth[row, col]
    labels[((rows - row) ** 2 + (cols - col) ** 2 <= dense.radius**2) & (dense.truth == code)] = code


def accuracy(dense: Dense, labels: np.ndarray) -> float:
    """Of the map that the default model makes from some labels, at every pixel with a truth."""
    mapped = torchrs.predict(torchrs.train(dense.scene, labels), dense.scene)
    return float((mapped == dense.truth)[dense.truth > 0].mean())


def with_suggestions(dense: Dense, start: np.ndarray, seed: int) -> float:
    """Places without a truth are passed over, as an analyst skips what cannot be told. Random ones never lie there."""
    labels = start.copy()
    known = dense.truth > 0
    for done in range(ROUNDS):
        model = torchrs.train(dense.scene, labels)
        count = BATCH if known.all() else 4 * BATCH
        places = torchrs.suggest(model, dense.scene, count=count, labels=labels, seed=ROUNDS * seed + done)
        for place in [one for one in places if known[one.row, one.col]][:BATCH]:
            label_at(labels, dense, place.row, place.col)
    return accuracy(dense, labels)


def at_random(dense: Dense, start: np.ndarray, seed: int) -> list[float]:
    """The accuracy with each number of `RANDOM_PLACES`."""
    labels = start.copy()
    free = np.argwhere((dense.truth > 0) & (labels == 0))
    places = np.random.default_rng(seed).choice(free, RANDOM_PLACES[-1], replace=False)
    accuracies = []
    for first, last in pairwise((0, *RANDOM_PLACES)):
        for row, col in places[first:last]:
            label_at(labels, dense, row, col)
        accuracies.append(accuracy(dense, labels))
    return accuracies


def random_places_needed(accuracies: np.ndarray, goal: float) -> str:
    """Where the accuracies at `RANDOM_PLACES` first reach a goal, on a logarithmic scale between them."""
    reached = np.flatnonzero(accuracies >= goal)
    if not len(reached):
        return f"over {RANDOM_PLACES[-1]}"
    if reached[0] == 0:
        return f"under {RANDOM_PLACES[0]}"
    span = slice(reached[0] - 1, reached[0] + 1)
    return f"{np.exp(np.interp(goal, accuracies[span], np.log(RANDOM_PLACES[span]))):.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenes", nargs="*", default=list(SCENES))
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    logging.getLogger("torchrs").setLevel(logging.ERROR)
    randoms = " | ".join(f"{count} random" for count in RANDOM_PLACES)
    print(f"| Scene | {BATCH * ROUNDS} suggested | {randoms} | Random places to match |")
    print("|---|" + "--:|" * (len(RANDOM_PLACES) + 2))
    for name in arguments.scenes:
        dense = SCENES[name]()
        starts = [drawn(dense.truth, 2, max(dense.radius, 1), seed)[0] for seed in range(arguments.seeds)]
        active = np.mean([with_suggestions(dense, start, seed) for seed, start in enumerate(starts)])
        random = np.mean([at_random(dense, start, seed) for seed, start in enumerate(starts)], 0)
        cells = " | ".join(f"{share:.1%}" for share in (active, *random))
        print(f"| {name} | {cells} | {random_places_needed(random, active)} |", flush=True)


if __name__ == "__main__":
    main()
