"""Fuzzy c-means clustering."""

import math
import warnings
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from sklearn.base import ClusterMixin
from sklearn.cluster import kmeans_plusplus
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from torch import Tensor

from torchrs.core.arrays import (
    Array,
    centred,
    find_centre,
    like,
    to_features,
    to_numpy,
    to_tensor,
)
from torchrs.core.device import Device, check_interval
from torchrs.core.errors import TorchrsError, check_choice, check_number, check_positive, check_shape
from torchrs.core.estimator import Labeller, Prediction, Tags, favour_winners
from torchrs.core.limits import MAX_CLASSES
from torchrs.core.memory import chunks
from torchrs.ops.c_means import c_means_sums, memberships
from torchrs.ops.pairwise import pairwise
from torchrs.ops.softmax import first_highest

# What m="auto" tries in turn. In many dimensions, the usual 2 draws all the centres to the mean.
_FUZZIFIERS = (2.0, 1.5, 1.25, 1.1, 1.05)
# Two centres have collapsed when they are nearer than this share of the smaller cluster's radius.
_COLLAPSED = 0.1
_START_SAMPLES = 10_000
# n_clusters="auto" compares its counts on so many samples, with runs that end at this `tol`.
_SEARCH_SAMPLES = 4000
_SEARCH_TOL = 1e-3


class Partition(NamedTuple):
    """Where one run of c-means stopped."""

    centres: Tensor  # (clusters, features) float64
    cost: float  # the sum of u^m d^2 at its last step
    steps: int
    converged: bool
    collapsed: bool  # whether any two centres have all but merged


# With few samples the time goes into the calls themselves, and this mode makes them cheaper.
@torch.inference_mode()
def c_means(samples: Tensor, starts: Tensor, m: float, max_iter: int, least_move: float) -> list[Partition]:
    """Alternate memberships and means on centred float32 samples, from each of (runs, clusters, features) starts.

    The runs take their steps together. One in which no centre moves by `least_move` keeps its sums from then on.
    """
    runs, clusters, features = starts.shape
    centres = starts.double()
    sums = centres.new_empty(runs, clusters, features + 2)
    weighted, masses, costs = sums.split([features, 1, 1], 2)
    going = sums.new_ones(runs, dtype=torch.bool)
    steps = sums.new_zeros(runs, dtype=torch.int64)
    interval = check_interval(samples.device)
    for step in range(1, max_iter + 1):
        c_means_sums(samples, centres, m, going, sums)
        steps += going
        moved = weighted / masses
        going = torch.linalg.vector_norm(moved - centres, dim=2).amax(1) >= least_move
        centres = moved
        if step % interval == 0 and not going.any():
            break
    squared_radii = costs / masses
    smaller = squared_radii.minimum(squared_radii.mT)
    apart = torch.cdist(centres, centres, compute_mode="donot_use_mm_for_euclid_dist")
    collapsed = (apart.square() <= _COLLAPSED**2 * smaller).triu(1).any((1, 2))
    results = (part.tolist() for part in (costs.sum((1, 2)), steps, ~going, collapsed))
    return [Partition(*run) for run in zip(centres, *results, strict=True)]


def wb_index(samples: Tensor, centres: Tensor) -> float:
    """Clusters times the sum of squares within them, over that between them. Lower is better.

    Each sample counts for its nearest centre alone, so that runs with different fuzzifiers can be compared.
    With one or two features the count is squared, because there even cutting up a single Gaussian can lower the sum
    within as fast as the count grows.
    """
    total = float(samples.double().var(0, correction=0).sum())
    within = float(pairwise(centres.float(), samples).amin(0).double().mean())
    # Without a floor, rounding would choose among the counts that fit the samples exactly.
    within = max(within, 1e-9 * total)
    penalty = len(centres) ** (2 if samples.shape[1] <= 2 else 1)
    return penalty * within / (total - within) if within < total else math.inf


