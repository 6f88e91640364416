"""Moving users' arrays to and from a device."""

import math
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
        is_reversed = min(values.strides, default=0) < 0
        can_be_shared = values.flags.writeable and values.dtype.isnative and not is_reversed
        if not can_be_shared:
            values = values.astype(values.dtype.newbyteorder("="), order="C")
        values = torch.from_numpy(values)
    # CUDA has read ordinary memory by the time that it returns, so the host need not wait for earlier kernels.
    is_staged = values.is_cpu and torch.device(device).type == "cuda" and not values.is_pinned()
    return values.detach().to(device, non_blocking=is_staged).to(dtype or values.dtype)


def is_planar(tensor: Tensor) -> bool:
    """Whether the columns of (samples, columns) lie one after another, as the bands of an image do."""
    return tensor.ndim == 2 and tensor.stride(0) == 1 and min(tensor.shape) > 1


def _interleaved(tensor: Tensor) -> Tensor:
    """`contiguous`. For a few long columns, `stack` is several times as fast."""
    is_slow = is_planar(tensor) and tensor.shape[1] <= 32 and len(tensor) > 4096
    return torch.stack(tensor.unbind(1), 1) if is_slow else tensor.contiguous()


def feature_dtype(tensor: Tensor) -> torch.dtype:
    """float32 where that holds the tensor's dtype exactly, else float64."""
    return torch.float32 if tensor.itemsize <= 2 or tensor.dtype == torch.float32 else torch.float64


def to_features(values: Any, device: torch.device, verdicts: list[Tensor] | None = None) -> Tensor:
    """Checked, contiguous samples on a device, in their `feature_dtype`.

    Given `verdicts`, the host does not wait for the check. Its verdict joins that list, which must later go to
    `require_in_range`, and samples that fail become zeros, which no kernel minds.
    """
    tensor = to_tensor(values, device)
    has_small_integers = tensor.itemsize <= 4 and not tensor.is_floating_point()
    tensor = _interleaved(tensor.to(feature_dtype(tensor)))
    if has_small_integers or tensor.numel() == 0:
        return tensor
    if verdicts is None:
        require_in_range(largest_magnitude(tensor) <= MAX_VALUE)
        return tensor
    is_in_range = _largest_magnitude(tensor).double() <= MAX_VALUE
    verdicts.append(is_in_range)
    return tensor.where(is_in_range, 0)


def require_in_range(verdict: bool | Tensor) -> None:
    """Raise the error for samples that failed the check of `to_features`."""
    if not verdict:
        raise TorchrsError(
            f"Input contains NaN, infinity or a value beyond {MAX_VALUE:g}. Leave out samples that are nodata."
        )


def _largest_magnitude(tensor: Tensor) -> Tensor:
    low, high = tensor.aminmax()
    return high.maximum(-low)


def largest_magnitude(tensor: Tensor) -> float:
    """NaN if any value is."""
    return float(_largest_magnitude(tensor))


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """a @ b in full precision, even where a script has let PyTorch round float32 products to TF32 or bfloat16."""
    settings: Any = torch.backends.cuda if a.is_cuda else torch.backends.mkldnn
    is_rounded = settings.matmul.fp32_precision in ("tf32", "bf16") or torch.is_autocast_enabled(a.device.type)
    return (a.double() @ b.double()).to(a.dtype) if is_rounded else a @ b


def sorted_rows(values: Tensor) -> Tensor:
    """A contiguous copy with each row sorted. On a CPU, NumPy's sort is many times as fast as PyTorch's."""
    values = values.contiguous()
    return values.sort().values if values.is_cuda else torch.from_numpy(np.sort(values.numpy()))


def to_numpy(values: Any) -> Any:
    """A tensor as an array on the host; anything else as it is."""
    return values.detach().cpu().numpy() if isinstance(values, Tensor) else values


def like(result: Array, given: Any) -> Array:
    """A result as the kind of array that the user gave. Text stays in NumPy, as tensors cannot hold it."""
    if isinstance(result, Tensor):
        result = _interleaved(result)
    is_numeric = isinstance(result, Tensor) or result.dtype.kind in "biuf"
    if isinstance(given, Tensor) and is_numeric:
        return to_tensor(result, given.device)
    return to_numpy(result)


def find_centre(features: Tensor) -> Tensor:
    """A middle of (samples, features) that a stray value cannot move: the median of up to 128 of them.

    It is rounded to float32, so that subtracting it is the same in any precision.
    """
    step = math.ceil(len(features) / 128)
    return features[::step].median(0).values.float()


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
