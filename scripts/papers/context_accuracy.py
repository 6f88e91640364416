"""Print the accuracy of texture, morphology and smoothing. It needs the folder that TORCHRS_DATA names.

python -m papers.context_accuracy
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import datasets
import numpy as np
from scipy.ndimage import maximum_filter
from sklearn.base import clone
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from torchrs.bayes.majority import Majority
from torchrs.bayes.mrf import MRF
from torchrs.filters.morphology import Morphology
from torchrs.filters.texture import Texture
from torchrs.local import KNN
from torchrs.svm import TunedSVC

SMOOTHERS = {
    "`Majority()`": Majority(),
    "`MRF()`": MRF(),
    "`MRF(keep_lines=False)`": MRF(keep_lines=False),
    "`MRF(edges=1)`": MRF(edges=1),
    '`MRF(solver="anneal")`': MRF(solver="anneal"),
}
FEATURES = {"`Texture()`": [Texture()], "`Morphology()`": [Morphology()], "Both": [Texture(), Morphology()]}


class Split(NamedTuple):
    image: np.ndarray
    train: np.ndarray
    test: np.ndarray


def in_blocks(labels: np.ndarray, seed: int, side: int = 29, gap: int = 4) -> tuple[np.ndarray, np.ndarray]:
    """Up to 50 training pixels a class from alternate blocks, and the pixels of those classes beyond a gap."""
    random = np.random.default_rng(seed)
    blocks = np.indices(labels.shape) // side
    chosen = blocks.sum(0) % 2 == seed % 2
    train = np.zeros_like(labels)
    for code in np.unique(labels[chosen]):
        pixels = np.flatnonzero(chosen & (labels == code))
        train.flat[random.permutation(pixels)[:50]] = code
    beyond_gap = ~maximum_filter(chosen, 2 * gap + 1)
    return train, np.where(np.isin(labels, train) & beyond_gap, labels, 0)


def scenes() -> Iterator[tuple[str, list[Split]]]:
    pines = datasets.raster("indian_pines/indian_pines.tif")
    fixed = (datasets.raster(f"indian_pines/train_{n}.tif", f"indian_pines/test_{n}.tif") for n in range(3))
    yield "Indian Pines", [Split(pines, *labels) for labels in fixed]
    labels = datasets.raster("indian_pines/indian_pines_labels.tif")[0]
    yield "Indian Pines, blocks", [Split(pines, *in_blocks(labels, seed)) for seed in range(4)]
    for tile in "ab":
        labels = datasets.raster(f"dubai/{tile}_train.tif", f"dubai/{tile}_test.tif")
        yield f"Dubai {tile}", [Split(datasets.raster(f"dubai/{tile}.jpg"), *labels)]


def scores(split: Split, classifier: Any, steps: list[Any], smoothers: list[Any]) -> list[float]:
    """Overall accuracy without smoothing, and then with each smoother."""
    image, train, test = split
    added = [clone(step).fit(image, train).transform(image)[len(image) :] for step in steps]
    stack = np.concatenate([image.astype(np.float32), *added])
    data = datasets.split_scene(stack, train, test)._replace(X_test=datasets.pixels(stack)).standardised()
    model = clone(classifier).fit(data.X, data.y)
    probabilities = model.predict_proba(data.X_test).T.reshape(-1, *train.shape)
    bands = data.X_test.T[: len(image)].reshape(image.shape)
    results = [probabilities, *(smoother.smooth(probabilities, image=bands) for smoother in smoothers)]
    return [100 * np.mean((model.classes_[result.argmax(0)] == test)[test > 0]) for result in results]


def main() -> None:
    names, groups = zip(*scenes(), strict=True)

    def table(classifier: Any, steps: list[Any], smoothers: list[Any]) -> np.ndarray:
        return np.array([np.mean([scores(s, classifier, steps, smoothers) for s in splits], 0) for splits in groups]).T

    print("| |", " | ".join(names), "|")
    for name, row in zip(["SVM", *SMOOTHERS], table(TunedSVC(), [], list(SMOOTHERS.values())), strict=True):
        print(f"| {name} |", " | ".join(f"{score:.1f}" for score in row), "|", flush=True)
    others = {"KNN": KNN(n_neighbors=5), "Gaussians": LinearDiscriminantAnalysis(solver="lsqr", shrinkage=0.01)}
    jobs = [(name, classifier, []) for name, classifier in others.items()]
    for name, classifier, steps in jobs + [(name, TunedSVC(), steps) for name, steps in FEATURES.items()]:
        cells = (f"{before:.1f} / {after:.1f}" for before, after in table(classifier, steps, [MRF()]).T)
        print(f"| {name} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
