"""The default map, against a multiscale random forest."""

from collections.abc import Iterator
from functools import partial

import datasets
import numpy as np

import torchrs
from benchmarks import forest
from benchmarks.harness import Case, Run, as_accurate


def _as_accurate(ours: np.ndarray, theirs: np.ndarray) -> float:
    return as_accurate(datasets.raster("dubai/mosaic_labels.tif").ravel(), ours.ravel(), theirs.ravel())


def cases(device: str) -> Iterator[Case]:
    image = datasets.raster("dubai/mosaic.tif")
    labels = datasets.raster("dubai/mosaic_labels.tif")[0]
    pixels = torchrs.sample(image, labels).pixels

    def mapping() -> Run:
        return partial(torchrs.predict, torchrs.train(image, labels, device=device), image, device=device)

    def forest_mapping() -> Run:
        trained = forest.fit(forest.describe(image), pixels)
        return lambda: forest.map_of(trained, forest.describe(image))

    def classify() -> np.ndarray:
        return torchrs.classify(image, labels, device=device)[1]

    def forest_classify() -> np.ndarray:
        features = forest.describe(image)
        return forest.map_of(forest.fit(features, pixels), features)

    scene = "Dubai mosaic, 8 million pixels"
    yield Case(f"`predict`, {scene}", mapping, {"the forest": forest_mapping}, _as_accurate)
    yield Case(
        f"`classify` with validation, {scene}",
        lambda: classify,
        {"the forest, without validation": lambda: forest_classify},
        _as_accurate,
    )
