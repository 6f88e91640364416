"""A cache of the tensors that were used last."""

import threading
from collections import OrderedDict
from collections.abc import Hashable

from torch import Tensor

from torchrs.core.budget import host_budget


class RecentTensors:
    """It keeps them on the host, within `usual_bytes` as scaled to the memory limit. Threads may share it."""

    def __init__(self, usual_bytes: int) -> None:
        self._usual_bytes = usual_bytes
        self._tensors: OrderedDict[Hashable, Tensor] = OrderedDict()
        self._bytes = 0
        self._lock = threading.Lock()

    def get(self, key: Hashable) -> Tensor | None:
        with self._lock:
            if key in self._tensors:
                self._tensors.move_to_end(key)
            return self._tensors.get(key)

    def put(self, key: Hashable, tensor: Tensor) -> None:
        """Keep a tensor, which must not be changed afterwards."""
        kept = tensor.cpu()
        with self._lock:
            if key not in self._tensors:
                self._tensors[key] = kept
                self._bytes += kept.nbytes
            while self._bytes > host_budget(self._usual_bytes):
                _, oldest = self._tensors.popitem(last=False)
                self._bytes -= oldest.nbytes
