"""Sums and extremes over sliding square windows. Whole planes are combined at once, so one body serves every device."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchrs.core.errors import TorchrsError, check_number

MAX_WINDOW = 255

Combine = Callable[[Tensor, Tensor], Tensor]


def check_window(name: str, size: Any) -> None:
    """Require the side of a window that has a middle pixel."""
    check_number(name, size, 3, MAX_WINDOW, whole=True)
    if size % 2 == 0:
        raise TorchrsError(f"{name} must be odd, so that a window has a middle pixel; use {size - 1} or {size + 1}.")


def window_reduce(planes: Tensor, size: int, combine: Combine = torch.add, outside: float = 0) -> Tensor:
    """Combine the odd `size` x `size` window around each pixel of (..., rows, cols), with `outside` beyond the edge.

    It takes O(log size) passes. Unlike differences of running sums, every window is combined in the same order
    wherever it lies, so that even rounding does not depend on how a scene is cut into tiles.
    """
    size = int(size)
    padded = pad(planes, (size // 2,) * 4, value=outside)
    return _runs(_runs(padded, size, -2, combine), size, -1, combine)


def _runs(values: Tensor, size: int, axis: int, combine: Combine) -> Tensor:
    """Combine every run of an odd `size` along an axis, from runs whose lengths are the powers of two in `size`."""
    length = values.shape[axis] - size + 1
    result, covered = values.narrow(axis, 0, length), 1
    for bit in range(1, size.bit_length()):
        half = 1 << (bit - 1)
        kept = values.shape[axis] - half
        values = combine(values.narrow(axis, 0, kept), values.narrow(axis, half, kept))
        if size >> bit & 1:
            result = combine(result, values.narrow(axis, covered, length))
            covered += 2 * half
    return result
