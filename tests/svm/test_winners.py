"""Labels from fewer kernels and duels are those of the full vote."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist

from torchrs.ops import Kernel
from torchrs.ops.kernel_sum import kernel_sum
from torchrs.ops.pairwise import pairwise
from torchrs.svm import SVC
from torchrs.svm.pivots import approximations
from torchrs.svm.screen import Screen
from torchrs.svm.tournament import Tournament


def clouds(classes, each, features, pixels, spread=1.0, seed=0):
    random = np.random.default_rng(seed)
    centres = spread * random.normal(size=(classes, features))
    y = np.arange(classes).repeat(each)
    X = centres[y] + random.normal(size=(len(y), features))
    queries = centres[random.integers(classes, size=pixels)] + random.normal(size=(pixels, features))
    return X.astype(np.float32), y, queries.astype(np.float32)


def all_duels(model, queries):
    """(samples, pairs) decision values, positive for the first class."""
    values = model.set_params(decision_function_shape="ovo").decision_function(queries)
    return -values[:, None] if values.ndim == 1 else values


def vote(model, queries):
    """The full vote or DAG, counted by NumPy."""
    classes = len(model.classes_)
    beats = np.zeros((len(queries), classes, classes), bool)
    first, second = np.triu_indices(classes, 1)
    beats[:, first, second] = all_duels(model, queries) > 0
    beats[:, second, first] = ~beats[:, first, second]
    if model.multiclass == "ovo":
        return beats.sum(2).argmax(1)
    left = np.zeros(len(queries), int)
    for distance in range(classes - 1, 0, -1):
        left += ~beats[np.arange(len(queries)), left, left + distance]
    return left


def on_boundaries(model, queries):
    """Pairs of points on both sides of a boundary, so close that rounding decides their labels."""
    inside, outside = np.split(queries.copy(), 2)
    labels = vote(model, inside)
    for _ in range(26):
        middle = (inside + outside) / 2
        same = vote(model, middle) == labels
        inside[same] = middle[same]
        outside[~same] = middle[~same]
    return np.concatenate([inside, outside])


def parts(model, device):
    return model._expansion(torch.device(device)), model._intercepts(torch.device(device))


def tournament(model, device):
    expansion, intercepts = parts(model, device)
    return Tournament(expansion, torch.tensor(model.n_support_, device=device), intercepts, model.multiclass)


@pytest.fixture
def kernels(monkeypatch):
    """The number of kernel values in each sum over the support vectors."""
    counts = []

    def counting(queries, table, centres, weights, gamma, kernel, rows, expanded):
        samples = len(queries) if rows is None else (rows >= 0).sum(1)
        counts.append(int((weights.any(1).sum(1) * samples).sum()))
        return kernel_sum(queries, table, centres, weights, gamma, kernel, rows, expanded)

    monkeypatch.setattr("torchrs.ops.expansion.kernel_sum", counting)
    return counts


@pytest.mark.parametrize("seed", range(12))
def test_the_bound_holds(device, seed):
    random = np.random.default_rng(seed)
    features = (1, 2, 4, 12)[seed % 4]
    X, y, queries = clouds(2 + seed % 3, 200, features, 1500, spread=0.4, seed=seed)
    if seed % 2:
        X = X.round()
    queries = np.concatenate([queries, X, X + 1e-4, 30 * queries[:50], 1e12 * queries[:5]]) + 100 * seed
    C = (0.1, 50, 1000)[seed // 4]
    model = SVC(C, 10 ** random.uniform(-2, 0.5) / features, device=device).fit(X + 100 * seed, y)
    expansion, intercepts = parts(model, device)
    exact = all_duels(model, queries).T
    for approximation in approximations(expansion, intercepts, (32, 96, 192)):
        estimates, bounds = approximation(expansion.queries(torch.tensor(queries, device=device)))
        # The estimate's own rounding to float32 is relative, so it cannot change a sign.
        errors = np.abs(estimates.cpu().numpy() - exact) - 2.0**-24 * np.abs(exact)
        assert (errors <= bounds.cpu().numpy()).all()


def test_the_bound_needs_its_term_for_rounding(device, monkeypatch):
    X, y, _ = clouds(2, 300, 1, 0, spread=0.3)
    X = X.round()
    model = SVC(50, 0.5, device=device).fit(X, y)
    expansion, intercepts = parts(model, device)

    def holds():
        [approximation] = approximations(expansion, intercepts, [32])
        estimates, bounds = approximation(expansion.queries(torch.tensor(X, device=device)))
        return (np.abs(estimates.cpu().numpy() - all_duels(model, X).T) <= bounds.cpu().numpy()).all()

    assert holds()
    monkeypatch.setattr("torchrs.svm.pivots.rounding_error", lambda table: 0.0)
    assert not holds()


def test_residuals_are_distances_in_the_kernels_norm(device):
    X, y, _ = clouds(2, 200, 3, 0, spread=0.5)
    model = SVC(5, 0.5, device=device).fit(X, y)
    [approximation] = approximations(*parts(model, device), [64])
    points = np.concatenate([model.support_vectors_ - model.centre_, approximation.pivots.cpu()])
    difference = np.concatenate([-model.dual_coef_[0], -approximation.weights[0].cpu()])
    distance = np.sqrt(difference @ np.exp(-0.5 * cdist(points, points, "sqeuclidean")) @ difference)
    assert distance <= approximation.residuals.item() <= 1.01 * distance


@pytest.mark.parametrize(("classes", "scheme", "C"), [(2, "ovo", 5), (3, "ovo", 500), (7, "ovo", 5), (7, "dag", 5)])
def test_screened_labels_are_the_full_votes(device, classes, scheme, C):
    X, y, queries = clouds(classes, 900 // classes, 3, 3000, spread=0.5)
    model = SVC(C, 0.3, multiclass=scheme, device=device).fit(X, y)
    queries = np.concatenate([queries, on_boundaries(model, queries[:600]), 50 * queries[:20]])
    expected = vote(model, queries)
    screen = Screen(*parts(model, device), scheme)
    for approximation in approximations(*parts(model, device), (32, 96, 192)):
        for size in (len(queries), 333):
            pieces = torch.tensor(queries, device=device).split(size)
            assert torch.cat([screen.winners_by(approximation, piece) for piece in pieces]).tolist() == list(expected)


def test_large_inputs_take_few_kernels_and_small_ones_no_set_up(kernels):
    X, y, queries = clouds(4, 500, 2, 400_000)
    model = SVC(5, 0.3, device="cpu").fit(X, y)
    expected = vote(model, queries)
    saved = pickle.dumps(model)

    model.predict(queries[:30_000])
    [screen] = [value for value in model._cache.values() if isinstance(value, Screen)]
    assert not screen._built
    with ThreadPoolExecutor(3) as pool:
        for labels in pool.map(model.predict, [queries] * 3):
            np.testing.assert_array_equal(labels, expected)

    kernels.clear()
    np.testing.assert_array_equal(model.predict(queries), expected)
    assert sum(kernels) < 0.1 * len(queries) * len(model.support_)
    assert pickle.dumps(model) == saved


def test_a_first_call_sets_up_at_once_unless_its_samples_repeat(kernels):
    X, y, queries = clouds(4, 500, 2, 800_000)
    model = SVC(5, 0.3, device="cpu").fit(X, y)
    model.predict(np.tile(queries[:20_000], (40, 1))[np.random.default_rng(0).permutation(800_000)])
    [screen] = [value for value in model._cache.values() if isinstance(value, Screen)]
    assert not screen._built

    kernels.clear()
    model.predict(queries)
    assert sum(kernels) < 0.1 * len(queries) * len(model.support_)


def test_pivots_are_given_up_where_they_do_not_pay():
    X, y, queries = clouds(2, 500, 20, 20_000, spread=0.1)
    screen = Screen(*parts(SVC(10, 0.2, device="cpu").fit(X, y), "cpu"), "ovo")
    assert all(screen.winners(torch.tensor(queries)) is None for _ in range(100))
    assert len(screen._built) == 2


@pytest.mark.parametrize(
    ("features", "scheme", "C"), [(2, "ovo", 10), (6, "ovo", 1000), (6, "dag", 10), (50, "ovo", 1), (50, "ovo", 10)]
)
def test_many_classes_get_the_full_votes_labels(device, kernels, features, scheme, C):
    each = np.random.default_rng(0).integers(1, 25, 40)
    X, y, queries = clouds(40, each, features, 1000, spread=3 / features**0.5)
    model = SVC(C, 0.5 / features, multiclass=scheme, device=device).fit(X, y)
    assert model._expansion(torch.device(device)).expanded == (features == 50)
    queries = np.concatenate([queries, on_boundaries(model, queries[:100]), 50 * queries[:20]])
    expected = vote(model, queries)

    kernels.clear()
    np.testing.assert_array_equal(model.predict(queries), expected)
    assert sum(kernels) < 0.35 * len(queries) * len(model.support_)
    with ThreadPoolExecutor(3) as pool:
        np.testing.assert_array_equal(np.concatenate(list(pool.map(model.predict, np.split(queries, 20)))), expected)


def test_tied_votes_go_to_the_lowest_class(device):
    X, y, queries = clouds(9, 4, 2, 1000, spread=0.1)
    model = SVC(10, 2.0, device=device).fit(X, y)
    duels = all_duels(model, queries) > 0
    first, second = np.triu_indices(9, 1)
    votes = (np.where(duels, first, second)[..., None] == np.arange(9)).sum(1)
    tied = np.flatnonzero((votes == votes.max(1, keepdims=True)).sum(1) > 1)[:20]
    assert len(tied) == 20
    winners = tournament(model, device).winners(torch.tensor(queries[tied], device=device))
    assert winners.tolist() == list(votes[tied].argmax(1))


@pytest.mark.parametrize("classes", [5, 40])
def test_classes_without_weight_or_with_equal_samples(device, classes):
    X, y, queries = clouds(classes, 1000 // classes, 2, 1000)
    X[y == 3] = X[y == 2]
    model = SVC(1, 0.5, device=device).fit(X, y, sample_weight=y != 1)
    expected = vote(model, queries)
    np.testing.assert_array_equal(model.predict(queries), expected)
    [approximation] = approximations(*parts(model, device), [64])
    screened = Screen(*parts(model, device), "ovo").winners_by(approximation, torch.tensor(queries, device=device))
    assert screened.tolist() == list(expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_pairwise_and_kernel_sum_round_a_dot_product_alike(device, dtype):
    queries, table = torch.tensor(np.random.default_rng(0).normal(size=(2, 70, 53)), dtype=dtype, device=device)
    centres = torch.arange(70, device=device)[:, None]
    ones = table.new_ones(70)
    products = kernel_sum(queries, table, centres, ones[:, None, None], ones, Kernel(radial=False))
    assert products[:, 0].T.equal(pairwise(queries, table, radial=False).double())
