"""The support vector classifier."""

import os
import threading
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from sklearn.utils.class_weight import compute_class_weight
from torch import Tensor

from torchrs.core.arrays import Array, like, to_numpy, to_tensor, to_weights
from torchrs.core.device import Device, resolve_device
from torchrs.core.errors import TorchrsError, check_choice, check_number, check_positive, check_shape
from torchrs.core.estimator import Classifier, Plan, Prediction, favour_winners
from torchrs.core.folds import grouped_splits
from torchrs.core.progress import job, show_progress
from torchrs.ops import Kernel
from torchrs.ops.expansion import KernelExpansion, group_rows
from torchrs.ops.kernel_sum import COSTLY_CENTRES
from torchrs.svm import multiclass
from torchrs.svm.calibration import couple, fit_sigmoids, normalise
from torchrs.svm.dual import MAX_STEPS, precision, solve, warn_unconverged
from torchrs.svm.kernels import LINEAR, KernelTable, make_kernel, resolve_gamma
from torchrs.svm.multiclass import Machines, Training
from torchrs.svm.validation import out_of_fold_decisions
from torchrs.svm.vote import Vote

_CALIBRATION_FOLDS = 5


@dataclass
class _DeferredCalibration:
    """Calibration costs several fits, so it waits until probabilities are needed.

    Its result goes here, because predicting must not change an estimator's own attributes.
    """

    arrays: list[np.ndarray]  # the training features, labels and weights, until the sigmoids replace them
    sigmoids: np.ndarray | None = None


