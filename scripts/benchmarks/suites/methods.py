"""Every estimator, on arrays."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from datasets import Data
from sklearn.base import clone
from sklearn.metrics import roc_auc_score

from benchmarks import peers, scenes
from benchmarks.harness import Case, Run, as_accurate, fitting, predicting, same_labels, same_values
from benchmarks.peers import INTELEX, SKLEARN, library
from torchrs import bayes, filters, fuzzy, local, pu, svm

# Takes the data, our result and a peer's.
Agreement = Callable[[Data, Any, Any], float]


def _same(_: Data, ours: np.ndarray, theirs: np.ndarray) -> float:
    return same_labels(*(result if result.ndim == 1 else result.argmax(1) for result in (ours, theirs)))


def _accurate(data: Data, ours: np.ndarray, theirs: np.ndarray) -> float:
    """For a peer whose model differs in detail. Probabilities count by their highest class."""
    labels = (result if result.ndim == 1 else np.unique(data.y)[result.argmax(1)] for result in (ours, theirs))
    return as_accurate(data.y_test, *labels)


def _ranks_as_well(data: Data, *scores: np.ndarray) -> float:
    """1 less whatever area under the ROC curve torchrs lacks."""
    ours, theirs = (
        roc_auc_score(data.y_test, own[: len(data.y_test)].reshape(len(data.y_test), -1)[:, -1]) for own in scores
    )
    return min(1.0, 1 + ours - theirs)


def _as_likely(data: Data, ours: np.ndarray, theirs: np.ndarray) -> float:
    """1 less whatever mean log density torchrs lacks, for each feature."""
    return min(1.0, 1 + float(ours.mean() - theirs.mean()) / data.X.shape[1])


class Method(NamedTuple):
    name: str
    estimator: Any
    peers: dict[str, Callable[[], Any]] = {}  # noqa: RUF012
    agreement: Agreement = _accurate
    least: float = 0.98
    jobs: Sequence[str] = ("fit", "predict")  # fits are compared by the last
    share: float = 1.0  # of the pixels, where a peer is too slow for all


def _both(path: str, **parameters: Any) -> dict[str, Callable[[], Any]]:
    return {name: partial(library, name, path, **parameters) for name in (SKLEARN, INTELEX)}


def _svms(gamma: float) -> Iterator[Method]:
    for name, own in (
        ("`SVC`", {"C": 10, "gamma": gamma}),
        ("Linear `SVC`", {"kernel": "linear"}),
        ("Cubic `SVC`", {"kernel": "poly", "gamma": gamma, "coef0": 1}),
    ):
        yield Method(name, svm.SVC(**own), {INTELEX: partial(library, INTELEX, "svm.SVC", **own)}, _same, 0.995)
    own = {"C": 10, "gamma": gamma}
    intelex = {INTELEX: partial(library, INTELEX, "svm.SVC", **own)}
    yield Method("DAG `SVC`", svm.SVC(**own, multiclass="dag"), intelex, jobs=["predict"])
    against_rest = {INTELEX: lambda: library(SKLEARN, "multiclass.OneVsRestClassifier", intelex[INTELEX]())}
    yield Method("One-vs-rest `SVC`", svm.SVC(**own, multiclass="ovr"), against_rest)
    calibrated = {
        INTELEX: lambda: library(SKLEARN, "calibration.CalibratedClassifierCV", intelex[INTELEX](), ensemble=False)
    }
    yield Method("Calibrated `SVC`", svm.SVC(**own, probability=True), calibrated, jobs=["fit", "predict_proba"])
    grid = {"C": [1, 10], "gamma": [gamma / 4, gamma]}
    search = {INTELEX: lambda: library(SKLEARN, "model_selection.GridSearchCV", intelex[INTELEX](), grid, cv=3)}
    yield Method("`TunedSVC`, 2 x 2 x 3 folds,", svm.TunedSVC(*grid.values(), 3), search, jobs=["fit"])


def _neighbours(gamma: float) -> Iterator[Method]:
    voters = _both("neighbors.KNeighborsClassifier", n_jobs=-1) | {"FAISS": partial(peers.FaissVote, 5)}
    # Whole numbers tie in distance, and each library breaks ties in its own way.
    yield Method("`KNN`", local.KNN(), voters, _same, 0.99, ["predict"])
    # The first search builds the index, so a fit alone would show nothing.
    yield Method("`KNN`, 3,000 pixels,", local.KNN(), voters, _same, 0.99, ["fit and predict"], share=0)
    loop = {"FAISS, `SVC` loop": partial(peers.SVCLoop, True, 32, 10, gamma)}
    for kind in (local.KNNSVM, local.BKNNSVM, local.DLSVM, local.DAGLSVM):
        yield Method(f"`{kind.__name__}`, 3,000 pixels,", kind(32, 10, gamma), loop, jobs=["predict"], share=0)


def _bayesian(features: int) -> Iterator[Method]:
    quadratic = {SKLEARN: partial(library, SKLEARN, "discriminant_analysis.QuadraticDiscriminantAnalysis", tol=0)}
    yield Method(
        "`MaximumLikelihood`",
        bayes.MaximumLikelihood(0),
        quadratic,
        _same,
        0.995,
        jobs=["fit", "predict_proba", "predict"],
    )
    yield Method("`FuzzyMaximumLikelihood`", fuzzy.FuzzyMaximumLikelihood(), jobs=["fit", "predict_proba"])
    mixtures = partial(peers.Densities, "mixture.GaussianMixture", n_components=2, reg_covar=1e-3, random_state=0)
    yield Method("`GMMNBC`, 2 components,", bayes.GMMNBC(2, ridge=0), {SKLEARN: mixtures})
    halves = [half.tolist() for half in np.array_split(range(features), min(features, 2))]
    yield Method(
        "`HNBC`, 2 x 2 components,",
        bayes.HNBC(halves, n_components=2, ridge=0),
        {SKLEARN: partial(mixtures, len(halves))},
    )
    yield Method("`NaiveBayes`", bayes.NaiveBayes(), {SKLEARN: peers.binned_naive_bayes})
    sigma = 0.2 * features**0.5
    yield Method("`PNN`", bayes.PNN(sigma), {SKLEARN: partial(peers.KernelProducts, sigma)}, _same, 0.995, ["predict"])
    for kind in (bayes.GMMNBC, bayes.HNBC, bayes.PNN):
        yield Method(f"Self-tuning `{kind.__name__}`", kind(), jobs=["fit"])
    for kind in (bayes.SelectiveNB, bayes.TAN, bayes.BAN, bayes.BayesMultinet, fuzzy.FuzzyRules):
        yield Method(f"`{kind.__name__}`", kind())


def _unsupervised(start: np.ndarray) -> Iterator[Method]:
    own = {"n_components": 8, "random_state": 0, "reg_covar": 1e-3}
    mixture = {SKLEARN: partial(library, SKLEARN, "mixture.GaussianMixture", **own)}
    yield Method("`GaussianMixture`", bayes.GaussianMixture(**own), mixture, _as_likely, jobs=["fit", "score_samples"])
    # With many bands, that search takes minutes.
    search = {f"{SKLEARN}, by BIC": partial(peers.MixtureByBIC, 16)} if start.shape[1] <= 32 else {}
    yield Method("`GMMUC`", bayes.GMMUC(), search, _as_likely, jobs=["fit"])
    model, c_means = (
        fuzzy.FuzzyCMeans(len(start), m=2, init=start, max_iter=20, tol=0),
        partial(peers.CMeans, start, 20),
    )
    yield Method(
        "`FuzzyCMeans`",
        model,
        {"scikit-fuzzy": c_means},
        lambda _, *both: same_values(*both),
        jobs=["fit", "predict_proba"],
    )
    count = min(start.shape[1], 10)
    axes = _both("decomposition.PCA", n_components=count, svd_solver="covariance_eigh")
    yield Method(
        "`PCA`", filters.PCA(count), axes, lambda _, *both: same_values(*map(np.abs, both)), 0.9, ["fit", "transform"]
    )
    yield Method("`BandSelector`", filters.BandSelector(), jobs=["fit"])


def _positive_only(gamma: float, positives: int) -> Iterator[Method]:
    own, jobs = {"C": 1.0, "gamma": gamma}, ["fit", "predict_proba"]
    bagging = {"pulearn": partial(peers.bagging_pu, 50, positives, **own)}
    yield Method(
        "`BaggingPU`, 3,000 pixels,",
        pu.BaggingPU(50, random_state=0, **own),
        bagging,
        _ranks_as_well,
        jobs=jobs,
        share=0,
    )
    elkan_noto = {"pulearn": partial(peers.elkan_noto, **own)}
    yield Method(
        "`ElkanNoto`, 3,000 pixels,",
        pu.ElkanNoto(random_state=0, **own),
        elkan_noto,
        _ranks_as_well,
        jobs=jobs,
        share=0,
    )
    biased = {INTELEX: partial(library, INTELEX, "svm.SVC", class_weight="balanced", **own)}
    yield Method("`BiasedSVM`", pu.BiasedSVM(**own), biased, _ranks_as_well, jobs=["fit", "decision_function"])


def _one_class(data: Data) -> Data:
    """Half of the first class is labelled, and everything else is not."""
    labelled = (data.y == data.y.min()) & (np.arange(len(data.y)) % 2 == 0)
    return data._replace(y=labelled.astype(int), y_test=data.y_test == data.y.min())


def _set_up(job: str, make: Callable[[], Any], load: Callable[[], Data]) -> Run:
    if job == "fit and predict":
        model, data = make(), load()
        return lambda: model.fit(data.X, data.y).predict(data.X_test)
    return fitting(make(), load) if job == "fit" else predicting(make(), load, job)


def _case(method: Method, job: str, load: Callable[[], Data], device: str, scene: str) -> Case:
    def agreement(*results: Any) -> float:
        if job == "fit":
            judge = next(
                n for n in (method.jobs[-1], "score_samples", "predict") if n != "fit" and hasattr(results[0], n)
            )
            results = tuple(getattr(model, judge)(load().X_test[: len(load().y_test)]) for model in results)
        return method.agreement(load(), *results)

    ours = partial(_set_up, job, lambda: clone(method.estimator).set_params(device=device), load)
    theirs = {name: partial(_set_up, job, make, load) for name, make in method.peers.items()}
    return Case(f"{method.name} {job}", ours, theirs, agreement, method.least, scene)


def cases(device: str, own: Sequence[scenes.Scene] = ()) -> Iterator[Case]:
    for scene in own or scenes.synthetic():
        samples = cache(scene.samples)
        positives = cache(lambda share, samples=samples: _one_class(samples(share)))
        X = samples(0).X
        gamma, start = 1 / X.shape[1], X[:: -(-len(X) // 5)] + 0.01
        for load, methods in (
            (samples, (*_svms(gamma), *_neighbours(gamma), *_bayesian(X.shape[1]), *_unsupervised(start))),
            (positives, _positive_only(gamma, int(positives(0).y.sum()))),
        ):
            for method in methods:
                for job in method.jobs:
                    yield _case(method, job, partial(load, method.share), device, scene.name)
