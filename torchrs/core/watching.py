"""Following jobs from another thread: their progress and their warnings, and cancelling them."""

import logging
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from torchrs.core.progress import DISPLAY

_WATCH: ContextVar["Watch | None"] = ContextVar("watch", default=None)


@dataclass(eq=False)
class Task:
    description: str
    total: float
    completed: float = 0

    @property
    def share(self) -> float:
        return self.completed / self.total if self.total else 0.0


class Watch:
    """It takes the place of the progress bars and of the log, for the jobs inside `watching`."""

    def __init__(self, on_change: Callable[[], None] = lambda: None) -> None:
        self.warnings: list[str] = []
        self.cancelled = threading.Event()
        self._tasks: list[Task] = []
        self._on_change = on_change

    @property
    def task(self) -> Task | None:
        """The outermost one that is running."""
        return next(iter(self._tasks), None)

    def check(self) -> None:
        if self.cancelled.is_set():
            raise CancelledError

    def add_task(self, description: str, total: float) -> Task:
        self.check()
        task = Task(description, total)
        self._tasks.append(task)
        self._on_change()
        return task

    def update(self, task: Task, completed: float) -> None:
        self.check()
        is_visible = int(50 * completed / (task.total or 1)) != int(50 * task.share)
        task.completed = completed
        if is_visible:
            self._on_change()

    def remove_task(self, task: Task) -> None:
        self._tasks.remove(task)


@contextmanager
def watching(watch: Watch) -> Iterator[None]:
    """Once the watch is cancelled, a job in this block raises `CancelledError` when it next reports progress."""
    display = DISPLAY.set(watch)
    token = _WATCH.set(watch)
    try:
        yield
    finally:
        _WATCH.reset(token)
        DISPLAY.reset(display)


def check_cancelled() -> None:
    if watch := _WATCH.get():
        watch.check()


def _divert(record: logging.LogRecord) -> bool:
    watch = _WATCH.get()
    if watch is not None and record.levelno >= logging.WARNING:
        watch.warnings.append(record.getMessage())
    return watch is None


logging.getLogger("torchrs").addFilter(_divert)
