"""Choosing a neighbour search: the built-in one, or FAISS."""

from importlib.util import find_spec

import torch
from torch import Tensor

from torchrs.core.errors import TorchrsError
from torchrs.ops.nearest import Nearest

SEARCHES = ("auto", "builtin", "faiss")


class Faiss:
    """An exact FAISS index on the samples' device, with the interface of `Nearest`. Tensors stay there."""

    def __init__(self, samples: Tensor) -> None:
        if not _has_faiss(samples.device):
            extra = "gpu" if samples.is_cuda else "cpu"
            raise TorchrsError(f"search='faiss' needs faiss-{extra}. Install it, or use search='builtin'.")
        import faiss
        import faiss.contrib.torch_utils  # teaches FAISS to take and return tensors

        self._index = faiss.IndexFlatL2(samples.shape[1])
        if samples.is_cuda:
            self._resources = faiss.StandardGpuResources()
            self._index = faiss.index_cpu_to_gpu(self._resources, samples.device.index, self._index)
        self._index.add(samples.float().contiguous())

    def search(self, queries: Tensor, k: int) -> tuple[Tensor, Tensor]:
        distances, rows = self._index.search(queries.float().contiguous(), k)
        return distances.clamp_(min=0), rows.int()


def _has_faiss(device: torch.device) -> bool:
    if find_spec("faiss") is None:
        return False
    import faiss

    return device.type == "cpu" or hasattr(faiss, "StandardGpuResources")


def make_index(samples: Tensor, search: str) -> Nearest | Faiss:
    """Index centred (samples, features).

    On a CPU the built-in search measured faster at every size. On a GPU,
    "auto" takes FAISS where it is installed: it selects neighbours without storing all distances.
    """
    if search == "auto":
        search = "faiss" if samples.is_cuda and _has_faiss(samples.device) else "builtin"
    return Faiss(samples) if search == "faiss" else Nearest(samples)
