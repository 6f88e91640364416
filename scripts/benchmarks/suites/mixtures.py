"""Gaussian mixtures."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import numpy as np
import sklearn.mixture
import torch

from benchmarks.harness import Case, Run
from torchrs.bayes import GaussianMixture

COMPONENTS = 16
STEPS = 5
SETTINGS = {"n_components": COMPONENTS, "max_iter": STEPS, "tol": 0, "init_params": "random_from_data"}


def overlapping(samples: int, features: int) -> np.ndarray:
    """Clusters that overlap, so that every component has a share in most samples."""
    random = np.random.default_rng(0)
    means = 2.5 * random.normal(size=(COMPONENTS, features)) / np.sqrt(features)
    return (means[random.integers(COMPONENTS, size=samples)] + random.normal(size=(samples, features))).astype("f4")


def start(X: np.ndarray) -> dict[str, np.ndarray]:
    return {
        "means_init": X[:COMPONENTS],
        "weights_init": np.full(COMPONENTS, 1 / COMPONENTS, "f4"),
        "precisions_init": np.tile(np.eye(X.shape[1], dtype="f4"), (COMPONENTS, 1, 1)),
    }


def em(make: Callable[..., Any], load: Callable[[], np.ndarray]) -> Run:
    model = make(**SETTINGS, **start(load()))
    return lambda: model.fit(load()).score


def same_likelihood(load: Callable[[], np.ndarray], ours: Callable[..., float], theirs: Callable[..., float]) -> float:
    return 1 - abs(ours(load()[:500_000]) / theirs(load()[:500_000]) - 1)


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
    load = cache(partial(overlapping, samples, features))
    return Case(
        f"`GaussianMixture.fit`, {samples:,} x {features}, {COMPONENTS} full components, {STEPS} steps",
        partial(em, partial(GaussianMixture, device=device), load),
        {
            "scikit-learn": partial(em, sklearn.mixture.GaussianMixture, load),
            "pomegranate": partial(_pomegranate, load),
        },
        partial(same_likelihood, load),
        least=0.9999,
    )


def cases(device: str) -> Iterator[Case]:
    yield _em_case(device, 500_000, 6)
    yield _em_case(device, 100_000, 30)
