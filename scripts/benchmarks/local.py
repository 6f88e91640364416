"""Local SVMs."""

from collections.abc import Callable, Iterator
from functools import cache, partial

import datasets
import numpy as np
import sklearn
from datasets import Data
from joblib import Parallel, cpu_count, delayed
from sklearn.neighbors import KNeighborsClassifier, NearestNeighbors
from sklearn.svm import SVC

from benchmarks.harness import Case, Run, predicting
from torchrs.local import BKNNSVM, DAGLSVM, DLSVM, KNN, KNNSVM


def _faiss_search(data: Data, k: int) -> Run:
    import faiss

    index = faiss.IndexFlatL2(data.X.shape[1])
    index.add(data.X)
    return lambda: index.search(data.X_test, k)[1]


def _sklearn_search(data: Data, k: int) -> Run:
    index = NearestNeighbors(n_neighbors=k, n_jobs=-1).fit(data.X)
    return partial(index.kneighbors, data.X_test, return_distance=False)


def _svc_each(X: np.ndarray, y: np.ndarray, queries: np.ndarray, near: np.ndarray, C: float, gamma: float) -> list[int]:
    with sklearn.config_context(assume_finite=True, skip_parameter_validation=True):
        return [
            SVC(C=C, gamma=gamma).fit(X[rows], y[rows]).predict(q[None])[0]
            for q, rows in zip(queries, near, strict=True)
        ]


def _loop(searcher: Callable[[Data, int], Run], load: Callable[[], Data], k: int, C: float, gamma: float) -> Run:
    """What users write today: a search, then an SVC for each mixed neighbourhood, on all cores."""
    data = load()
    search = searcher(data, k)
    Parallel(-1)(delayed(SVC)() for _ in range(4 * cpu_count()))

    def run() -> np.ndarray:
        near = search()
        labels = data.y[near[:, 0]]
        mixed = np.flatnonzero((data.y[near] != labels[:, None]).any(1))
        parts = np.array_split(mixed, 4 * cpu_count())
        tasks = (delayed(_svc_each)(data.X, data.y, data.X_test[part], near[part], C, gamma) for part in parts)
        labels[mixed] = np.concatenate(Parallel(-1)(tasks))
        return labels

    return run


def _faiss_vote(load: Callable[[], Data], k: int) -> Run:
    data = load()
    search, one_hot = _faiss_search(data, k), np.eye(data.y.max() + 1, dtype=np.uint8)[data.y]
    return lambda: one_hot[search()].sum(1).argmax(1)


def _no_less_accurate(ours: np.ndarray, theirs: np.ndarray) -> float:
    truth = datasets.satimage().y_test
    return min(1.0, 1 + float(np.mean(ours == truth) - np.mean(theirs == truth)))


def cases(device: str) -> Iterator[Case]:
    scene, scene_name = datasets.six_band(20_000)
    amazon = cache(lambda: datasets.amazon().standardised())
    for name, load, k, gamma in (
        (f"{scene_name}, 20,000 pixels", lambda: scene, 32, 1 / 6),
        (f"{scene_name}, 20,000 pixels", lambda: scene, 128, 1 / 6),
        ("Landsat 5 Amazon scene", amazon, 32, 1 / 7),
    ):
        searches = {"FAISS": _faiss_search, "scikit-learn": _sklearn_search}
        yield Case(
            f"`KNNSVM.predict`, {name}, k = {k}",
            partial(predicting, KNNSVM(k, 10, gamma, device=device), load),
            {
                f"{key} search, `SVC` loop": partial(_loop, search, load, k, 10, gamma)
                for key, search in searches.items()
            },
        )

    pines = cache(lambda: datasets.indian_pines_random(3000).standardised())
    noisy = cache(partial(datasets.synthetic, 5000, 200, 5))
    for name, load in (
        (scene_name, lambda: scene),
        ("Indian Pines", pines),
        ("200 mostly noisy features", noisy),
    ):
        yield Case(
            f"`KNN.predict`, {name}, k = 5",
            partial(predicting, KNN(5, device=device), load),
            {
                "scikit-learn": partial(predicting, KNeighborsClassifier(5, n_jobs=-1), load),
                "FAISS": partial(_faiss_vote, load, 5),
            },
        )

    for method in (BKNNSVM, DLSVM, DAGLSVM):
        yield Case(
            f"`{method.__name__}.predict`, satimage, k = 128",
            partial(predicting, method(128, 16, 1, device=device), datasets.satimage),
            {"torchrs `KNNSVM`": partial(predicting, KNNSVM(128, 16, 1, device=device), datasets.satimage)},
            _no_less_accurate,
        )
