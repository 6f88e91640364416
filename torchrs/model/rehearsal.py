"""Trying a model from a file on a few made-up pixels, which shows faults that its parts alone do not."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from torchrs.core.arrays import to_tensor
from torchrs.core.errors import TorchrsError
from torchrs.core.files import PathLike
from torchrs.filters.planes import WHOLE
from torchrs.model.calibration import Calibration
from torchrs.model.smoothing import finish

if TYPE_CHECKING:
    from torchrs.model.model import Model

# What Python, NumPy and PyTorch raise for a wrong type, shape or index.
_SYMPTOMS = ArithmeticError, AssertionError, AttributeError, LookupError, RuntimeError, TypeError, ValueError
_SIDE = 4
# How the names of PyTorch's functions that take indices begin.
_INDEXING = ("__getitem__", "__setitem__", "gather", "index_", "put", "repeat_interleave", "scatter", "take")
_INDEX_TYPES = torch.int32, torch.int64


@dataclass
class Rehearsal:
    """What a model must pass once before it classifies anything. Copies of the model share it."""

    path: str  # of the model's file
    is_passed: bool = False

    def run(self, model: "Model", device: torch.device) -> None:
        with explaining(self.path), _IndicesTriedOnHost():
            _rehearse(model, device)
        self.is_passed = True


@contextmanager
def explaining(path: PathLike) -> Iterator[None]:
    """Turn whatever a faulty model raises into an error that names its file."""
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise TorchrsError(f"Cannot use {path}, because the GPU is out of memory. Use another device.") from error
    except TorchrsError as error:
        raise TorchrsError(f"Cannot use {path}. {error}") from error
    except _SYMPTOMS as error:
        raise TorchrsError(f"{path} is damaged, or was not written by torchrs. Train again. ({error})") from error


def require(condition: Any, part: str) -> None:
    """For use inside `explaining`."""
    if not condition:
        raise ValueError(f"{part} do not fit the rest")


class _IndicesTriedOnHost(TorchFunctionMode):
    """Runs each indexing of a GPU's tensors on copies on the host first.

    There a wrong index raises an exception. On the GPU it would spoil the rest of the process.
    """

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        is_indexing = getattr(function, "__name__", "").startswith(_INDEXING)
        if is_indexing and _holds_gpu_indices([*args, *kwargs.values()]):
            function(*_on_host(args), **{name: _on_host(value) for name, value in kwargs.items()})
        return function(*args, **kwargs)


def _holds_gpu_indices(values: list[Any]) -> bool:
    """Whether some arguments hold a tensor on a GPU, and what may be a list of indices, wherever that is."""
    parts = [part for value in values for part in (value if isinstance(value, tuple) else [value])]
    tensors = [part for part in parts if isinstance(part, Tensor)]
    has_host_indices = any(isinstance(part, list | np.ndarray) for part in parts)
    has_indices = has_host_indices or any(tensor.dtype in _INDEX_TYPES for tensor in tensors)
    return has_indices and any(tensor.is_cuda for tensor in tensors)


def _on_host(value: Any) -> Any:
    if isinstance(value, tuple | list):
        parts = [_on_host(part) for part in value]
        return tuple(parts) if isinstance(value, tuple) else parts
    return value.to("cpu", copy=True) if isinstance(value, Tensor) else value


def _rehearse(model: "Model", device: torch.device) -> None:
    bands = model.bands
    pipeline = model.pipeline
    values = np.random.default_rng(0).normal(bands.mean, bands.deviation, (_SIDE, _SIDE, len(bands.mean)))
    image = to_tensor(values, device, torch.float32).permute(2, 0, 1).contiguous()
    valid = torch.ones_like(image[0], dtype=torch.bool)
    found = pipeline.classify(pipeline.stack.rehearse(image, valid).flatten(1).T, probabilities=True)
    shares = found.probabilities
    require(shares is not None and shares.shape == (_SIDE**2, len(model.codes)), "The estimator's classes")
    assert shares is not None
    require(shares.isfinite().all(), "The estimator's numbers")

    scores = None if model.context is None else model.context.scores(image, valid, WHOLE, (0, 0))
    planes = found.winners.view(valid.shape), shares.T.float().reshape(-1, *valid.shape)
    winners, pooled, _ = finish(*planes, model.context, scores, None, None, (0, 0))
    calibrated = (model.calibration or Calibration()).apply(pooled, pooled, winners)
    require(calibrated.isfinite().all(), "The weights of the probabilities")
    # Asking for the halo checks the smoother's parameters.
    require(model.smoother is None or model.smoother.halo >= 0, "The smoother's parameters")
