"""Kernel regressions on the classes. They need no search for their parameters, which suits a default."""

import math
from contextlib import nullcontext
from typing import ClassVar

import numpy as np
import torch
from scipy.linalg import solve_triangular
from scipy.linalg.lapack import dpstrf
from scipy.optimize import minimize
from torch import Tensor

from torchrs.core.arrays import to_numpy, to_tensor
from torchrs.core.device import Device
from torchrs.core.errors import check_number, check_positive, check_shape
from torchrs.core.estimator import LEAD, Classifier, Prediction, favour_winners
from torchrs.core.folds import thin
from torchrs.core.threads import one_thread
from torchrs.ops import LAPLACIAN, Kernel
from torchrs.ops.expansion import KernelExpansion
from torchrs.ops.pairwise import pairwise
from torchrs.ops.projection import projection
from torchrs.ops.softmax import softmax

# Scores are in nats, so an error of this size is of no consequence.
_SCORE_ERROR = 0.5
# This share of the mean variance is added in every direction before whitening.
_SHRINKAGE = 0.1
_MOST_DIRECTIONS = 48
# With many classes each gets this many centres, as long as that makes no more than so many in all.
_CLASS_CENTRES = 12
_MOST_CLASS_CENTRES = 768
# Up to so many products in a step of the fit, threads would mostly wait for each other.
_SMALL_FIT = 200_000_000
# The limits of L-BFGS, which stops once a step lowers the loss by less than this share.
_ITERATIONS = 60
_LEAST_PROGRESS = 5e-5
_REMEMBERED_STEPS = 4
# The sum over the classes of p (1 - p), for a usual sample near the optimum.
_USUAL_CURVATURE = 1 / 16
# From this ridge on, float32 factors the kernel matrix about as accurately as it holds its entries.
_SAFE_RIDGE = 0.01
# The samples are thinned where their kernel matrix with the centres would have more entries, but so many stay a centre.
_MOST_ENTRIES = 12_000_000
_LEAST_SAMPLES_A_CENTRE = 8
# It is added to the centres' kernel matrix, which is singular where they repeat.
_JITTER = 1e-4
# Centres are dropped after the fit, as long as no score anywhere changes by more than so many nats.
PRUNING_ERROR = 0.1
# It keeps the weights of the remaining centres small, and with them their rounding errors.
_PRUNING_RIDGE = 1e-6


class KernelRegression(Classifier):
    """The softmax of sum over c of weights_[class, c] K(x, centres_[c]) + offsets_[class]."""

    KERNEL: ClassVar[Kernel]
    centres_: np.ndarray  # (centres, features)
    weights_: np.ndarray  # (classes, centres)
    offsets_: np.ndarray  # (classes,)
    gamma_: float

    def _expansion(self, device: torch.device) -> KernelExpansion:
        check_shape("weights_", self.weights_, (len(self.classes_), len(self.centres_)))
        centres = to_tensor(self.centres_, device)
        rows = torch.arange(len(centres), device=device)[None]
        weights = to_tensor(self.weights_, device)[None]
        return KernelExpansion(
            centres, centres.mean(0), rows, weights, kernel=self.KERNEL, gamma=self.gamma_, dtype=torch.float32,
            max_error=_SCORE_ERROR,
        )  # fmt: skip

    def scores(self, features: Tensor) -> Tensor:
        """(samples, classes) float32 in nats and without the offsets, on the device of (samples, features)."""
        expansion = self._derived(features.device, lambda: self._expansion(features.device))
        return expansion(features)[0].T.float()

    def _classify(self, features: Tensor, probabilities: bool) -> Prediction:
        offsets = to_tensor(self.offsets_, features.device)
        check_shape("offsets_", offsets, self.classes_.shape)
        winners, shares, doubtful = softmax(self.scores(features), offsets, LEAD if probabilities else None)
        return Prediction(winners, None if shares is None else favour_winners(shares, winners, doubtful))


