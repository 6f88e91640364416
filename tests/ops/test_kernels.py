import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist

from torchrs.ops import LAPLACIAN, Kernel
from torchrs.ops.kernel_sum import kernel_sum
from torchrs.ops.nearest import Nearest
from torchrs.ops.pairwise import expand_centres, expand_queries, pairwise

DTYPES = [(torch.float32, 2e-5), (torch.float64, 1e-12)]


@pytest.mark.parametrize(("dtype", "tolerance"), DTYPES)
@pytest.mark.parametrize("shape", [(1, 1, 1), (67, 131, 5)])
def test_pairwise(body, dtype, tolerance, shape):
    random = np.random.default_rng(0)
    a, b = (torch.tensor(random.normal(size=(n, shape[2])), dtype=dtype, device=body) for n in shape[:2])
    np.testing.assert_allclose(pairwise(a, b).cpu(), cdist(a.cpu(), b.cpu(), "sqeuclidean"), rtol=tolerance)
    np.testing.assert_allclose(pairwise(a, b, False).cpu(), a.cpu().double() @ b.cpu().double().T, atol=tolerance)
    assert not pairwise(a, a).diagonal().any()


@pytest.mark.parametrize(("dtype", "tolerance"), DTYPES)
@pytest.mark.parametrize("form", ["rbf", "poly", "precomputed", "expanded", "laplacian", "expanded laplacian"])
@pytest.mark.parametrize("indexed", [False, True])
def test_kernel_sum(body, dtype, tolerance, form, indexed):
    random = np.random.default_rng(1)
    queries, table = random.normal(size=(141, 3)), random.normal(size=(50, 3))
    centres, weights = random.integers(0, 50, (2, 37)), random.normal(size=(2, 3, 37))
    weights[1, :, 5:20] = 0
    gamma, distances = np.array([0.3, 0.05]), cdist(table, queries, "sqeuclidean")
    if form == "poly":
        values = (gamma[:, None, None] * (table @ queries.T)[centres] + 0.1) ** 3
    elif "laplacian" in form:
        values = np.exp(-gamma[:, None, None] * np.sqrt(distances[centres]))
    else:
        values = np.exp(-gamma[:, None, None] * distances[centres])
    expected, rows = weights @ values, None
    if indexed:
        rows = np.stack([random.permutation(141), np.r_[np.arange(70), np.full(71, -1)]])
        expected = np.take_along_axis(expected, rows[:, None], 2) * (rows[:, None] >= 0)
        rows = torch.tensor(rows, device=body)

    queries, table = (
        torch.tensor(a, dtype=dtype, device=body) for a in (queries, distances if form == "precomputed" else table)
    )
    if "expanded" in form:
        queries, table = expand_queries(queries), expand_centres(table)
    kernel = Kernel(False, 3, 0.1) if form == "poly" else Kernel(precomputed=form == "precomputed")
    kernel = LAPLACIAN if "laplacian" in form else kernel
    rest = (torch.tensor(a, device=body) for a in (centres, weights, gamma))
    sums = kernel_sum(queries, table, *rest, kernel, rows, "expanded" in form)
    np.testing.assert_allclose(sums.cpu(), expected, atol=tolerance * np.abs(expected).max())


def assert_nearest(samples, queries, k, device):
    """Small integers have exact float32 distances, so even the ties must match a stable sort."""
    index = Nearest(torch.tensor(samples, dtype=torch.float32, device=device))
    distances, rows = (t.cpu().numpy() for t in index.search(torch.tensor(queries, device=device), k))
    reference = cdist(queries, samples, "sqeuclidean")
    np.testing.assert_array_equal(np.sort(rows), np.sort(reference.argsort(kind="stable")[:, :k]))
    np.testing.assert_array_equal(distances, np.take_along_axis(reference, rows, 1))


@pytest.mark.parametrize(("samples", "k"), [(1, 1), (17, 17), (100, 9)])
def test_nearest_takes_earlier_rows_among_ties(body, samples, k):
    random = np.random.default_rng(2)
    assert_nearest(random.integers(0, 3, (samples, 3)), random.integers(-2, 5, (20, 3)), k, body)


@pytest.mark.parametrize("seed", range(24))
def test_nearest_is_exact_for_any_shape(device, seed):
    random = np.random.default_rng(seed)
    samples, features = int(np.exp(random.uniform(1, 9))), random.choice([1, 2, 6, 9, 40, 90])
    values = random.integers(0, random.choice([1, 4, 200]), (samples + 60, features)) + random.choice([0, 60000])
    assert_nearest(values[60:], values[:70], random.integers(1, min(samples, 1024) + 1), device)
