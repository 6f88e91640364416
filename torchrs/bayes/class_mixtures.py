"""The search for each class's mixture. Groups of features, ridges, classes, sizes and starts make one batch.

A problem is one class in one group of features. The groups' samples lie one below another, so a problem is a span.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchrs.bayes.em import CovarianceModel, Statistics, log_likelihoods, maximise, rounding_variance, run_em
from torchrs.bayes.gaussians import CentredSamples, Densities, Mixtures, diagonals, join, stacked
from torchrs.bayes.likelihood import class_spans, class_statistics, find_scatter, pooled_model
from torchrs.bayes.starts import K_MEANS_MOVES, nearest_statistics, spread_means
from torchrs.core.arrays import to_numpy, to_tensor
from torchrs.core.memory import chunks, table_budget
from torchrs.ops.gaussian import longest_span

_MAX_ITER = 100
_TOL = 3e-3
# Samples of a class on which its size is chosen, and the share of them that is held out.
_SEARCH_SAMPLES = 6000
_HELD_OUT = 0.3
_PRICE = 2.0
# In a search, a component needs this many samples, and a full one also a sample for each feature.
_LEAST_SAMPLES = 8


class Choices(NamedTuple):
    """What a search may try."""

    sizes: list[int]  # rising
    ridges: Sequence[float]
    starts: int  # for each size
    kind: CovarianceModel
    shrinkage: str | float


class Chosen(NamedTuple):
    """What the search found for one group of features."""

    mixtures: Mixtures  # one for each class, with means relative to `samples.centre`
    samples: CentredSamples
    ridge: float


class _Trial(NamedTuple):
    """A start of EM, which every ridge shares."""

    problem: int
    size: int
    start: int


class _Classes(NamedTuple):
    """The sums over each problem's span, and a model that shrinks its components towards their covariance."""

    statistics: Statistics
    model: CovarianceModel
    variances: Tensor  # (problems, features) the group's mean variances within classes

    def ridged(self, problems: Tensor, ridges: Tensor) -> CovarianceModel:
        """The model of (batch,) problems, each with its own ridge."""
        model = self.model.select(problems)
        return model._replace(floor=model.floor + ridges[:, None] * self.variances[problems])


