"""Gaussian mixtures and maximum likelihood."""

import warnings
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import datasets
import numpy as np
import sklearn.mixture
import torch
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis
from sklearn.exceptions import ConvergenceWarning

from benchmarks.harness import Case, Run, predicting
from torchrs.bayes import GaussianMixture, MaximumLikelihood

COMPONENTS = 16
STEPS = 5


def _overlapping(samples: int, features: int) -> np.ndarray:
    """Clusters that overlap, so that every component has a share in most samples."""
    random = np.random.default_rng(0)
    means = 2.5 * random.normal(size=(COMPONENTS, features)) / np.sqrt(features)
    return (means[random.integers(COMPONENTS, size=samples)] + random.normal(size=(samples, features))).astype("f4")


def _em(make: Callable[..., Any], load: Callable[[], np.ndarray]) -> Run:
    X = load()
    model = make(
        COMPONENTS, max_iter=STEPS, tol=0, init_params="random_from_data", means_init=X[:COMPONENTS],
        weights_init=np.full(COMPONENTS, 1 / COMPONENTS),
        precisions_init=np.tile(np.eye(X.shape[1], dtype="f4"), (COMPONENTS, 1, 1)),
    )  # fmt: skip

    def run() -> Callable[[np.ndarray], float]:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            return model.fit(X).score

    return run


def _pomegranate(load: Callable[[], np.ndarray]) -> Run:
    from pomegranate.distributions import Normal
    from pomegranate.gmm import GeneralMixtureModel

    X = torch.from_numpy(load())

    def run() -> Callable[[np.ndarray], float]:
        parts = [Normal(mean.clone(), torch.eye(len(mean))) for mean in X[:COMPONENTS]]
        model = GeneralMixtureModel(parts, priors=torch.full((COMPONENTS,), 1 / COMPONENTS))
        # Its own loop stops as soon as rounding lowers the likelihood, and so would take fewer steps.
        for _ in range(STEPS):
            model.summarize(X)
            model.from_summaries()
        return lambda samples: float(model.log_probability(torch.from_numpy(samples)).mean())

    return run


def _em_case(device: str, samples: int, features: int) -> Case:
    load = cache(partial(_overlapping, samples, features))
    return Case(
        f"`GaussianMixture.fit`, {samples:,} x {features}, {COMPONENTS} full components, {STEPS} steps",
        partial(_em, partial(GaussianMixture, device=device), load),
        {
            "scikit-learn": partial(_em, sklearn.mixture.GaussianMixture, load),
            "pomegranate": partial(_pomegranate, load),
        },
        lambda ours, theirs: 1 - abs(ours(load()) / theirs(load()) - 1),
        least=0.9999,
    )


def cases(device: str) -> Iterator[Case]:
    yield _em_case(device, 500_000, 6)
    yield _em_case(device, 100_000, 30)

    scene, name = datasets.six_band(1_000_000)

    yield Case(
        f"`MaximumLikelihood.predict`, {name}, 1,000,000 pixels",
        partial(predicting, MaximumLikelihood(device=device), lambda: scene),
        {"scikit-learn": partial(predicting, QuadraticDiscriminantAnalysis(), lambda: scene)},
        least=0.99,
    )
