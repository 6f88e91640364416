"""Choosing and naming the device. A GPU is used only once it has proved itself."""

import ctypes
import logging
import os
import threading
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field

import torch

from torchrs.core.errors import TorchrsError

Device = str | torch.device
# Reading a result from a GPU makes the host wait for all that it has queued. On a CPU it costs nothing.
_CHECK_INTERVALS = {"cpu": 1, "cuda": 4}


@dataclass
class _Verdicts:
    """What one process knows of its GPUs."""

    faults: dict[torch.device, str | None] = field(default_factory=dict)  # None for a GPU that passed
    announced: set[torch.device] = field(default_factory=set)  # those that "auto" has warned of
    lock: threading.Lock = field(default_factory=threading.Lock)


# By process: a forked child cannot use the GPU that its parent proved, and may inherit a lock that is held.
_VERDICTS: dict[int, _Verdicts] = {}


def resolve_device(device: Device = "auto", data: object = None) -> torch.device:
    """Turn a user's choice into a device that works.

    "auto" is the GPU that `data` is on, else the current GPU, else the CPU. If that GPU fails its proof, "auto" says
    why, once, and is the CPU. A GPU that fails and was asked for by name is an error.
    """
    chosen = requested_device(device, data)
    if chosen.type == "cpu":
        return chosen
    if device != "auto":
        require_proven(chosen)
        return chosen
    fault = find_fault(chosen)
    if fault is None:
        return chosen
    verdicts = _verdicts()
    with verdicts.lock:
        is_news = chosen not in verdicts.announced
        verdicts.announced.add(chosen)
    if is_news:
        logging.getLogger("torchrs").warning(
            f"Using the CPU, because {chosen} does not work: {fault}.", extra={"is_about_machine": True}
        )
    return torch.device("cpu")


def requested_device(device: Device = "auto", data: object = None) -> torch.device:
    """The device that a user's choice stands for. It exists, but need not work."""
    if device == "auto":
        if isinstance(data, torch.Tensor) and data.is_cuda:
            return data.device
        return _current_gpu() if torch.cuda.is_available() else torch.device("cpu")
    kind, colon, number = str(device).partition(":")
    if kind not in ("cpu", "cuda") or (colon and not number.isdecimal()):
        raise TorchrsError(f"Unknown device {str(device)!r}. Use auto, cpu, cuda or cuda:N.")
    if kind == "cpu":
        return torch.device("cpu")
    present = torch.cuda.device_count()
    if int(number or 0) >= present:
        cause = f"PyTorch sees {present} GPU(s)" if torch.version.cuda else "this build of PyTorch has no CUDA"
        raise TorchrsError(f"Device {device} is not available: {cause}. Use device cpu or auto.")
    return torch.device("cuda", int(number)) if number else _current_gpu()


def _current_gpu() -> torch.device:
    # Asking would start CUDA. That can fail, so it is left to the proof.
    return torch.device("cuda", torch.cuda.current_device() if torch.cuda.is_initialized() else 0)


def require_proven(gpu: torch.device) -> None:
    """Raise the cause if a GPU fails its proof."""
    fault = find_fault(gpu)
    if fault is not None:
        raise TorchrsError(f"Device {gpu} does not work: {fault}. Use device cpu, or run `torchrs check` for a report.")


def find_fault(gpu: torch.device) -> str | None:
    """Why a GPU must not be used, in one line, or None. The first call in a process proves it."""
    verdicts = _verdicts()
    if gpu not in verdicts.faults:
        with verdicts.lock:
            if gpu not in verdicts.faults:
                _prove(gpu, afresh=False)
    return verdicts.faults[gpu]


def prove_afresh(device: torch.device) -> dict[str, str | None]:
    """Run the whole proof, whatever is remembered. Each part has the cause of its failure, or None."""
    with _verdicts().lock:
        return _prove(device, afresh=True)


def _prove(device: torch.device, afresh: bool) -> dict[str, str | None]:
    # The one import that points up the layers: every estimator comes here for its device, and only `ops` can prove it.
    from torchrs.ops.proof import prove

    faults = prove(device, afresh)
    causes = [fault if part == "setup" else f"in {part}, {fault}" for part, fault in faults.items() if fault]
    _verdicts().faults[device] = causes[0] if causes else None
    return faults


def _verdicts() -> _Verdicts:
    return _VERDICTS.setdefault(os.getpid(), _Verdicts())


def on_device(tensor: torch.Tensor) -> AbstractContextManager[object]:
    """Triton and FAISS work on the current GPU, which need not be the tensor's."""
    return torch.cuda.device(tensor.device) if tensor.is_cuda else nullcontext()


def check_interval(device: torch.device) -> int:
    """How many steps a loop should take between two looks at its results."""
    return _CHECK_INTERVALS[device.type]


def split_devices(device: Device) -> list[str]:
    """The names in a list such as "cuda:0,cuda:1"."""
    return [name.strip() for name in str(device).split(",")]


def describe_device(device: torch.device) -> str:
    """For example "cpu (8 threads)" or "cuda:0 (NVIDIA H100)". The device need not work."""
    if device.type == "cpu":
        return f"{device} ({torch.get_num_threads()} threads)"
    try:
        return f"{device} ({torch.cuda.get_device_name(device)})"
    # PyTorch raises errors of three unrelated types when CUDA does not start.
    except Exception:
        return f"{device} (CUDA does not start)"


def list_devices() -> list[str]:
    """Describe the CPU and every GPU, without proving any."""
    gpus = [torch.device("cuda", number) for number in range(torch.cuda.device_count())]
    return [describe_device(device) for device in (torch.device("cpu"), *gpus)]


def driver_version() -> str | None:
    """The version of NVIDIA's driver, such as "580.65.06", or None. PyTorch has no call for it."""
    try:
        nvml = ctypes.CDLL("libnvidia-ml.so.1")
    except OSError:
        return None
    # NVML's calls return 0 when they succeed.
    if nvml.nvmlInit_v2() != 0:
        return None
    version = ctypes.create_string_buffer(80)
    status = nvml.nvmlSystemGetDriverVersion(version, len(version))
    nvml.nvmlShutdown()
    return version.value.decode() if status == 0 else None
