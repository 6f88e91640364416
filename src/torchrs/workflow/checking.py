"""Checking this device against the CPU path and scikit-learn, on the user's own pixels."""

import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.neighbors import KernelDensity, KNeighborsClassifier, NearestNeighbors
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from torchrs.core.device import Device, describe_device, resolve_device
from torchrs.core.errors import check_choice
from torchrs.core.files import PathLike
from torchrs.core.progress import job
from torchrs.raster.scene import Source
from torchrs.workflow.registry import CHECKED, METHODS, build
from torchrs.workflow.sampling import sample, sample_unlabelled

AGREEMENT = 0.995
_PIXELS = 2000


class _SVCPerPixel(BaseEstimator):
    def __init__(self, n_neighbors: int, C: float, gamma: float) -> None:
        self.n_neighbors, self.C, self.gamma = n_neighbors, C, gamma

    def fit(self, X: np.ndarray, y: np.ndarray) -> "_SVCPerPixel":
        self.X_, self.y_ = X, y
        return self

    def predict(self, queries: np.ndarray) -> np.ndarray:
        near = NearestNeighbors(n_neighbors=self.n_neighbors).fit(self.X_).kneighbors(queries, return_distance=False)
        labels = self.y_[near[:, 0]]
        for at in np.flatnonzero((self.y_[near] != labels[:, None]).any(1)):
            svm = SVC(C=self.C, gamma=self.gamma).fit(self.X_[near[at]], self.y_[near[at]])
            labels[at] = svm.predict(queries[at, None])[0]
        return labels


class _Parzen(BaseEstimator):
    def __init__(self, sigma: float) -> None:
        self.sigma = sigma

    def fit(self, X: np.ndarray, y: np.ndarray) -> "_Parzen":
        self.classes_, self.counts_ = np.unique(y, return_counts=True)
        self.densities_ = [KernelDensity(bandwidth=self.sigma, leaf_size=len(X)).fit(X[y == c]) for c in self.classes_]
        return self

    def predict(self, queries: np.ndarray) -> np.ndarray:
        scores = np.column_stack([density.score_samples(queries) for density in self.densities_])
        return self.classes_[(scores + np.log(self.counts_)).argmax(1)]


def _counterpart(method: str, X: np.ndarray) -> tuple[dict[str, Any], Any]:
    """Parameters for a method, and the scikit-learn estimator that should then give the same labels."""
    svm = {"C": 10.0, "gamma": 1 / X.shape[1]}
    sigma = 0.2 * X.shape[1] ** 0.5
    few, many = {"n_neighbors": min(5, len(X))}, {"n_neighbors": min(32, len(X))}
    pairs: dict[str, tuple[dict[str, Any], Any]] = {
        "svm": (svm, SVC(**svm)),
        "knn": (few, KNeighborsClassifier(**few)),
        "mlc": ({"shrinkage": 1.0}, LinearDiscriminantAnalysis("lsqr")),
        "pnn": ({"sigma": sigma}, _Parzen(sigma)),
        "knnsvm": (many | svm, _SVCPerPixel(many["n_neighbors"], **svm)),
    }
    return pairs[method]


class Comparison(NamedTuple):
    method: str
    device: str
    against: str
    agreement: float  # the share of pixels with the same label
    speed_up: float  # of fitting and predicting, warm

    @property
    def passed(self) -> bool:
        return self.agreement >= AGREEMENT


def check(
    scene: Source,
    labels: PathLike,
    field: str | None = None,
    *,
    methods: Sequence[str] = (),
    device: Device = "auto",
    seed: int = 0,
    **sampling: Any,
) -> list[Comparison]:
    """Train on the labels and classify random pixels with torchrs, its CPU path and scikit-learn, and compare.

    By default it checks every method that has a counterpart. It takes the options of `sample`.
    """
    place = resolve_device(device)
    for method in methods:
        check_choice("method", method, CHECKED)
    samples = sample(scene, labels, field, seed=seed, **sampling)
    scaler, random = StandardScaler().fit(samples.X), np.random.default_rng(seed)
    # Whole-number bands put many samples at the same distance, and libraries break such ties differently.
    X, queries = (
        (scaler.transform(part) + random.normal(0, 1e-3, part.shape)).astype(np.float32).astype(np.float64)
        for part in (samples.X, sample_unlabelled(samples.scene, _PIXELS, 0, seed).X)
    )
    comparisons = []
    with job("Checking", len(methods or CHECKED)) as report:
        for done, method in enumerate(methods or CHECKED, 1):
            parameters, reference = _counterpart(method, X)
            ours = build(METHODS, method, parameters, place, seed)
            peers = {"torchrs on the CPU": clone(ours).set_params(device="cpu")} if place.type != "cpu" else {}
            seconds, mapped = _timed(ours, X, samples.y, queries)
            for name, peer in (peers | {"scikit-learn": reference}).items():
                peer_seconds, expected = _timed(peer, X, samples.y, queries)
                agreement = float(np.mean(mapped == expected))
                comparisons.append(Comparison(method, describe_device(place), name, agreement, peer_seconds / seconds))
            report(done)
    return comparisons


def _timed(estimator: Any, X: np.ndarray, y: np.ndarray, queries: np.ndarray) -> tuple[float, np.ndarray]:
    estimator.fit(X, y).predict(queries[:200])
    start = time.perf_counter()
    labels = estimator.fit(X, y).predict(queries)
    return time.perf_counter() - start, labels
