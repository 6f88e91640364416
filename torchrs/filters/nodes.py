"""A coarse lattice that is fixed to a scene. Each node stands for a square block of pixels."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchrs.filters.planes import Origin, Part

STRIDE = 4
# How far from a pixel the blocks of its four nodes reach.
REACH = STRIDE + STRIDE // 2 - 1


class Corners(NamedTuple):
    """The four nodes around each of some pixels."""

    nodes: Tensor  # (pixels, 4) rows of a table of nodes
    weights: Tensor  # (pixels, 4) bilinear weights, which are 0 for a node without data

    def blend(self, table: Tensor) -> Tensor:
        """(pixels, columns) interpolated in a (nodes, columns) table."""
        total = table.new_zeros(len(self.nodes), table.shape[1])
        for nodes, weights in zip(self.nodes.T, self.weights.T, strict=True):
            total.addcmul_(table[nodes], weights[:, None])
        return total


class NodeLattice:
    """The nodes under an array of (rows, cols) that lies at `origin` in its scene, and one more on every side."""

    def __init__(self, shape: tuple[int, ...], origin: Origin) -> None:
        self._top, self._left = (STRIDE + start % STRIDE for start in origin)
        self._rows, self._cols = shape
        bottom = STRIDE + -(self._top + self._rows) % STRIDE
        right = STRIDE + -(self._left + self._cols) % STRIDE
        self._padding = (self._left, right, self._top, bottom)

    def padded(self, planes: Tensor) -> Tensor:
        """(..., rows, cols) with zeros around it, to whole blocks."""
        return pad(planes, self._padding)

    def corners(self, rows: Tensor, cols: Tensor, has_data: Tensor) -> Corners:
        """Around pixels of the array. The table is the lattice row by row, and `has_data` is of the lattice's shape."""
        above, down = _between(rows + self._top)
        before, across = _between(cols + self._left)
        first = above * has_data.shape[1] + before
        nodes = first[:, None] + first.new_tensor([0, 1, has_data.shape[1], has_data.shape[1] + 1])
        weights = torch.stack([(1 - down) * (1 - across), (1 - down) * across, down * (1 - across), down * across], 1)
        weights *= has_data.flatten()[nodes]
        return Corners(nodes, weights / weights.sum(1, keepdim=True).clamp_(min=1e-6))

    def around(self, part: Part) -> Part:
        """The nodes that a part of the array is interpolated from."""
        rows, cols = self._in_padded(part)
        return _nodes_around(rows), _nodes_around(cols)

    def interpolate(self, values: Tensor, has_data: Tensor, part: Part) -> Tensor:
        """(planes, rows, cols) at a part of the array, from (planes, rows, cols) at the nodes `around` it.

        The values must be 0 at nodes without data.
        """
        rows, cols = self._in_padded(part)
        planes = _stretched(torch.cat([values, has_data[None].float()]), cols, 2)
        planes = _stretched(planes, rows, 1)
        return planes[:-1].div_(planes[-1].clamp_(min=1e-6))

    def _in_padded(self, part: Part) -> tuple[range, range]:
        rows = range(self._top, self._top + self._rows)[part[0]]
        cols = range(self._left, self._left + self._cols)[part[1]]
        return rows, cols


def block_means(padded: Tensor) -> Tensor:
    """(planes, node rows, node cols) from (planes, rows, cols) of whole blocks."""
    return _over_blocks(padded, torch.add).div_(STRIDE**2)


def block_maxima(padded: Tensor) -> Tensor:
    return _over_blocks(padded, torch.maximum)


def _over_blocks(padded: Tensor, combine: Callable[..., Tensor]) -> Tensor:
    """Combine the rows of each block, and then its columns. On a CPU, PyTorch's pooling is several times as slow."""
    for axis in (1, 2):
        first, second, *others = padded.unflatten(axis, (-1, STRIDE)).unbind(axis + 1)
        padded = combine(first, second)
        for other in others:
            combine(padded, other, out=padded)
    return padded


def _between(positions: Tensor) -> tuple[Tensor, Tensor]:
    """The node before each position along an axis, and how far the position lies towards the next."""
    shifted = positions - STRIDE // 2
    return shifted // STRIDE, (shifted % STRIDE + 0.5) / STRIDE


def _nodes_around(pixels: range) -> slice:
    return slice((pixels[0] - STRIDE // 2) // STRIDE, (pixels[-1] - STRIDE // 2) // STRIDE + 2)


def _stretched(planes: Tensor, pixels: range, axis: int) -> Tensor:
    """Interpolate along one axis. Products and sums are separate steps, which round alike wherever a tile begins."""
    gaps = planes.shape[axis] - 1
    before = planes.narrow(axis, 0, gaps)
    rise = planes.narrow(axis, 1, gaps) - before
    shape = list(before.shape)
    shape.insert(axis + 1, STRIDE)
    result = planes.new_empty(shape)
    for step, between in enumerate(result.unbind(axis + 1)):
        torch.mul(rise, (step + 0.5) / STRIDE, out=between).add_(before)
    return result.flatten(axis, axis + 1).narrow(axis, (pixels[0] - STRIDE // 2) % STRIDE, len(pixels))
