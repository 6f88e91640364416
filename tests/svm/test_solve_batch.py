import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import pairwise_kernels
from sklearn.svm import SVC
from support import blobs

from torchrs.core.errors import TorchrsError
from torchrs.svm import solve_batch


def assert_solves(X, y, bounds, alpha, bias, gamma, kernel="rbf", tol=1e-3, **options):
    """Check one solution in float64: against its own optimality conditions, and against LIBSVM's."""
    X, used = X.astype(float) - (X.astype(float).mean(0) if kernel == "rbf" else 0), bounds > 0
    assert not alpha[~used].any()
    X, y, bounds, alpha = X[used], y[used], bounds[used], alpha[used]
    K = pairwise_kernels(X, metric=kernel, filter_params=True, gamma=gamma, **options)
    beta = y * alpha
    assert ((alpha >= 0) & (alpha <= bounds)).all()
    assert abs(beta.sum()) < 1e-9 * bounds.max()
    residual = y - K @ beta
    gap = residual[beta < bounds * (y > 0)].max() - residual[beta > -bounds * (y < 0)].min()
    assert gap < 1.5 * tol

    reference = SVC(kernel="precomputed", tol=1e-6).fit(K, y, sample_weight=bounds)
    theirs = np.zeros(len(y))
    theirs[reference.support_] = reference.dual_coef_[0]
    objectives = [np.abs(b).sum() - b @ K @ b / 2 for b in (beta, theirs)]
    assert objectives[0] == pytest.approx(objectives[1], rel=1e-4)
    # LIBSVM rounds its kernel values to float32, which tells at large C.
    np.testing.assert_allclose(K @ beta + bias, reference.decision_function(K), atol=0.01 + 2e-6 * bounds.max())


def binary(samples, features=3, seed=0):
    X, y, _ = blobs(samples, features, 2, seed=seed)
    return X, 2.0 * y - 1


def test_problems_of_different_sizes_gammas_and_bounds(body):
    X, y = binary(60, 11)
    random = np.random.default_rng(0)
    index = np.stack([random.permutation(60)[:37] for _ in range(3)])
    bounds = random.uniform(0.5, 4, index.shape)
    bounds[1, ::3], index[2, 9:] = 0, -1
    gamma = np.array([0.02, 0.1, 0.5])
    solution = solve_batch(X, y[index], bounds, index=index, gamma=gamma, device=body)
    assert solution.converged.all()
    assert len(set(solution.steps)) == 3
    for b in range(3):
        assert_solves(
            X[index[b]],
            y[index[b]],
            bounds[b] * (index[b] >= 0),
            solution.alpha[b],
            solution.bias[b],
            gamma[b],
        )


def repeated(X, y):
    return np.repeat(X[:10], 3, 0), np.repeat(y[:10], 3)


def in_both_classes(X, y):
    return np.r_[X[:20], X[:10]], np.r_[y[:20], -y[:10]]


def all_identical(X, y):
    return np.ones_like(X), y


def sixteen_bit(X, y):
    return (60000 + 3 * X).round().astype(np.uint16), y


@pytest.mark.parametrize("spoil", [repeated, in_both_classes, all_identical, sixteen_bit])
def test_awkward_pixels(body, spoil):
    X, y = spoil(*binary(30))
    solution = solve_batch(X, y[None], 3.0, gamma=0.2, device=body)
    assert_solves(X, y, np.full(30, 3.0), solution.alpha[0], solution.bias[0], 0.2)


@pytest.mark.parametrize("options", [{"kernel": "linear"}, {"kernel": "poly", "degree": 2, "coef0": 0.7}])
def test_other_kernels(body, options):
    X, y = binary(24)
    solution = solve_batch(X + 1, y[None], 0.3, gamma=0.3, device=body, **options)
    assert_solves(X + 1, y, np.full(24, 0.3), solution.alpha[0], solution.bias[0], 0.3, **options)


