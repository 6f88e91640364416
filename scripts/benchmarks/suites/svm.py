"""Global SVMs."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import Any

import datasets
import numpy as np
from datasets import Data
from sklearn.datasets import make_blobs
from sklearn.model_selection import GridSearchCV

from benchmarks import released
from benchmarks.harness import Case, Run, fitting, predicting, same_predictions
from benchmarks.peers import INTELEX, SKLEARN, library
from benchmarks.scenes import Synthetic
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


def _first_bands(data: Data, bands: int) -> Data:
    return data._replace(X=data.X[:, :bands].copy(), X_test=data.X_test[:, :bands].copy())


def _sentinel2() -> Data:
    bands, labels = datasets.sentinel2_like(1024)
    planes = [band.repeat(1024 // len(band), 0).repeat(1024 // len(band), 1) for band in bands.values()]
    image = np.stack(planes).astype(np.float32)
    return datasets.split_scene(image, labels, labels)._replace(X_test=datasets.pixels(image)).standardised()


def _twelve_bands() -> Data:
    return Synthetic(12, 16, 10, 1024, 1024).samples()


def _with_gamma(load: Callable[[], Data], factor: float) -> Data:
    """Samples that are stretched so that the usual gamma acts as a multiple of it."""
    data = load()
    return data._replace(X=data.X * factor**0.5, X_test=data.X_test * factor**0.5)


def _many_classes(classes: int, each: int, pixels: int) -> Data:
    X, y = make_blobs(pixels + classes * each, 8, centers=classes, cluster_std=3, random_state=0)
    return Data(X[pixels:], y[pixels:], X[:pixels], y[:pixels]).standardised()


def _fewer_kernels(device: str) -> Iterator[Case]:
    """Prediction against the released code. Only a first call includes the set-up."""
    scene = cache(lambda: datasets.six_band(1_000_000)[0])
    for name, load, C, first_call in (
        ("4 bands, a million pixels", lambda: _first_bands(scene(), 4), 10, False),
        ("6 bands, a million pixels", scene, 10, False),
        ("6 bands, a million pixels, first call", scene, 10, True),
        ("6 bands, a million pixels", scene, 100, False),
        ("10 Sentinel-2 bands, a million pixels", _sentinel2, 10, False),
        ("12 bands, 10 classes, a million pixels", _twelve_bands, 10, False),
        # These have the C and gamma that `tune` picks.
        ("10 Sentinel-2 bands, a million pixels, 4 x gamma", partial(_with_gamma, _sentinel2, 4), 16, False),
        ("12 bands, 10 classes, a million pixels, gamma / 16", partial(_with_gamma, _twelve_bands, 1 / 16), 16, False),
        ("100 classes, 20,000 pixels", partial(_many_classes, 100, 30, 20_000), 10, False),
        ("500 classes, 1,000 pixels", partial(_many_classes, 500, 20, 1000), 10, False),
    ):
        job = partial(released.predicting, cache(load), C, device, first_call)
        # Both fit for themselves, so a change to the solver may move a few labels.
        peers = {released.NAME: partial(job, released.folder)}
        yield Case(f"`SVC.predict`, {name}, C = {C}", partial(job, None), peers, least=0.999)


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
    yield from _fewer_kernels(device)

    for samples, features, classes, C in FITS:
        load = cache(partial(datasets.synthetic, samples, features, classes))
        # Beyond this size scikit-learn takes minutes, and is far behind its accelerated build.
        peers = PEERS if samples <= 5000 else [INTELEX]
        name = f"`SVC.fit`, {samples:,} x {features}, {classes} classes, C = {C}"
        case = _against_peers(name, fitting, load, device, peers, C=C, gamma=1 / features)
        case.agreement = partial(same_predictions, load)
        yield case
    yield _tuning(device, 5)
