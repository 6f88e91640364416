"""What the ops' proofs are written with."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchrs.ops import Kernel

# Room for any order of additions and for a GPU's fast exponential, but not for products in a lower precision.
TOLERANCE = {torch.float32: 5e-5, torch.float64: 1e-9}


class Fault(Exception):
    """A reason not to use a device, in words for its user."""


class Claim(NamedTuple):
    """That a result from the device equals its reference."""

    case: str
    result: Any  # a tensor, an array or a number
    expected: Any
    tolerance: float = 0.0  # as a share of the largest expected magnitude, or of 1 if that is larger

    def verify(self) -> None:
        """Raise a `Fault` unless the claim holds."""
        result = to_host(self.result)
        expected = to_host(self.expected)
        if result.shape != expected.shape:
            raise Fault(f"wrong result for {self.case}: its shape is {result.shape} instead of {expected.shape}")
        error = np.abs(result - expected).max()
        allowed = self.tolerance * max(np.abs(expected).max(), 1)
        if not error <= allowed:
            raise Fault(f"wrong result for {self.case}: the error is {error:.3g}, and {allowed:.3g} is allowed")


def to_host(values: Any) -> np.ndarray:
    """A float64 copy on the host."""
    return np.array(values.cpu().numpy() if isinstance(values, Tensor) else values, np.float64)


def normal(random: np.random.Generator, *shape: int) -> np.ndarray:
    """Float64 normal values that float32 holds exactly, so that both precisions share one reference."""
    return random.standard_normal(shape, np.float32).astype(np.float64)


def measures(a: np.ndarray, b: np.ndarray, radial: bool) -> np.ndarray:
    """(rows of a, rows of b) squared distances, or dot products."""
    return np.square(a[:, None] - b).sum(2) if radial else a @ b.T


def kernel_matrix(a: np.ndarray, b: np.ndarray, kernel: Kernel, gamma: float) -> np.ndarray:
    """(rows of a, rows of b) kernel values."""
    measured = measures(a, b, kernel.radial)
    if kernel.radial:
        return np.exp(-gamma * measured ** (1 / kernel.degree))
    return (gamma * measured + kernel.coef0) ** kernel.degree


def windows(planes: np.ndarray, size: int, outside: float) -> np.ndarray:
    """(planes, rows, cols, size, size): the window around each pixel, with `outside` beyond the edge."""
    margin = (size // 2, size // 2)
    padded = np.pad(planes, [(0, 0), margin, margin], constant_values=outside)
    return np.lib.stride_tricks.sliding_window_view(padded, (size, size), (1, 2))
