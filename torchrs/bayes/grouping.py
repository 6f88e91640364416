"""Dividing features into groups."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np
import torch
from scipy.cluster.hierarchy import cut_tree, leaves_list, ward
from torch import Tensor

from torchrs.bayes.gaussians import Densities
from torchrs.bayes.likelihood import by_class, class_gaussians, class_statistics, find_scatter, shrunk_gaussians
from torchrs.core.arrays import centred, to_numpy, to_tensor
from torchrs.core.errors import TorchrsError, check_choice, check_number
from torchrs.core.folds import grouped_splits, thin

USUAL_GROUPS = 3
_TRIAL_SAMPLES = 3000

Grouping = list[list[int]]


def correlated_groups(features: Tensor, labels: Tensor, count: int, grouping: str) -> Grouping:
    """Up to `count` groups, from Ward's tree of the features' correlations within classes.

    "together" cuts the tree, so that the groups are as independent as may be. "spread" deals its leaves out in
    turn, so that each group sees the whole spectrum. "auto" spreads only if that is clearly more accurate.
    """
    return _best_grouping(features, labels, _groupings(features, labels, count, grouping))


def automatic_groups(features: Tensor, labels: Tensor, grouping: str) -> Grouping:
    """Three groups, or one where that is clearly more accurate, as with a few bands that are all correlated."""
    one = [list(range(features.shape[1]))]
    return _best_grouping(features, labels, [*_groupings(features, labels, USUAL_GROUPS, grouping), one])


def _groupings(features: Tensor, labels: Tensor, count: int, grouping: str) -> list[Grouping]:
    """Those that `correlated_groups` chooses among."""
    check_number("groups", count, 1, whole=True)
    check_choice("grouping", grouping, ("auto", "together", "spread"))
    count = min(count, features.shape[1])
    if count == 1:
        return [[list(range(features.shape[1]))]]
    pooled = _pooled_covariance(features, labels)
    deviations = np.sqrt(pooled.diagonal())
    correlations = np.abs(pooled / deviations / deviations[:, None])
    pair_correlations = correlations[np.triu_indices(len(pooled), 1)].clip(0, 1)
    tree = ward(np.sqrt(1 - pair_correlations))
    numbers = cut_tree(tree, count)[:, 0]
    together = sorted(np.flatnonzero(numbers == number).tolist() for number in np.unique(numbers))
    leaves = leaves_list(tree).tolist()
    spread = sorted(sorted(leaves[first::count]) for first in range(count))
    return {"together": [together], "spread": [spread], "auto": [together, spread]}[grouping]


def _best_grouping(features: Tensor, labels: Tensor, groupings: list[Grouping]) -> Grouping:
    """Each replaces the best before it if it wins McNemar's test of cross-validated results, at two deviations."""
    distinct = [groups for position, groups in enumerate(groupings) if groups not in groupings[:position]]
    if len(distinct) == 1:
        return distinct[0]
    rows = thin(to_numpy(labels), _TRIAL_SAMPLES)
    hits = _held_out_hits(features[rows], labels[rows], distinct)
    best = 0
    for rival in range(1, len(distinct)):
        gain = hits[rival].sum() - hits[best].sum()
        disagreements = (hits[rival] != hits[best]).sum()
        if gain > 2 * np.sqrt(disagreements):
            best = rival
    return distinct[best]


def _pooled_covariance(features: Tensor, labels: Tensor) -> np.ndarray:
    samples, spans = by_class(features, labels)
    return to_numpy(class_gaussians(samples, spans, shrinkage=1.0).covariances[0])


def _held_out_hits(features: Tensor, labels: Tensor, groupings: list[Grouping]) -> np.ndarray:
    """(groupings, samples) whether cross-validation gets each right, with one Gaussian for each class and group."""
    known = to_numpy(labels)
    hits = np.zeros((len(groupings), len(known)), bool)
    for train, test in grouped_splits(known, None, 3):
        samples, spans = by_class(features[train], labels[train])
        # The sums of any group are a part of those of all the features.
        statistics = class_statistics(samples, spans, full=True)
        tested = centred(features[test], samples.centre, features.dtype)
        winners = []
        for groups in groupings:
            scores = spans.diff()[:, 0].log()
            for group in groups:
                columns = to_tensor(group, features.device)
                own = statistics.of_features(columns)
                densities = Densities(shrunk_gaussians(own, find_scatter(own), "auto"))
                scores = scores + densities(tested[:, columns])
            winners.append(scores.argmax(1))
        hits[:, test] = to_numpy(torch.stack(winners)) == known[test]
    return hits


def checked_groups(groups: Any, features: int) -> list[list[int]]:
    """A user's groups as lists, with any features that they leave out as one more group."""
    try:
        lists = [list(group) for group in (groups.values() if isinstance(groups, Mapping) else groups)]
    except TypeError:
        lists = []
    members = [member for group in lists for member in group]
    are_positions = all(isinstance(member, Integral) and 0 <= int(member) < features for member in members)
    if not lists or not all(lists) or not are_positions:
        raise TorchrsError(
            f"groups must be 'auto', a number, or lists of feature positions from 0 to {features - 1}; not {groups!r}."
        )
    if len(set(members)) < len(members):
        raise TorchrsError("groups names a feature twice, which would count its evidence twice. Name each once.")
    rest = sorted(set(range(features)) - set(members))
    if rest:
        lists.append(rest)
    return [[int(member) for member in group] for group in lists]