def test_shared_distances_and_own_features(body):
    (X, y), (other, _) = binary(25), binary(25, seed=1)
    shared = solve_batch(cdist(X, X, "sqeuclidean"), y, 2.0, gamma=[0.1, 1.0], precomputed=True, device=body)
    own = solve_batch(torch.tensor(np.stack([other, X])), y, 2.0, gamma=1.0, device=body)
    assert isinstance(own.alpha, torch.Tensor)
    for alpha, bias in ((shared.alpha[1], shared.bias[1]), (own.alpha[1].numpy(), own.bias[1].item())):
        assert_solves(X, y, np.full(25, 2.0), alpha, bias, 1.0)


def test_warm_start(body):
    X, y = binary(30)
    cold = solve_batch(X, y[None], 5.0, device=body)
    assert solve_batch(X, y[None], 5.0, alpha=cold.alpha, tol=2e-3, device=body).steps[0] == 0
    bounds = np.r_[np.zeros(8), np.full(22, 1.0)]
    infeasible = solve_batch(X, y[None], bounds, alpha=cold.alpha, device=body)
    assert_solves(X, y, bounds, infeasible.alpha[0], infeasible.bias[0], 1.0)


def test_each_problem_reports_running_out_of_steps(body):
    X, y = binary(30)
    bounds = np.array([[10.0] * 30, [10.0] * 2 + [0] * 28])
    solution = solve_batch(X, y, bounds, max_steps=4, device=body)
    assert solution.converged.tolist() == [False, True]
    assert solution.steps.tolist() == [4, 1]
    assert solution.gap[0] > 1e-3 > solution.gap[1]


def test_problems_that_lack_a_class(body):
    X, y = binary(10)
    solution = solve_batch(X, y, np.stack([y > 0, y < 0, y == 0]), device=body)
    assert solution.converged.all()
    assert solution.bias.tolist() == [1, -1, 0]


@pytest.mark.parametrize("C", [0.01, 100, 100_000])
def test_true_gap_at_any_C(device, C):
    X, y = binary(300, 4)
    solution = solve_batch(X, y[None], C, gamma=0.5, device=device)
    assert_solves(X, y, np.full(300, float(C)), solution.alpha[0], solution.bias[0], 0.5)


@pytest.mark.parametrize(("features", "cache"), [(3, None), (45, None), (45, 4_000_000)])
def test_working_sets_beside_a_small_problem(device, monkeypatch, features, cache):
    if cache:
        monkeypatch.setattr("torchrs.svm.rows.cache_budget", lambda device: cache)
    X, y, _ = blobs(2300, features, 2, spread=features**0.5)
    y, bounds = 2.0 * y - 1, np.full((2, 2300), 10.0)
    bounds[0, 100:] = bounds[1, ::50] = 0
    solution = solve_batch(X, y, bounds, gamma=1 / features**2, device=device)
    for b in range(2):
        assert_solves(X, y, bounds[b], solution.alpha[b], solution.bias[b], 1 / features**2)


@pytest.mark.parametrize("seed", range(20))
def test_random_problems(device, seed):
    random = np.random.default_rng(seed)
    X, y = binary(random.integers(4, 200), random.integers(1, 70), seed)
    bounds, gamma = (
        10 ** random.uniform(-1, 2) * random.uniform(0.2, 1, len(y)),
        10 ** random.uniform(-1, 1) / X.shape[1],
    )
    solution = solve_batch(X, y[None], bounds, gamma=gamma, device=device)
    assert_solves(X, y, bounds, solution.alpha[0], solution.bias[0], gamma)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"index": [[0, 1, 2, 4]]}, "index must hold rows"),
        ({"y": [[0, 1, 0, 1]]}, r"\+1 or -1"),
        ({"y": [[1, -1, 1]]}, "do not fit"),
        ({"bounds": -1.0}, "bounds must be"),
        ({"gamma": np.nan}, "gamma above 0"),
        ({"data": np.full((4, 2), np.nan)}, "NaN"),
        ({"precomputed": True}, "square"),
        ({"kernel": "sigmoid"}, "kernel must be one of"),
    ],
)
def test_bad_input(change, message):
    with pytest.raises(TorchrsError, match=message):
        solve_batch(**{"data": np.eye(4, 2), "y": [[1, -1, 1, -1]]} | change)
