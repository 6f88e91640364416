"""Ranking methods by the maps that they would make of the same held-out samples."""

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from torchrs.accuracy.significance import accuracy_interval, grouped_p_value
from torchrs.accuracy.validation import Validation
from torchrs.core.arrays import to_numpy
from torchrs.core.errors import TorchrsError
from torchrs.core.progress import job
from torchrs.mapping.classes import TileClassifier
from torchrs.model.automatic import Fitted, pyramid_for
from torchrs.model.bands import TrainingBands
from torchrs.model.held_out import most_tests
from torchrs.model.model import Model
from torchrs.model.recipe import Recipe
from torchrs.model.training import fit_and_try
from torchrs.model.trials import HeldOut, Trials
from torchrs.raster.grid import Tile
from torchrs.samples.edge_tests import patchworks
from torchrs.samples.holdout import Holdout
from torchrs.samples.samples import Samples
from torchrs.tiles.computing import compute_tile
from torchrs.tiles.reading import read_window

_SIGNIFICANCE = 0.05
# Where labels show no edges, the tests in patchworks count for this share of an accuracy. The scene's true share is
# unknown, so a lead is clear only if it holds at both of the bounds.
_EDGE_SHARE = 0.25
_EDGE_SHARE_BOUNDS = (0.0, 0.5)
# The least side of the tile that is timed.
_PROBE = 192


class Contender(NamedTuple):
    method: str
    accuracy: float  # over all held-out pixels, with each class weighted by its share of the labels
    spread: float  # the standard deviation of the folds' accuracies
    kappa: float
    macro_f1: float
    fit_seconds: float  # on all the samples, tuning included
    scene_seconds: float  # to map the whole scene, scaled up from one tile
    p_value: float | None  # of the difference from the best, allowing for the number of methods; None for the best
    accuracy_interval: tuple[float, float]  # 95%
    clearly_worse: bool  # whether the labels tell it from the best
    # For labels that show no edges, the two parts of `accuracy`: where the samples lie, and in patchworks.
    inside_accuracy: float | None
    edge_accuracy: float | None


class _Outcome(NamedTuple):
    """One method's times, and what it says of the tests."""

    title: str
    inside: HeldOut
    at_edges: HeldOut  # the same as `inside`, unless the labels show no edges and the method looks at neighbours
    fit_seconds: float
    scene_seconds: float

    def hits(self, trials: Trials, edge_share: float) -> np.ndarray:
        """(tests,) from 0 for wrong to 1 for right. All methods get the same tests, so a rejected one is wrong."""
        inside, at_edges = (held.winners.numpy() == trials.truth for held in (self.inside, self.at_edges))
        return (1 - edge_share) * inside + edge_share * at_edges


def rank(recipes: Sequence[tuple[str, Recipe]], samples: Samples, folds: int, device: torch.device) -> list[Contender]:
    """Try recipes, each with its title, on the same folds. The most accurate comes first."""
    trials = _shared_trials([recipe for _, recipe in recipes], samples, folds)
    outcomes = [_try(title, recipe, trials, folds, device) for title, recipe in recipes]
    weights = trials.class_weights[trials.truth]
    best, *others = sorted(outcomes, key=lambda outcome: -weights @ outcome.hits(trials, _EDGE_SHARE))
    # With Bonferroni's correction, the method that is truly best is called worse in at most 5% of comparisons.
    p_values = [min(len(others) * _p_value(best, other, trials), 1.0) for other in others]
    return [_row(outcome, p, trials) for outcome, p in zip([best, *others], [None, *p_values], strict=True)]


def _shared_trials(recipes: list[Recipe], samples: Samples, folds: int) -> Trials:
    """Folds with the gap of the widest reach, and as many tests as every recipe can take."""
    codes = samples.legend.codes
    reach = max(pyramid_for(samples).halo if recipe.is_automatic else recipe.stack.halo for recipe in recipes)
    needs_windows = any(recipe.is_automatic or recipe.smoothing.smoother is not None for recipe in recipes)
    most = most_tests(samples.X.shape[1], len(codes)) if needs_windows else None
    trials = Trials.of(Holdout(samples, reach), codes, folds, most)
    if not trials.has_folds:
        raise TorchrsError("There is nothing to hold out: no class has a second polygon or block of pixels.")
    # The splits that hold out whole scenes come last, and have no part in the ranking.
    count = trials.held_scenes.count(-1)
    return replace(trials, splits=trials.splits[:count], held_scenes=trials.held_scenes[:count])


