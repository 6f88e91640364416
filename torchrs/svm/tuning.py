"""An SVM that chooses C and gamma by cross-validation."""

from collections.abc import Collection
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from torchrs.core.arrays import to_numpy, to_weights
from torchrs.core.device import Device
from torchrs.core.errors import TorchrsError, check_positive
from torchrs.core.folds import Split, best_on_grid, resolve_splits, thin
from torchrs.core.progress import show_progress
from torchrs.svm import multiclass
from torchrs.svm.halving import halve, is_large
from torchrs.svm.kernels import resolve_gamma
from torchrs.svm.multiclass import Training
from torchrs.svm.svc import SVC, SupportVectorClassifier
from torchrs.svm.validation import grid_decisions

DEFAULT_CS = (1.0, 4.0, 16.0, 64.0, 256.0)
# Multiples of scikit-learn's "scale".
DEFAULT_GAMMA_FACTORS = (1 / 16, 1 / 4, 1.0, 4.0, 16.0)
_MOST_SAMPLES = 10_000


class TunedSVC(SupportVectorClassifier):
    """An `SVC` refitted with the C and gamma that cross-validate best.

    Pairs, folds and gammas are solved as one batch on shared distances, and each C starts from the last.

    Args:
        Cs: the values of C to try; by default 1, 4, 16, 64 and 256.
        gammas: the values of gamma; by default "scale" times 1/16, 1/4, 1, 4 and 16 for the RBF kernel, and
            "scale" alone for the others.
        cv: a number of folds, a scikit-learn splitter, or (train, test) pairs.

    The other parameters are `SVC`'s. Beside its attributes there are `cv_scores_`, the mean accuracy over folds
    as (Cs, gammas), the grid as `Cs_` and `gammas_`, `best_params_` and `best_score_`.
    """

    def __init__(
        self,
        Cs: Any = None,
        gammas: Any = None,
        cv: Any = 5,
        *,
        kernel: str = "rbf",
        multiclass: str = "ovo",
        degree: int = 3,
        coef0: float = 0.0,
        tol: float = 1e-3,
        max_iter: int = -1,
        class_weight: Any = None,
        decision_function_shape: str = "ovr",
        probability: bool = False,
        verbose: bool = False,
        device: Device = "auto",
    ) -> None:
        self.Cs = Cs
        self.gammas = gammas
        self.cv = cv
        self.kernel = kernel
        self.multiclass = multiclass
        self.degree = degree
        self.coef0 = coef0
        self.tol = tol
        self.max_iter = max_iter
        self.class_weight = class_weight
        self.decision_function_shape = decision_function_shape
        self.probability = probability
        self.verbose = verbose
        self.device = device

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Search, then train on all samples. Samples of one of the `groups` are always in the same fold."""
        training, splits = self._start_search(X, y, sample_weight, groups)
        with show_progress(self.verbose):
            self.cv_scores_ = self._cross_validate(training, splits, to_weights(sample_weight, training.samples.data))
            best = best_on_grid(self.cv_scores_)
            self.best_params_ = self._candidate(*best)
            self._train(training, **self.best_params_)
        self.best_score_ = float(self.cv_scores_[best])
        return self

    def _choose(self, X: np.ndarray, y: np.ndarray, groups: np.ndarray | None) -> dict[str, float]:
        """C and gamma alone, without the work that only exact scores for the whole grid need."""
        training, splits = self._start_search(X, y, None, groups)
        if not splits or not is_large(training):
            scores = self._cross_validate(training, splits, torch.ones_like(training.weights), skip_stalled=True)
            return self._candidate(*best_on_grid(scores))
        # With each class's samples together, a pair of classes reads the shared distances in two runs.
        by_class = to_numpy(training.machines.order)
        groups = None if groups is None else groups[by_class]
        training, splits = self._start_search(X[by_class], y[by_class], None, groups)
        best = halve(training, splits, groups, self.Cs_.tolist(), self._kernel_gammas, self.tol, self._max_steps)
        return self._candidate(*best)

    def _start_search(self, X: Any, y: Any, sample_weight: Any, groups: Any) -> tuple[Training, list[Split]]:
        """Check the input, and settle the grid and the folds."""
        Cs = _values("Cs", DEFAULT_CS if self.Cs is None else self.Cs)
        for C in Cs:
            check_positive("Each of Cs", C)
        training = self._start_training(X, y, sample_weight, fits=25)
        features = training.samples.data
        if self.gammas is None:
            factors = DEFAULT_GAMMA_FACTORS if self.kernel == "rbf" else (1.0,)
            gammas = [resolve_gamma("scale", features) * factor for factor in factors]
        else:
            gammas = [resolve_gamma(gamma, features) for gamma in _values("gammas", self.gammas)]
        self.Cs_ = np.array(Cs, float)
        self.gammas_ = np.array(gammas)
        return training, resolve_splits(self.cv, to_numpy(training.machines.labels), to_numpy(groups))

    def _candidate(self, row: int, column: int) -> dict[str, float]:
        return {"C": float(self.Cs_[row]), "gamma": float(self.gammas_[column])}

    @property
    def _kernel_gammas(self) -> list[float]:
        return [1.0] * len(self.gammas_) if self.kernel == "linear" else self.gammas_.tolist()

    def _cross_validate(
        self, training: Training, splits: list[Split], weights: Tensor, skip_stalled: bool = False
    ) -> np.ndarray:
        """(Cs, gammas) the weighted accuracy, averaged over the splits."""
        if not splits:
            return np.full((len(self.Cs_), len(self.gammas_)), np.nan)
        Cs = self.Cs_.tolist()
        gammas = self._kernel_gammas
        scores = []
        for rows, decisions in grid_decisions(training, splits, Cs, gammas, self.tol, self._max_steps, skip_stalled):
            winners = multiclass.winners(decisions.flatten(1), len(self.classes_), self.multiclass)
            truth = training.machines.labels[rows]
            correct = winners.view(decisions.shape[1:]) == truth[:, None]
            test_weights = weights[rows].where(rows >= 0, 0)[:, None]
            scores.append((correct * test_weights).sum(2) / test_weights.sum(2).clamp(min=1e-300))
        by_split = torch.cat(scores).view(len(gammas), len(splits), len(self.Cs_))
        return to_numpy(by_split.mean(1).T.contiguous())


def tune(estimator: SVC, X: Any, y: Any, groups: Any = None, *, fixed: Collection[str] = ()) -> dict[str, Any]:
    """C and gamma from `TunedSVC`'s grid, for `estimator.set_params`. Those named in `fixed` are left alone.

    The search is on at most about 10,000 samples. A large one drops its worst candidates after each fold.
    """
    wanted = {"C", "gamma"} - set(fixed)
    if not wanted:
        return {}
    options = estimator.get_params() | {"probability": False}
    C = options.pop("C")
    gamma = options.pop("gamma")
    if "C" not in wanted:
        check_positive("C", C)
    y = np.asarray(to_numpy(y))
    rows = thin(y, _MOST_SAMPLES)
    if groups is not None:
        groups = np.asarray(to_numpy(groups))[rows]
    Cs = None if "C" in wanted else [C]
    gammas = None if "gamma" in wanted else [gamma]
    with show_progress(estimator.verbose):
        best = TunedSVC(Cs, gammas, **options)._choose(np.asarray(to_numpy(X))[rows], y[rows], groups)
    return {name: value for name, value in best.items() if name in wanted}


def _values(name: str, values: Any) -> list[Any]:
    listed = list(to_numpy(values)) if np.iterable(values) and not isinstance(values, str) else [values]
    if not listed:
        raise TorchrsError(f"{name} is empty. Give at least one value, or None for the default grid.")
    return listed
