"""How often the host would wait for a GPU while an SVM trains and predicts."""

import numpy as np
import pytest
import torch
from support import blobs
from waits import counting_waits

from torchrs.core import estimator
from torchrs.core.device import _CHECK_INTERVALS
from torchrs.pu import BiasedSVM
from torchrs.svm import SVC, solve_batch, working_set


@pytest.fixture
def small_working_sets(monkeypatch):
    """Problems take many rounds. The value is a list with an item for each."""
    rounds = []
    choose = working_set._choose
    monkeypatch.setattr("torchrs.ops.smo.cpu.MAX_VARIABLES", 32)
    monkeypatch.setattr(working_set, "_choose", lambda *arguments: rounds.append(1) or choose(*arguments))
    monkeypatch.setitem(_CHECK_INTERVALS, "cpu", _CHECK_INTERVALS["cuda"])
    return rounds


def test_working_sets_wait_once_in_four_rounds(small_working_sets):
    X, y, _ = blobs(600, classes=2, spread=2)
    waits, rounds = [], []
    for tol in (1, 1e-3):
        small_working_sets.clear()
        with counting_waits() as counted:
            solution = solve_batch(X, 2 * y - 1, bounds=1.0, gamma=0.3, tol=tol, device="cpu")
        assert solution.converged.all()
        waits.append(counted.total())
        rounds.append(len(small_working_sets))
    assert rounds[1] > rounds[0] + 20
    assert waits[1] - waits[0] == (rounds[1] - rounds[0]) / 4


def test_problems_that_finish_between_checks_keep_their_solutions(small_working_sets, monkeypatch):
    X, y, queries = blobs(600, classes=4, spread=2)
    seldom = SVC(3, device="cpu").fit(X, y)
    monkeypatch.undo()
    assert seldom.converged_
    exact = SVC(3, device="cpu").fit(X, y)
    values = [model.set_params(decision_function_shape="ovo").decision_function(queries) for model in (seldom, exact)]
    np.testing.assert_allclose(*values, atol=0.01)


def test_rounds_between_checks_keep_to_max_iter(small_working_sets, monkeypatch):
    monkeypatch.setattr(working_set, "_LAUNCH_STEPS", 7)
    X, y, _ = blobs(600, classes=2, spread=2)
    with pytest.warns(match="converging"):
        assert SVC(max_iter=100, device="cpu").fit(X, y).n_iter_.tolist() == [100]


@pytest.mark.parametrize(
    ("model", "classes", "samples", "each_chunk"),
    [
        (SVC(), 3, 400, 0),
        (SVC(kernel="poly"), 3, 400, 0),
        (SVC(multiclass="ovr"), 3, 400, 0),
        (BiasedSVM(), 2, 400, 0),
        # The screen and the tournament list the samples that they leave to the full vote.
        (SVC(), 6, 120_000, 1),
        (SVC(), 40, 8000, 1),
    ],
)
def test_chunks_wait_at_most_once_and_upload_nothing(monkeypatch, model, classes, samples, each_chunk):
    X, y, _ = blobs(10 * classes, classes=classes, spread=0.3)
    # Small integers need no check of their range.
    X = (20 * X).astype(np.int16)
    queries = torch.tensor(X).repeat(samples // len(X), 1)
    model.set_params(device="cpu").fit(X, y)
    # The first call then does all the set-up.
    monkeypatch.setattr("torchrs.svm.screen._SIZES", ())
    model.predict(queries)
    uploads = []
    from_numpy = torch.from_numpy
    # Scratch memory comes from NumPy too, as bytes.
    monkeypatch.setattr(torch, "from_numpy", lambda array: uploads.append(array.dtype != np.uint8) or from_numpy(array))

    def count(chunks):
        size = len(queries) // chunks
        parts = [slice(start, start + size) for start in range(0, len(queries), size)]
        monkeypatch.setattr("torchrs.core.batching.chunks", lambda *_: parts)
        uploads.clear()
        with counting_waits() as waits:
            model.predict(queries)
        return np.array([waits.total(), sum(uploads)])

    assert (count(10) - count(2)).tolist() == [8 * each_chunk, 0]


def test_favouring_winners_reads_nothing_from_another_device():
    """The meta device has no values, so any read of one raises."""
    shares = torch.empty(100, 5, device="meta")
    assert estimator.favour_winners(shares, torch.empty(100, dtype=torch.int64, device="meta")) is shares
