"""Long arrays in chunks: overlapped copies, shrinking chunks, and repeated samples."""

import threading
from unittest.mock import MagicMock

import numpy as np
import pytest
import torch
from sklearn.base import clone

from torchrs.bayes import PNN
from torchrs.core import transfer
from torchrs.core.batching import map_rows
from torchrs.core.device import resolve_device
from torchrs.core.errors import TorchrsError
from torchrs.core.overlap import ahead, behind
from torchrs.core.repeats import find_repeats
from torchrs.local import KNN, KNNSVM
from torchrs.svm import SVC


@pytest.fixture(params=[False, True], ids=["plain", "threaded"])
def place(request, device, monkeypatch):
    """A device with small chunks. Threads, which only a GPU uses, are also tried without one."""
    monkeypatch.setattr("torchrs.core.memory._CHUNK_BYTES", {"cpu": 1000, "cuda": 1000})
    monkeypatch.setattr("torchrs.core.batching.crosses", lambda *_: request.param)
    return resolve_device(device)


@pytest.mark.parametrize("room", [100, 7])
def test_chunks_shrink_until_they_fit_and_join_in_order(place, room):
    X = np.random.default_rng(0).integers(0, 60_000, (3, 1003)).astype(np.uint16).T

    def function(chunk):
        if len(chunk) > room:
            raise torch.OutOfMemoryError
        return chunk.sum(1), None, chunk.flip(1)

    sums, nothing, flipped = map_rows(X, function, 10, place)
    np.testing.assert_array_equal(sums, X.sum(1))
    np.testing.assert_array_equal(flipped, X[:, ::-1])
    assert nothing is None


def test_a_bad_value_in_a_late_chunk_is_an_error(place):
    X = np.ones((1000, 2))
    X[777, 1] = np.nan
    with pytest.raises(TorchrsError, match="NaN"):
        map_rows(X, lambda chunk: (chunk,), 10, place)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_scaling_sees_what_a_busy_gpu_has_yet_to_write():
    device = resolve_device("cuda")
    factor = torch.zeros((), device=device)
    torch.cuda.synchronize(device)
    torch.cuda._sleep(200_000_000)
    factor.fill_(2)
    (scaled,) = map_rows(np.ones((5, 1), np.float32), lambda chunk: (chunk,), 10, device, factor.mul)
    np.testing.assert_array_equal(scaled, 2)


def test_an_upload_is_prepared_after_the_work_that_was_queued(monkeypatch):
    cuda = MagicMock()
    monkeypatch.setattr(transfer, "torch", MagicMock(cuda=cuda))
    monkeypatch.setattr(transfer, "to_tensor", MagicMock())
    copying = MagicMock()
    monkeypatch.setattr(transfer, "_copy_stream", lambda _: copying)
    transfer.uploader(torch.device("cuda"), copying.prepare)(np.ones(3))
    assert [call[0] for call in copying.method_calls] == ["wait_event", "prepare", "synchronize"]
    copying.wait_event.assert_called_with(cuda.current_stream().record_event())


def test_fetching_and_storing_run_beside_the_work():
    meeting, stored = threading.Barrier(3, timeout=20), []

    def fetch(item):
        return meeting.wait() * 0 + item if item == 2 else item

    def store(item):
        stored.append(meeting.wait() * 0 + item if item == 0 else item)

    with ahead(fetch, range(4)) as items, behind(store) as keep:
        for item in items:
            if item == 1:
                meeting.wait()
            keep(item)
    assert stored == [0, 1, 2, 3]


def test_the_last_store_can_fail_the_block():
    with pytest.raises(ZeroDivisionError), behind(lambda item: 1 / item) as keep:
        keep(0)


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int64", "float32", "bool"])
def test_repeats_are_exact_and_few_are_missed(device, dtype, monkeypatch):
    monkeypatch.setattr("torchrs.core.repeats._BLOCK", 30_000)
    X = np.random.default_rng(0).integers(0, 12, (50_000, 3)).astype(dtype)
    fewer, positions = (part.cpu() for part in find_repeats(torch.as_tensor(X, device=device)))
    np.testing.assert_array_equal(fewer[positions], X)
    assert len(fewer) < 2 * len(np.unique(X, axis=0)) + 0.05 * len(X)


def test_samples_that_do_not_repeat_are_left_alone():
    assert find_repeats(torch.randn(50_000, 3, generator=torch.manual_seed(0))) is None


@pytest.mark.parametrize("estimator", [SVC(), KNN(), KNNSVM(8), PNN(3.0)], ids=repr)
@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
def test_repeated_pixels_are_classified_once_with_the_same_result(estimator, device, dtype, monkeypatch):
    random, seen = np.random.default_rng(0), []
    colours = random.integers(0, 30, (600, 3)).astype(dtype)
    model = clone(estimator).set_params(device=device).fit(colours, random.integers(0, 3, 600))
    labels, shares, picks = model.predict(colours), model.predict_proba(colours), random.integers(0, 600, 40_000)
    classify = type(model)._classify
    monkeypatch.setattr(type(model), "_classify", lambda s, x, p: seen.append(len(x)) or classify(s, x, p))
    np.testing.assert_array_equal(model.predict(torch.as_tensor(colours[picks], device=device)).cpu(), labels[picks])
    assert sum(seen) < 2000
    np.testing.assert_allclose(model.predict_proba(colours[picks]), shares[picks], atol=1e-6)
