"""Arrays in temporary files, which the system holds in memory only while it has room for them."""

from tempfile import TemporaryFile

import numpy as np

# Each file holds many arrays, because a process may have only so many open.
_FILE_BYTES = 64 << 20
_ALIGNMENT = 64


class Spill:
    """Its files have no names, and each is gone once none of its arrays is in use."""

    def __init__(self) -> None:
        self._free = np.empty(0, np.uint8)

    def copy(self, array: np.ndarray) -> np.ndarray:
        size = -(-array.nbytes // _ALIGNMENT) * _ALIGNMENT
        if size > len(self._free):
            with TemporaryFile() as file:
                # Written out, a file that the disk has no room for is an error now and not a crash later.
                file.write(bytes(max(size, _FILE_BYTES)))
                file.flush()
                self._free = np.memmap(file, np.uint8, "r+")
        stored = np.ndarray(array.shape, array.dtype, self._free)
        stored[...] = array
        self._free = self._free[size:]
        return stored
