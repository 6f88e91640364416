"""The window, histogram and Potts loops."""

import numpy as np
import pytest
import torch
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import softmax

from torchrs.ops.histogram import histogram_sums
from torchrs.ops.potts import potts_update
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


@pytest.mark.parametrize(
    ("classes", "rows", "cols", "varying"), [(1, 1, 16, True), (5, 7, 48, True), (37, 3, 32, False)]
)
def test_potts_update(body, classes, rows, cols, varying):
    random = np.random.default_rng(0)
    planes = random.random((9, classes, rows + 1, cols + 3), np.float32)
    weights = random.random((8, rows, cols) if varying else (8, 1, 1), np.float32)
    evidence = -200 - 30 * random.random((classes, rows, cols), np.float32)
    present = (random.random((rows, cols)) > 0.2).astype(np.float32)
    expected, inner = planes.copy(), np.s_[..., 1:, 2:-1]
    expected[0][inner] = present * softmax((evidence + (weights[:, None] * planes[1:][inner]).sum(0)) / 1.7, 0)

    tensor, *others = (torch.tensor(array, device=body) for array in (planes, weights, evidence, present))
    own, *neighbours = tensor[inner]
    potts_update(tensor, own, neighbours, *others, 1.7)
    np.testing.assert_allclose(tensor.cpu(), expected, atol=5e-5)
