"""The methods as users build them today from other libraries, behind `fit` and `predict`. None imports torch."""

import os
from importlib import import_module
from typing import Any, Self

import numpy as np
import sklearn
from joblib import Parallel, cpu_count, delayed
from threadpoolctl import threadpool_info

SKLEARN, INTELEX = "scikit-learn", "scikit-learn-intelex"


def library(name: str, path: str, *arguments: Any, **parameters: Any) -> Any:
    """An estimator such as "svm.SVC", from `SKLEARN` or `INTELEX`."""
    module, _, estimator = path.rpartition(".")
    package = {SKLEARN: "sklearn", INTELEX: "sklearnex"}[name]
    return getattr(import_module(f"{package}.{module}"), estimator)(*arguments, **parameters)


def binned_naive_bayes() -> Any:
    bins = library(SKLEARN, "preprocessing.KBinsDiscretizer", 10, encode="ordinal")
    return library(SKLEARN, "pipeline.make_pipeline", bins, library(SKLEARN, "naive_bayes.CategoricalNB", alpha=0.1))


def _import_faiss() -> Any:
    """Its own OpenBLAS takes new processors for very old ones, so it is given the kernels that NumPy's has chosen."""
    for pool in threadpool_info():
        if pool["internal_api"] == "openblas" and "numpy" in pool["filepath"]:
            os.environ["OPENBLAS_CORETYPE"] = pool["architecture"]
    return import_module("faiss")


class Faiss:
    """`NearestNeighbors` on a flat FAISS index."""

    def __init__(self, n_neighbors: int) -> None:
        self.k = n_neighbors

    def fit(self, X: np.ndarray) -> Self:
        self.index = _import_faiss().IndexFlatL2(X.shape[1])
        self.index.add(X)
        return self

    def kneighbors(self, X: np.ndarray, return_distance: bool) -> np.ndarray:
        return self.index.search(X, self.k)[1]


class FaissVote(Faiss):
    def fit(self, X: np.ndarray, y: np.ndarray) -> Self:
        self.one_hot = np.eye(y.max() + 1, dtype=np.uint8)[y]
        return super().fit(X)

    def predict(self, X: np.ndarray) -> np.ndarray:
        return self.one_hot[self.kneighbors(X, False)].sum(1).argmax(1)


def _svc_each(X: np.ndarray, y: np.ndarray, queries: np.ndarray, near: np.ndarray, svm: Any) -> list[int]:
    with sklearn.config_context(assume_finite=True, skip_parameter_validation=True):
        return [svm.fit(X[rows], y[rows]).predict(query[None])[0] for query, rows in zip(queries, near, strict=True)]


class SVCLoop:
    """A search, then an `SVC` for each mixed neighbourhood, on all cores."""

    def __init__(self, faiss: bool, k: int, C: float, gamma: float) -> None:
        self.search = Faiss(k) if faiss else library(SKLEARN, "neighbors.NearestNeighbors", n_neighbors=k, n_jobs=-1)
        self.svm = library(SKLEARN, "svm.SVC", C=C, gamma=gamma)

    def fit(self, X: np.ndarray, y: np.ndarray) -> Self:
        self.X, self.y, self.search = X, y, self.search.fit(X)
        self.predict(X[:100])  # starts the workers
        return self

    def predict(self, X: np.ndarray) -> np.ndarray:
        near = self.search.kneighbors(X, return_distance=False)
        labels = self.y[near[:, 0]]
        mixed = np.flatnonzero((self.y[near] != labels[:, None]).any(1))
        parts = np.array_split(mixed, 4 * cpu_count())
        tasks = (delayed(_svc_each)(self.X, self.y, X[part], near[part], self.svm) for part in parts)
        labels[mixed] = np.concatenate(Parallel(-1)(tasks))
        return labels


class Densities:
    """Bayes' rule on a density estimator for each class and each of so many runs of features."""

    def __init__(self, path: str, groups: int = 1, **parameters: Any) -> None:
        self.density, self.groups = library(SKLEARN, path, **parameters), groups

    def fit(self, X: np.ndarray, y: np.ndarray) -> Self:
        self.classes, self.counts = np.unique(y, return_counts=True)
        parts = np.array_split(X, self.groups, 1)
        self.models = [[sklearn.clone(self.density).fit(part[y == c]) for c in self.classes] for part in parts]
        return self

    def predict(self, X: np.ndarray) -> np.ndarray:
        parts = zip(self.models, np.array_split(X, self.groups, 1), strict=True)
        scores = sum(np.stack([model.score_samples(part) for model in models], 1) for models, part in parts)
        return self.classes[(scores + np.log(self.counts)).argmax(1)]


class KernelProducts:
    """The fastest PNN that scikit-learn's parts make."""

    def __init__(self, sigma: float) -> None:
        self.gamma = 0.5 / sigma**2

    def fit(self, X: np.ndarray, y: np.ndarray) -> Self:
        self.X, self.classes = X, np.unique(y)
        self.members = (y[:, None] == self.classes).astype(np.float32)
        return self

    def predict(self, X: np.ndarray) -> np.ndarray:
        from sklearn.metrics.pairwise import rbf_kernel

        parts = np.array_split(X, -(-len(X) * len(self.X) // 1_000_000))
        sums = np.vstack([rbf_kernel(part, self.X, gamma=self.gamma) @ self.members for part in parts])
        return self.classes[sums.argmax(1)]


class MixtureByBIC:
    """The best of the Gaussian mixtures of each size."""

    def __init__(self, most: int) -> None:
        self.most = most

    def fit(self, X: np.ndarray, y: Any = None) -> Self:
        X = X.astype(float)
        sizes = range(1, self.most + 1)
        fits = (library(SKLEARN, "mixture.GaussianMixture", size, random_state=0).fit(X) for size in sizes)
        self.best = min(fits, key=lambda mixture: mixture.bic(X))
        self.score_samples = self.best.score_samples
        return self


class CMeans:
    """scikit-fuzzy's c-means with m = 2, for a fixed number of steps from given centres."""

    def __init__(self, start: np.ndarray, steps: int) -> None:
        self.skfuzzy, self.start, self.steps = import_module("skfuzzy"), start, steps

    def fit(self, X: np.ndarray, y: Any = None) -> Self:
        self.centres = self.start
        self.centres, shares = self.skfuzzy.cmeans(
            X.T, len(self.start), 2, 0, self.steps, init=self.predict_proba(X).T
        )[:2]
        self.labels_ = shares.argmax(0)
        return self

    def predict_proba(self, X: np.ndarray) -> np.ndarray:
        return self.skfuzzy.cmeans_predict(X.T, self.centres, 2, 0, 1)[0].T

    def predict(self, X: np.ndarray) -> np.ndarray:
        return self.predict_proba(X).argmax(1)


def bagging_pu(bags: int, size: int, **svm: Any) -> Any:
    machine = library(SKLEARN, "svm.SVC", **svm)
    bagging = import_module("pulearn").BaggingPuClassifier
    return bagging(machine, bags, max_samples=size, oob_score=False, n_jobs=-1, random_state=0)


def elkan_noto(**svm: Any) -> Any:
    machine = library(SKLEARN, "svm.SVC", class_weight="balanced", **svm)
    machine = library(SKLEARN, "calibration.CalibratedClassifierCV", machine, ensemble=False)
    return import_module("pulearn").ElkanotoPuClassifier(machine, 0.2, random_state=0)
