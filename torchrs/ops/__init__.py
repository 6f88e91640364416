"""Innermost loops. Each folder holds one: its contract, `cpu.py` (Numba), `cuda.py` (Triton) and `proof.py`.

The bodies do not check their indices, so callers must pass valid ones.
"""

from contextvars import ContextVar
from importlib import import_module
from types import ModuleType
from typing import NamedTuple

import torch

from torchrs.core.device import require_proven

# True in the thread that proves a device, which alone may run kernels on a GPU that has not passed.
PROVING = ContextVar("proving", default=False)


class Kernel(NamedTuple):
    """A kernel as a function of gamma and of a measure m between two samples.

    A radial kernel is exp(-gamma m) of the squared distance, or with a degree of 2 exp(-gamma sqrt(m)). Any other
    is (gamma m + coef0) ** degree of the dot product. With `precomputed`, a table of samples holds the measures
    instead of features.
    """

    radial: bool = True
    degree: int = 1
    coef0: float = 0.0
    precomputed: bool = False


LAPLACIAN = Kernel(degree=2)


def backend(device: torch.device) -> str:
    """Name the body that serves a device."""
    return device.type


def body(op: str, device: torch.device) -> ModuleType:
    """Import an op's body on first use, so that a machine needs only its own compiler."""
    if device.type == "cuda" and not PROVING.get():
        # A tensor can reach a GPU without going through `resolve_device`.
        require_proven(device)
    return import_module(f"{op}.{backend(device)}")