def _try(title: str, recipe: Recipe, trials: Trials, folds: int, device: torch.device) -> _Outcome:
    samples = trials.samples
    bands = TrainingBands.of(samples.scene, samples.X)
    start = time.perf_counter()
    fitted = fit_and_try(recipe, samples, trials.codes, bands, folds, None, trials)
    # The automatic method makes its choices on the folds, so they are part of its fit.
    if not recipe.is_automatic:
        start = time.perf_counter()
        again = recipe.fit(samples.chips(recipe.stack.halo), samples.y, samples.groups).pipeline
        if fitted.smoother is not None:
            again.estimator._complete()
    fit_seconds = time.perf_counter() - start

    model = Model(
        recipe.name, fitted.pipeline, trials.codes, samples.legend, bands, {}, context=fitted.context,
        smoother=fitted.smoother,
    )  # fmt: skip
    task = TileClassifier(model, samples.scene.grid)
    assert fitted.held is not None
    at_edges = fitted.held
    if task.halo and not trials.holdout.shows_edges:
        at_edges = _in_patchworks(task, fitted, trials, device)
    return _Outcome(title, fitted.held, at_edges, fit_seconds, _scene_seconds(task, samples, device))


def _in_patchworks(whole: TileClassifier, fitted: Fitted, trials: Trials, device: torch.device) -> HeldOut:
    """What each fold's model says of its tests, once their surroundings are shuffled. All methods get one shuffle."""
    random = np.random.default_rng(0)
    positions = {code: position for position, code in enumerate(trials.codes)}
    winners = []
    with job(f"Testing {whole.model.method} at edges", len(trials.splits)) as report:
        for (_, test), (pipeline, context) in zip(trials.splits, fitted.by_split, strict=True):
            task = replace(whole, model=replace(whole.model, pipeline=pipeline, context=context), tallies=False)
            mapped = np.empty(len(test), np.int64)
            for patchwork in patchworks(trials.samples, test, random):
                image, valid = patchwork.wrapped(task.halo)
                result = task.compute(Tile(0, 0, *patchwork.valid.shape), image.to(device), valid.to(device))
                mapped[patchwork.tests] = to_numpy(result.layers["map"])[0, patchwork.rows, patchwork.cols]
            winners += [positions.get(code, -1) for code in mapped.tolist()]
            report(len(winners) * len(trials.splits) // len(trials.tests))
    return HeldOut(torch.tensor(winners, device="cpu"), None, None)


def _scene_seconds(task: TileClassifier, samples: Samples, device: torch.device) -> float:
    """Time a tile around a training pixel, which is sure to hold data. The first run only warms up."""
    scene = samples.scene
    pixel = Tile(int(samples.pixels.rows[0]), int(samples.pixels.cols[0]), 1, 1)
    # On a small tile, the halo would take far more of the time than it does in a map.
    tile = scene.grid.clip(pixel.grown(max(_PROBE // 2, min(3 * task.halo, _PROBE))))
    pixels = read_window(scene, tile.grown(task.halo))
    for _ in range(2):
        start = time.perf_counter()
        result = compute_tile(scene, task, tile, pixels, device)
    return (time.perf_counter() - start) / result.valid_pixels * scene.grid.extent.pixels


def _p_value(best: _Outcome, other: _Outcome, trials: Trials) -> float:
    """The larger of the p-values at the bounds of the edges' share; or 1 if `best` does not lead at both."""
    weights = trials.class_weights[trials.truth]
    p_values = []
    for share in _EDGE_SHARE_BOUNDS:
        first = best.hits(trials, share)
        second = other.hits(trials, share)
        leads = weights @ first > weights @ second
        p_values.append(grouped_p_value(first, second, weights, trials.groups) if leads else 1.0)
    return max(p_values)


def _row(outcome: _Outcome, p_value: float | None, trials: Trials) -> Contender:
    weights = trials.class_weights[trials.truth]

    def accuracy(edge_share: float) -> float:
        return float(np.average(outcome.hits(trials, edge_share), weights=weights))

    hits = outcome.hits(trials, _EDGE_SHARE)
    folds = np.repeat(np.arange(len(trials.splits)), [len(test) for _, test in trials.splits])
    by_fold = np.bincount(folds, weights * hits) / np.bincount(folds, weights)
    spread = float(by_fold.std(ddof=1)) if len(by_fold) > 1 else 0.0
    confusion = _confusion(outcome, trials)
    is_drawn = not trials.holdout.shows_edges
    return Contender(
        outcome.title, accuracy(_EDGE_SHARE), spread, confusion.kappa, confusion.macro_f1, outcome.fit_seconds,
        outcome.scene_seconds, p_value, accuracy_interval(hits, weights, trials.groups),
        clearly_worse=p_value is not None and p_value < _SIGNIFICANCE,
        inside_accuracy=accuracy(0) if is_drawn else None, edge_accuracy=accuracy(1) if is_drawn else None,
    )  # fmt: skip


def _confusion(outcome: _Outcome, trials: Trials) -> Validation:
    inside = trials.validation(outcome.inside)
    at_edges = trials.validation(outcome.at_edges)
    if inside is None or at_edges is None:
        raise TorchrsError(f"{outcome.title} rejects every held-out sample, so it cannot be compared.")
    return replace(inside, matrix=(1 - _EDGE_SHARE) * inside.matrix + _EDGE_SHARE * at_edges.matrix)