class KernelRidge(KernelRegression):
    """Least squares on the classes' indicators, with a Laplacian kernel.

    It has no intercept, so far from all training samples it favours no class. Its time grows with the cube of the
    samples, and suits a few thousand.

    Args:
        gamma: the kernel is exp(-gamma d / s), where d is the distance and s^2 the sum of the features' variances.
        ridge: what is added to the diagonal of the kernel matrix.
        sharpness: the score, in nats, of a class whose fitted indicator is 1.
    """

    KERNEL = LAPLACIAN

    def __init__(
        self, gamma: float = 0.7, ridge: float = 0.02, sharpness: float = 8.0, *, device: Device = "auto"
    ) -> None:
        self.gamma = gamma
        self.ridge = ridge
        self.sharpness = sharpness
        self.device = device

    def _fit(self, features: Tensor, labels: Tensor) -> None:
        for name in ("gamma", "ridge", "sharpness"):
            check_positive(name, getattr(self, name))
        classes = len(self.classes_)
        centres = features.float()
        self.gamma_ = self.gamma / math.sqrt(_total_variance(centres))
        dtype = torch.float32 if self.ridge >= _SAFE_RIDGE else torch.float64
        gram = pairwise(centres, centres).sqrt_().mul_(-self.gamma_).exp_().to(dtype)
        gram.diagonal().add_(self.ridge)
        targets = torch.nn.functional.one_hot(labels, classes).to(dtype) - 1 / classes
        # The matrix is symmetric, and its transpose has the layout in which it is factored and used without a copy.
        factor = torch.linalg.cholesky(gram.T, out=gram.T)
        halfway = torch.linalg.solve_triangular(factor, targets, upper=False)
        weights = torch.linalg.solve_triangular(factor.T, halfway, upper=True)
        self.centres_ = to_numpy(centres).copy()
        self.weights_ = to_numpy(self.sharpness * weights.T.float().contiguous())
        self.offsets_ = np.zeros(classes, np.float32)


