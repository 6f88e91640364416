"""The names that `--method`, `--features` and `--smooth` accept. Importing this loads none of them."""

import difflib
from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import Any, NamedTuple

from torchrs.core.errors import TorchrsError, check_choice


class Entry(NamedTuple):
    path: str  # of the class, below torchrs
    preset: Mapping[str, Any] = {}
    # A function (estimator, X, y, groups, fixed=names) that gives values for the parameters left open.
    tuner: str | None = None


METHODS = {
    "svm": Entry("svm.SVC", tuner="svm.tune"),
    "dagsvm": Entry("svm.SVC", {"multiclass": "dag"}, "svm.tune"),
    "knn": Entry("local.KNN", tuner="local.tune"),
    "knnsvm": Entry("local.KNNSVM", tuner="local.tune"),
    "bknnsvm": Entry("local.BKNNSVM", tuner="local.tune"),
    "dlsvm": Entry("local.DLSVM", tuner="local.tune"),
    "daglsvm": Entry("local.DAGLSVM", tuner="local.tune"),
    "mlc": Entry("bayes.MaximumLikelihood"),
    "gmm-nbc": Entry("bayes.GMMNBC"),
    "hnbc": Entry("bayes.HNBC"),
    "nb": Entry("bayes.NaiveBayes"),
    "snbc": Entry("bayes.SelectiveNB"),
    "tan": Entry("bayes.TAN"),
    "ban": Entry("bayes.BAN"),
    "bmn": Entry("bayes.BayesMultinet"),
    "pnn": Entry("bayes.PNN"),
    "fuzzy-mlc": Entry("fuzzy.FuzzyMaximumLikelihood"),
    "fuzzy-rules": Entry("fuzzy.FuzzyRules"),
    "pu-bagging": Entry("pu.BaggingPU"),
    "pu-elkan-noto": Entry("pu.ElkanNoto"),
    "pu-biased": Entry("pu.BiasedSVM"),
}
CLUSTERERS = {"gmm-uc": Entry("bayes.GMMUC"), "fcm": Entry("fuzzy.FuzzyCMeans")}
FEATURES = {
    "indices": Entry("filters.Indices"),
    "matched": Entry("filters.MatchedFilters"),
    "texture": Entry("filters.Texture"),
    "morphology": Entry("filters.Morphology"),
    "pretrained": Entry("filters.Pretrained"),
    "pca": Entry("filters.PCA"),
    "select": Entry("filters.BandSelector"),
}
# scikit-learn's random forest, as a baseline. It maps, but cannot be saved.
FOREST = "rf"
# The default, which pools this classifier of the bands with one of the surroundings.
AUTOMATIC = "auto"
AUTOMATIC_BANDS = {AUTOMATIC: Entry("svm.KernelLogistic")}
# The methods that `torchrs check` can compare with scikit-learn. "gmm" is the EM behind all the mixtures.
CHECKED = ("svm", "knn", "knnsvm", "mlc", "pnn", "nb", "gmm", "gmm-nbc")
SMOOTHERS = {"mrf": Entry("bayes.MRF"), "majority": Entry("bayes.Majority")}
NO_SMOOTHER = "none"
# Everything that a model file may hold. It names a class alone, so the class is free to move.
SAVED = {
    path.rpartition(".")[2]: path
    for path in [
        entry.path for table in (METHODS, AUTOMATIC_BANDS, CLUSTERERS, FEATURES, SMOOTHERS) for entry in table.values()
    ]
    + ["svm.TunedSVC", "svm.KernelRidge", "bayes.GaussianMixture", "filters.FeatureStack", "filters.pyramid.Pyramid"]
}

Parameters = Mapping[str, Any]


def resolve(path: str) -> Any:
    package, _, name = path.rpartition(".")
    return getattr(import_module(f"torchrs.{package}"), name)


def tags_of(method: str) -> Any:
    """The `Tags` of a method or a clusterer."""
    return resolve((METHODS | CLUSTERERS)[method].path).TAGS


def build(table: Mapping[str, Entry], name: str, parameters: Parameters, device: Any, seed: int) -> Any:
    """An unfitted estimator from one of the tables."""
    check_choice("The name", name, table)
    estimator = resolve(table[name].path)(**table[name].preset)
    shared = {"device": str(device), "random_state": seed}
    estimator.set_params(**{key: shared[key] for key in shared.keys() & estimator.get_params()})
    return configure(estimator, name, parameters)


def configure(estimator: Any, name: str, parameters: Parameters) -> Any:
    """Set parameters that a user typed."""
    known = sorted(estimator.get_params().keys() - {"device"})
    unknown = [key for key in parameters if key not in known]
    if unknown:
        key = unknown[0]
        guess = "".join(f" Did you mean {close}?" for close in difflib.get_close_matches(key, known, 1))
        raise TorchrsError(f"{name} has no parameter {key!r}.{guess} It has: {', '.join(known)}.")
    return estimator.set_params(**parameters)


def check_parameters(parameters: Parameters | None) -> None:
    if parameters is not None and not (
        isinstance(parameters, Mapping) and all(isinstance(key, str) for key in parameters)
    ):
        raise TorchrsError(f'params must map names to values, as in {{"C": 10}}; not {parameters!r}.')


def split_parameters(parameters: Parameters | None, steps: Sequence[str]) -> dict[str, dict[str, Any]]:
    """Sort parameters by owner: "texture.levels" belongs to that step, and a plain name to the method, under ""."""
    check_parameters(parameters)
    owned: dict[str, dict[str, Any]] = {owner: {} for owner in ("", *steps)}
    for key, value in (parameters or {}).items():
        owner, _, name = key.rpartition(".")
        if owner not in owned:
            raise TorchrsError(f"The parameter {key} is for {owner!r}, which is not among the steps of this run.")
        owned[owner][name] = value
    return owned
