"""Local SVMs."""

from collections.abc import Callable, Iterator
from functools import cache, partial

import datasets
import numpy as np
from datasets import Data
from scipy.ndimage import uniform_filter
from sklearn.neighbors import KNeighborsClassifier

from benchmarks.harness import Case, Run, as_accurate, predicting
from benchmarks.peers import SKLEARN, FaissVote, SVCLoop
from torchrs.local import BKNNSVM, DAGLSVM, DLSVM, KNN, KNNSVM


def _loop(load: Callable[[], Data], faiss: bool, k: int, gamma: float) -> Run:
    return predicting(SVCLoop(faiss, k, 10, gamma), load)


def _product(load: Callable[[], Data]) -> Run:
    queries, samples = load().X_test.astype(np.float32), load().X.astype(np.float32)
    return partial(np.matmul, queries, samples.T, out=np.empty((len(queries), len(samples)), np.float32))


def _large(image: np.ndarray, labels: np.ndarray) -> Data:
    """A million labelled pixels in random order, and 40 runs of 500 others in the order of the scene."""
    X, y = datasets.pixels(image), labels.ravel().astype(int)
    labelled = np.flatnonzero(y)
    starts = np.linspace(0, len(labelled) - 500, 40).astype(int)
    runs = (starts[:, None] + np.arange(500)).ravel()
    test = labelled[runs]
    train = np.random.default_rng(0).permutation(np.delete(labelled, runs))[:1_000_000]
    return Data(X[train].astype(float), y[train], X[test], y[test]).standardised()


def _six_bands() -> Data:
    image, classes, _ = datasets.six_band_scene(1100, 1100)
    return _large(image, classes)


def _sentinel2() -> Data:
    """The five bands of the Ireland product and their means over 3 x 3 pixels, with its scene classification."""
    files = sorted(datasets.path("sentinel2_ireland").resolve().rglob("*_60m.jp2"))
    bands = datasets.raster(*(str(file) for file in files if "_SCL_" not in file.name))
    [classes] = datasets.raster(*(str(file) for file in files if "_SCL_" in file.name))
    means = uniform_filter(bands.astype(np.float32), (1, 3, 3))
    return _large(np.concatenate([bands, means]), classes * (bands > 0).all(0))


def _colours() -> Data:
    """8-bit colours, most of which repeat."""
    return _large(datasets.raster("dubai/mosaic.tif"), datasets.raster("dubai/mosaic_labels.tif"))


def _fewer(load: Callable[[], Data], training_step: int = 1, test_step: int = 1) -> Data:
    data = load()
    X, y = data.X[::training_step].copy(), data.y[::training_step]
    return Data(X, y, data.X_test[::test_step].copy(), data.y_test[::test_step])


def _million_cases(device: str) -> Iterator[Case]:
    sentinel2 = cache(_sentinel2)
    for name, load, features in (
        ("8-bit colours", cache(_colours), 3),
        ("6 bands", cache(_six_bands), 6),
        ("10 Sentinel-2 features", sentinel2, 10),
    ):
        svm = partial(KNNSVM, 32, 10, 1 / features, device=device)
        yield Case(
            f"`KNNSVM.predict`, a million training pixels, {name} (aim: 0.5x)",
            partial(predicting, svm(), load),
            {"torchrs, 100,000 training pixels": partial(predicting, svm(), partial(_fewer, load, training_step=10))},
            lambda *labels, load=load: as_accurate(load().y_test, *labels),
        )
    few_pixels = partial(_fewer, sentinel2, test_step=5)
    yield Case(
        "`KNNSVM.predict`, a million training pixels, 10 Sentinel-2 features, 4,000 pixels",
        partial(predicting, KNNSVM(32, 10, 1 / 10, device=device), few_pixels),
        {f"{peer}, `SVC` loop": partial(_loop, few_pixels, peer == "FAISS", 32, 1 / 10) for peer in ("FAISS", SKLEARN)},
    )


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

    yield from _million_cases(device)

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

    yield Case("NumPy's bare matrix product for those 200 features, for scale", partial(_product, noisy))

    for method in (BKNNSVM, DLSVM, DAGLSVM):
        yield Case(
            f"`{method.__name__}.predict`, satimage, k = 128",
            partial(predicting, method(128, 16, 1, device=device), datasets.satimage),
            {"torchrs `KNNSVM`": partial(predicting, KNNSVM(128, 16, 1, device=device), datasets.satimage)},
            lambda *labels: as_accurate(datasets.satimage().y_test, *labels),
        )
