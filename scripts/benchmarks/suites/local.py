"""Local SVMs."""

from collections.abc import Callable, Iterator
from functools import cache, partial

import datasets
from datasets import Data
from sklearn.neighbors import KNeighborsClassifier

from benchmarks.harness import Case, Run, as_accurate, predicting
from benchmarks.peers import SKLEARN, FaissVote, SVCLoop
from torchrs.local import BKNNSVM, DAGLSVM, DLSVM, KNN, KNNSVM


def _loop(load: Callable[[], Data], faiss: bool, k: int, gamma: float) -> Run:
    return predicting(SVCLoop(faiss, k, 10, gamma), load)


def cases(device: str) -> Iterator[Case]:
    scene, scene_name = datasets.six_band(20_000)
    amazon = cache(lambda: datasets.amazon().standardised())
    for name, load, k, gamma in (
        (f"{scene_name}, 20,000 pixels", lambda: scene, 32, 1 / 6),
        (f"{scene_name}, 20,000 pixels", lambda: scene, 128, 1 / 6),
        ("Landsat 5 Amazon scene", amazon, 32, 1 / 7),
    ):
        yield Case(
            f"`KNNSVM.predict`, {name}, k = {k}",
            partial(predicting, KNNSVM(k, 10, gamma, device=device), load),
            {f"{peer}, `SVC` loop": partial(_loop, load, peer == "FAISS", k, gamma) for peer in ("FAISS", SKLEARN)},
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
                SKLEARN: partial(predicting, KNeighborsClassifier(5, n_jobs=-1), load),
                "FAISS": partial(predicting, FaissVote(5), load),
            },
        )

    for method in (BKNNSVM, DLSVM, DAGLSVM):
        yield Case(
            f"`{method.__name__}.predict`, satimage, k = 128",
            partial(predicting, method(128, 16, 1, device=device), datasets.satimage),
            {"torchrs `KNNSVM`": partial(predicting, KNNSVM(128, 16, 1, device=device), datasets.satimage)},
            lambda *labels: as_accurate(datasets.satimage().y_test, *labels),
        )
