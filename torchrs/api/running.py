"""What every job does first."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from torchrs.api.naming import keeping_warnings
from torchrs.core.budget import memory_limit
from torchrs.core.threads import thread_limit


@contextmanager
def limits(threads: int | None, memory: int | str | None) -> Iterator[None]:
    with memory_limit(memory), thread_limit(threads), keeping_warnings():
        yield


def announce_device(description: str) -> None:
    logging.getLogger("torchrs").info(f"Device: {description}")
