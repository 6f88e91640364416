"""Choosing k, C and gamma of a neighbour method by cross-validation."""

import itertools
from collections.abc import Collection
from typing import Any

import numpy as np
import torch
from sklearn.base import clone
from torch import Tensor

from torchrs import svm
from torchrs.core.arrays import to_numpy, to_tensor
from torchrs.core.device import resolve_device
from torchrs.core.folds import Split, best_on_grid, resolve_splits, thin
from torchrs.core.memory import chunks
from torchrs.core.progress import job
from torchrs.local.base import NeighbourClassifier, Neighbourhoods
from torchrs.local.bknnsvm import BKNNSVM
from torchrs.local.dlsvm import DLSVM
from torchrs.local.knnsvm import KNNSVM
from torchrs.local.search import search_once

_KNN_GRID = {"n_neighbors": (1, 3, 5, 9, 15, 25, 41)}
_LOCAL_GRID = {"n_neighbors": (32, 64, 128), "C": (1.0, 4.0, 16.0), "gamma_factor": (0.25, 0.5, 1.0, 2.0)}
# The thresholds of BKNNSVM, fastest first, and the accuracy that a faster one may cost.
_UNCERTAINTIES = (0.2, 0.1, 0.05, 0.02, 0.01)
_TOLERATED_LOSS = 0.002
# Held-out samples that score each candidate.
_MOST_TESTS = 5000


def tune(
    estimator: NeighbourClassifier,
    X: Any,
    y: Any,
    groups: Any = None,
    *,
    cv: Any = 10,
    grid: dict[str, Any] | None = None,
    fixed: Collection[str] = (),
) -> dict[str, Any]:
    """The parameters that cross-validate best, for `estimator.set_params`. Those named in `fixed` are left alone.

    Neighbours are searched once, for the largest k. Unless gamma is fixed it becomes "adaptive", and its factor
    is searched. Samples of one of the `groups` are always in the same fold; without groups, samples are dealt
    into the folds in turn. `grid` replaces the values tried for n_neighbors, C and gamma_factor.
    `BKNNSVM` then gets the highest uncertainty that costs at most 0.2 points of accuracy.
    """
    is_local = isinstance(estimator, KNNSVM)
    default_grid = _LOCAL_GRID if is_local else _KNN_GRID
    grid = {name: values for name, values in (grid or default_grid).items() if name not in fixed}
    chosen: dict[str, Any] = {}
    if "gamma" in fixed:
        grid.pop("gamma_factor", None)
    elif is_local:
        chosen["gamma"] = "adaptive"
    if isinstance(estimator, DLSVM):
        chosen |= _tune_global(estimator, X, y, groups, fixed)
        # The pixels that it passes on are classified as by KNNSVM.
        estimator = KNNSVM(**{name: getattr(estimator, name) for name in KNNSVM().get_params()})
    tunes_threshold = isinstance(estimator, BKNNSVM) and "uncertainty" not in {*fixed, *grid}
    if not grid and not tunes_threshold:
        return chosen

    trial = clone(estimator)
    if "gamma" in chosen:
        trial.set_params(gamma=chosen["gamma"])
    trial.fit(X, y)
    if groups is None and isinstance(cv, int):
        groups = np.arange(len(trial.labels_))
    splits = resolve_splits(cv, trial.labels_, to_numpy(groups))
    scores = np.zeros([len(values) for values in grid.values()])
    if not splits:
        return chosen | _best(grid, scores)

    largest_k = max(grid.get("n_neighbors", [trial.n_neighbors]))
    near, truth = _held_out(trial, splits, largest_k, resolve_device(trial.device, X))
    if tunes_threshold:
        # The SVMs' parameters are chosen as for KNNSVM, where they decide every pixel of a mixed neighbourhood.
        trial.set_params(uncertainty=0)
    with job("Cross-validating", scores.size) as report:
        for number, values in enumerate(itertools.product(*grid.values())):
            trial.set_params(**dict(zip(grid, values, strict=True)))
            scores.flat[number] = _accuracy(trial, near, truth)
            report(number + 1)
    chosen |= _best(grid, scores)
    if tunes_threshold:
        chosen["uncertainty"] = _fastest_threshold(trial.set_params(**chosen), near, truth)
    return chosen


def _best(grid: dict[str, Any], scores: np.ndarray) -> dict[str, Any]:
    """The values at the best of the scores, which have one axis for each parameter of the grid."""
    if not grid:
        return {}
    return {name: grid[name][at] for name, at in zip(grid, best_on_grid(scores), strict=True)}


def _fastest_threshold(model: NeighbourClassifier, near: Neighbourhoods, truth: Tensor) -> float:
    """The highest uncertainty that is about as accurate as the best."""
    scores = {value: _accuracy(model.set_params(uncertainty=value), near, truth) for value in _UNCERTAINTIES}
    enough = max(scores.values()) - _TOLERATED_LOSS
    return max(value for value, score in scores.items() if score >= enough)


def _held_out(
    model: NeighbourClassifier, splits: list[Split], k: int, device: torch.device
) -> tuple[Neighbourhoods, Tensor]:
    """Test samples of all the splits with their neighbours in their own training sets, nearest first."""
    table = model._table(device, torch.float32)
    k = min(k, min(len(train) for train, _ in splits))
    tests, distances, neighbours = [], [], []
    for train, test in splits:
        test = test[thin(model.labels_[test], _MOST_TESTS // len(splits) + 1)]
        found, positions = search_once(table[train], table[test], k, model.search)
        tests.append(test)
        distances.append(found)
        neighbours.append(to_tensor(train, device, torch.int32)[positions])
    tested = np.concatenate(tests)
    pixels = model._centred(to_tensor(model.samples_[tested], device), torch.float64)
    near = Neighbourhoods(pixels, torch.cat(distances), torch.cat(neighbours))
    return near.nearest(k), model._labels(device)[tested]


def _accuracy(model: NeighbourClassifier, near: Neighbourhoods, truth: Tensor) -> float:
    """The share of the held-out samples that the model gets right, from their first k neighbours."""
    k = model._k
    near = Neighbourhoods(near.pixels.to(model._precision), near.distances[:, :k], near.rows[:, :k])
    pixels = torch.arange(len(truth), device=truth.device)
    parts = chunks(len(truth), model._row_bytes(), truth.device)
    winners = torch.cat([model._decide(near.select(pixels[part]), False).winners for part in parts])
    return float((winners == truth).double().mean())


def _tune_global(estimator: DLSVM, X: Any, y: Any, groups: Any, fixed: Collection[str]) -> dict[str, Any]:
    """The global SVM follows a local C or gamma that is fixed. Otherwise it gets its own."""
    given: dict[str, Any] = {}
    if "global_C" in fixed:
        given["C"] = estimator.global_C
    elif "C" in fixed:
        given["C"] = estimator.C
    if "global_gamma" in fixed:
        given["gamma"] = estimator.global_gamma
    elif "gamma" in fixed and estimator.gamma != "adaptive":
        given["gamma"] = estimator.gamma
    chosen = svm.tune(svm.SVC(**given, device=estimator.device), X, y, groups, fixed=given)
    return {f"global_{name}": value for name, value in chosen.items()}