class KernelLogistic(KernelRegression):
    """Multinomial logistic regression with a Gaussian kernel, on a few hundred of the samples as centres (Nystrom).

    Distances are measured after whitening by the covariance within the classes, so that a faint direction that
    separates them counts for more than a strong one that does not. Very many samples are thinned, to about 47,000 at
    256 centres and to fewer at more. The fit then keeps only as many centres as hold every score within 0.1 nats.

    Args:
        gamma: the kernel is exp(-gamma d^2 / s^2), where s^2 is the sum of the whitened features' variances.
        ridge: the weight of half the squared norm of the scores, against the samples' summed log loss.
        n_centres: about how many centres to use. With many classes there are more.
    """

    KERNEL = Kernel()

    def __init__(
        self, gamma: float = 1.0, ridge: float = 0.1, n_centres: int = 256, *, device: Device = "auto"
    ) -> None:
        self.gamma = gamma
        self.ridge = ridge
        self.n_centres = n_centres
        self.device = device

    def _fit(self, features: Tensor, labels: Tensor) -> None:
        check_positive("gamma", self.gamma)
        check_positive("ridge", self.ridge)
        check_number("n_centres", self.n_centres, 2, 8192, whole=True)
        is_small = len(features) * self.n_centres * len(self.classes_) <= _SMALL_FIT
        with one_thread() if is_small else nullcontext():
            self._solve(features, labels)

    def _solve(self, features: Tensor, labels: Tensor) -> None:
        classes = len(self.classes_)
        self.whitening_ = to_numpy(_whitening(features.double(), labels, classes))
        whitened = self._whitened(features)
        self.gamma_ = self.gamma / _total_variance(whitened)
        centres = whitened[_spread_over_classes(to_numpy(labels), self.n_centres)]
        rows = thin(to_numpy(labels), max(_MOST_ENTRIES // len(centres), _LEAST_SAMPLES_A_CENTRE * len(centres)))

        # In this basis the norm of the scores is that of their coefficients.
        gram = pairwise(centres.double(), centres.double()).mul_(-self.gamma_).exp_()
        basis = _inverse_root(gram + _JITTER * torch.eye(len(gram), device=gram.device))
        design = pairwise(whitened[rows], centres).mul_(-self.gamma_).exp_() @ basis
        coefficients, offsets = _logistic_regression(design, labels[rows], classes, self.ridge)
        kept, self.weights_ = _pruned(to_numpy(gram), to_numpy((basis @ coefficients).T))
        self.centres_ = to_numpy(centres)[kept]
        self.offsets_ = to_numpy(offsets)

    def _whitened(self, features: Tensor) -> Tensor:
        whitening = to_tensor(self.whitening_, features.device, features.dtype)
        check_shape("whitening_", whitening, (features.shape[1], whitening.shape[1]))
        no_centre = whitening.new_zeros(whitening.shape[0])
        no_offsets = whitening.new_zeros(whitening.shape[1])
        return projection(features, no_centre, whitening, no_offsets).float()

    def scores(self, features: Tensor) -> Tensor:
        check_shape("centres_", self.centres_, (len(self.centres_), self.whitening_.shape[1]))
        return super().scores(self._whitened(features))


def _total_variance(samples: Tensor) -> float:
    return float(samples.var(0, correction=0).sum()) or 1.0


def _inverse_root(matrix: Tensor) -> Tensor:
    """A float32 B for which B' matrix B is the identity."""
    identity = torch.eye(len(matrix), dtype=matrix.dtype, device=matrix.device)
    return torch.linalg.solve_triangular(torch.linalg.cholesky(matrix).T, identity, upper=True).float()


def _whitening(features: Tensor, labels: Tensor, classes: int) -> Tensor:
    """(features, directions) that even out the spread within the classes, those of the most variance first."""
    members = torch.nn.functional.one_hot(labels, classes).double()
    means = members.T @ features / members.sum(0)[:, None]
    residuals = features - means[labels]
    variances, axes = torch.linalg.eigh(residuals.T @ residuals / len(features))
    # Classes of a single spectrum have no spread of their own.
    floor = _SHRINKAGE * variances.mean() + 1e-6 * _total_variance(features)
    whitening = axes / (variances.clamp(min=0) + floor).sqrt()
    whitened = (features - features.mean(0)) @ whitening
    _, directions = torch.linalg.eigh(whitened.T @ whitened)
    return whitening @ directions.flip(1)[:, :_MOST_DIRECTIONS]


def _spread_over_classes(labels: np.ndarray, count: int) -> np.ndarray:
    """About `count` rows, as many of each class as it can give."""
    classes = np.unique(labels)
    each = max(count // len(classes), min(_CLASS_CENTRES, _MOST_CLASS_CENTRES // len(classes)), 2)
    members = [np.flatnonzero(labels == label) for label in classes]
    return np.concatenate([rows[thin(labels[rows], each)] for rows in members])


def _pruned(gram: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The centres to keep and their float32 weights, from the kernel matrix and the (classes, centres) weights of all.

    A score is <w, phi(x)> with |phi(x)| = 1, so projecting w on the span of some centres changes it by no more than
    the length of what is left out. A pivoted Cholesky factor gives that length for each number of centres.
    """
    factor, pivots, _, _ = dpstrf(gram + _PRUNING_RIDGE * np.eye(len(gram)), lower=True)
    factor = np.tril(factor)
    # LAPACK counts from 1.
    order = pivots - 1
    coordinates = weights[:, order] @ factor
    left_out = np.square(coordinates[:, ::-1]).cumsum(1).max(0)
    count = max(np.count_nonzero(left_out > PRUNING_ERROR**2), 1)
    kept_weights = solve_triangular(factor[:count, :count].T, coordinates[:, :count].T).T
    return order[:count], kept_weights.astype(np.float32, order="C")


def _logistic_regression(design: Tensor, labels: Tensor, classes: int, ridge: float) -> tuple[Tensor, Tensor]:
    """The (columns, classes) coefficients and (classes,) offsets of the least penalised log loss."""
    with_ones = torch.cat([design, torch.ones_like(design[:, :1])], 1)
    targets = torch.nn.functional.one_hot(labels, classes).T.float()
    penalties = torch.full_like(with_ones[0], ridge)
    penalties[-1] = 1e-3 * ridge
    # L-BFGS works in the basis in which a guess at the Hessian is the identity, and so needs few steps.
    hessian = with_ones.double().T @ with_ones.double() * (_USUAL_CURVATURE / classes) + torch.diag(penalties)
    basis = _inverse_root(hessian)
    columns = (with_ones @ basis).T.contiguous()
    penalty = basis.T * penalties @ basis

    def unpacked(flat: np.ndarray) -> Tensor:
        return to_tensor(flat, design.device, torch.float32).view(classes, -1)

    def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        position = unpacked(flat)
        log_shares = (position @ columns).log_softmax(0)
        pull = position @ penalty
        # The floor keeps subnormal numbers, which are slow, out of the product.
        errors = log_shares.clamp(min=-30).exp_().sub_(targets)
        gradient = torch.addmm(pull, errors, columns.T)
        value = (position * pull).sum() / 2 - (log_shares * targets).sum()
        return float(value), to_numpy(gradient.double()).ravel()

    # PyTorch's own optimisers would first import its compiler, which takes longer than the whole fit.
    options = {"maxiter": _ITERATIONS, "ftol": _LEAST_PROGRESS, "maxcor": _REMEMBERED_STEPS}
    best = minimize(loss, np.zeros(classes * len(basis)), jac=True, method="L-BFGS-B", options=options).x
    coefficients = basis @ unpacked(best).T
    return coefficients[:-1], coefficients[-1].clone()
