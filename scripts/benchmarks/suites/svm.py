"""Global SVMs."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import Any

import datasets
import numpy as np
from datasets import Data
from sklearn.model_selection import GridSearchCV

from benchmarks.harness import Case, Run, fitting, predicting, same_predictions
from benchmarks.peers import INTELEX, SKLEARN, library
from torchrs.svm import SVC, TunedSVC

PEERS = (SKLEARN, INTELEX)
# Samples, features, classes and C.
FITS = [
    (1000, 4, 2, 1), (1000, 30, 5, 10), (1000, 200, 2, 100), (5000, 4, 2, 100), (5000, 30, 2, 100),
    (5000, 200, 2, 100), (5000, 200, 8, 10), (20_000, 4, 5, 10), (20_000, 30, 5, 10), (20_000, 200, 2, 1),
    (20_000, 200, 5, 10), (50_000, 4, 2, 100), (50_000, 30, 5, 10), (50_000, 200, 2, 1),
]  # fmt: skip


def _against_peers(
    name: str, job: Callable[..., Run], load: Callable[[], Data], device: str, peers: Sequence[str], **parameters: Any
) -> Case:
    def theirs(peer: str) -> Run:
        return job(library(peer, "svm.SVC", **parameters), load)

    ours = partial(job, SVC(device=device, **parameters), load)
    return Case(name, ours, {peer: partial(theirs, peer) for peer in peers})


def _tuning(device: str, size: int) -> Case:
    grid, load = {"C": np.geomspace(0.5, 128, size), "gamma": np.geomspace(1 / 64, 4, size)}, datasets.satimage

    def agreement(ours: TunedSVC, theirs: GridSearchCV) -> float:
        return 1 - float(np.abs(ours.cv_scores_.ravel() - theirs.cv_results_["mean_test_score"]).max())

    def search(peer: str) -> Run:
        return fitting(GridSearchCV(library(peer, "svm.SVC"), grid, cv=5, n_jobs=-1), load)

    return Case(
        f"`TunedSVC`, satimage, {size} x {size} grid, 5 folds",
        partial(fitting, TunedSVC(grid["C"], grid["gamma"], 5, device=device), load),
        {f"`GridSearchCV` on {peer}": partial(search, peer) for peer in PEERS},
        agreement,
        least=0.997,
    )


def cases(device: str) -> Iterator[Case]:
    scene, scene_name = datasets.six_band(100_000)
    pines = cache(lambda: datasets.indian_pines_random(3000).standardised())
    for name, load, C, gamma in (
        (f"{scene_name}, 100,000 pixels", lambda: scene, 10, 1 / 6),
        ("Indian Pines, 3,000 training pixels", pines, 100, 1 / 200),
    ):
        case = _against_peers(f"`SVC.predict`, {name}", predicting, load, device, PEERS, C=C, gamma=gamma)
        case.least = 0.999
        yield case

    for samples, features, classes, C in FITS:
        load = cache(partial(datasets.synthetic, samples, features, classes))
        # Beyond this size scikit-learn takes minutes, and is far behind its accelerated build.
        peers = PEERS if samples <= 5000 else [INTELEX]
        name = f"`SVC.fit`, {samples:,} x {features}, {classes} classes, C = {C}"
        case = _against_peers(name, fitting, load, device, peers, C=C, gamma=1 / features)
        case.agreement = partial(same_predictions, load)
        yield case
    yield _tuning(device, 5)
