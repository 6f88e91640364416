"""Turning features into the states of a network's nodes: quantile bins, or the categories of a layer."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchrs.core.arrays import to_numpy, to_tensor
from torchrs.core.errors import TorchrsError

MAX_BINS = 256
MAX_CATEGORIES = 1024


def check_positions(name: str, positions: Any, features: int) -> list[int]:
    """A parameter that names features, as a list. One number stands for a list of one."""
    positions = to_numpy(positions)
    items = [] if positions is None else list(positions) if np.iterable(positions) else [positions]
    if not all(
        isinstance(item, int | np.integer) and not isinstance(item, bool) and 0 <= item < features for item in items
    ):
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


def number_categories(features: Tensor, categories: dict[int, np.ndarray]) -> Tensor:
    """Replace each category by its position. One that training never saw gets the position after the last."""
    numbered = features.clone() if categories else features
    for position, known in categories.items():
        values, column = to_tensor(known, features.device), features[:, position].double().contiguous()
        found = torch.searchsorted(values, column).clamp_(max=len(values) - 1)
        numbered[:, position] = found.where(values[found] == column, len(values))
    return numbered


def find_cuts(features: Tensor, bins: int, categories: dict[int, np.ndarray]) -> Tensor:
    """(features, cuts) float64 borders between the states of each feature, padded with infinity."""
    cuts = [
        torch.arange(len(categories[position]), device=features.device) + 0.5
        if position in categories
        else _quantile_cuts(column, bins)
        for position, column in enumerate(features.T)
    ]
    padded = features.new_full((len(cuts), max(1, *map(len, cuts))), math.inf, dtype=torch.float64)
    for row, own in zip(padded, cuts, strict=True):
        row[: len(own)] = own
    return padded


def _quantile_cuts(column: Tensor, bins: int) -> Tensor:
    """Cuts halfway between neighbouring values, at the gaps nearest to the quantiles.

    Taking gaps rather than values keeps equal samples together, and still splits a feature that is nearly constant.
    """
    values, counts = column.unique(return_counts=True)
    halfway = (values[:-1].double() + values[1:].double()) / 2
    if len(values) <= bins:
        return halfway
    below = counts.cumsum(0)[:-1] * bins
    wanted = torch.arange(1, bins, device=column.device) * len(column)
    return halfway[torch.searchsorted(below[:-1] + below[1:], 2 * wanted).unique()]


def count_states(cuts: np.ndarray) -> np.ndarray:
    """(features,) how many states each feature has. Those of a categorical one include "unseen"."""
    return 1 + (cuts != np.inf).sum(1)


def discretise(features: Tensor, cuts: Tensor) -> Tensor:
    """(features, samples) int32 states. The outer bins are open, so every value has one."""
    states = features.new_empty(features.shape[::-1], dtype=torch.int32)
    for column, own, out in zip(features.T, cuts, states, strict=True):
        torch.searchsorted(own, column.double().contiguous(), right=True, out_int32=True, out=out)
    return states
