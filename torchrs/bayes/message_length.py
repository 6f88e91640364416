"""Finding the size of a mixture by minimum message length."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchrs.bayes.em import CovarianceModel, expect, maximise, rounding_variance, run_em
from torchrs.bayes.gaussians import (
    CentredSamples,
    Densities,
    Mixtures,
    diagonals,
    factorise,
    join,
    per_component,
    whiten,
)
from torchrs.bayes.likelihood import automatic_strength, class_statistics
from torchrs.bayes.starts import partition, size_ladder, spread_means
from torchrs.core.memory import chunks, table_budget

MAX_ITER = 200
TOL = 2e-4
# Every candidate gets a few steps, and only the most promising run to the end.
_TRIAL_STEPS = 8
_FINALISTS = 3
# How alike the components' covariances may be assumed to be, as the samples that their average counts for.
_STRENGTHS = (1000.0, 100.0, 15.0, 2.0)
# A search among full covariances costs features^2, so beyond this many it runs on principal components.
_WIDEST = 32
_PRINCIPAL_AXES = 16


class Found(NamedTuple):
    """One mixture, the model that it was fitted under, and its message length in nats."""

    mixture: Mixtures
    model: CovarianceModel
    length: float


def message_lengths(mixtures: Mixtures, likelihoods: Tensor, count: int, model: CovarianceModel) -> Tensor:
    """(batch,) nats to state each mixture and then `count` samples, whose mean log densities are given.

    A number that m samples determine costs log(m) / 2. Each component pays log(count) for its weight and its
    presence. The average covariance is stated first, and each component's as a departure from it, so alike
    components are cheap.
    """
    _, weights, means, covariances = mixtures
    features = means.shape[1]
    masses = count * weights
    spread = model.spread_parameters(features)
    costs = features / 2 * masses.log1p() + math.log(count)
    if not model.tied:
        averages = mixtures.total(per_component(weights, covariances) * covariances)
        own = whiten(covariances)
        common = whiten(averages)[mixtures.owners()]
        ratios = torch.linalg.solve_triangular(common, own, upper=False, left=False) if model.full else own / common
        # The Kullback-Leibler divergence between each component's covariance and the average.
        traces = ratios.square().flatten(1).sum(1)
        log_determinants = diagonals(ratios).log().sum(1)
        divergences = (traces - features) / 2 - log_determinants
        # A lone component's covariance is the average, and is not stated again.
        has_siblings = mixtures.sizes[mixtures.owners()] > 1
        costs += (spread / 2 * (masses / model.strength).log1p()).where(has_siblings, 0)
        costs += model.strength * divergences
    return mixtures.total(costs) + spread / 2 * math.log(count) - count * likelihoods


def _removals(mixture: Mixtures) -> Mixtures:
    """One mixture without each of its components in turn."""
    size = len(mixture.weights)
    copies = mixture.select(mixture.sizes.new_zeros(size))
    removed = torch.eye(size, dtype=torch.bool, device=mixture.sizes.device)
    return copies.keep(~removed.flatten())


def _splits(samples: CentredSamples, mixture: Mixtures, model: CovarianceModel) -> Mixtures:
    """One mixture with each of its components in turn cut in two.

    The cut crosses the direction in which the component's samples are widest, measured against the average
    component, because a direction in which all are wide is only noise.
    """
    sizes, weights, means, covariances = mixture
    gaussians, _ = factorise(mixture)
    statistics = expect(samples.table(torch.float64), samples.spans(1), gaussians, full=True)
    scatters = maximise(sizes, statistics, CovarianceModel(floor=model.floor)).covariances
    size = len(weights)
    average = torch.tensordot(weights, scatters, 1)
    if size == 1:
        average = average.diagonal().diag_embed()
    whitener = whiten(average[None])
    variances, axes = torch.linalg.eigh(whitener @ scatters @ whitener.mT)
    # One standard deviation along the widest axis, which comes last; and the same in the features' own units.
    whitened = axes[:, :, -1:] * variances[:, -1:, None].sqrt()
    longest = torch.linalg.solve_triangular(whitener, whitened, upper=False)
    # The halves of a Gaussian have their means 0.8 deviations from the cut.
    steps = 0.8 * longest[:, :, 0]
    own = torch.arange(size, device=weights.device)
    narrower = scatters - steps[:, :, None] * steps[:, None]
    narrower = narrower.lerp(covariances, 0.1) if model.full else narrower.diagonal(dim1=1, dim2=2)

    def halved(old: Tensor, one: Tensor, other: Tensor) -> Tensor:
        """A copy of `old` for each component, with `one` in that component's place and `other` at the end."""
        table = torch.cat([old.expand(size, *old.shape), other[:, None]], 1)
        table[own, own] = one
        return table.flatten(0, 1)

    return Mixtures(
        own.new_full((size,), size + 1),
        halved(weights, weights / 2, weights / 2),
        halved(means, means - steps, means + steps),
        halved(covariances, narrower, narrower),
    )


