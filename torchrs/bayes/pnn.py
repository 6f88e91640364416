"""The probabilistic neural network: a Parzen-window density for each class."""

import math

import numpy as np
import torch
from torch import Tensor

from torchrs.bayes.posterior import GenerativeClassifier, Priors
from torchrs.core.arrays import centred, find_centre, to_numpy, to_tensor
from torchrs.core.device import Device
from torchrs.core.errors import TorchrsError, check_number, check_positive, check_shape
from torchrs.core.folds import thin
from torchrs.core.limits import MAX_VALUE
from torchrs.core.memory import chunks, table_budget
from torchrs.ops import Kernel
from torchrs.ops.expansion import KernelExpansion, group_rows
from torchrs.ops.kernel_sum import COSTLY_CENTRES, kernel_sum
from torchrs.ops.pairwise import pairwise

# Widths to try, as fractions of the samples' root-mean-square distance from their mean.
_WIDTHS = 2 ** np.arange(-9, 0.1, 0.25)
# From 500 to 3,000 samples are left out in turn: as many as keep within this number of distances.
_FEWEST_LEFT_OUT = 500
_MOST_LEFT_OUT = 3000
_DISTANCES = 10**8
# The estimated relative error that expanded squares may add to a density.
_DENSITY_ERROR = 1e-4
# Float32 kernel values stop at 2 ** -100, which is beyond the precision of a density above this.
_LOG_FAINT = -75 * math.log(2)


def _class_means(counts: Tensor) -> tuple[Tensor, Tensor]:
    """The rows and weights of the kernel sums that average over each class, for samples sorted by class."""
    rows, real = group_rows(counts)
    weights = real / counts[:, None]
    return rows, weights[:, None]


