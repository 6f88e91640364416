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
from torchrs.ops.pivot_sum import pivot_sum
from torchrs.svm import SVC, screen
from torchrs.svm.pivots import approximations, on_all_vectors
from torchrs.svm.screen import Screen, Stages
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


def stages_and_approximations(model, device, sizes):
    expansion, intercepts = parts(model, device)
    stages = Stages(expansion, intercepts)
    return stages, [*approximations(expansion, stages.pairs, sizes), on_all_vectors(stages.pairs)]


def bound_holds(model, queries, device, sizes):
    """Whether the op's estimates lie within their bounds of the full vote's decision values.

    With a sample's own decision values taken off the intercepts, a sure sign would show an error beyond the bound.
    """
    stages, all_sizes = stages_and_approximations(model, device, sizes)
    points = parts(model, device)[0].queries(torch.tensor(queries, device=device)).to(stages.pairs.dtype)
    exact = torch.tensor(all_duels(model, queries).copy(), device=device)
    return not any(
        pivot_sum(
            point[None], model.gamma_, own._replace(intercepts=own.intercepts - values), len(model.classes_)
        ).signs.any()
        for own in all_sizes
        for point, values in zip(points, exact, strict=True)
    )


def assert_screened(model, queries, device, sizes):
    """The screen gives the full vote's label or none. Returns the share that it labels."""
    expected = vote(model, queries)
    stages, all_sizes = stages_and_approximations(model, device, sizes)
    for approximation in all_sizes:
        winners = stages.winners(approximation, torch.tensor(queries, device=device)).cpu().numpy()
        np.testing.assert_array_equal(winners[winners >= 0], expected[winners >= 0])
    return np.mean(winners >= 0)


def tournament(model, device):
    expansion, intercepts = parts(model, device)
    return Tournament(expansion, torch.tensor(model.n_support_, device=device), intercepts, model.multiclass)


@pytest.fixture
def kernels(monkeypatch):
    """The number of kernel values in each sum over the support vectors."""
    counts = []

    def counting(queries, table, centres, weights, *arguments, **keywords):
        counts.append(int(weights.any(1).sum()) * len(queries))
        return kernel_sum(queries, table, centres, weights, *arguments, **keywords)

    monkeypatch.setattr("torchrs.ops.expansion.kernel_sum", counting)
    return counts


@pytest.fixture
def built(monkeypatch):
    """The number of pivots of each approximation that a screen sets up."""
    sizes = []

    def recording(*arguments):
        for approximation in approximations(*arguments):
            sizes.append(len(approximation.pivots))
            yield approximation

    monkeypatch.setattr(screen, "approximations", recording)
    return sizes


