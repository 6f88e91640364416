"""The neighbour search by FAISS, made exact."""

import threading
from functools import cache
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor

from torchrs.core.device import on_device
from torchrs.core.errors import TorchrsError
from torchrs.core.memory import chunks
from torchrs.ops.nearest import Nearest, smallest

# Candidates beyond k that FAISS is asked for.
_SPARE = 16
# FAISS's resources serve one thread at a time. A fork cannot strand these locks, as its child cannot use the GPUs.
_GPU_LOCKS: dict[torch.device, threading.Lock] = {}


class Faiss:
    """FAISS's exhaustive search on the samples' device, with the interface of `Nearest`. Tensors stay there.

    FAISS expands the square, which loses digits where clusters lie far from the centre. So its candidates are
    measured again, and a query for which rounding could have hidden a neighbour goes to the built-in search.
    """

    def __init__(self, samples: Tensor) -> None:
        if not has_faiss(samples.device):
            extra = "gpu" if samples.is_cuda else "cpu"
            raise TorchrsError(f"search='faiss' needs faiss-{extra}. Install it, or use search='builtin'.")
        self._samples = samples.float().contiguous()
        self._builtin: Nearest | None = None

    def search(self, queries: Tensor, k: int) -> tuple[Tensor, Tensor]:
        queries = queries.float().contiguous()
        samples, features = self._samples.shape
        count = min(k + _SPARE, samples)
        find_candidates = _search_on_gpu if queries.is_cuda else _search_on_cpu
        rough, candidates = find_candidates(self._samples, queries, count)
        measured = torch.empty_like(rough)
        for chunk in chunks(len(queries), 8 * count * features, queries.device):
            measured[chunk] = (self._samples[candidates[chunk]] - queries[chunk, None]).square_().sum(2)
        distances, rows = smallest(measured, candidates, k)
        if count == samples:
            return distances, rows

        farthest = rough[:, -1]
        error = 4 * features**0.5 * torch.finfo(torch.float32).eps * (queries.square().sum(1) + farthest)
        doubtful = (farthest - error <= distances[:, -1]).nonzero()[:, 0]
        if len(doubtful):
            if self._builtin is None:
                self._builtin = Nearest(self._samples)
            distances[doubtful], rows[doubtful] = self._builtin.search(queries[doubtful], k)
        return distances, rows


def _search_on_cpu(samples: Tensor, queries: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """FAISS's (queries, k) squared distances, in rising order, and their rows."""
    import faiss

    distances, rows = faiss.knn(queries.numpy(), samples.numpy(), k)
    return torch.from_numpy(distances), torch.from_numpy(rows)


def _search_on_gpu(samples: Tensor, queries: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """The same on a GPU. It builds no index, since even freeing one would touch the resources outside the lock."""
    import faiss
    import faiss.contrib.torch_utils  # teaches FAISS to take and return tensors

    device = samples.device
    with _GPU_LOCKS.setdefault(device, threading.Lock()), on_device(samples):
        try:
            return faiss.knn_gpu(_gpu_resources(device), queries, samples, k)
        except RuntimeError as error:
            if "out of memory" not in str(error):
                raise
            # FAISS cannot allocate what PyTorch keeps in its cache. The caller tries again with fewer queries.
            torch.cuda.empty_cache()
            raise torch.OutOfMemoryError(f"FAISS ran out of memory on {device}: {error}") from error


@cache
def _gpu_resources(device: torch.device) -> Any:
    """FAISS's streams and scratch memory, which take up to 1.5 GiB, for all the searches on a device."""
    import faiss

    return faiss.StandardGpuResources()


def has_faiss(device: torch.device) -> bool:
    if find_spec("faiss") is None:
        return False
    import faiss

    return device.type == "cpu" or hasattr(faiss, "StandardGpuResources")
