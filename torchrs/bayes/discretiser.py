"""Turning features into the states of a network's nodes: quantile bins, or the categories of a layer."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchrs.core.arrays import sorted_rows, to_numpy
from torchrs.core.errors import TorchrsError
from torchrs.core.memory import chunks

MAX_BINS = 256
MAX_CATEGORIES = 1024


def check_positions(name: str, positions: Any, features: int) -> list[int]:
    """A parameter that names features, as a list. One number stands for a list of one."""
    positions = to_numpy(positions)
    if positions is None:
        return []
    items = list(positions) if np.iterable(positions) else [positions]
    are_whole = all(isinstance(item, int | np.integer) and not isinstance(item, bool) for item in items)
    if not are_whole or not all(0 <= item < features for item in items):
        raise TorchrsError(f"{name} must hold positions of features, from 0 to {features - 1}; not {positions!r}.")
    return [int(item) for item in items]


def find_categories(features: Tensor, categorical: Any) -> dict[int, np.ndarray]:
    """The sorted values of each categorical feature."""
    positions = check_positions("categorical", categorical, features.shape[1])
    categories = {position: to_numpy(features[:, position].unique().double()) for position in positions}
    for position, values in categories.items():
        if len(values) > MAX_CATEGORIES:
            raise TorchrsError(
                f"Categorical feature {position} has {len(values):,} values, and the limit is {MAX_CATEGORIES:,}. "
                "If it is a measurement, take it out of `categorical`."
            )
    return categories


def number_categories(features: Tensor, categories: dict[int, Tensor]) -> Tensor:
    """Replace each category by its position. One that training never saw gets the position after the last."""
    numbered = features.clone() if categories else features
    for position, values in categories.items():
        column = features[:, position].double().contiguous()
        found = torch.searchsorted(values, column).clamp_(max=len(values) - 1)
        numbered[:, position] = found.where(values[found] == column, len(values))
    return numbered


def find_cuts(features: Tensor, bins: int, categories: dict[int, np.ndarray]) -> Tensor:
    """(features, cuts) float64 borders between the states of each feature, padded with infinity."""
    width = max([bins - 1, *map(len, categories.values())])
    cuts = features.new_full((features.shape[1], width), math.inf, dtype=torch.float64)
    for some in chunks(len(cuts), 24 * len(features), features.device):
        cuts[some, : bins - 1] = _quantile_cuts(sorted_rows(features.T[some]), bins)
    for position, values in categories.items():
        borders = torch.arange(width, device=features.device) + 0.5
        cuts[position] = borders.where(borders < len(values), math.inf)
    most_cuts = int(cuts.isfinite().sum(1).max())
    return cuts[:, : max(1, most_cuts)].contiguous()


def _quantile_cuts(values: Tensor, bins: int) -> Tensor:
    """Cuts halfway between neighbouring values of sorted rows, at the gaps nearest to the quantiles.

    Taking gaps rather than values keeps equal samples together, and still splits a feature that is nearly constant.
    A gap is named by how many samples lie below it. A feature with few values gets all its gaps.
    """
    count = values.shape[1]
    steps = torch.arange(1, bins, dtype=torch.int32, device=values.device).repeat(len(values), 1)
    # The positions of the quantiles, times `bins` so that they stay whole.
    wanted = steps.long() * count
    quantiles = values.gather(1, wanted // bins)
    gap_below = torch.searchsorted(values, quantiles)
    gap_above = torch.searchsorted(values, quantiles, right=True)
    below_is_nearer = (gap_below + gap_above) * bins >= 2 * wanted
    takes_below = (gap_below > 0) & (below_is_nearer | (gap_above == count))
    nearest = torch.where(takes_below, gap_below, gap_above)

    gaps_passed = (values[:, 1:] > values[:, :-1]).cumsum(1, dtype=torch.int32)
    has_many_values = gaps_passed[:, -1:] >= bins
    every_gap = torch.searchsorted(gaps_passed, steps) + 1
    gaps = torch.where(has_many_values, nearest, every_gap)
    halfway = (values.gather(1, gaps - 1).double() + values.gather(1, gaps.clamp(max=count - 1))) / 2
    is_new = gaps.diff(prepend=torch.zeros_like(gaps[:, :1])) > 0
    return halfway.where(is_new & (gaps < count), math.inf).sort().values


def count_states(cuts: np.ndarray) -> np.ndarray:
    """(features,) how many states each feature has. Those of a categorical one include "unseen"."""
    return 1 + (cuts != np.inf).sum(1)


def discretise(features: Tensor, cuts: Tensor) -> Tensor:
    """(features, samples) int32 states. The outer bins are open, so every value has one."""
    states = features.new_empty(features.shape[::-1], dtype=torch.int32)
    for some in chunks(len(cuts), 8 * len(features), features.device):
        columns = features.T[some].to(torch.float64, memory_format=torch.contiguous_format).contiguous()
        torch.searchsorted(cuts[some], columns, right=True, out_int32=True, out=states[some])
    return states