@pytest.mark.parametrize("seed", range(12))
def test_the_bound_holds(device, seed):
    random = np.random.default_rng(seed)
    features = (1, 2, 4, 12)[seed % 4]
    X, y, queries = clouds(2 + seed % 3, 200, features, 150, spread=0.4, seed=seed)
    if seed % 2:
        X = X.round()
    queries = np.concatenate([queries, X[::8], X[::8] + 1e-4, 3 * queries[:30], 1e12 * queries[:5]]) + 100 * seed
    C = (0.1, 50, 1000)[seed // 4]
    model = SVC(C, 10 ** random.uniform(-2, 0.5) / features, device=device).fit(X + 100 * seed, y)
    assert bound_holds(model, queries, device, (32, 96, 192))


def test_the_bound_needs_its_term_for_rounding(device, monkeypatch):
    X, y, _ = clouds(2, 300, 1, 0, spread=0.3)
    X = X.round()
    model = SVC(50, 0.5, device=device).fit(X, y)
    assert bound_holds(model, np.unique(X, axis=0), device, [32])
    for module in ("pivots", "pairs"):
        monkeypatch.setattr(f"torchrs.svm.{module}.rounding_error", lambda table: 0.0)
    assert not bound_holds(model, np.unique(X, axis=0), device, [32])


def test_residuals_and_slopes_are_those_of_the_difference_from_the_machine(device):
    X, y, _ = clouds(2, 200, 3, 0, spread=0.5)
    model = SVC(5, 0.5, device=device).fit(X, y)
    approximation = stages_and_approximations(model, device, [32, 64])[1][1]
    pivots = approximation.pivots.cpu().double().numpy()
    points = np.concatenate([model.support_vectors_ - model.centre_, pivots])
    difference = np.concatenate([-model.dual_coef_[0], -approximation.weights[0].cpu()])

    def error_at(samples):
        return np.exp(-0.5 * cdist(samples, points, "sqeuclidean")) @ difference

    distance = np.sqrt(difference @ error_at(points))
    assert distance <= approximation.residuals.item() <= 1.01 * distance
    gradients = [(error_at(pivots + step) - error_at(pivots - step)) / 2e-4 for step in 1e-4 * np.eye(3)]
    np.testing.assert_allclose(approximation.slopes.cpu(), np.linalg.norm(gradients, axis=0) / distance, atol=1e-3)


@pytest.mark.parametrize(
    ("classes", "scheme", "C", "dtype"),
    [
        (2, "ovo", 5, torch.float32),
        (3, "ovo", 100, torch.float32),
        (3, "ovo", 2000, torch.float64),
        (9, "ovo", 300, torch.float32),
        (7, "dag", 5, torch.float32),
    ],
)
def test_screened_labels_are_the_full_votes(device, classes, scheme, C, dtype):
    X, y, queries = clouds(classes, 900 // classes, 3, 3000, spread=0.5)
    model = SVC(C, 0.3, multiclass=scheme, device=device).fit(X, y)
    assert model.double_precision_ == (C > 200)
    assert Stages(*parts(model, device)).pairs.dtype == dtype
    queries = queries.astype(np.float64 if model.double_precision_ else np.float32)
    assert assert_screened(model, queries, device, (32, 96, 192)) > 0.7
    hard = np.concatenate([on_boundaries(model, queries[:600]), 50 * queries[:20]])
    assert_screened(model, hard, device, (32, 96, 192))


def test_the_playoff_needs_its_term_for_rounding(device, monkeypatch):
    X, y, queries = clouds(2, 400, 3, 600, spread=0.5)
    model = SVC(50, 0.3, device=device).fit(X, y)
    monkeypatch.setattr("torchrs.svm.pairs.SAFETY", 0.0)
    with pytest.raises(AssertionError, match="not equal"):
        assert_screened(model, on_boundaries(model, queries), device, [32])


def test_both_bodies_screen_alike(body):
    X, y, queries = clouds(4, 40, 2, 40)
    assert assert_screened(SVC(5, 2.0, device=body).fit(X, y), queries, body, [32]) > 0.8


def test_large_inputs_take_few_kernels_and_small_ones_no_set_up(kernels, built):
    X, y, queries = clouds(4, 500, 2, 400_000)
    model = SVC(5, 0.3, device="cpu").fit(X, y)
    expected = vote(model, queries)
    saved = pickle.dumps(model)

    model.predict(queries[:10_000])
    assert not built
    with ThreadPoolExecutor(3) as pool:
        for labels in pool.map(model.predict, [queries] * 3):
            np.testing.assert_array_equal(labels, expected)

    kernels.clear()
    np.testing.assert_array_equal(model.predict(queries), expected)
    assert sum(kernels) < 0.1 * len(queries) * len(model.support_)
    assert pickle.dumps(model) == saved
    np.testing.assert_array_equal(pickle.loads(saved).predict(queries), expected)


def test_a_first_call_sets_up_at_once_unless_its_samples_repeat(kernels, built):
    X, y, queries = clouds(4, 500, 2, 800_000)
    model = SVC(5, 0.3, device="cpu").fit(X, y)
    model.predict(np.tile(queries[:5000], (160, 1))[np.random.default_rng(0).permutation(800_000)])
    assert not built

    kernels.clear()
    model.predict(queries)
    assert sum(kernels) < 0.1 * len(queries) * len(model.support_)


def test_pivots_that_were_begun_in_inference_mode_can_go_on_outside_it(built):
    X, y, queries = clouds(4, 500, 5, 1000, spread=0.5)
    screen = Screen(*parts(SVC(20, 0.1, device="cpu").fit(X, y), "cpu"))
    with torch.inference_mode():
        screen.winners(torch.tensor(queries), 400_000)
    begun = len(built)
    screen.winners(torch.tensor(queries), 10**8)
    assert 0 < begun < len(built)


@pytest.mark.parametrize("classes", [6, 40])
def test_labels_follow_a_new_scheme_and_a_new_fit(device, classes):
    X, y, queries = clouds(classes, 600 // classes, 3, 600_000 // classes**2 * 6, spread=0.4)
    model = SVC(10, 0.5, class_weight={0: 5, 1: 0.1}, device=device).fit(X, y)
    seen = []
    for change in (lambda: None, lambda: model.set_params(multiclass="dag"), lambda: model.fit(X, y[::-1])):
        change()
        seen.append(model.predict(queries)[:3000])
        np.testing.assert_array_equal(seen[-1], vote(model, queries[:3000]))
    assert (seen[0] != seen[1]).any()


def test_no_screen_is_set_up_beyond_the_memory_budget(monkeypatch):
    X, y, queries = clouds(4, 500, 2, 400_000)
    model = SVC(5, 0.3, device="cpu").fit(X, y)
    monkeypatch.setattr("torchrs.core.memory._TABLE_BYTES", {"cpu": 100_000})
    monkeypatch.setattr(screen, "Stages", None)
    np.testing.assert_array_equal(model.predict(queries)[:5000], vote(model, queries[:5000]))


def test_pivots_that_do_not_pay_cost_under_a_tenth_of_the_work(built):
    X, y, queries = clouds(2, 500, 20, 20_000, spread=0.1)
    screen = Screen(*parts(SVC(10, 0.2, device="cpu").fit(X, y), "cpu"))
    for samples in (100_000, 200_000, 400_000):
        assert screen.winners(torch.tensor(queries), samples) is None
        assert not built or screen._set_up_cost(built[-1]) <= 0.1 * samples * screen.full_cost
    assert built


def test_a_large_job_goes_past_pivots_that_do_not_pay_to_those_that_do(built):
    X, y, queries = clouds(2, 1000, 4, 1000, spread=0.75)
    screen = Screen(*parts(SVC(10, 0.25, device="cpu").fit(X, y), "cpu"))
    assert screen.winners(torch.tensor(queries), 10**6) is None
    assert built[-1] >= 128
    assert screen.winners(torch.tensor(queries), 10**8) is not None


def test_a_gamma_beyond_float32_gets_the_full_votes_labels(device):
    X, y, queries = clouds(2, 300, 1, 100_000)
    X, queries = (1e-10 + 1e-20 * samples.astype(np.float64) for samples in (X, queries))
    model = SVC(1, 1e40, tol=1e-7, device=device).fit(X, y)
    np.testing.assert_array_equal(model.predict(queries), vote(model, queries))


def test_samples_that_float32_would_misplace_are_screened_in_float64(device):
    X, y, queries = clouds(2, 100, 2, 2000)
    X = X.astype(np.float64)
    queries = queries.astype(np.float64)
    X[::2] += 3e7
    queries[::2] += 3e7
    model = SVC(1e-4, 1.0, tol=1e-12, device=device).fit(X, y)
    assert assert_screened(model, queries, device, [32]) > 0.9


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


def test_a_tournament_waits_for_the_samples_that_repay_it(monkeypatch):
    X, y, queries = clouds(32, 100, 3, 1100)
    model = SVC(10, 0.3, device="cpu").fit(X, y)
    monkeypatch.setattr("torchrs.svm.vote.Tournament", None)
    np.testing.assert_array_equal(model.predict(queries), vote(model, queries))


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
    assert assert_screened(model, queries, device, [64]) > 0.5


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_pairwise_and_kernel_sum_round_a_dot_product_alike(device, dtype):
    queries, table = torch.tensor(np.random.default_rng(0).normal(size=(2, 70, 53)), dtype=dtype, device=device)
    centres = torch.arange(70, device=device)[:, None]
    ones = table.new_ones(70)
    products = kernel_sum(queries, table, centres, ones[:, None, None], ones, Kernel(radial=False))
    assert products[:, 0].T.equal(pairwise(queries, table, radial=False).double())
