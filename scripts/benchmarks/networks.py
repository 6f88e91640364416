"""Bayesian networks, PNN and fuzzy c-means."""

import io
import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import redirect_stderr
from functools import partial

import datasets
import numpy as np
from datasets import Data
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.naive_bayes import CategoricalNB, GaussianNB
from sklearn.neighbors import KernelDensity
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import KBinsDiscretizer

from benchmarks.harness import Case, Run, predicting
from torchrs.bayes import PNN, TAN, NaiveBayes
from torchrs.fuzzy import FuzzyCMeans

SIGMA = 0.4
STEPS = 10


def _tan(device: str) -> Run:
    """Smoothed as pgmpy's K2 prior smooths."""
    data = datasets.satimage(scaled=False)
    return lambda: TAN(alpha=1, shrinkage=0, device=device).fit(data.X, data.y).predict(data.X_test)


def _pgmpy_tan() -> Run:
    """On the same bins, which it gets untimed."""
    import pandas
    from pgmpy.estimators import BayesianEstimator, TreeSearch
    from pgmpy.models import DiscreteBayesianNetwork

    logging.getLogger("pgmpy").setLevel(logging.ERROR)
    data = datasets.satimage(scaled=False)
    cuts = NaiveBayes(device="cpu").fit(data.X, data.y).cuts_
    train, test = (pandas.DataFrame((X[:, :, None] >= cuts).sum(2)).add_prefix("x") for X in (data.X, data.X_test))
    train["label"] = data.y

    def run() -> np.ndarray:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            tree = TreeSearch(train, root_node="x0").estimate("tan", class_node="label", show_progress=False)
            model = DiscreteBayesianNetwork(tree.edges())
            model.add_cpds(*BayesianEstimator(model, train).get_parameters(prior_type="K2"))
            return model.predict(test)["label"].to_numpy(int)

    return run


def _kernel_density(data: Data) -> Run:
    classes, counts = np.unique(data.y, return_counts=True)
    models = [KernelDensity(bandwidth=SIGMA).fit(data.X[data.y == label]) for label in classes]
    return lambda: classes[(np.stack([m.score_samples(data.X_test) for m in models], 1) + np.log(counts)).argmax(1)]


def _kernel_products(data: Data) -> Run:
    """The fastest PNN that scikit-learn's parts make."""
    classes = np.unique(data.y)
    members = (data.y[:, None] == classes).astype(np.float32)
    parts = np.array_split(data.X_test, -(-len(data.X_test) // 1000))
    return lambda: classes[np.vstack([rbf_kernel(p, data.X, gamma=0.5 / SIGMA**2) @ members for p in parts]).argmax(1)]


def _c_means(scene: Data, name: str, device: str) -> Iterator[Case]:
    X, start = scene.X_test, scene.X[::1000]
    model = FuzzyCMeans(len(start), m=2, init=start, max_iter=STEPS, tol=0, device=device)

    def peer_fit() -> Run:
        from skfuzzy import cmeans

        shares = cdist(start, X, "sqeuclidean").clip(1e-30) ** -1
        shares /= shares.sum(0)
        return lambda: cmeans(X.T, len(start), 2, 0, STEPS, init=shares)[1].argmax(0)

    def peer_memberships() -> Run:
        from skfuzzy import cmeans_predict

        centres = model.fit(X).cluster_centers_
        return lambda: cmeans_predict(X.T, centres, 2, 0, 1)[0].T

    def closeness(ours: np.ndarray, theirs: np.ndarray) -> float:
        return 1 - float(np.abs(ours - theirs).max())

    def memberships() -> Run:
        return partial(model.fit(X).predict_proba, X)

    fitting = f"`FuzzyCMeans.fit`, {name}, {len(start)} clusters, {STEPS} steps"
    yield Case(fitting, lambda: partial(model.fit_predict, X), {"scikit-fuzzy": peer_fit}, least=0.999)
    yield Case(f"`FuzzyCMeans.predict_proba`, {name}", memberships, {"scikit-fuzzy": peer_memberships}, closeness)


def cases(device: str) -> Iterator[Case]:
    yield Case("`TAN` fit and predict, satimage", partial(_tan, device), {"pgmpy": _pgmpy_tan})

    scene, scene_name = datasets.six_band(1_000_000)
    million = f"{scene_name}, 1,000,000 pixels"
    binned = make_pipeline(KBinsDiscretizer(10, encode="ordinal"), CategoricalNB(alpha=0.1))
    naive = partial(predicting, NaiveBayes(device=device), lambda: scene)
    peer = {"scikit-learn `CategoricalNB` on deciles": partial(predicting, binned, lambda: scene)}
    yield Case(f"`NaiveBayes.predict`, {million}", naive, peer, least=0.98)
    # A different model, so it is timed but need not agree.
    peer = {"scikit-learn `GaussianNB`": partial(predicting, GaussianNB(), lambda: scene)}
    yield Case(f"`NaiveBayes.predict` against a Gaussian model, {million}", naive, peer, least=0)

    # The peers would take minutes on all the training pixels, and `KernelDensity` on all the scene.
    few = scene._replace(X=scene.X[::5], y=scene.y[::5])
    peers: dict[str, Callable[[Data], Run]] = {
        "`rbf_kernel` in chunks": _kernel_products,
        "`KernelDensity`": _kernel_density,
    }
    for (name, make), pixels in zip(peers.items(), (1_000_000, 10_000), strict=True):
        data = few._replace(X_test=few.X_test[:: len(few.X_test) // pixels].copy())
        yield Case(
            f"`PNN.predict`, {scene_name}, {pixels:,} pixels, 1,000 training pixels",
            partial(predicting, PNN(SIGMA, device=device), lambda data=data: data),
            {f"scikit-learn {name}": partial(make, data)},
        )
    yield from _c_means(scene, million, device)
