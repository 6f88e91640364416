"""Progress bars on stderr. Long jobs always report; bars appear only inside `show_progress`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

DISPLAY: ContextVar[Any] = ContextVar("display", default=None)


@contextmanager
def show_progress(enabled: bool = True) -> Iterator[None]:
    """Draw a bar for each job that runs inside this block."""
    if not enabled or DISPLAY.get() is not None:
        yield
        return
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    animated = console.is_terminal or console.is_jupyter
    with Progress(console=console, transient=True, redirect_stdout=False, disable=not animated) as display:
        token = DISPLAY.set(display)
        try:
            yield
        finally:
            DISPLAY.reset(token)


@contextmanager
def job(description: str, total: float) -> Iterator[Callable[[float], None]]:
    """Yield a function that takes how much of `total` is done. A job without a description gets no bar."""
    display = DISPLAY.get()
    if display is None or not description:
        yield lambda _: None
        return
    task = display.add_task(description, total=total)
    try:
        yield lambda done: display.update(task, completed=done)
    finally:
        display.remove_task(task)
