"""The window, histogram and Potts loops."""

import numpy as np
import pytest
import torch
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import softmax

from torchrs.ops.histogram import histogram_sums
from torchrs.ops.potts import NEIGHBOURS, Update, potts_updates
from torchrs.ops.potts.fields import to_field, write_planes
from torchrs.ops.windows import MAXIMUM, MINIMUM, SUM, window_reduce


def windows(planes, size, outside=0):
    padded = np.pad(planes, [(0, 0), (size // 2,) * 2, (size // 2,) * 2], constant_values=outside)
    return sliding_window_view(padded, (size, size), (1, 2))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("shape", "size"), [((2, 19, 23), 3), ((1, 70, 67), 13), ((2, 3, 130), 9), ((1, 1, 1), 45)])
def test_window_reduce(body, shape, size, dtype):
    random = np.random.default_rng(size)
    planes, profile = random.integers(0, 1000, shape).astype(dtype), random.random(size)
    given = torch.tensor(planes, device=body)
    for how, reference, outside in ((SUM, np.sum, 0), (MINIMUM, np.min, np.inf), (MAXIMUM, np.max, -np.inf)):
        expected = reference(windows(planes, size, outside), axis=(3, 4))
        np.testing.assert_array_equal(window_reduce(given, size, how).cpu(), expected)
    weighted = window_reduce(given, torch.tensor(profile, device=body))
    np.testing.assert_allclose(weighted.cpu(), windows(planes, size) @ profile @ profile, rtol=1e-5)


@pytest.mark.parametrize(("shape", "size", "bins"), [((1, 67, 3), 3, 5), ((2, 4, 35), 5, 70), ((1, 1, 1), 7, 1)])
def test_histogram_sums(body, shape, size, bins):
    random = np.random.default_rng(0)
    codes, kinds = random.integers(0, bins, shape), random.integers(0, 3, bins)
    terms = random.integers(-(2**40), 2**40, (3, shape[0] * size**2 + 1, 2))
    terms[:, 0] = 0
    counts = (windows(codes, size)[..., None] == np.arange(bins)).sum((0, 3, 4))
    result = histogram_sums(
        torch.tensor(codes, device=body), size, torch.tensor(kinds, device=body), torch.tensor(terms, device=body)
    )
    np.testing.assert_array_equal(result.cpu(), terms[kinds, counts].sum(2).transpose(2, 0, 1))


def potts_inputs(classes, rows, cols, varying, count):
    random = np.random.default_rng(0)
    beliefs = random.random((classes, rows, cols), np.float32)
    evidence = -200 - 30 * random.random((classes, rows, cols), np.float32)
    weights = random.random((8, rows, cols) if varying else 8, np.float32)
    present = (random.random((1, rows, cols)) > 0.2).astype(np.float32)
    updates = [Update(*random.integers(2, size=2).tolist(), random.uniform(1, 3)) for _ in range(count)]
    return [beliefs, evidence, weights, present], updates


def updated(arrays, batches, device):
    tensors = [torch.tensor(array, device=device) for array in arrays]
    fields = [to_field(tensor) if tensor.ndim > 1 else tensor for tensor in tensors]
    for updates in batches:
        potts_updates(*fields, arrays[0].shape[2], updates)
    return write_planes(fields[0], tensors[0]).cpu().numpy()


@pytest.mark.parametrize(
    ("classes", "rows", "cols", "varying"), [(1, 1, 1, True), (5, 7, 97, True), (3, 4, 31, False), (37, 3, 32, False)]
)
def test_potts_updates(body, classes, rows, cols, varying):
    arrays, updates = potts_inputs(classes, rows, cols, varying, 7)
    expected, evidence, weights, present = (array.astype(float) for array in arrays)
    for row_parity, col_parity, temperature in updates:
        around = windows(expected, 3)
        pulls = [
            bond * around[..., 1 + down, 1 + right] for bond, (down, right) in zip(weights, NEIGHBOURS, strict=True)
        ]
        shares = present * softmax((evidence + sum(pulls)) / temperature, 0)
        expected[:, row_parity::2, col_parity::2] = shares[:, row_parity::2, col_parity::2]
    np.testing.assert_allclose(updated(arrays, [updates], body), expected, atol=5e-5)


@pytest.mark.parametrize(("threads", "rows", "count"), [(1, 40, 150), (2, 71, 30), (3, 201, 70), (7, 33, 4)])
def test_potts_updates_in_strips_equal_those_made_one_by_one(monkeypatch, threads, rows, count):
    arrays, updates = potts_inputs(3, rows, 20, False, count)
    arrays[1] /= 100
    expected = updated(arrays, [[update] for update in updates], "cpu")
    monkeypatch.setattr("torchrs.ops.potts.cpu.get_num_threads", lambda: threads)
    np.testing.assert_array_equal(updated(arrays, [updates], "cpu"), expected)
