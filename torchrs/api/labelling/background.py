"""Work that runs beside the requests, and the counter that tells of its news."""

import logging
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, ThreadPoolExecutor

from torchrs.core.errors import TorchrsError
from torchrs.core.watching import Watch, watching


class News:
    """A number that grows whenever there is something new to show."""

    def __init__(self) -> None:
        self.number = 0
        self._condition = threading.Condition()

    def announce(self) -> None:
        with self._condition:
            self.number += 1
            self._condition.notify_all()

    def wait(self, seen: int, seconds: float) -> None:
        with self._condition:
            self._condition.wait_for(lambda: self.number != seen, seconds)


class Job(Watch):
    """One piece of work. Its `error` is a message for the user."""

    is_running = True
    error: str | None = None

    def summary(self) -> dict[str, object]:
        task = self.task
        return {
            "running": self.is_running,
            "cancelled": self.cancelled.is_set(),
            "step": task and task.description,
            "share": task and task.share,
            "error": self.error,
        }


class Lane:
    """A thread for one kind of work, in which each job cancels the one before."""

    def __init__(self, news: News) -> None:
        self.job: Job | None = None
        self._news = news
        self._thread = ThreadPoolExecutor(1)

    @property
    def is_busy(self) -> bool:
        return self.job is not None and self.job.is_running

    def start(self, work: Callable[[Job], None]) -> None:
        self.cancel()
        self.job = Job(self._news.announce)
        self._thread.submit(self._run, work, self.job)
        self._news.announce()

    def cancel(self) -> None:
        if self.job is not None and self.job.is_running:
            self.job.cancelled.set()

    def close(self) -> None:
        self.cancel()
        self._thread.shutdown()

    def summary(self) -> dict[str, object] | None:
        return None if self.job is None else self.job.summary()

    def _run(self, work: Callable[[Job], None], job: Job) -> None:
        try:
            job.check()
            with watching(job):
                work(job)
            job.cancelled.clear()
        except CancelledError:
            pass
        except (TorchrsError, OSError) as error:
            job.error = str(error)
        except Exception as error:
            logging.getLogger("torchrs").exception(f"A job failed: {error!r}")
            job.error = f"Something went wrong: {error!r}"
        finally:
            job.is_running = False
            self._news.announce()
