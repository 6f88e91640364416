"""A cache of arrays that keeps to a number of bytes."""

import threading
from collections import OrderedDict
from collections.abc import Hashable, Iterable
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")


class Cache(Generic[K, V]):
    """What has gone unused for longest is dropped first. Any thread may use it."""

    def __init__(self, budget: int) -> None:
        self._free_bytes = budget
        self._entries: OrderedDict[K, tuple[V, int]] = OrderedDict()
        self._lock = threading.Lock()

    def found(self, keys: Iterable[K]) -> dict[K, V]:
        """The values of those keys that it has."""
        with self._lock:
            present = [key for key in keys if key in self._entries]
            for key in present:
                self._entries.move_to_end(key)
            return {key: self._entries[key][0] for key in present}

    def keep(self, key: K, value: V, size: int) -> None:
        with self._lock:
            if key not in self._entries:
                self._entries[key] = value, size
                self._free_bytes -= size
            while self._free_bytes < 0:
                _, (_, freed) = self._entries.popitem(last=False)
                self._free_bytes += freed
