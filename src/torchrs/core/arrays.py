"""Moving users' arrays to and from a device."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchrs.core.errors import TorchrsError
from torchrs.core.limits import MAX_VALUE

Array = np.ndarray | Tensor


def to_tensor(values: Any, device: torch.device, dtype: torch.dtype | None = None) -> Tensor:
    """Any array on a device. It may share memory with `values`, so do not write to it."""
    if not isinstance(values, Tensor):
        values = np.asarray(values)
        if not (values.flags.writeable and values.dtype.isnative and min(values.strides, default=0) >= 0):
            values = values.astype(values.dtype.newbyteorder("="), order="C")
        values = torch.from_numpy(values)
    return values.detach().to(device).to(dtype or values.dtype)


def to_features(values: Any, device: torch.device) -> Tensor:
    """Checked, contiguous samples on a device: float32 where that holds the dtype exactly, else float64."""
    tensor = to_tensor(values, device)
    exact = tensor.itemsize <= 2 or tensor.dtype == torch.float32
    tensor = tensor.to(torch.float32 if exact else torch.float64).contiguous()
    if tensor.numel() and not all(abs(float(bound)) <= MAX_VALUE for bound in tensor.aminmax()):
        raise TorchrsError(
            f"Input contains NaN, infinity or a value beyond {MAX_VALUE:g}. Leave out samples that are nodata."
        )
    return tensor


def to_numpy(values: Any) -> Any:
    """A tensor as an array on the host; anything else as it is."""
    return values.detach().cpu().numpy() if isinstance(values, Tensor) else values


def like(result: Array, given: Any) -> Array:
    """A result as the kind of array that the user gave. Text stays in NumPy, as tensors cannot hold it."""
    if isinstance(given, Tensor) and (isinstance(result, Tensor) or result.dtype.kind in "biuf"):
        return to_tensor(result, given.device)
    return to_numpy(result)


def find_centre(features: Tensor) -> Tensor:
    """A middle of (samples, features) that a stray value cannot move: the median of up to 128 of them.

    It is rounded to float32, so that subtracting it is the same in any precision.
    """
    return features[:: -(-len(features) // 128)].median(0).values.float()


def centred(features: Tensor, centre: Array, dtype: torch.dtype) -> Tensor:
    """Subtract a centre before rounding to `dtype`, so that an offset costs no digits."""
    precise = features.to(torch.promote_types(features.dtype, dtype))
    return (precise - to_tensor(centre, features.device)).to(dtype)


def to_weights(weights: Any, features: Tensor, name: str = "sample_weight") -> Tensor:
    """Checked (samples,) float64 weights beside `features`; ones for None."""
    if weights is None:
        return features.new_ones(len(features), dtype=torch.float64)
    tensor = to_tensor(weights, features.device, torch.float64)
    if tensor.ndim and tensor.shape != features.shape[:1]:
        raise TorchrsError(f"{name} has shape {tuple(tensor.shape)}, but there are {len(features):,} samples.")
    if not (tensor.isfinite() & (tensor >= 0)).all() or not tensor.any():
        raise TorchrsError(f"{name} must be finite and not negative, with at least one weight above zero.")
    return tensor.expand(len(features))
