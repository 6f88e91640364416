"""The sizes that a GPU is meant for. Arrays start and end on the host."""

import os
from collections.abc import Callable, Iterator
from functools import cache, partial

import datasets
import numpy as np
import sklearn
import sklearn.mixture
import torch
from datasets import Data, Missing

from benchmarks.harness import Case, Run, fitting, predicting
from benchmarks.programs import same_maps
from benchmarks.suites import files, mixtures, swarm
from benchmarks.suites.files import TILE
from torchrs.bayes import GaussianMixture
from torchrs.core.device import resolve_device
from torchrs.filters import MatchedFilters
from torchrs.local import KNNSVM
from torchrs.svm import SVC, TunedSVC


def _pixels(millions: int) -> Data:
    data = datasets.six_band(1_000_000)[0]
    shifts = np.random.default_rng(0).normal(0, 0.01, (millions, 1, 6)).astype(np.float32)
    return data._replace(X_test=(data.X_test + shifts).reshape(-1, 6))


def _array_api(device: str, load: Callable[[], np.ndarray]) -> Run:
    if not os.environ.get("SCIPY_ARRAY_API"):
        raise Missing("it needs SCIPY_ARRAY_API=1")
    send, X = partial(torch.as_tensor, device=resolve_device(device)), load()
    start = {name: send(part) for name, part in mixtures.start(X).items()}
    model = sklearn.mixture.GaussianMixture(**mixtures.SETTINGS, **start)

    def run() -> Callable[[np.ndarray], float]:
        with sklearn.config_context(array_api_dispatch=True):
            model.fit(send(X))
        return score

    def score(samples: np.ndarray) -> float:
        with sklearn.config_context(array_api_dispatch=True):
            return float(model.score(send(samples)))

    return run


def cases(device: str) -> Iterator[Case]:
    svm = {"C": 10, "gamma": 1 / 6, "device": device}
    yield Case(
        "`KNNSVM.predict`, 6 bands, k = 32, 10 million pixels (aim: 1 s)",
        partial(predicting, KNNSVM(32, **svm), partial(_pixels, 10)),
    )
    yield Case(
        "`SVC.predict`, 6 bands, 50 million pixels (aim: 250 ms)", partial(predicting, SVC(**svm), partial(_pixels, 50))
    )
    grid = np.geomspace(0.5, 128, 10), np.geomspace(1 / 64, 4, 10)
    yield Case(
        "`TunedSVC`, satimage, 10 x 10 grid, 5 folds (aim: 1 s)",
        partial(fitting, TunedSVC(*grid, 5, device=device), datasets.satimage),
    )
    load = cache(partial(mixtures.overlapping, 10_000_000, 10))
    yield Case(
        f"`GaussianMixture.fit`, 10,000,000 x 10, 16 full components, {mixtures.STEPS} steps (aim: 10x)",
        partial(mixtures.em, partial(GaussianMixture, device=device), load),
        {"scikit-learn's array API, same device": partial(_array_api, device, load)},
        partial(mixtures.same_likelihood, load),
        least=0.999,
    )
    search = MatchedFilters((3, 7, 15, 31), particles=40, iterations=50, device=device)
    yield Case(
        "`MatchedFilters.fit`, 40 particles x 50 iterations x 4 sizes (aim: 10 s)",
        lambda: partial(search.fit, *swarm.six_band()),
    )
    tile = partial(files.six_band_files, TILE, 10)
    yield Case(
        f"`torchrs.predict`, RBF SVM, {TILE:,} x {TILE:,} x 10 (aim: 0.67x)",
        lambda: files.mapping(*tile(), "svm", {"C": 10, "gamma": 0.1}, "tile.tif", device=device),
        {"Only reading and writing": lambda: files.bare_io(tile()[0], "tile.tif")},
        same_maps,
    )