class SupportVectorClassifier(Classifier):
    """Training, calibration and prediction, for subclasses that settle C and gamma."""

    kernel: str
    degree: int
    coef0: float
    tol: float
    max_iter: int
    class_weight: Any
    multiclass: str
    decision_function_shape: str
    probability: bool

    # None before a fit, and once `sigmoids_` is set.
    _deferred: _DeferredCalibration | None = None

    def _start_fit(self, X: Any) -> Tensor:
        self._deferred = None
        return super()._start_fit(X)

    @property
    def _kernel(self) -> Kernel:
        return make_kernel(self.kernel, self.degree, self.coef0)

    @property
    def _max_steps(self) -> int:
        return MAX_STEPS if self.max_iter == -1 else int(self.max_iter)

    def _start_training(self, X: Any, y: Any, sample_weight: Any, fits: int = 1) -> Training:
        check_positive("tol", self.tol)
        check_number("max_iter", self.max_iter, -1, whole=True)
        check_choice("multiclass", self.multiclass, multiclass.SCHEMES)
        check_choice("decision_function_shape", self.decision_function_shape, ("ovr", "ovo"))
        features, labels = self._start_supervised_fit(X, y)
        weights = to_weights(sample_weight, features)
        self.class_weight_ = np.ones(len(self.classes_))
        if self.class_weight is not None:
            given = self.classes_[to_numpy(labels)]
            self.class_weight_ = compute_class_weight(self.class_weight, classes=self.classes_, y=given)
            weights = weights * to_weights(self.class_weight_[to_numpy(labels)], features, "class_weight")
        if labels.bincount(weights).count_nonzero() < 2:
            raise TorchrsError("Only one class has samples of positive weight; an SVM needs two.")
        return self._training(fits, features, labels, weights)

    def _training(self, fits: int, features: Tensor, labels: Tensor, weights: Tensor) -> Training:
        machines = Machines(labels, len(self.classes_), self.multiclass)
        kernel_values = fits * float(machines.sizes.square().sum())
        return Training(KernelTable(features, self._kernel, kernel_values), machines, weights)

    def _train(self, training: Training, C: float, gamma: float) -> None:
        samples, machines, weights = training
        self.C_ = float(C)
        self.gamma_ = 1.0 if self.kernel == "linear" else gamma
        coefficients = weights.new_zeros(self._coefficient_rows, len(weights))
        intercepts = weights.new_empty(len(machines))
        steps = torch.empty_like(machines.first)
        converged = torch.empty_like(steps, dtype=torch.bool)
        self.double_precision_ = False
        done = 0
        with job("Training", len(machines)) as report:
            for _, batch in machines.batches():
                problems = machines.problems(batch, weights * C, self.gamma_)
                solution = solve(samples, problems, self.tol, self._max_steps)
                beta = problems.sign * solution.alpha
                intercepts[batch] = samples.uncentred_bias(solution.bias, problems.members, beta, problems.gamma)
                steps[batch] = solution.steps
                converged[batch] = solution.converged
                # LIBSVM's layout: a sample has a row for each class but its own.
                row = machines.first[batch, None].expand_as(beta)
                if not machines.against_rest:
                    row = row.where(problems.sign < 0, machines.second[batch, None] - 1)
                cells = row * len(weights) + problems.members
                coefficients.view(-1).index_add_(0, cells.flatten(), beta.flatten())
                self.double_precision_ |= precision(samples, problems, self.tol) == torch.float64
                done += len(batch)
                report(done)
        warn_unconverged(converged)

        is_support = coefficients.any(0)
        support = machines.order[is_support[machines.order]]
        self.support_ = to_numpy(support)
        self.support_vectors_ = to_numpy(samples.data[support].double())
        self.n_support_ = to_numpy(machines.labels[support].bincount(minlength=machines.classes))
        self.dual_coef_ = self._orientation * to_numpy(coefficients[:, support])
        self.intercept_ = self._orientation * to_numpy(intercepts)
        self.n_iter_ = to_numpy(steps)
        self.converged_ = bool(converged.all())
        self.centre_ = to_numpy(samples.centre)

        copies = [to_numpy(tensor).copy() for tensor in (samples.data, machines.labels, weights)]
        self._deferred = _DeferredCalibration(copies)
        if self.probability:
            self._settle_sigmoids(weights.device)

    @property
    def _coefficient_rows(self) -> int:
        """How many machines each sample takes part in, which is the length of `dual_coef_`."""
        classes = len(self.classes_)
        return classes if multiclass.one_vs_rest(self.multiclass, classes) else classes - 1

    @property
    def _orientation(self) -> int:
        """With two classes scikit-learn's public signs favour the second; everywhere else they favour the first."""
        return -1 if len(self.classes_) == 2 else 1

    def _sigmoids(self, device: Device) -> np.ndarray:
        """(machines, 2) slopes and offsets. The first thread to ask fits them, on `device`, while the others wait."""
        deferred = self._deferred
        if deferred is None:
            return self.sigmoids_
        # Each process has its own lock, because a forked one may inherit a lock that nobody will release.
        with self._cache.setdefault(("calibration lock", os.getpid()), threading.Lock()):
            if deferred.sigmoids is None:
                features, labels, weights = (to_tensor(array, resolve_device(device)) for array in deferred.arrays)
                deferred.sigmoids = self._calibrate(self._training(_CALIBRATION_FOLDS, features, labels, weights))
                deferred.arrays = []
            return deferred.sigmoids

    def _calibrate(self, training: Training) -> np.ndarray:
        """Fit each machine's sigmoid to its cross-validated decision values."""
        samples, machines, weights = training
        fold = torch.full_like(machines.labels, -1)
        for number, (_, test) in enumerate(grouped_splits(to_numpy(machines.labels), None, _CALIBRATION_FOLDS)):
            fold[test] = number
        sigmoids = weights.new_empty(len(machines), 2)
        done = 0
        with job("Calibrating", len(machines)) as report:
            for _, batch in machines.batches():
                problems = machines.problems(batch, weights * self.C_, self.gamma_)
                decisions = out_of_fold_decisions(samples, problems, fold, self.tol, self._max_steps)
                relative_weights = problems.bounds / (self.C_ * weights.mean())
                sigmoids[batch] = fit_sigmoids(decisions, problems.sign, relative_weights)
                done += len(batch)
                report(done)
        return to_numpy(sigmoids)

    def _settle_sigmoids(self, device: Device) -> None:
        """Make the sigmoids part of the fitted state."""
        self.sigmoids_: np.ndarray = self._sigmoids(device)
        self._deferred = None

    def _complete(self) -> None:
        if self._deferred is not None:
            self._settle_sigmoids(self.device)

    def _by_machine(self, sums: Tensor) -> Tensor:
        """(machines, ...) from the sums over each class's support vectors, (classes, rows of dual_coef_, ...)."""
        if multiclass.one_vs_rest(self.multiclass, len(sums)):
            return sums.sum(0)
        return multiclass.by_pair(sums)

    def _expansion(self, device: torch.device) -> KernelExpansion:
        """The sums over each class's support vectors, with an output for each row of `dual_coef_`."""
        counts = to_tensor(self.n_support_, device).clamp(0, 2**31)
        check_shape("n_support_", counts, self.classes_.shape)
        check_shape("support_vectors_", self.support_vectors_, (int(counts.sum()), self.n_features_in_))
        check_shape("dual_coef_", self.dual_coef_, (self._coefficient_rows, len(self.support_vectors_)))
        rows, real = group_rows(counts)
        weights = to_tensor(self.dual_coef_, device)[:, rows] * real * self._orientation
        return KernelExpansion(
            to_tensor(self.support_vectors_, device),
            to_tensor(self.centre_, device),
            rows,
            weights.transpose(0, 1),
            kernel=self._kernel,
            gamma=self.gamma_,
            dtype=torch.float64 if self.double_precision_ else torch.float32,
        )

    @property
    def coef_(self) -> np.ndarray:
        """(machines, features) weights of a linear kernel."""
        if self.kernel != "linear":
            raise AttributeError("coef_ is only available with the linear kernel.")
        return self._hyperplanes()

    def _hyperplanes(self) -> np.ndarray:
        ends = np.cumsum(self.n_support_)[:-1]
        class_weights = np.split(self.dual_coef_, ends, 1)
        class_vectors = np.split(self.support_vectors_ - self.centre_, ends)
        sums = [self.gamma_ * weights @ vectors for weights, vectors in zip(class_weights, class_vectors, strict=True)]
        return self._by_machine(torch.from_numpy(np.stack(sums))).numpy()

    def _decisions(self, features: Tensor) -> Tensor:
        """(machines, samples), positive for each machine's first class."""
        device = features.device
        intercepts = self._intercepts(device)
        if self._kernel == LINEAR:
            weights = self._derived(
                ("hyperplanes", device), lambda: to_tensor(self._orientation * self._hyperplanes(), device)
            )
            return torch.addmm(intercepts, weights, features.double().T)
        return self._by_machine(self._shared_expansion(device)(features)).add_(intercepts)

    def _intercepts(self, device: torch.device) -> Tensor:
        return self._derived(
            ("intercepts", device), lambda: to_tensor(self._orientation * self.intercept_[:, None], device)
        )

    def _shared_expansion(self, device: torch.device) -> KernelExpansion:
        return self._derived(device, lambda: self._expansion(device))

    def _is_costly(self) -> bool:
        return self._kernel != LINEAR and len(self.support_) >= COSTLY_CENTRES

    def _row_bytes(self) -> int:
        return multiclass.duel_bytes(len(self.classes_))

    def _plan_winners(self, samples: int, device: torch.device) -> Plan:
        if self.kernel != "rbf" or multiclass.one_vs_rest(self.multiclass, len(self.classes_)):
            return super()._plan_winners(samples, device)
        return self._derived(("vote", self.multiclass, device), lambda: self._vote(device)).plan(samples)

    def _vote(self, device: torch.device) -> Vote:
        expansion = self._shared_expansion(device)
        counts = to_tensor(self.n_support_, device, torch.int64).clamp(min=0)
        return Vote(expansion, counts, self._intercepts(device), self.multiclass)

    def _classify(self, features: Tensor, probabilities: bool) -> Prediction:
        return self._from_decisions(self._decisions(features), probabilities)

    def _from_decisions(self, decisions: Tensor, probabilities: bool) -> Prediction:
        classes = len(self.classes_)
        winners = multiclass.winners(decisions, classes, self.multiclass)
        if not probabilities:
            return Prediction(winners)
        device = decisions.device
        sigmoids = self._derived(("sigmoids", device), lambda: to_tensor(self._sigmoids(device), device))
        slope, offset = sigmoids.T[..., None]
        binary = torch.addcmul(offset, slope, decisions).sigmoid_().float()
        shares = normalise(binary) if multiclass.one_vs_rest(self.multiclass, classes) else couple(binary, classes)
        return Prediction(winners, favour_winners(shares, winners))

    def decision_function(self, X: Any) -> Array:
        """Decision values, shaped as scikit-learn's: (samples,) for two classes, else a column a class or pair."""
        return like(self._map(X, lambda chunk: (self._shaped(self._decisions(chunk)),))[0], X)

    def _shaped(self, decisions: Tensor) -> Tensor:
        classes = len(self.classes_)
        if classes == 2:
            return -decisions[0]
        if self.multiclass == "ovr" or self.decision_function_shape == "ovo":
            return decisions.T
        votes = multiclass.votes(decisions, classes)
        strength = multiclass.tally(decisions, -decisions, classes)
        if self.multiclass == "dag":
            votes.scatter_(0, multiclass.winners(decisions, classes, "dag")[None], classes - 1)
        # As in scikit-learn, the strength stays within a third of a vote, so that it only breaks ties.
        return (votes + strength / (3 * (strength.abs() + 1))).T


class SVC(SupportVectorClassifier):
    """A C-support vector classifier that gives LIBSVM's results, with all class pairs solved as one batch.

    Parameters and fitted attributes are those of `sklearn.svm.SVC`, but for:

    Args:
        kernel: "rbf", "linear" or "poly".
        multiclass: "ovo" votes among all pairs, "dag" eliminates one class a pair, and "ovr" trains each class
            against the rest.
        probability: calibrate during `fit`. Otherwise that happens on the first `predict_proba` or on saving,
            and the estimator keeps its training samples until then.
        verbose: show progress bars.
        device: "auto", "cpu", "cuda" or "cuda:N".
    """

    def __init__(
        self,
        C: float = 1.0,
        gamma: float | str = "scale",
        kernel: str = "rbf",
        multiclass: str = "ovo",
        *,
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
        self.C = C
        self.gamma = gamma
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

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn from X (samples, features) and its classes y. A sample's weight multiplies its C."""
        check_positive("C", self.C)
        training = self._start_training(X, y, sample_weight)
        with show_progress(self.verbose):
            self._train(training, self.C, resolve_gamma(self.gamma, training.samples.data))
        return self
