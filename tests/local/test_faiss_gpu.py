"""FAISS's GPU path, on CPU tensors, with a stand-in for the two things that only faiss-gpu has."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from support import blobs

from torchrs.local import KNN, faiss_search

faiss = pytest.importorskip("faiss")
pytest.importorskip("faiss.contrib.torch_utils")


class FakeGpu:
    def __init__(self):
        self.resources = []
        self.searches = []
        self.most_queries = np.inf
        self.failure = (
            "StandardGpuResources: alloc fail type TemporaryMemoryOverflow (cudaMalloc error out of memory [2])"
        )

    def make_resources(self):
        time.sleep(0.01)
        self.resources.append(threading.Lock())
        return self.resources[-1]

    def knn(self, resources, queries, samples, k):
        if len(queries) > self.most_queries:
            raise RuntimeError(self.failure)
        assert resources.acquire(blocking=False), "two threads are using the same resources"
        time.sleep(0.01)
        self.searches.append(len(queries))
        resources.release()
        return torch.cdist(queries, samples).square().topk(k, largest=False)


@pytest.fixture
def gpu(monkeypatch):
    fake = FakeGpu()
    monkeypatch.setattr(faiss, "StandardGpuResources", fake.make_resources, raising=False)
    monkeypatch.setattr(faiss, "knn_gpu", fake.knn, raising=False)
    monkeypatch.setattr(faiss_search, "_search_on_cpu", faiss_search._search_on_gpu)
    faiss_search._gpu_resources.cache_clear()
    yield fake
    faiss_search._gpu_resources.cache_clear()


def neighbours(kind, seed=0):
    X, y, queries = blobs(200, seed=seed)
    return KNN(search=kind, device="cpu").fit(X, y).kneighbors(queries)[1]


def test_models_and_threads_take_turns_at_one_set_of_resources(gpu):
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(neighbours, ["faiss"] * 8, range(8)))
    np.testing.assert_array_equal(found, [neighbours("builtin", seed) for seed in range(8)])
    assert len(gpu.searches) == 8
    assert len(gpu.resources) == 1


def test_each_device_has_its_own_resources(gpu):
    first, second, first_again = (faiss_search._gpu_resources(torch.device("cuda", number)) for number in (0, 1, 0))
    assert first is first_again
    assert first is not second


def test_a_lack_of_memory_shrinks_the_work(gpu):
    gpu.most_queries = 60
    np.testing.assert_array_equal(neighbours("faiss"), neighbours("builtin"))
    assert sum(gpu.searches) == 200


def test_no_memory_even_for_one_query_is_an_error(gpu):
    gpu.most_queries = 0
    with pytest.raises(torch.OutOfMemoryError, match="FAISS ran out of memory"):
        neighbours("faiss")


def test_other_failures_are_not_taken_for_a_lack_of_memory(gpu):
    gpu.most_queries = 60
    gpu.failure = "CUDA error 209 no kernel image is available for execution on the device"
    with pytest.raises(RuntimeError, match=r"^CUDA error 209"):
        neighbours("faiss")