class FuzzyCMeans(ClusterMixin, Labeller):
    """Minimise the sum of u^m |x - centre|^2 over centres and memberships u, which sum to 1 for each sample.

    Args:
        n_clusters: from 1 to 512; or "auto" for the count with the least `wb_index`, or for as many as `init` has.
        max_clusters: "auto" tries every count from 2 to this, but to no more than the root of the number of samples.
        m: the fuzzifier, from 1.01 to 10; or "auto" for 2, lowered as far as needed to keep the centres apart.
        init: "k-means++", or the (clusters, features) centres to start from.
        n_init: how many k-means++ starts run on up to 10,000 samples. The best goes on with all of them.
        max_iter: the most steps of a run.
        tol: a run ends when no centre moves by this share of the samples' root-mean-square distance from their
            mean. With 0 it takes exactly `max_iter` steps.
        random_state: seeds the starts.
        device: "auto", "cpu", "cuda" or "cuda:N".

    Attributes:
        cluster_centers_: (clusters, features); from k-means++ starts, in order of rising sum.
        m_: the fuzzifier in use.
        validity_: the index of each count that "auto" tried, by count.
        labels_, objective_, n_iter_: the training samples' clusters, the sum at the last step, and the steps.
    """

    TAGS = Tags(fuzzy=True)

    def __init__(
        self,
        n_clusters: int | str = 8,
        *,
        max_clusters: int = 16,
        m: float | str = "auto",
        init: str | Array = "k-means++",
        n_init: int = 4,
        max_iter: int = 1000,
        tol: float = 1e-4,
        random_state: Any = None,
        device: Device = "auto",
    ) -> None:
        self.n_clusters = n_clusters
        self.max_clusters = max_clusters
        self.m = m
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.device = device

    def fit(self, X: Any, y: Any = None) -> Self:
        """Cluster X (samples, features). y is ignored."""
        features = self._start_fit(X)
        self._check_parameters(len(features))
        centre = find_centre(features)
        samples = centred(features, centre, torch.float32)
        # In units of their spread, the samples' sums neither overflow nor underflow.
        spread = float(samples.var(0, correction=0).double().sum().sqrt()) or 1.0
        samples /= spread

        random = check_random_state(self.random_state)
        few = samples
        if len(samples) > _START_SAMPLES:
            few = samples[to_tensor(random.randint(len(samples), size=_START_SAMPLES), samples.device)]
        self.validity_: dict[int, float] = {}
        if not isinstance(self.init, str):
            starts = centred(self._given_start(features), centre, torch.float64)[None] / spread
            few = samples
        elif self.n_clusters == "auto":
            starts = self._choose_centres(few, random)[None]
        else:
            starts = self._random_starts(few, int(self.n_clusters), random)
        best, self.m_ = self._best_run(few, starts, self.tol)
        if few is not samples:
            (best,) = c_means(samples, best.centres[None], self.m_, self.max_iter, self.tol)
        self._warn(best)

        centres = best.centres
        if isinstance(self.init, str):
            centres = centres[centres.sum(1).argsort()]
        self.cluster_centers_ = to_numpy(centres * spread + centre)
        self.objective_ = best.cost * spread**2
        self.n_iter_ = best.steps
        parts = chunks(len(features), 8 * features.shape[1] + self._row_bytes(), features.device)
        self.labels_ = to_numpy(torch.cat([self._classify(features[part], False).winners for part in parts]))
        return self

    def _check_parameters(self, samples: int) -> None:
        check_positive("n_clusters", self.n_clusters, ("auto",))
        if self.n_clusters != "auto":
            check_number("n_clusters", self.n_clusters, 1, MAX_CLASSES, whole=True)
        check_number("max_clusters", self.max_clusters, 2, MAX_CLASSES, whole=True)
        check_positive("m", self.m, ("auto",))
        if self.m != "auto":
            check_number("m", self.m, 1.01, 10)
        if isinstance(self.init, str):
            check_choice("init", self.init, ("k-means++",))
        check_number("n_init", self.n_init, 1, whole=True)
        check_number("max_iter", self.max_iter, 1, whole=True)
        check_number("tol", self.tol, 0)
        if self.n_clusters != "auto" and samples < int(self.n_clusters):
            raise TorchrsError(f"n_samples={samples} is below n_clusters={self.n_clusters}. Ask for fewer clusters.")

    def _choose_centres(self, samples: Tensor, random: np.random.RandomState) -> Tensor:
        """The centres of the count with the least index. Samples that no count keeps apart are one cluster."""
        samples = samples[to_tensor(random.permutation(len(samples))[:_SEARCH_SAMPLES], samples.device)]
        # As the clusters approach the samples in number, the index falls to 0 on any data.
        most = min(self.max_clusters, math.isqrt(len(samples)))
        best = samples.mean(0, keepdim=True)
        least = math.inf
        for count in range(2, most + 1):
            run, _ = self._best_run(samples, self._random_starts(samples, count, random), _SEARCH_TOL)
            index = math.inf if run.collapsed else wb_index(samples, run.centres)
            self.validity_[count] = index
            if index < least:
                best, least = run.centres, index
        return best

    def _best_run(self, samples: Tensor, starts: Tensor, tol: float) -> tuple[Partition, float]:
        """The run of least cost and its fuzzifier, which is the first to keep the centres apart."""
        fuzzifiers = _FUZZIFIERS if self.m == "auto" else (float(self.m),)
        for m in fuzzifiers:
            runs = c_means(samples, starts, m, self.max_iter, tol)
            best = min(runs, key=lambda run: (run.collapsed, run.cost))
            if not best.collapsed:
                break
        return best, m

    def _random_starts(self, samples: Tensor, count: int, random: np.random.RandomState) -> Tensor:
        on_host = to_numpy(samples)
        starts = [kmeans_plusplus(on_host, count, random_state=random)[0] for _ in range(self.n_init)]
        return to_tensor(np.stack(starts), samples.device)

    def _count(self, centres: Array) -> int:
        """How many centres there should be."""
        return len(centres) if self.n_clusters == "auto" else int(self.n_clusters)

    def _given_start(self, features: Tensor) -> Tensor:
        start = to_features(self.init, features.device)
        shape = (self._count(start), features.shape[1])
        if start.shape != shape:
            raise TorchrsError(f"init has shape {tuple(start.shape)}, but (n_clusters, features) is {shape}.")
        return start

    def _warn(self, result: Partition) -> None:
        if result.collapsed:
            message = "Some fuzzy c-means centres collapsed onto each other. Lower m, or ask for fewer clusters."
        elif self.tol and not result.converged:
            message = f"Fuzzy c-means did not converge in {self.max_iter:,} steps. Raise max_iter or tol."
        else:
            return
        warnings.warn(message, ConvergenceWarning, stacklevel=3)

    def _row_bytes(self) -> int:
        return 64 + 32 * len(self.cluster_centers_)

    def _centres(self, device: torch.device) -> tuple[Tensor, Tensor]:
        """An origin among the centres, and the float32 centres less that."""
        shape = (self._count(self.cluster_centers_), self.n_features_in_)
        check_shape("cluster_centers_", self.cluster_centers_, shape)
        centres = to_tensor(self.cluster_centers_, device)
        origin = find_centre(centres)
        return origin, centred(centres, origin, torch.float32)

    def _classify(self, features: Tensor, probabilities: bool) -> Prediction:
        origin, centres = self._derived(features.device, lambda: self._centres(features.device))
        distances = pairwise(centres, centred(features, origin, torch.float32))
        winners = first_highest(-distances)
        if not probabilities:
            return Prediction(winners)
        return Prediction(winners, favour_winners(memberships(distances, self.m_).T, winners))

    def fit_predict(self, X: Any, y: Any = None) -> Array:
        """Cluster X, and give the cluster of each sample."""
        return like(self.fit(X).labels_, X)