def search_mixtures(
    tables: Sequence[Tensor], labels: Tensor, choices: Choices, random: np.random.RandomState
) -> list[Chosen]:
    """Fit a mixture to each class in each (samples, features) table.

    Narrower tables are padded with a constant feature, which only a spherical covariance would notice. Every table
    draws the same random numbers, so its result is what it would be alone.
    """
    device = labels.device
    order = to_tensor(random.permutation(len(labels)), device)
    rows = order[labels[order].argsort(stable=True)]
    groups = [CentredSamples(table[rows]) for table in tables]
    widths = [table.shape[1] for table in tables]
    samples = stacked(groups)
    # Classes draw their starts in the order of their first samples, so that renaming them changes nothing.
    own_spans = class_spans(labels)
    turns = rows[own_spans[:, 0]].argsort()
    first_rows = len(labels) * torch.arange(len(groups), device=device)
    spans = (first_rows[:, None, None] + own_spans[turns]).flatten(0, 1)
    training, held_out = _hold_out(spans)
    rounding = [rounding_variance(part) for part in samples.features.split(len(labels))]

    counts = (training if len(choices.sizes) > 1 else spans).diff()[:, 0].tolist()
    trials = _trials(choices, counts, widths)
    seeds = _seeds(samples, training, len(groups), trials, choices, random)
    searched = _describe_classes(samples, training, widths, rounding, choices)
    ridges = to_tensor(np.array(choices.ridges), device)
    candidates = _best_mixtures(samples, training, held_out, trials, seeds, searched, ridges)

    problems = torch.arange(len(spans), device=device)
    # The position in `candidates` of each group, ridge and class.
    places = torch.arange(len(candidates.sizes), device=device).view(len(groups), len(turns), len(ridges)).mT
    group_spans = held_out.split(len(turns))
    best = torch.stack([_best_ridge(samples, *own, candidates) for own in zip(group_spans, places, strict=True)])
    problem_ridges = best[problems // len(turns)]
    mixtures = candidates.select(problems * len(ridges) + problem_ridges)

    whole = _describe_classes(samples, spans, widths, rounding, choices)
    model = whole.ridged(problems, ridges[problem_ridges])
    lone = (mixtures.sizes == 1).nonzero()[:, 0]
    mixtures.update(lone, maximise(torch.ones_like(problems), whole.statistics, model).select(lone))
    _improve(samples, spans, mixtures, model)
    mixtures = mixtures.keep(mixtures.weights > 1e-9)

    by_class = problems.view(len(groups), -1)[:, turns.argsort()]
    return [
        Chosen(mixtures.select(own).of_features(width), group, choices.ridges[ridge])
        for own, width, group, ridge in zip(by_class, widths, groups, to_numpy(best), strict=True)
    ]


def _hold_out(spans: Tensor) -> tuple[Tensor, Tensor]:
    """The (problems, 2) spans that a search trains on, and those that it scores on."""
    starts = spans[:, :1]
    counts = spans.diff().clamp_max(_SEARCH_SAMPLES)
    ends = starts + counts
    cuts = ends - (counts * _HELD_OUT).long()
    return torch.cat([starts, cuts], 1), torch.cat([cuts, ends], 1)


def _trials(choices: Choices, counts: list[int], widths: list[int]) -> list[list[_Trial]]:
    """The trials of each problem, given its number of samples."""
    classes = len(counts) // len(widths)
    trials = []
    for problem, count in enumerate(counts):
        least_samples = 1
        if len(choices.sizes) > 1:
            least_samples = _LEAST_SAMPLES + (widths[problem // classes] if choices.kind.full else 0)
        largest = max(1, count // least_samples)
        own = []
        for size in sorted({min(size, largest) for size in choices.sizes}):
            # A single Gaussian has the same fit from any start.
            own += [_Trial(problem, size, start) for start in range(choices.starts if size > 1 else 1)]
        trials.append(own)
    return trials


def _seeds(
    samples: CentredSamples,
    training: Tensor,
    groups: int,
    trials: list[list[_Trial]],
    choices: Choices,
    random: np.random.RandomState,
) -> Tensor:
    """(problems, starts, means, features). k-means++ adds one mean at a time, so each size takes the first few."""
    most = max(own[-1].size for own in trials)
    if most > 1 and len(choices.sizes) > 1:
        # Unlike the largest trial, this is the same for any group, and so then are the random numbers.
        most = min(choices.sizes[-1], longest_span(training) // _LEAST_SAMPLES)
    spans = training.repeat_interleave(choices.starts, 0)
    means = spread_means(samples, spans, spans.new_full((len(spans),), most), random, copies=groups)
    return means.view(len(training), choices.starts, most, -1)


def _describe_classes(
    samples: CentredSamples, spans: Tensor, widths: list[int], rounding: list[Tensor], choices: Choices
) -> _Classes:
    """`rounding` holds each group's `rounding_variance`."""
    kind = choices.kind
    classes = len(spans) // len(widths)
    statistics = class_statistics(samples, spans, kind.full)
    targets = maximise(spans.new_ones(len(spans)), statistics, CovarianceModel(kind.full)).covariances
    models = []
    for group, width in enumerate(widths):
        own = statistics.select(slice(group * classes, (group + 1) * classes))
        model = pooled_model(find_scatter(own), choices.shrinkage, width)
        strength = max(1.0, width / 4) if kind.full else 1.0
        models.append(model._replace(strength=targets.new_full((1,), strength), floor=model.floor + rounding[group]))

    def of_problems(name: str) -> Tensor:
        """A field of the groups' models, with a row for each problem unless one row serves them all."""
        rows = torch.cat([getattr(model, name) for model in models])
        return rows if len(rows) in (1, len(spans)) else rows.repeat_interleave(classes, 0)

    model = kind._replace(
        strength=of_problems("strength"),
        targets=targets,
        shares=of_problems("shares"),
        pooled=of_problems("pooled"),
        floor=of_problems("floor"),
    )
    variances = diagonals(targets).unflatten(0, (len(widths), classes)).mean(1)
    return _Classes(statistics, model, variances.repeat_interleave(classes, 0))


def _improve(samples: CentredSamples, spans: Tensor, mixtures: Mixtures, model: CovarianceModel) -> None:
    """Run EM in place. A lone Gaussian must already be that of its span, which no step would change."""
    members = (mixtures.sizes > 1).nonzero()[:, 0]
    if len(members):
        fit = run_em(samples, spans[members], mixtures.select(members), model.select(members), _MAX_ITER, _TOL)
        mixtures.update(members, fit.mixtures)


def _best_mixtures(
    samples: CentredSamples,
    training: Tensor,
    held_out: Tensor,
    trials: list[list[_Trial]],
    seeds: Tensor,
    classes: _Classes,
    ridges: Tensor,
) -> Mixtures:
    """Fit every trial with every ridge, and keep the best on its held-out span for each problem, and then ridge."""
    device = training.device
    most_components = max(sum(trial.size for trial in own) for own in trials)
    ridge_bytes = 8 * classes.statistics.sums.squares[0].nbytes * most_components
    parts = []
    for chunk in chunks(len(trials), ridge_bytes * len(ridges), device):
        table = to_tensor(np.array([trial for own in trials[chunk] for trial in own]), device)
        owners, sizes, starts = table.T.contiguous()
        means = seeds[owners, starts][torch.arange(seeds.shape[2], device=device) < sizes[:, None]]
        # k-means knows no ridge, so all the ridges go on from the same sums.
        statistics = nearest_statistics(samples, training[owners], sizes, means, classes.model.full, K_MEANS_MOVES)
        is_own = owners == torch.arange(chunk.start, chunk.stop, device=device)[:, None, None]
        has_rivals = len(owners) > len(is_own)
        # The ridges are split only where a chunk is a single problem, so the results stay in order.
        for some in chunks(len(ridges), ridge_bytes, device):
            count = some.stop - some.start
            problems = owners.repeat(count)
            model = classes.ridged(problems, ridges[some].repeat_interleave(len(owners)))
            components = torch.arange(len(means), device=device).repeat(count)
            mixtures = maximise(sizes.repeat(count), statistics.select(components), model)
            _improve(samples, training[problems], mixtures, model)
            scores = ridges.new_zeros(len(problems))
            if has_rivals:
                # A small price on each component keeps the luck of a few held-out samples from adding one.
                scores = log_likelihoods(samples, held_out[problems], mixtures) - _PRICE * mixtures.sizes
            best_trials = scores.view(count, -1).where(is_own, -math.inf).argmax(2)
            first_trials = len(owners) * torch.arange(count, device=device)
            parts.append(mixtures.select((first_trials + best_trials).flatten()))
    return join(parts)


def _best_ridge(samples: CentredSamples, held_out: Tensor, places: Tensor, candidates: Mixtures) -> Tensor:
    """The position of the ridge that best classifies one group, whose (ridges, classes) candidates are at `places`."""
    if len(places) == 1:
        return places.new_zeros(())
    device = places.device
    ridge_bytes = 4 * candidates.covariances.nbytes * places.shape[1] // len(candidates.sizes)
    parts = chunks(len(places), ridge_bytes, device, table_budget(device))
    errors = torch.cat(
        [_squared_errors(samples, held_out, candidates.select(places[part].flatten())) for part in parts]
    )
    # A ridge must beat the first by a standard error, because few held-out samples choose badly.
    gains = errors[0] - errors
    return (gains.sum(1) - gains.norm(dim=1)).argmax()


def _squared_errors(samples: CentredSamples, held_out: Tensor, mixtures: Mixtures) -> Tensor:
    """(ridges, samples) the squared error of the class probabilities, over each class's held-out span."""
    counts = held_out.diff()[:, 0]
    ridges = len(mixtures.sizes) // len(counts)
    table = samples.table(torch.float32)
    densities = Densities(mixtures)
    labels = torch.repeat_interleave(counts)
    moves = held_out[:, 1] - counts.cumsum(0)
    rows = torch.arange(len(labels), device=labels.device) + moves[labels]
    errors = table.new_empty(len(rows), ridges)
    log_priors = counts.clamp_min(1).log()
    for chunk in chunks(len(rows), 24 * len(mixtures.sizes), rows.device):
        scores = densities(table[rows[chunk]]).view(-1, ridges, len(counts))
        probabilities = (scores + log_priors).softmax(2)
        of_true_class = probabilities.take_along_dim(labels[chunk, None, None], 2)[:, :, 0]
        errors[chunk] = probabilities.square().sum(2) - 2 * of_true_class + 1
    return errors.T
