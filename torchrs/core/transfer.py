"""Copies between the host and a GPU that go through pinned memory, and do not wait for kernels."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor

from torchrs.core.arrays import to_tensor


def crosses(values: Any, device: torch.device) -> bool:
    """Whether an array must go from the host to a GPU."""
    return device.type == "cuda" and not (isinstance(values, Tensor) and values.is_cuda)


@cache
def _copy_stream(device: torch.device) -> torch.cuda.Stream:
    """PyTorch keeps a pool of memory for each stream, so a device gets only one of these."""
    return torch.cuda.Stream(device)


def uploader(device: torch.device, prepare: Callable[[Tensor], Tensor] = torch.detach) -> Callable[[Any], Tensor]:
    """A function, for any thread, that moves an array to the device and prepares it there for this thread."""
    if device.type != "cuda":
        return lambda values: prepare(to_tensor(values, device))
    working = torch.cuda.current_stream(device)
    # `prepare` runs on another stream, and may use tensors that this one has yet to write.
    queued_so_far = working.record_event()

    def upload(values: Any) -> Tensor:
        if not crosses(values, device):
            return prepare(to_tensor(values, device))
        host = to_tensor(values, torch.device("cpu"))
        copying = _copy_stream(device)
        copying.wait_event(queued_so_far)
        # A new thread starts on the first GPU, and going back to its stream would claim memory there.
        with torch.cuda.device(device), torch.cuda.stream(copying):
            pinned = torch.empty_like(host, pin_memory=True).copy_(host)
            tensor = prepare(pinned.to(device, non_blocking=True))
        copying.synchronize()
        tensor.record_stream(working)
        return tensor

    return upload


def download(tensors: Sequence[Tensor | None]) -> Callable[[], list[Any]]:
    """Queue copies to pinned host memory. The function, for any thread, waits for them and gives them."""
    copies = [None if tensor is None else tensor.to("cpu", non_blocking=True) for tensor in tensors]
    devices = {tensor.device for tensor in tensors if tensor is not None and tensor.is_cuda}
    events = [torch.cuda.current_stream(device).record_event() for device in devices]

    def arrived() -> list[Any]:
        for event in events:
            event.synchronize()
        return copies

    return arrived
