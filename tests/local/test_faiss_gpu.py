"""FAISS's GPU path, on CPU tensors, with a stand-in for the two things that only faiss-gpu has, and on a real GPU."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist
from support import blobs

from torchrs.local import KNN, faiss_search, search
from torchrs.ops.nearest import Nearest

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


@pytest.fixture
def timed(gpu, monkeypatch):
    """The stand-in, on a device where "auto" times the searches from 200 samples on."""
    monkeypatch.setattr(search, "_TIMED_SAMPLES", {"cpu": 200})
    return gpu


@pytest.mark.parametrize("faster", [faiss_search.Faiss, Nearest])
def test_auto_takes_the_faster_search(timed, monkeypatch, faster):
    monkeypatch.setattr(search, "_seconds", lambda searcher, *_: 1 if isinstance(searcher, faster) else 2)
    np.testing.assert_array_equal(neighbours("auto"), neighbours("builtin"))
    assert len(timed.searches) == (faster is faiss_search.Faiss)


def test_auto_times_only_large_training_sets(timed):
    X, y, queries = blobs(200)
    KNN(device="cpu").fit(X[1:], y[1:]).predict(queries)
    assert not timed.searches
    KNN(device="cpu").fit(X, y).predict(queries)
    assert timed.searches


def test_auto_does_without_a_faiss_that_fails(timed, caplog):
    timed.most_queries = 0
    timed.failure = "CUDA error 209"
    np.testing.assert_array_equal(neighbours("auto"), neighbours("builtin"))
    assert "CUDA error 209" in caplog.text


@pytest.mark.skipif(not (torch.cuda.is_available() and hasattr(faiss, "knn_gpu")), reason="needs a GPU and faiss-gpu")
@pytest.mark.parametrize("kind", ["faiss", "auto"])
@pytest.mark.parametrize("k", [1, 32, 1024])
def test_the_real_gpu_index_is_exact(kind, k):
    random = np.random.default_rng(k)
    X, queries = (random.integers(0, 30, (count, 6)) + 60_000 for count in (100_000, 300))
    model = KNN(k, search=kind, device="cuda").fit(X, np.arange(len(X)) % 3)
    rows = model.kneighbors(torch.tensor(queries, device="cuda"))[1]
    assert rows.is_cuda
    np.testing.assert_array_equal(rows.cpu(), cdist(queries, X, "sqeuclidean").argsort(kind="stable")[:, :k])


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
