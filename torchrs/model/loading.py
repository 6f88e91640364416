"""Opening a model file, and checking that its parts agree. A checksum shows only that it is as it was written."""

import os
from dataclasses import replace
from typing import Any

import numpy as np
import safetensors
import torch

from torchrs.core.device import Device
from torchrs.core.errors import TorchrsError
from torchrs.core.estimator import Labeller
from torchrs.core.files import PathLike
from torchrs.model.file import read_parts
from torchrs.model.model import Model
from torchrs.model.rehearsal import Rehearsal, explaining, require
from torchrs.raster.legend import MAX_CODE


def load(path: PathLike, *, device: Device | None = None) -> Model:
    """Open a model file. Nothing in it is run as code.

    The model is tried on a few pixels on `device`, and is not tied to it. Without a device that is the CPU, unless the
    machine has a GPU. The rehearsal then waits for its first use, so loading starts no CUDA and compiles nothing.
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
    with explaining(path):
        _check_parts(model)
        model.summary()
    model = replace(model, rehearsal=Rehearsal(os.fspath(path)))
    if device is not None or not torch.cuda.device_count():
        model.try_once(device or "cpu")
    return model


def _all(items: Any, kind: type) -> bool:
    return isinstance(items, tuple | list | dict) and all(type(item) is kind for item in items)


def _are_vectors(length: int, *arrays: np.ndarray) -> bool:
    return all(array.shape == (length,) and array.dtype.kind == "f" and np.isfinite(array).all() for array in arrays)


def _check_parts(model: Model) -> None:
    legend = model.legend
    bands = model.bands
    pipeline = model.pipeline
    require(isinstance(pipeline.estimator, Labeller) and 0 <= pipeline.stack.halo < 10_000, "The steps")
    is_ordered = list(legend.codes) == sorted(set(model.codes)) and len(legend.codes) == len(model.codes)
    require(_all(model.codes, int) and is_ordered and max(map(abs, model.codes)) <= MAX_CODE, "The codes")
    require(all(legend.colours) and type(legend.numbered) is bool, "The colours")
    require(_all(model.samples, int) and _all(list(model.samples.values()), int), "The counts of samples")
    require(_all(bands.names, str) and _all([*bands.chosen, bands.available], int), "The bands")
    require(_all(bands.roles, str) and len(bands.roles) == len(bands.names), "The bands' roles")
    require(_all(bands.days, float) and np.isfinite(bands.days).all(), "The days")
    statistics = bands.low, bands.high, bands.mean, bands.deviation
    require(_are_vectors(len(bands.names), *statistics), "The bands' statistics")
    require(_are_vectors(len(model.names()[0]), pipeline.mean, pipeline.scale), "The features' means and scales")
    require(
        _all(pipeline.tuned, str) and pipeline.tuned.keys() <= pipeline.estimator.get_params().keys(), "Tuned names"
    )
    if model.validation is not None:
        matrix = model.validation.matrix
        is_counts = matrix.dtype.kind == "i" and matrix.min() >= 0 and matrix.any()
        require(matrix.shape == (len(legend.codes),) * 2 and is_counts, "The validation's counts")
        weights = model.validation.weights
        require(_are_vectors(len(matrix), weights) and weights.min() > 0, "The validation's weights")
    if model.origin is not None:
        origin = model.origin
        texts = origin.scenes, origin.identities, origin.labels, [origin.smoothing]
        require(all(_all(part, str) for part in texts), "The names of the training data")
    if model.context is not None:
        context = model.context
        require(len(context.offsets) == len(context.clear) == len(model.codes), "The context's classes")
        require(len(context.certain) in (0, len(model.codes)), "The context's certain classes")