class PNN(GenerativeClassifier):
    """p(x | class) is the mean of exp(-|x - z|^2 / (2 sigma^2)) over the class's training samples z.

    Args:
        sigma: the width of the windows, or "auto" for the one with the best leave-one-out Brier score.
        priors: None for the training frequencies, "uniform", numbers in class order, or a dict by class.
        device: "auto", "cpu", "cuda" or "cuda:N".

    Attributes:
        sigma_: the width in use.
        sigmas_, loo_scores_: with "auto", the widths tried and their Brier scores, where lower is better.
    """

    def __init__(self, sigma: float | str = "auto", *, priors: Priors = None, device: Device = "auto") -> None:
        self.sigma = sigma
        self.priors = priors
        self.device = device

    def _fit(self, features: Tensor, labels: Tensor) -> None:
        check_positive("sigma", self.sigma, ("auto",))
        labels, order = labels.sort(stable=True)
        self.samples_ = to_numpy(features[order])
        self.class_counts_ = to_numpy(labels.bincount())
        self.centre_ = to_numpy(find_centre(features))
        if self.sigma == "auto":
            self.sigma_ = self._choose_width(labels)
        else:
            check_number("sigma", self.sigma, 1 / MAX_VALUE, MAX_VALUE)
            self.sigma_ = float(self.sigma)

    def _table(self, device: torch.device, dtype: torch.dtype) -> Tensor:
        """The centred training samples, class after class."""
        return centred(to_tensor(self.samples_, device), self.centre_, dtype)

    def _choose_width(self, labels: Tensor) -> float:
        table = self._table(labels.device, torch.float32)
        spread = float(table.double().square().sum(1).mean().sqrt()) or 1.0
        self.sigmas_ = (spread * _WIDTHS).clip(1 / MAX_VALUE, MAX_VALUE)
        self.loo_scores_ = to_numpy(self._brier_scores(table, labels))
        # Separable classes tie over all the narrow widths, and the widest of those is the safest.
        best = self.sigmas_[self.loo_scores_ <= self.loo_scores_.min() + 1e-6]
        return float(best.max())

    def _brier_scores(self, table: Tensor, labels: Tensor) -> Tensor:
        """Score each of `sigmas_` on the same distances, leaving each of some samples out of its own class."""
        device = labels.device
        left_out = int(np.clip(_DISTANCES // len(table), _FEWEST_LEFT_OUT, _MOST_LEFT_OUT))
        rows = to_tensor(thin(to_numpy(labels), left_out), device)
        centres, weights = _class_means(labels.bincount())
        counts = labels.bincount().double()
        priors = self._log_priors(device).exp()
        # Each class weighs as much as its prior. A lone sample, once left out, says nothing of the width.
        class_importance = priors.where(counts > 1, 0) / labels[rows].bincount()
        importance = class_importance[labels]
        scores = priors.new_zeros(len(self.sigmas_))
        for chunk in chunks(len(rows), 4 * len(table) + 48 * len(counts), device, table_budget(device) // 2):
            some = rows[chunk]
            queries = table[some]
            distances = pairwise(table, queries)
            distances[some, torch.arange(len(some), device=device)] = math.inf
            # Measured from each sample's nearest neighbour, the sums cannot all underflow.
            distances -= distances.amin(0)
            truth = (torch.arange(len(counts), device=device)[:, None] == labels[some]).double()
            # The mean of a sample's own class is over one sample fewer.
            factors = (priors * counts)[:, None] / (counts[:, None] - truth).clamp(min=1)
            for position, sigma in enumerate(self.sigmas_):
                gamma = torch.full_like(priors, 0.5 / sigma**2)
                sums = kernel_sum(queries, distances, centres, weights, gamma, Kernel(precomputed=True))
                joint = factors * sums[:, 0]
                errors = joint / joint.sum(0).clamp(min=1e-300) - truth
                scores[position] += errors.square().sum(0) @ importance[some]
        return scores

    def _expansion(self, device: torch.device) -> KernelExpansion:
        """The density of each class, without its constant factor."""
        check_shape("class_counts_", self.class_counts_, self.classes_.shape)
        check_shape("samples_", self.samples_, (self.class_counts_.sum(), self.n_features_in_))
        check_shape("centre_", self.centre_, (self.n_features_in_,))
        if self.class_counts_.min() < 1:
            raise TorchrsError("The model is damaged: a class has no samples.")
        rows, weights = _class_means(to_tensor(self.class_counts_, device))
        return KernelExpansion(
            to_tensor(self.samples_, device),
            self.centre_,
            rows,
            weights,
            kernel=Kernel(),
            gamma=0.5 / self.sigma_**2,
            dtype=torch.float32,
            max_error=_DENSITY_ERROR,
        )

    def _is_costly(self) -> bool:
        return len(self.samples_) >= COSTLY_CENTRES

    def _log_likelihoods(self, features: Tensor) -> Tensor:
        device = features.device
        densities = self._derived(device, lambda: self._expansion(device))
        logs = densities(features)[:, 0].float().log_()
        log_priors = self._log_priors(device).to(logs.dtype)
        highest = (logs + log_priors[:, None]).amax(0)
        faint = (highest < _LOG_FAINT).nonzero()[:, 0]
        logs = logs.T.contiguous()
        for chunk in chunks(len(faint), 24 * len(self.samples_), device):
            logs[faint[chunk]] = self._far_log_likelihoods(features[faint[chunk]])
        return logs

    def _far_log_likelihoods(self, features: Tensor) -> Tensor:
        """The same in float64 logs, for samples far from all windows. |x|^2 would swamp the rest, and is left out."""
        device = features.device
        table = self._derived((device, "far"), lambda: self._table(device, torch.float64))
        exponents = pairwise(table, centred(features, self.centre_, torch.float64), radial=False)
        exponents.sub_(table.square().sum(1, keepdim=True) / 2).div_(self.sigma_**2)
        parts = exponents.split(self.class_counts_.tolist())
        logs = torch.stack([part.logsumexp(0) - math.log(len(part)) for part in parts], 1)
        logs.masked_fill_(self._log_priors(device).isneginf(), -math.inf)
        return (logs - logs.amax(1, keepdim=True)).float()
