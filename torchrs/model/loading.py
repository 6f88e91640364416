"""Opening a model file, and checking that its parts agree. A checksum shows only that it is as it was written."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import safetensors
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from torchrs.core.arrays import to_tensor
from torchrs.core.device import Device, resolve_device, split_devices
from torchrs.core.errors import TorchrsError
from torchrs.core.estimator import Labeller
from torchrs.core.files import PathLike
from torchrs.filters.planes import WHOLE
from torchrs.model.calibration import Calibration
from torchrs.model.file import read_parts
from torchrs.model.model import Model
from torchrs.model.smoothing import finish
from torchrs.raster.legend import MAX_CODE

# What Python, NumPy and PyTorch raise for a wrong type, shape or index.
_SYMPTOMS = ArithmeticError, AssertionError, AttributeError, LookupError, RuntimeError, TypeError, ValueError
_SIDE = 4
# How the names of PyTorch's functions that take indices begin.
_INDEXING = ("__getitem__", "__setitem__", "gather", "index_", "put", "repeat_interleave", "scatter", "take")
_INDEX_TYPES = torch.int32, torch.int64


def load(path: PathLike, *, device: Device | None = None) -> Model:
    """Open a model file. Nothing in it is run as code.

    The model is tried on a few pixels on `device`, and is not tied to it. Without a device that is the CPU, unless the
    machine has a GPU. The trial then waits for a job, so that loading neither starts CUDA nor compiles a kernel.
    """
    if not isinstance(path, str | os.PathLike):
        raise TorchrsError(f"Give a model from torchrs.train or the path of its file, not a {type(path).__name__}.")
    try:
        model = Model.from_parts(read_parts(path))
    except TorchrsError:
        raise
    except OSError as error:
        raise TorchrsError(f"Cannot read the model {path}: {error}") from error
    except (safetensors.SafetensorError, LookupError, TypeError, ValueError, AttributeError, RecursionError) as error:
        raise TorchrsError(f"{path} is not a torchrs model, or is damaged ({error}).") from error
    with _explaining(path):
        _check_parts(model)
        model.summary()
    untried = replace(model, untried_file=os.fspath(path))
    if device is None and torch.cuda.device_count():
        return untried
    return tried(untried, device or "cpu")


def tried(model: Model, device: Device) -> Model:
    """A model that has classified a few pixels, as one from a file must before it maps."""
    if model.untried_file is None:
        return model
    place = resolve_device(split_devices(device)[0])
    with _explaining(model.untried_file), _IndicesTriedOnHost():
        _rehearse(model, place)
    return replace(model, untried_file=None)


@contextmanager
def _explaining(path: PathLike) -> Iterator[None]:
    """Turn whatever a faulty model raises into an error that names its file."""
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise TorchrsError(f"Cannot use {path}, because the GPU is out of memory. Use another device.") from error
    except TorchrsError as error:
        raise TorchrsError(f"Cannot use {path}. {error}") from error
    except _SYMPTOMS as error:
        raise TorchrsError(f"{path} is damaged, or was not written by torchrs. Train again. ({error})") from error


def _require(condition: Any, part: str) -> None:
    if not condition:
        raise ValueError(f"{part} do not fit the rest")


def _all(items: Any, kind: type) -> bool:
    return isinstance(items, tuple | list | dict) and all(type(item) is kind for item in items)


def _are_vectors(length: int, *arrays: np.ndarray) -> bool:
    return all(array.shape == (length,) and array.dtype.kind == "f" and np.isfinite(array).all() for array in arrays)


def _check_parts(model: Model) -> None:
    legend = model.legend
    bands = model.bands
    pipeline = model.pipeline
    _require(isinstance(pipeline.estimator, Labeller) and 0 <= pipeline.stack.halo < 10_000, "The steps")
    is_ordered = list(legend.codes) == sorted(set(model.codes)) and len(legend.codes) == len(model.codes)
    _require(_all(model.codes, int) and is_ordered and max(map(abs, model.codes)) <= MAX_CODE, "The codes")
    _require(all(legend.colours) and type(legend.numbered) is bool, "The colours")
    _require(_all(model.samples, int) and _all(list(model.samples.values()), int), "The counts of samples")
    _require(_all(bands.names, str) and _all([*bands.chosen, bands.available], int), "The bands")
    _require(_all(bands.roles, str) and len(bands.roles) == len(bands.names), "The bands' roles")
    _require(_all(bands.days, float) and np.isfinite(bands.days).all(), "The days")
    statistics = bands.low, bands.high, bands.mean, bands.deviation
    _require(_are_vectors(len(bands.names), *statistics), "The bands' statistics")
    _require(_are_vectors(len(model.names()[0]), pipeline.mean, pipeline.scale), "The features' means and scales")
    _require(
        _all(pipeline.tuned, str) and pipeline.tuned.keys() <= pipeline.estimator.get_params().keys(), "Tuned names"
    )
    if model.validation is not None:
        matrix = model.validation.matrix
        is_counts = matrix.dtype.kind == "i" and matrix.min() >= 0 and matrix.any()
        _require(matrix.shape == (len(legend.codes),) * 2 and is_counts, "The validation's counts")
        weights = model.validation.weights
        _require(_are_vectors(len(matrix), weights) and weights.min() > 0, "The validation's weights")
    if model.origin is not None:
        origin = model.origin
        texts = origin.scenes, origin.identities, origin.labels, [origin.smoothing]
        _require(all(_all(part, str) for part in texts), "The names of the training data")
    if model.context is not None:
        context = model.context
        _require(len(context.offsets) == len(context.clear) == len(model.codes), "The context's classes")
        _require(len(context.certain) in (0, len(model.codes)), "The context's certain classes")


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


def _rehearse(model: Model, device: torch.device) -> None:
    bands = model.bands
    pipeline = model.pipeline
    values = np.random.default_rng(0).normal(bands.mean, bands.deviation, (_SIDE, _SIDE, len(bands.mean)))
    image = to_tensor(values, device, torch.float32).permute(2, 0, 1).contiguous()
    valid = torch.ones_like(image[0], dtype=torch.bool)
    found = pipeline.classify(pipeline.stack.rehearse(image, valid).flatten(1).T, probabilities=True)
    shares = found.probabilities
    _require(shares is not None and shares.shape == (_SIDE**2, len(model.codes)), "The estimator's classes")
    assert shares is not None
    _require(shares.isfinite().all(), "The estimator's numbers")

    scores = None if model.context is None else model.context.scores(image, valid, WHOLE, (0, 0))
    planes = found.winners.view(valid.shape), shares.T.float().reshape(-1, *valid.shape)
    winners, pooled, _ = finish(*planes, model.context, scores, None, None, (0, 0))
    calibrated = (model.calibration or Calibration()).apply(pooled, pooled, winners)
    _require(calibrated.isfinite().all(), "The weights of the probabilities")
    # Asking for the halo checks the smoother's parameters.
    _require(model.smoother is None or model.smoother.halo >= 0, "The smoother's parameters")