def _shortest(
    samples: CentredSamples, candidates: Mixtures, model: CovarianceModel, trial_steps: int = _TRIAL_STEPS
) -> Found:
    """Run EM on candidates, and keep the one with the shortest message."""
    count = len(samples.features)
    device = samples.features.device
    for steps, kept in ((trial_steps, _FINALISTS), (MAX_ITER, 1)):
        members = torch.arange(len(candidates.sizes), device=device)
        member_bytes = 8 * candidates.covariances[0].nbytes * int(candidates.sizes.max())
        fits = [
            run_em(samples, samples.spans(len(members[chunk])), candidates.select(members[chunk]), model, steps, TOL)
            for chunk in chunks(len(members), member_bytes, device, table_budget(device))
        ]
        candidates = join([fit.mixtures for fit in fits])
        lengths = message_lengths(candidates, torch.cat([fit.likelihoods for fit in fits]), count, model)
        candidates = candidates.select(lengths.argsort(stable=True)[:kept])
    return Found(candidates, model, float(lengths.min()))


def _search(
    samples: CentredSamples,
    model: CovarianceModel,
    fewest: int,
    most: int,
    guides: Tensor,
    random: np.random.RandomState,
) -> Found:
    """Start mixtures of many sizes; then remove or split a component of the best while its message gets shorter."""
    sizes = torch.tensor(sorted({max(size, fewest) for size in size_ladder(most)}), device=guides.device)
    spans = samples.spans(len(sizes))
    means = spread_means(samples, spans, sizes, random, guides)
    starts = partition(samples, spans, sizes, means, model, moves=10)
    best = _shortest(samples, starts, model, 5 * _TRIAL_STEPS)
    for _ in range(2 * most):
        size = len(best.mixture.weights)
        rivals = []
        if size > fewest:
            rivals.append(_shortest(samples, _removals(best.mixture), model))
        if size < most:
            rivals.append(_shortest(samples, _splits(samples, best.mixture, model), model))
        if not any(rival.length < best.length for rival in rivals):
            break
        best = min(rivals, key=lambda rival: rival.length)
    return best


def _floored(model: CovarianceModel, samples: CentredSamples) -> CovarianceModel:
    """The model with a least variance: that of the values' rounding, and a little more for a constant feature."""
    variances = samples.table(torch.float64).square().mean(0)
    floor = rounding_variance(samples.features) + 1e-8 * variances + 1e-12 * (variances.max() + 1e-12)
    return model._replace(floor=floor[None])


def find_mixture(
    samples: CentredSamples,
    model: CovarianceModel,
    fewest: int,
    most: int,
    guides: Tensor,
    random: np.random.RandomState,
) -> Found:
    """The mixture of `fewest` to `most` components with the shortest message, over all strengths of shrinkage.

    Every start has means at `guides` (means, features). Many features are searched through their leading
    principal components, and the responsibilities found there then give a mixture of all the features.
    """
    table = samples.table(torch.float64)
    model = _floored(model, samples)
    count, features = table.shape
    if model.full and features > _WIDEST:
        axes = torch.linalg.eigh(table.T @ table).eigenvectors[:, -_PRINCIPAL_AXES:]
        leading = CentredSamples(table @ axes, table.new_zeros(_PRINCIPAL_AXES))
        found = find_mixture(leading, model, fewest, most, guides @ axes, random)
        densities = Densities(found.mixture.apart())
        shares = densities(leading.features).softmax(1).T
        statistics = class_statistics(samples, samples.spans(len(shares)), full=True, memberships=shares)
        model = model._replace(strength=max(float(found.model.strength), automatic_strength(features)))
        return Found(maximise(found.mixture.sizes, statistics, model), model, found.length)
    most = max(fewest, min(most, count // 4))
    models = [model] if model.tied else [model._replace(strength=strength) for strength in _STRENGTHS]
    results = (_search(samples, model, fewest, most, guides, random) for model in models)
    return min(results, key=lambda found: found.length)
