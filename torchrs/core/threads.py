"""How many CPU threads a run uses. Importing this does not import PyTorch."""

import os
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar, copy_context
from functools import cache, partial
from typing import Any, TypeVar

from torchrs.core.errors import check_number
from torchrs.core.limits import MAX_THREADS

T = TypeVar("T")


class _Limit:
    """So many threads, and the cores that reading, computing and writing take turns on."""

    def __init__(self, threads: int) -> None:
        self.threads = threads
        # With all the cores in use the system does the sharing, and a wait for a disk then costs no turn.
        self.free = threading.Semaphore(threads) if threads < usable_cores() else None
        # Cores are taken by one thread at a time, so that no two hold some each and wait for the rest.
        self.taking = threading.Lock()


_LIMIT: ContextVar[_Limit | None] = ContextVar("thread_limit", default=None)
# Whether this work, or the work that started it, already occupies cores.
_IS_BUSY: ContextVar[bool] = ContextVar("is_busy", default=False)
_SETTING = threading.Lock()
_is_forked = False


@cache
def usable_cores() -> int:
    """The cores that this process may use, given its affinity and its container's quota."""
    import joblib

    return joblib.cpu_count()


def thread_count() -> int:
    """The limit in force. By default it is the usable cores, or PyTorch's setting if that is lower."""
    limit = _LIMIT.get()
    if limit is not None:
        return limit.threads
    torch = sys.modules.get("torch")
    return min(usable_cores(), torch.get_num_threads()) if torch else usable_cores()


@contextmanager
def thread_limit(threads: int | None) -> Iterator[None]:
    """Hold PyTorch, Numba, BLAS and GDAL to so many threads inside the block; None means the default."""
    torch = sys.modules.get("torch")
    if threads is not None:
        check_number("threads", threads, 1, MAX_THREADS, whole=True)
    elif torch is None or _LIMIT.get() is not None:
        yield
        return
    count = int(threads or thread_count())
    with ExitStack() as restoring:
        token = _LIMIT.set(_Limit(count))
        restoring.callback(_LIMIT.reset, token)
        if torch and (threads is not None or count != torch.get_num_threads()):
            from threadpoolctl import threadpool_limits

            restoring.callback(set_own_threads, torch.get_num_threads())
            restoring.enter_context(threadpool_limits(count))
            set_own_threads(count)
        yield


def set_own_threads(count: int) -> None:
    """Set the threads that PyTorch, and so Numba, use for calls from this thread alone.

    `torch.set_num_threads` also sets what every new thread starts with, so that is put back.
    """
    import torch

    with _SETTING, ThreadPoolExecutor(1) as fresh:
        default = fresh.submit(torch.get_num_threads).result()
        # A thread's first call to PyTorch gives it the default, which would undo the setting.
        torch.get_num_threads()
        torch.set_num_threads(1 if _is_forked else count)
        fresh.submit(torch.set_num_threads, default).result()


@contextmanager
def one_thread() -> Iterator[None]:
    """For many small steps in a row. Threads would wait for each other at each, and longest on a busy machine."""
    import torch

    count = torch.get_num_threads()
    set_own_threads(1)
    try:
        yield
    finally:
        set_own_threads(count)


@contextmanager
def busy(cores: int = 1) -> Iterator[None]:
    """Wait until so many of the run's cores are free, and occupy them.

    The block may wait only for work that it starts itself, such as a lazy map's chunks, which then shares its cores.
    """
    limit = _LIMIT.get()
    if limit is None or limit.free is None or _IS_BUSY.get():
        yield
        return
    with ExitStack() as releasing:
        with limit.taking:
            for _ in range(min(cores, limit.threads)):
                releasing.enter_context(limit.free)
        token = _IS_BUSY.set(True)
        releasing.callback(_IS_BUSY.reset, token)
        yield


def free_cores() -> None:
    """Call this after Ctrl-C, before waiting for other threads.

    It can strike when `busy` has taken cores and not yet arranged their return. The threads would wait forever.
    """
    limit = _LIMIT.get()
    if limit is not None and limit.free is not None:
        limit.free.release(limit.threads)


class Pool(ThreadPoolExecutor):
    """Threads that keep to the limits of whoever submits the work. Leaving its block drops work not yet begun."""

    def __init__(self, threads: int, initializer: Callable[[], None] | None = None) -> None:
        super().__init__(threads, initializer=initializer)
        self._state = threading.Condition()
        self._running = 0
        self._is_closed = False

    def submit(self, function: Callable[..., T], /, *arguments: Any, **keywords: Any) -> Future[T]:
        return super().submit(self._run, partial(copy_context().run, function, *arguments, **keywords))

    def _run(self, work: Callable[[], T]) -> T:
        with self._state:
            if self._is_closed:
                raise CancelledError
            self._running += 1
        try:
            return work()
        finally:
            with self._state:
                self._running -= 1
                self._state.notify_all()

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is KeyboardInterrupt:
            free_cores()
        self.shutdown(cancel_futures=True)
        # A thread whose start Ctrl-C cut short is unknown to `shutdown`, and may be using a file that is closed next.
        with self._state:
            self._is_closed = True
            self._state.wait_for(lambda: not self._running)


@cache
def guard_forks() -> None:
    """From now on, a forked process computes on one thread. Call it before any work that starts OpenMP's threads.

    Those threads do not survive a fork, and the child would wait for them forever.
    """
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_after_fork)


def _after_fork() -> None:
    global _SETTING, _is_forked
    _SETTING = threading.Lock()
    _is_forked = True
    sys.modules["torch"].set_num_threads(1)
