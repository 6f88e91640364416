"""Launching Numba bodies on PyTorch's tensors and threads."""

import hashlib
import inspect
import re
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cache, partial
from pathlib import Path
from types import FunctionType
from typing import Any

import numba
import numpy as np
import torch

from torchrs.core.compiling import compiled
from torchrs.core.memory import large_empty
from torchrs.core.threads import guard_forks, set_own_threads
from torchrs.ops.simd import TARGET_CPU, TARGET_FEATURES, take

_STARTING = threading.Lock()
_LAUNCHING = threading.Lock()

_compile = partial(numba.njit, error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True)
inline = _compile(forceinline=True)


def _fan_out(threads: int, tasks: int, queue: np.ndarray, *arguments: Any) -> None:
    if threads == 1:
        # This keeps clear of Numba's threading layer, which stops a forked process that enters it.
        for number in range(tasks):
            work(np.int64(0), number, *arguments)  # type: ignore[name-defined]  # noqa: F821
        return
    for thread in numba.prange(threads):
        task = take(queue)
        while task < tasks:
            work(np.int64(thread), task, *arguments)  # type: ignore[name-defined]  # noqa: F821
            task = take(queue)


@cache
def _sources(module: str) -> bytes:
    """The text of a module, and of every module of `ops` that it builds on."""
    text = Path(inspect.getfile(sys.modules[module])).read_bytes()
    imported = re.findall(rb"^from (torchrs\.ops\S*) import", text, re.MULTILINE)
    return text + b"".join(_sources(name.decode()) for name in imported)


def _cached(function: Any, origin: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """`compiled`, under a name that changes with the sources of `origin` and with the processor."""
    # Numba watches only one file, and would miss a change in a helper. Unlike processors that share a cache also get
    # entries of their own, so that they never write the same index at once.
    key = _sources(origin.__module__) + f"{TARGET_CPU} {TARGET_FEATURES}".encode()
    function.__qualname__ = f"{origin.__module__}.{origin.__name__}_{hashlib.sha256(key).hexdigest()[:8]}"
    return compiled(function, **options)


def threaded(work: Callable[..., None]) -> Callable[..., None]:
    """Compile `work(thread, task, ...)` so that threads share out its tasks.

    The result is called as `(tasks, ...)`, with CPU tensors wherever `work` takes arrays.
    """
    # Numba cannot cache a closure over a compiled function, so `work` is bound as a global instead.
    function = FunctionType(_fan_out.__code__, {**globals(), "work": _compile(work)})
    fanned_out = _cached(function, work, parallel=True)

    def launch(tasks: int, *arguments: Any) -> None:
        arrays = [a.contiguous().numpy() if isinstance(a, torch.Tensor) else a for a in arguments]
        layer = _threading_layer()
        threads = _thread_count(tasks)
        with _numba_threads(layer) if threads > 1 else nullcontext():
            fanned_out(threads, tasks, np.zeros(1, np.int64), *arrays)

    return launch


@cache
def _threading_layer() -> str:
    """Start Numba's threads, unless the program already has, and name their kind."""
    guard_forks()
    with _STARTING:
        threads = torch.get_num_threads()
        priority = numba.config.THREADING_LAYER_PRIORITY
        # OpenMP shares PyTorch's threads. A second pool would compete with them while they spin.
        numba.config.THREADING_LAYER_PRIORITY = ["omp", "tbb", "workqueue"]
        try:
            numba.get_num_threads()
        finally:
            numba.config.THREADING_LAYER_PRIORITY = priority
        # Starting them overwrites PyTorch's setting.
        if torch.get_num_threads() != threads:
            set_own_threads(threads)
    return numba.threading_layer()


@contextmanager
def _numba_threads(layer: str) -> Iterator[None]:
    """Make Numba follow PyTorch's thread count for a launch, where it would otherwise wake every core."""
    usual = numba.get_num_threads()
    numba.set_num_threads(min(torch.get_num_threads(), numba.config.NUMBA_NUM_THREADS))
    try:
        # Numba's fallback pool cannot take launches from two threads at once.
        with _LAUNCHING if layer == "workqueue" else nullcontext():
            yield
    finally:
        numba.set_num_threads(usual)


def _thread_count(tasks: int) -> int:
    """Follow `torch.set_num_threads`, with no more threads than tasks."""
    return max(1, min(tasks, torch.get_num_threads()))


def scratch(tasks: int, items: int, dtype: torch.dtype) -> torch.Tensor:
    """Uninitialised (threads, at least items) for the threads of a launch, each row on its own cache lines."""
    return large_empty((_thread_count(tasks), -(-items // 16) * 16), dtype)
