"""Expectation-maximisation for a batch of mixtures, each on its own span of the samples."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchrs.bayes.gaussians import CentredSamples, Mixtures, diagonals, factorise, per_component, try_factorise
from torchrs.core.arrays import sorted_rows
from torchrs.core.device import check_interval
from torchrs.core.errors import check_choice
from torchrs.core.progress import job
from torchrs.ops.gaussian import Gaussians, Moments, longest_span, moments

# The mass of an emptied component, as in scikit-learn.
_NO_MASS = 10 * torch.finfo(torch.float64).eps


class CovarianceModel(NamedTuple):
    """How the M-step turns a component's sample covariance S into its covariance.

    S moves by strength / (strength + the component's mass) towards the mixture's row of `targets`, or else the
    mean of its components' S. Then it moves by the mixture's share towards `pooled`, and `floor` is added.
    A tensor has a row for each mixture, or one row that they all share.
    """

    full: bool = True
    spherical: bool = False
    tied: bool = False
    strength: Tensor | float = 0.0  # (batch,) only with `targets`
    targets: Tensor | None = None  # (batch, features, features), or (batch, features) if not full
    shares: Tensor | None = None  # (batch,)
    pooled: Tensor | None = None  # shaped as `targets`
    floor: Tensor | float = 0.0  # (batch, features)

    def select(self, members: Tensor) -> "CovarianceModel":
        """The model of some of the mixtures."""
        return CovarianceModel(*(_rows(field, members) for field in self))

    def spread_parameters(self, features: int) -> int:
        """How many free numbers a covariance has."""
        if self.spherical:
            return 1
        return features * (features + 1) // 2 if self.full else features


def _rows(field: Any, members: Tensor) -> Any:
    """A field of a `CovarianceModel` for some of its mixtures."""
    return field.index_select(0, members) if isinstance(field, Tensor) and len(field) > 1 else field


_COVARIANCE_TYPES = {
    "full": CovarianceModel(),
    "tied": CovarianceModel(tied=True),
    "diag": CovarianceModel(full=False),
    "spherical": CovarianceModel(full=False, spherical=True),
}


def covariance_model(covariance_type: str) -> CovarianceModel:
    """The model for a `covariance_type` parameter."""
    check_choice("covariance_type", covariance_type, _COVARIANCE_TYPES)
    return _COVARIANCE_TYPES[covariance_type]


def rounding_variance(features: Tensor) -> Tensor:
    """(features,) step^2 / 12, where step is the least gap between values.

    A component narrower than that fits the sensor's whole numbers rather than the ground.
    """
    some = features[:: math.ceil(len(features) / 2048)]
    gaps = sorted_rows(some.T).double().diff().T
    # A single sample has no gaps, and this row gives it a minimum.
    no_gap = gaps.new_full((1, gaps.shape[1]), math.inf)
    steps = torch.cat([gaps.where(gaps > 0, math.inf), no_gap]).amin(0)
    # A feature with only a few values is a code or a mask rather than a rounded measurement.
    return steps.where((gaps > 0).sum(0) >= 4, 0).square() / 12


class Fit(NamedTuple):
    """The end of EM."""

    mixtures: Mixtures
    likelihoods: Tensor  # (batch,) mean log density at the last E-step
    iterations: Tensor  # (batch,)
    converged: Tensor  # (batch,)

    def select(self, members: Tensor) -> "Fit":
        """Some of the mixtures, by position."""
        return Fit(self.mixtures.select(members), *(part[members] for part in self[1:]))

    def update(self, members: Tensor, fit: "Fit") -> None:
        """Take back the mixtures that `select` gave."""
        self.mixtures.update(members, fit.mixtures)
        for whole, part in zip(self[1:], fit[1:], strict=True):
            whole[members] = part

    def where(self, mask: Tensor, other: "Fit") -> "Fit":
        """This fit where a (batch,) mask is set, and elsewhere the other."""
        parts = (own.where(mask, theirs) for own, theirs in zip(self[1:], other[1:], strict=True))
        return Fit(self.mixtures.where(mask, other.mixtures), *parts)


class Statistics(NamedTuple):
    """What an E-step hands to the M-step."""

    sums: Moments
    origins: Tensor  # (components, features) the points that the sums are taken about

    def masses_and_shifts(self) -> tuple[Tensor, Tensor]:
        """Each component's mass, which is never 0, and its mean less its origin."""
        masses = self.sums.masses + _NO_MASS
        return masses, self.sums.shifts / masses[:, None]

    def of_features(self, features: Tensor) -> "Statistics":
        """The full sums of only some features."""
        _, _, shifts, squares = self.sums
        sums = self.sums._replace(shifts=shifts[:, features], squares=squares[:, features[:, None], features])
        return Statistics(sums, self.origins[:, features])

    def select(self, components: Tensor | slice) -> "Statistics":
        """What the M-step needs of some components. The likelihoods stay those of the whole batch."""
        likelihoods, masses, shifts, squares = self.sums
        sums = Moments(likelihoods, masses[components], shifts[components], squares[components])
        return Statistics(sums, self.origins[components])


def expect(
    table: Tensor,
    spans: Tensor,
    gaussians: Gaussians,
    full: bool,
    weights: Tensor | None = None,
    longest: int | None = None,
) -> Statistics:
    """The E-step. It takes the arguments of `moments`."""
    gaussians = gaussians.to(table.dtype)
    return Statistics(moments(table, spans, gaussians, full, weights, longest), gaussians.means.double())


def maximise(sizes: Tensor, statistics: Statistics, model: CovarianceModel) -> Mixtures:
    """The M-step. An emptied component keeps its mean, and gets a weight of almost 0."""
    sums, origins = statistics
    masses, shifts = statistics.masses_and_shifts()
    covariances = sums.squares / per_component(masses, sums.squares)
    if model.full:
        covariances.addcmul_(shifts[:, :, None], shifts[:, None], value=-1)
    else:
        covariances -= shifts.square()
    mixtures = Mixtures(sizes, masses, origins + shifts, covariances)
    owners = mixtures.owners()
    weights = masses / mixtures.total(masses)[owners]

    if model.tied or model.targets is not None or model.strength:
        targets = model.targets
        if model.tied or targets is None:
            targets = mixtures.total(per_component(weights, covariances) * covariances)
        strength = _rows(model.strength, owners)
        pulls = torch.ones_like(masses) if model.tied else strength / (strength + masses)
        covariances.lerp_(_rows(targets, owners), per_component(pulls, covariances))
    if model.shares is not None:
        covariances.lerp_(_rows(model.pooled, owners), per_component(_rows(model.shares, owners), covariances))
    variances = diagonals(covariances).clamp_min_(0)
    # A floor below the rounding error of a variance would leave a repeated band singular.
    variances += (1e-10 * variances + 1e-100).clamp_min(_rows(model.floor, owners))
    if model.spherical:
        variances[:] = variances.mean(1, keepdim=True)
    return mixtures._replace(weights=weights)


def log_likelihoods(samples: CentredSamples, spans: Tensor, mixtures: Mixtures) -> Tensor:
    """(batch,) sums of each mixture's log density over its span."""
    gaussians, dtype = factorise(mixtures)
    return expect(samples.table(dtype), spans, gaussians, full=False).sums.likelihoods


def run_em(
    samples: CentredSamples, spans: Tensor, start: Mixtures, model: CovarianceModel, max_iter: int, tol: float
) -> Fit:
    """Improve each mixture until its own mean log density changes by less than `tol`.

    Args:
        spans: (batch, 2) the first row of each mixture's samples, and the row after its last.
        start: with means relative to `samples.centre`, as the result's are.
    """
    fit = Fit(
        Mixtures(*(part.clone() for part in start)),
        likelihoods=start.weights.new_full((len(spans),), -math.inf),
        iterations=torch.zeros_like(start.sizes),
        converged=torch.zeros_like(start.sizes, dtype=torch.bool),
    )
    longest = longest_span(spans)
    active = torch.arange(len(spans), device=spans.device)
    current = fit
    iteration = 0
    with job("Fitting mixtures", max_iter) as report:
        while iteration < max_iter:
            steps = min(check_interval(spans.device), max_iter - iteration)
            current = _run_steps(samples, spans, longest, current, model, steps, tol)
            iteration, settled = torch.stack([current.iterations.max(), current.converged.sum()]).tolist()
            if settled or iteration == max_iter:
                fit.update(active, current)
                if settled == len(active):
                    break
                going = (~current.converged).nonzero()[:, 0]
                active = active[going]
                spans = spans[going]
                model = model.select(going)
                current = current.select(going)
            report(iteration)
    return fit


def _run_steps(
    samples: CentredSamples, spans: Tensor, longest: int, fit: Fit, model: CovarianceModel, steps: int, tol: float
) -> Fit:
    """Take from one to so many steps, of which only the first makes the host wait.

    A mixture that converges stays as it is. They all do once a step needs the host, to repair a covariance or change
    the precision. So each takes the same steps, however many are taken at a time.
    """
    gaussians, dtype = factorise(fit.mixtures)
    table = samples.table(dtype)
    counts = spans.diff()[:, 0]

    def step(before: Fit, gaussians: Gaussians) -> Fit:
        statistics = expect(table, spans, gaussians, model.full, longest=longest)
        likelihoods = statistics.sums.likelihoods / counts
        converged = (likelihoods - before.likelihoods).abs() < tol
        return Fit(maximise(before.mixtures.sizes, statistics, model), likelihoods, before.iterations + 1, converged)

    fit = step(fit, gaussians)
    for _ in range(steps - 1):
        going = ~fit.converged
        gaussians, is_sound = try_factorise(fit.mixtures, going, dtype)
        fit = step(fit, gaussians).where(going & is_sound, fit)
    return fit
