"""The default model: a classifier of each pixel's bands, pooled with one of its surroundings, and then smoothed.

Held-out samples set the weights of the pool and the strength of the smoothing, as far as they can be trusted to.
Labels that were drawn inside regions show no edges, where the surroundings mislead, so they can hardly raise the weight
of the surroundings.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchrs.accuracy.significance import grouped_p_value
from torchrs.bayes.mrf import MRF
from torchrs.core.arrays import to_numpy
from torchrs.core.device import resolve_device
from torchrs.core.folds import thin
from torchrs.core.progress import job
from torchrs.filters.nodes import STRIDE
from torchrs.filters.pyramid import Pyramid
from torchrs.model.bands import TrainingBands
from torchrs.model.blending import Weight, evidence, fit_weights
from torchrs.model.context import Context
from torchrs.model.held_out import RADIUS, Opinions, at_centres, most_tests, surveyed_opinions
from torchrs.model.pipeline import Pipeline
from torchrs.model.recipe import Recipe
from torchrs.model.survey import Survey
from torchrs.model.trials import HeldOut, Trials, share_offsets
from torchrs.raster.grid import Grid, Tile
from torchrs.samples.holdout import Holdout
from torchrs.samples.probes import Probes, Windows
from torchrs.samples.samples import Samples
from torchrs.svm.regression import KernelRidge

_MOST_CENTRES = 3000
# The context's features are scaled by their spread over so many pixels, within so many pixels of the samples.
_BACKGROUND = 1000
_BACKGROUND_DISTANCE = 48
# From this many square metres a pixel, most windows hold several kinds of cover.
_COARSE_PIXEL = 25
_WIDE_SIGMAS = (1, 3, 8, 16)
_MOST_BANDS_WIDE = 16
# The strengths of smoothing to try. The first stands unless another wins at this level of significance.
_STRENGTHS = (2.0, 0.75, 0.0)
_COARSE_STRENGTHS = (1.25, 0.5, 0.0)
_SIGNIFICANCE = 0.2
# The bands tell a class well if they alone give it this F1.
_CLEAR_F1 = 0.7
# From this F1 they are certain of it, and decide on its small objects.
_CERTAIN_F1 = 0.99


class Fitted(NamedTuple):
    pipeline: Pipeline
    context: Context | None
    smoother: Any
    trials: Trials | None
    held: HeldOut | None  # None if nothing can be held out
    by_split: Sequence[tuple[Pipeline, Context | None]] = ()  # what was fitted without each split's tests


def fit_automatic(
    recipe: Recipe, samples: Samples, bands: TrainingBands, folds: int, trials: Trials | None = None
) -> Fitted:
    device = resolve_device(recipe.estimator.device)
    codes = samples.legend.codes
    pyramid = pyramid_for(samples).set_params(device=str(device))
    most = most_tests(len(bands.names), len(codes))
    trials = trials or Trials.of(Holdout(samples, pyramid.halo), codes, folds, most)
    holdout = trials.holdout
    windows = Windows.around(samples, [test for _, test in trials.splits], RADIUS)
    chips = samples.chips(0)
    whole = recipe.fit(chips, samples.y, samples.groups)
    pipeline = whole.pipeline

    everyone = np.arange(len(samples.y))
    probes = Probes.join(
        windows.probes, Probes.at(samples, everyone), Probes.near(samples, _BACKGROUND, _BACKGROUND_DISTANCE)
    )
    pyramid.fit_chips(chips)
    survey = Survey.of(samples, probes, pyramid, device)
    first_background = windows.probes.size + len(everyone)
    features = survey.part(slice(windows.probes.size, first_background)).features()
    scale = _scale(features, survey.part(slice(first_background, None)))

    def fit_context(rows: np.ndarray) -> KernelRidge:
        centres = _one_a_node(samples, rows)
        return KernelRidge(device=str(device)).fit(features[centres] / scale, samples.y[centres])

    priors = _priors(holdout)
    bands_prior, context_prior, _ = priors
    context = Context(
        pyramid,
        to_numpy(scale),
        fit_context(everyone),
        bands_weight=bands_prior.usual,
        weight=context_prior.usual,
        offsets=tuple(share_offsets(holdout, codes).tolist()),
        clear=(True,) * len(codes),
    )
    strengths = _COARSE_STRENGTHS if _is_coarse(samples.scene.grid) else _STRENGTHS
    smoothers = [MRF(strength) if strength else None for strength in strengths]
    if not recipe.smoothing.is_open:
        smoothers = [recipe.smoothing.smoother]
    if not trials.has_folds:
        return Fitted(pipeline, context, smoothers[0], trials, None)

    opinions = []
    fits = []
    with job("Validating", len(trials.splits)) as report:
        pipelines = recipe.fit_splits(whole, chips, samples.y, samples.groups, trials.splits)
        for split, ((train, _), (own, _)) in enumerate(zip(trials.splits, pipelines, strict=True)):
            around = survey.part(windows.own(split))
            estimator = fit_context(train)
            fits.append((own, estimator))
            opinions.append(surveyed_opinions(own, replace(context, estimator=estimator), around, np.array(codes)))
            report(split + 1)
    context = _weighed(context, priors, opinions, windows, trials)

    def held_out(context: Context, smoother: Any) -> HeldOut:
        pairs = zip(opinions, windows.numbers, strict=True)
        return HeldOut.join([at_centres(own, numbers, context, smoother, bands) for own, numbers in pairs])

    # Samples are mostly pure pixels. Were those kept as certain, the harm to the mixed ones around them would not show.
    results = [held_out(replace(context, certain=()), smoother) for smoother in smoothers]
    best = _choose(results, trials)
    held = held_out(context, smoothers[best]) if any(context.certain) else results[best]
    by_split = [(own, replace(context, estimator=estimator)) for own, estimator in fits]
    return Fitted(pipeline, context, smoothers[best], trials, held, by_split)


def pyramid_for(samples: Samples) -> Pyramid:
    """Wider windows suit fine pixels. With many bands, reading that much around each tile would cost too much."""
    is_wide = not _is_coarse(samples.scene.grid) and samples.X.shape[1] <= _MOST_BANDS_WIDE
    return Pyramid(_WIDE_SIGMAS) if is_wide else Pyramid()


def _scale(features: Tensor, background: Survey) -> Tensor:
    """Each feature's deviation around the samples. Drawn samples alone would make ordinary variation look extreme."""
    around = background.features()[background.valid]
    deviations = (around if len(around) > _BACKGROUND // 10 else features).std(0, correction=0)
    deviations = torch.maximum(deviations, features.std(0, correction=0) / 2)
    return deviations.where(deviations > 1e-4, 1)


def _one_a_node(samples: Samples, rows: np.ndarray) -> np.ndarray:
    """A bounded number of rows, with at most one of a class in each block. The others would add little."""
    pixels = samples.pixels.select(rows)
    keys = np.column_stack([samples.scene_numbers[rows], pixels.rows // STRIDE, pixels.cols // STRIDE, pixels.codes])
    _, firsts = np.unique(keys, axis=0, return_index=True)
    distinct = rows[np.sort(firsts)]
    return distinct[thin(samples.y[distinct], _MOST_CENTRES)]


def _priors(holdout: Holdout) -> list[Weight]:
    """Of the weights of the bands, of the context, and of the labels' shares."""
    shares = Weight(1.0, 0.25)
    if holdout.shows_edges:
        return [Weight(0.5, 0.15, least=0.25), Weight(0.5, 0.15), shares]
    if _is_coarse(holdout.samples.scene.grid):
        return [Weight(0.5, 0.1, least=0.5), Weight(0.25, 0.04, most=0.5), shares]
    return [Weight(0.5, 0.1, least=0.35), Weight(0.5, 0.04, most=0.5), shares]


def _is_coarse(grid: Grid) -> bool:
    areas = grid.pixel_areas(Tile(grid.extent.rows // 2, grid.extent.cols // 2, 1, 1))
    return areas is not None and areas.item() >= _COARSE_PIXEL


def _weighed(
    context: Context, priors: list[Weight], opinions: list[Opinions], windows: Windows, trials: Trials
) -> Context:
    """The context with the weights that suit the held-out samples."""
    centres = [torch.from_numpy(numbers[:, RADIUS, RADIUS]) for numbers in windows.numbers]
    pairs = list(zip(opinions, centres, strict=True))
    shares = torch.cat([own.shares[:, at] for own, at in pairs], 1).cpu()[:, trials.in_folds]
    scores = torch.cat([own.scores[:, at] for own, at in pairs if own.scores is not None], 1).cpu()[:, trials.in_folds]
    truth = trials.truth[trials.in_folds]
    offsets = torch.tensor(context.offsets, device="cpu")
    terms = [evidence(shares), scores, offsets[:, None]]
    bands_weight, weight, shares_weight = fit_weights(terms, priors, truth, trials.importance())

    classes = len(offsets)
    mapped = shares.argmax(0).numpy()
    right = np.bincount(truth[mapped == truth], minlength=classes)
    tested = np.bincount(truth, minlength=classes)
    claimed = np.bincount(mapped, minlength=classes)
    is_clear = (2 * right >= _CLEAR_F1 * (tested + claimed)) | (tested == 0)
    is_certain = (2 * right >= _CERTAIN_F1 * (tested + claimed)) & (tested > 0)
    return replace(
        context, bands_weight=bands_weight, weight=weight, offsets=tuple((shares_weight * offsets).tolist()),
        clear=tuple(is_clear.tolist()), certain=tuple(is_certain.tolist()),
    )  # fmt: skip


def _choose(results: list[HeldOut], trials: Trials) -> int:
    """The position of the first result, unless a later one is clearly more accurate.

    Once smoothing is known to do harm, a gentler one need only be no worse.
    """
    own = trials.in_folds
    weights = trials.importance()
    hits = [result.winners.numpy()[own] == trials.truth[own] for result in results]
    best = 0
    for rival in range(1, len(results)):
        gain = weights @ hits[rival] - weights @ hits[best]
        if best == 0:
            p_value = grouped_p_value(hits[rival], hits[best], weights, trials.groups[own])
            wins = gain > 0 and p_value < _SIGNIFICANCE
        else:
            wins = gain >= 0
        if wins:
            best = rival
    return best
