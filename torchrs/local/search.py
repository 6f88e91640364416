"""The index of a training set: which samples it needs, and whether the built-in search or FAISS serves it."""

import logging
import time

import torch
from torch import Tensor

from torchrs.core.arrays import matmul
from torchrs.local.faiss_search import Faiss, has_faiss
from torchrs.ops.nearest import Nearest

SEARCHES = ("auto", "builtin", "faiss")
# Among fewer samples, repeats cost less time than finding them does.
_THINNED_SAMPLES = 10_000
# From so many samples on, "auto" times both searches on these kinds of device. On a CPU, FAISS at best draws level.
_TIMED_SAMPLES = {"cuda": 50_000}
_TIMED_QUERIES = 2048
# FAISS must be this much faster, so that the choice does not turn on noise.
_FAISS_LEAD = 1.25


class Index:
    """Finds the k nearest of centred (samples, features), by one of the `SEARCHES`."""

    def __init__(self, samples: Tensor, k: int, search: str) -> None:
        self._k = k
        self._rows = _needed_rows(samples, k)
        if self._rows is not None:
            samples = samples.index_select(0, self._rows)
        self._searcher = _choose(samples, k, search)

    def search(self, queries: Tensor) -> tuple[Tensor, Tensor]:
        """As `Nearest.search`."""
        distances, rows = self._searcher.search(queries, self._k)
        if self._rows is not None:
            rows = self._rows.index_select(0, rows.flatten()).view_as(rows)
        return distances, rows


def search_once(samples: Tensor, queries: Tensor, k: int, search: str) -> tuple[Tensor, Tensor]:
    """As `Index.search`, for samples that are searched only this once."""
    searcher = Faiss(samples) if search == "faiss" else Nearest(samples, len(queries))
    return searcher.search(queries, k)


def _needed_rows(samples: Tensor, k: int) -> Tensor | None:
    """The int32 rows of the samples that can be among the k nearest, or None for all.

    A sample with k equal ones before it never is. A colour of an 8-bit picture can repeat many thousand times, and
    a search would have to look at every copy.
    """
    if len(samples) < _THINNED_SAMPLES:
        return None
    weights = torch.arange(samples.shape[1], dtype=samples.dtype, device=samples.device).add_(2.1).sqrt_()
    # Sorted by such a key, equal samples follow each other in the order of their rows.
    keys, order = matmul(samples, weights).sort(stable=True)
    if not (keys[k:] == keys[:-k]).any():
        return None
    places = (keys[1:] == keys[:-1]).nonzero()[:, 0] + 1
    repeats = torch.zeros_like(order)
    repeats[places] = (samples[order[places]] == samples[order[places - 1]]).all(1).long()
    repeats_so_far = repeats.cumsum(0)
    is_needed = torch.ones_like(order, dtype=torch.bool)
    is_needed[order[k:]] = repeats_so_far[k:] - repeats_so_far[:-k] < k
    return is_needed.nonzero()[:, 0].int()


def _choose(samples: Tensor, k: int, search: str) -> Nearest | Faiss:
    if search == "faiss":
        return Faiss(samples)
    builtin = Nearest(samples)
    is_large = len(samples) >= _TIMED_SAMPLES.get(samples.device.type, torch.inf)
    if search == "builtin" or not is_large or not has_faiss(samples.device):
        return builtin
    faiss = Faiss(samples)
    queries = samples[:: max(1, len(samples) // _TIMED_QUERIES)]
    try:
        faiss_seconds = _seconds(faiss, queries, k)
    except RuntimeError as error:
        logging.getLogger("torchrs").warning(
            f"FAISS failed on {samples.device}, so the built-in search is used: {error}"
        )
        return builtin
    return faiss if _FAISS_LEAD * faiss_seconds < _seconds(builtin, queries, k) else builtin


def _seconds(searcher: Nearest | Faiss, queries: Tensor, k: int) -> float:
    """The faster of two searches, as the first compiles kernels."""
    times = []
    for _ in range(2):
        start = time.perf_counter()
        distances, _ = searcher.search(queries, k)
        # Reading a result waits for the device.
        distances[-1, -1].item()
        times.append(time.perf_counter() - start)
    return min(times)
