"""Decoded blocks that wait for later tiles: in memory up to a budget, and beyond that in a temporary file."""

import threading
import weakref
from collections import defaultdict
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

import numpy as np


class BlockStorage(ExitStack):
    """A block's room is free again once nothing refers to it. The file has no name, so it goes with the process."""

    def __init__(self, budget: int, folder: Path | None = None) -> None:
        super().__init__()
        self._folder = folder
        self._free_bytes = budget
        self._free_places: defaultdict[int, list[int]] = defaultdict(list)
        self._end = 0
        # Room may be given back by the garbage collector, in a thread that already holds the lock.
        self._lock = threading.RLock()

    @cached_property
    def _file(self) -> IO[bytes]:
        return self.enter_context(TemporaryFile(dir=self._folder))

    def keep(self, values: np.ndarray) -> "np.ndarray | _StoredBlock":
        """The array itself, or something that gives parts of it from disk when it is indexed."""
        size = values.nbytes
        with self._lock:
            if size <= self._free_bytes:
                self._free_bytes -= size
                weakref.finalize(values, self._give_back, size)
                return values
            places = self._free_places[size]
            place = places.pop() if places else self._end
            self._end = max(self._end, place + size)
            self._file.seek(place)
            self._file.write(np.ascontiguousarray(values).data)
            self._file.flush()
        stored = _StoredBlock(self, place, values.shape, values.dtype)
        weakref.finalize(stored, places.append, place)
        return stored

    def _give_back(self, size: int) -> None:
        with self._lock:
            self._free_bytes += size

    def mapped(self, place: int, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        with self._lock:
            return np.memmap(self._file, dtype, "r", place, shape)


class _StoredBlock:
    def __init__(self, storage: BlockStorage, place: int, shape: tuple[int, ...], dtype: np.dtype) -> None:
        self._storage = storage
        self._place = place
        self._shape = shape
        self._dtype = dtype

    def __getitem__(self, index: Any) -> np.ndarray:
        return self._storage.mapped(self._place, self._shape, self._dtype)[index]
