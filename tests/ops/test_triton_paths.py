"""The paths that the Triton bodies choose by size, each forced with little work."""

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist
from sklearn.svm import SVC

from torchrs.ops import Kernel
from torchrs.ops.duel import duel
from torchrs.ops.gaussian import Gaussians, moments
from torchrs.ops.kernel_sum import kernel_sum
from torchrs.ops.nearest import Nearest
from torchrs.ops.pairwise import pairwise

pytest.importorskip("triton")

DTYPES = [(torch.float32, 2e-5), (torch.float64, 1e-12)]


def assert_nearest(samples, queries, k, device):
    samples, queries = (torch.tensor(part, device=device).float() for part in (samples, queries))
    distances, rows = Nearest(samples).search(queries, k)
    reference = (queries[:, None] - samples).square().sum(2)
    assert rows.sort().values.tolist() == reference.argsort(stable=True)[:, :k].sort().values.tolist()
    assert distances.equal(reference.gather(1, rows.long()))


@pytest.mark.parametrize("order", ["random", "tied", "approaching", "receding", "interleaved"])
@pytest.mark.parametrize(("samples", "k"), [(1100, 5), (301, 150), (130, 1)])
def test_nearest_in_any_order(body, order, samples, k):
    rows = np.arange(samples)
    values = {
        "random": np.random.default_rng(0).integers(0, 40, samples),
        "tied": rows * 0,
        "approaching": rows[::-1] // 3,
        "receding": rows // 3,
        "interleaved": -rows % 16,
    }[order]
    assert_nearest(values[:, None], np.array([[0], [7]]), k, body)


@pytest.mark.parametrize(("features", "lanes"), [(19, 8192), (2, 16)])
def test_nearest_with_many_features_or_too_many_candidates(body, monkeypatch, features, lanes):
    monkeypatch.setattr("torchrs.ops.nearest.cuda._MAX_LANES", lanes)
    monkeypatch.setattr("torchrs.core.memory._CHUNK_BYTES", {"cpu": 5000, "cuda": 5000})
    values = np.random.default_rng(1).integers(0, 3, (90, features))
    assert_nearest(values[9:], values[:11], 7, body)


@pytest.mark.parametrize(("dtype", "tolerance"), DTYPES)
def test_pairwise_with_many_features(body, dtype, tolerance):
    random = np.random.default_rng(2)
    a, b = random.normal(size=(67, 19)), random.normal(size=(131, 19))
    given = [torch.tensor(part, dtype=dtype, device=body) for part in (a, b)]
    np.testing.assert_allclose(pairwise(*given).cpu(), cdist(a, b, "sqeuclidean"), rtol=tolerance)
    np.testing.assert_allclose(pairwise(*given, False).cpu(), a @ b.T, atol=tolerance)


@pytest.mark.parametrize(("dtype", "tolerance"), DTYPES)
@pytest.mark.parametrize(
    ("features", "outputs", "radial"), [(2, 1, True), (17, 2, True), (2, 17, True), (19, 17, False)]
)
def test_kernel_sum_in_wide_tiles(body, monkeypatch, dtype, tolerance, features, outputs, radial):
    monkeypatch.setattr("torchrs.ops.kernel_sum.cuda._MANY_ROWS", 0)
    random, centres = np.random.default_rng(3), 9 if radial and outputs > 2 else 70
    queries, table = random.normal(size=(40, features)), random.normal(size=(centres, features))
    weights = random.normal(size=(1, outputs, centres))
    values = np.exp(-0.1 * cdist(table, queries, "sqeuclidean")) if radial else (0.1 * table @ queries.T + 1) ** 2
    given = [torch.tensor(part, dtype=dtype, device=body) for part in (queries, table, weights, [0.1])]
    kernel = Kernel() if radial else Kernel(False, 2, 1.0)
    sums = kernel_sum(*given[:2], torch.arange(centres, device=body)[None], *given[2:], kernel)
    np.testing.assert_allclose(sums.cpu(), weights @ values, atol=tolerance * np.abs(weights @ values).max())


@pytest.mark.parametrize(("dtype", "features"), [(torch.float32, 20), (torch.float32, 18), (torch.float64, 9)])
def test_duel_with_features_that_do_not_stay_in_registers(body, dtype, features):
    points, labels = np.random.default_rng(4).normal(size=(7, features)), np.arange(7) % 2
    table, rows = torch.tensor(points, dtype=dtype, device=body), torch.arange(7, dtype=torch.int32, device=body)
    gamma, zero = table.new_full((1,), 0.05), torch.tensor([0], device=body)
    decisions, converged = duel(table, table, rows % 2, rows[None], gamma, zero, zero + 1, zero[None], 0.1, 1e-3, 100)
    assert converged.all()
    expected = SVC(C=0.1, gamma=0.05).fit(points, labels).decision_function(points[:1])
    np.testing.assert_allclose(decisions[0].cpu(), -expected, rtol=0.2)


@pytest.mark.parametrize("full", [False, True])
def test_moments_add_up_over_runs(body, monkeypatch, full):
    samples = torch.tensor(np.random.default_rng(5).normal(size=(150, 3)), device=body)
    bounds, spans = torch.tensor([0, 2, 3], device=body), torch.tensor([[0, 150], [80, 140]], device=body)
    gaussians = Gaussians(bounds, samples[:3], samples[3:6].abs(), samples[6])
    whole = moments(samples, spans, gaussians, full)
    monkeypatch.setattr("torchrs.ops.gaussian.cuda._RUN", 64)
    torch.testing.assert_close(moments(samples, spans, gaussians, full), whole)


@pytest.mark.parametrize(("features", "outputs"), [(6, 1), (36, 5)])
def test_a_kernel_sum_does_not_depend_on_how_many_rows_go_with_it(body, monkeypatch, features, outputs):
    random = np.random.default_rng(0)
    table, weights = (
        torch.tensor(random.normal(size=s), device=body).float() for s in ((40, features), (1, outputs, 40))
    )
    arguments = table, table, torch.arange(40, device=body)[None], 100 * weights, table.new_full((1,), 0.02), Kernel()
    alone = kernel_sum(*arguments)
    monkeypatch.setattr("torchrs.ops.kernel_sum.cuda._MANY_ROWS", 1)
    assert torch.equal(kernel_sum(*arguments), alone)
