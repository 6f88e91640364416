"""PU learning and building extraction."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import building_tiles
import datasets
import numpy as np
import sklearn.svm
from skimage.segmentation import slic
from sklearn.calibration import CalibratedClassifierCV
from sklearn.metrics import roc_auc_score

from benchmarks.harness import Case, Run
from torchrs.pu import BaggingPU, BiasedSVM, BuildingExtractor, ElkanNoto

_SVM = {"C": 1.0, "gamma": 1 / 6}
_BAGS, _POSITIVES, _FOREST = 50, 300, 5


def _pulearn_bagging() -> Any:
    from pulearn import BaggingPuClassifier

    machine = sklearn.svm.SVC(**_SVM)
    return BaggingPuClassifier(machine, _BAGS, max_samples=_POSITIVES, oob_score=False, n_jobs=-1, random_state=0)


def _pulearn_elkan_noto() -> Any:
    from pulearn import ElkanotoPuClassifier

    machine = CalibratedClassifierCV(sklearn.svm.SVC(**_SVM, class_weight="balanced"), ensemble=False)
    return ElkanotoPuClassifier(machine, 0.2, random_state=0)


def _learners(device: str) -> Iterator[Case]:
    data, scene = datasets.six_band(10_000)
    labelled = np.zeros(len(data.y), int)
    labelled[np.flatnonzero(data.y == _FOREST)[:_POSITIVES]] = 1

    def scoring(make: Callable[[], Any]) -> Run:
        model = make()
        score = getattr(model, "decision_function", None) or (lambda X: model.predict_proba(X)[:, 1])
        return lambda: model.fit(data.X, labelled) and score(data.X_test)

    def agreement(*scores: np.ndarray) -> float:
        """1 less the difference in the area under the ROC curve."""
        return 1 - float(np.ptp([roc_auc_score(data.y_test == _FOREST, own) for own in scores]))

    options = {**_SVM, "device": device}
    for ours, peer, theirs in (
        (partial(BaggingPU, _BAGS, random_state=0, **options), "pulearn", _pulearn_bagging),
        (partial(ElkanNoto, random_state=0, **options), "pulearn", _pulearn_elkan_noto),
        (partial(BiasedSVM, **options), "scikit-learn", partial(sklearn.svm.SVC, **_SVM, class_weight="balanced")),
    ):
        name = f"`{ours.func.__name__}`, {scene}: fit {_POSITIVES} positives among 5,000 pixels, score 10,000"
        yield Case(name, partial(scoring, ours), {peer: partial(scoring, theirs)}, agreement, least=0.99)


def _pipeline(name: str, copies: int, device: str) -> Case:
    """The peer does only the first step, so there is nothing to agree on; the F1 of our mask stands in."""

    @cache
    def load() -> building_tiles.Tile:
        tile = next(tile for tile in building_tiles.tiles() if tile.name == name)
        return tile._replace(image=np.tile(tile.image, (copies, copies)), truth=np.tile(tile.truth, (copies, copies)))

    def extracting() -> Run:
        return partial(BuildingExtractor(load().pixel_size, device=device).fit_extract, load().image)

    def segmenting() -> Run:
        tile = load()
        return partial(slic, np.moveaxis(tile.image, 0, -1).copy(), tile.truth.size * tile.pixel_size**2 // 5)

    return Case(
        f"`BuildingExtractor`, {name}{f' {copies} x {copies} times' * (copies > 1)}, sun estimated (agreement is F1)",
        extracting,
        {"scikit-image's SLIC alone": segmenting},
        lambda ours, _: building_tiles.pixel_scores(ours.mask, load().truth)[2],
        least=0.7,
    )


def cases(device: str) -> Iterator[Case]:
    yield from _learners(device)
    for name, copies in (("inria_austin", 1), ("whu_cairo", 1), ("whu_aerial_38", 1), ("whu_aerial_38", 3)):
        yield _pipeline(name, copies, device)
