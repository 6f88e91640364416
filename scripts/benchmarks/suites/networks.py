"""Bayesian networks and fuzzy c-means."""

import io
import logging
import warnings
from collections.abc import Iterator
from contextlib import redirect_stderr
from functools import partial

import datasets
import numpy as np

from benchmarks.harness import Case, Run, same_labels
from benchmarks.peers import CMeans
from torchrs.bayes import TAN, NaiveBayes
from torchrs.fuzzy import FuzzyCMeans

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


def cases(device: str) -> Iterator[Case]:
    yield Case("`TAN` fit and predict, satimage", partial(_tan, device), {"pgmpy": _pgmpy_tan})

    scene, name = datasets.six_band(1_000_000)
    start = scene.X[::1000]
    model = FuzzyCMeans(len(start), m=2, init=start, max_iter=STEPS, tol=0, device=device)
    yield Case(
        f"`FuzzyCMeans.fit`, {name}, 1,000,000 pixels, {len(start)} clusters, {STEPS} steps",
        lambda: partial(model.fit, scene.X_test),
        {"scikit-fuzzy": lambda: partial(CMeans(start, STEPS).fit, scene.X_test)},
        lambda ours, theirs: same_labels(ours.labels_, theirs.labels_),
        least=0.999,
    )
