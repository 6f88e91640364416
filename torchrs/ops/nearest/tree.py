"""The CPU search tree: sixteen children a node, so that one vector operation measures them all.

Spectral bands are strongly correlated, so boxes are drawn on the leading principal axes, where they are
tight. A distance along those axes never exceeds the whole distance, which keeps the search exact.
"""

from typing import NamedTuple

import numpy as np
import torch

from torchrs.core.memory import chunks
from torchrs.ops.nearest.pool import LANES, to_tags

FAN = LANES
# One vector of float64.
AXES = 8
_AXIS_SAMPLES = 4096
# With this many features and less than this share of the variance on the axes, a plain scan is faster.
_SCAN_FEATURES = 32
_SCAN_SHARE = 0.7


class Tree(NamedTuple):
    axes: np.ndarray  # (features, AXES) float64: orthonormal columns, and then zeros
    boxes: np.ndarray  # (nodes, axes, 2, FAN) lowest and highest coordinates of each child, root level first
    levels: np.ndarray  # (levels,) the first node of each level
    leaves: np.ndarray  # (leaves, features, FAN) samples, padded with NaN
    tags: np.ndarray  # (leaves, FAN) their rows in the table, as tags


def grow(samples: torch.Tensor) -> Tree | None:
    """Index (samples, features) float32, unless boxes would rule out too few."""
    step = -(-len(samples) // _AXIS_SAMPLES)
    some = samples[::step].double()
    some = some - some.mean(0)
    variances, directions = torch.linalg.eigh(some.T @ some)
    if len(variances) >= _SCAN_FEATURES and variances[-AXES:].sum() < _SCAN_SHARE * variances.sum():
        return None
    axes = directions.T.flip(0)[:AXES].float().contiguous()
    coordinates, order = _sort_into_cells(_project(samples, axes))

    levels: list[np.ndarray] = []
    low, high = np.fmin.reduce(_grouped(coordinates), axis=2), np.fmax.reduce(_grouped(coordinates), axis=2)
    while not levels or len(levels[0]) > 1:
        low, high = _grouped(low), _grouped(high)
        levels.insert(0, np.stack([low, high], axis=2).transpose(1, 0, 2, 3))
        low, high = np.fmin.reduce(low, axis=2), np.fmax.reduce(high, axis=2)
    # A missing child is infinitely far away.
    boxes = np.nan_to_num(np.concatenate(levels), nan=np.inf)
    starts = np.cumsum([0] + [len(level) for level in levels[:-1]])
    leaves = _grouped(samples.numpy()[order].T).transpose(1, 0, 2)
    tags = np.resize(to_tags(torch.from_numpy(order)).numpy(), (len(leaves), FAN))
    columns = torch.nn.functional.pad(axes.T.double(), (0, AXES - len(axes))).contiguous()
    return Tree(columns.numpy(), np.ascontiguousarray(boxes), starts, np.ascontiguousarray(leaves), tags)


def share_in_reach(tree: Tree, queries: np.ndarray, squared_radii: np.ndarray) -> float:
    """The mean share of the leaves whose boxes lie within each query's radius."""
    boxes = tree.boxes[tree.levels[-1] :]
    points = (queries @ tree.axes[:, : boxes.shape[1]]).astype(np.float32)
    in_reach = 0
    for point, squared_radius in zip(points[:, :, None], squared_radii, strict=True):
        gaps = np.maximum(boxes[:, :, 0] - point, point - boxes[:, :, 1]).clip(min=0)
        in_reach += int((np.einsum("nal,nal->nl", gaps, gaps) <= squared_radius).sum())
    return in_reach / len(queries) / len(tree.leaves)


def _project(samples: torch.Tensor, axes: torch.Tensor) -> np.ndarray:
    """(axes, samples) coordinates, rounded only once."""
    parts = chunks(len(samples), 8 * samples.shape[1], samples.device)
    return torch.cat([(axes.double() @ samples[part].double().T).float() for part in parts], 1).numpy()


def _grouped(values: np.ndarray, size: int = FAN) -> np.ndarray:
    """Cut (rows, items) into (rows, groups, size), padding with NaN."""
    padding = np.full((len(values), -values.shape[1] % size), np.nan, values.dtype)
    return np.concatenate([values, padding], axis=1).reshape(len(values), -1, size)


def _sort_into_cells(coordinates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Order (axes, samples) so that each aligned run of 2 ** n samples is a cell of a k-d tree."""
    samples = coordinates.shape[1]
    order = np.arange(samples)
    size = 1 << (samples - 1).bit_length()
    while size > FAN:
        cells = _grouped(coordinates, size)
        widest = (np.fmax.reduce(cells, axis=2) - np.fmin.reduce(cells, axis=2)).argmax(0)
        halves = cells[widest, np.arange(len(widest))].argpartition(size // 2, axis=1)
        moves = (halves + size * np.arange(len(widest))[:, None]).ravel()
        moves = moves[moves < samples]
        coordinates = coordinates.take(moves, axis=1)
        order = order[moves]
        size //= 2
    return coordinates, order
