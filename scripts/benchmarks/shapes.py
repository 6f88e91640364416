"""Raw integer pixels of several shapes."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from importlib import import_module
from typing import Any

import numpy as np
from datasets import Data
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis
from sklearn.naive_bayes import CategoricalNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import KBinsDiscretizer

from benchmarks.harness import Case, Run, fitting, predicting, same_predictions
from torchrs.bayes import MaximumLikelihood, NaiveBayes
from torchrs.local import KNN
from torchrs.svm import SVC

# Bands, classes, bits, and pixels to classify.
SHAPES = [(4, 2, 8, 1_000_000), (12, 10, 16, 300_000), (200, 30, 16, 20_000)]
PER_CLASS = 400


def _mixed_pixels(bands: int, classes: int, bits: int, pixels: int) -> Data:
    """Smooth spectra that vary in brightness and mix with another class's, under sensor noise."""
    random, samples = np.random.default_rng(7), classes * PER_CLASS
    spectra = 0.4 + random.normal(0, 0.15 / bands**0.5, (classes, bands)).cumsum(1)
    y = np.arange(samples + pixels) % classes
    share, brightness = random.beta(1, 5, (len(y), 1)), random.normal(1, 0.1, (len(y), 1))
    X = brightness * ((1 - share) * spectra[y] + share * spectra[random.permutation(y)])
    X = ((X + random.normal(0, 0.02, X.shape)).clip(0, 1) * (2**bits - 1)).astype(f"uint{bits}")
    return Data(X[:samples], y[:samples], X[samples:], y[samples:])


def _intel(module: str, name: str, **parameters: Any) -> Any:
    return getattr(import_module(f"sklearnex.{module}"), name)(**parameters)


def _methods(device: str) -> Iterator[tuple[str, Any, dict[str, Callable[[], Any]], float]]:
    """Each method's name, estimator, peers and least agreement."""
    yield "SVC", SVC(10, device=device), {"scikit-learn-intelex": partial(_intel, "svm", "SVC", C=10)}, 0.995
    neighbours = {
        "scikit-learn": partial(KNeighborsClassifier, n_jobs=-1),
        "scikit-learn-intelex": partial(_intel, "neighbors", "KNeighborsClassifier"),
    }
    # Whole numbers tie in distance, and each library breaks ties in its own way.
    yield "KNN", KNN(device=device), neighbours, 0.99
    yield (
        "MaximumLikelihood",
        MaximumLikelihood(0, device=device),
        {"scikit-learn": QuadraticDiscriminantAnalysis},
        0.99,
    )
    binned = make_pipeline(KBinsDiscretizer(10, encode="ordinal"), CategoricalNB(alpha=0.1))
    yield "NaiveBayes", NaiveBayes(device=device), {"scikit-learn": lambda: binned}, 0.97


def _peer(job: Callable[..., Run], make: Callable[[], Any], load: Callable[[], Data]) -> Run:
    return job(make(), load)


def cases(device: str) -> Iterator[Case]:
    for bands, classes, bits, pixels in SHAPES:
        load, shape = (
            cache(partial(_mixed_pixels, bands, classes, bits, pixels)),
            f"{bands} bands of {bits} bits, {classes} classes",
        )
        for name, model, peers, least in _methods(device):
            for job, title in (
                (fitting, f"`{name}.fit`, {shape}"),
                (predicting, f"`{name}.predict`, {pixels:,} pixels, {shape}"),
            ):
                theirs = {key: partial(_peer, job, make, load) for key, make in peers.items()}
                case = Case(title, partial(job, model, load), theirs, least=least)
                case.agreement = partial(same_predictions, load) if job is fitting else case.agreement
                yield case
