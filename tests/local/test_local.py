from importlib.util import find_spec

import datasets
import numpy as np
import pytest
import sklearn.svm
import torch
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist
from scipy.stats import beta, sem
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.neighbors import KNeighborsClassifier
from sklearn.utils.estimator_checks import parametrize_with_checks
from support import blobs, check_classifier

from torchrs.core.errors import TorchrsError
from torchrs.local import BKNNSVM, DAGLSVM, DLSVM, KNN, KNNSVM, tune
from torchrs.local.tournament import vote
from torchrs.ops.duel import NO_RIVAL
from torchrs.svm import SVC

ESTIMATORS = [KNN(), KNNSVM(), BKNNSVM(), DLSVM(), DAGLSVM(gamma="adaptive")]


@parametrize_with_checks(ESTIMATORS)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_classifier_contract(estimator, device):
    check_classifier(estimator, device, SVC)


def neighbourhoods(X, queries, k):
    distances = cdist(queries, X, "sqeuclidean")
    rows = distances.argsort(kind="stable")[:, :k]
    return zip(queries, rows, np.take_along_axis(distances, rows, 1), strict=True)


def one_svc(X, y, query, C, gamma):
    return y[0] if len(set(y)) == 1 else sklearn.svm.SVC(C=C, gamma=gamma).fit(X, y).predict([query])[0]


def svc_loop(X, y, queries, k, C, gamma):
    return np.array([
        one_svc(X[rows], y[rows], query, C, 2 / distances[(k - 1) // 2] if gamma == "adaptive" else gamma)
        for query, rows, distances in neighbourhoods(X, queries, k)
    ])  # fmt: skip


@pytest.mark.parametrize(("k", "C", "gamma"), [(7, 0.1, 1.0), (32, 10, 0.25), (70, 4, "adaptive"), (20, 1e5, 1.0)])
def test_knnsvm_matches_an_svc_a_pixel(device, k, C, gamma):
    X, y, queries = blobs(400, classes=5)
    model = KNNSVM(k, C, gamma, gamma_factor=2 if gamma == "adaptive" else 1, device=device).fit(X, y)
    assert np.mean(model.predict(queries) == svc_loop(X, y, queries, k, C, gamma)) >= 0.9975


def test_triton_kernels_through_the_estimator(interpreter):
    X, y, queries = blobs(60, 10, spread=2)
    np.testing.assert_array_equal(
        KNNSVM(12, 3, 0.02).fit(X, y).predict(queries[:12]), svc_loop(X, y, queries[:12], 12, 3, 0.02)
    )


def test_identical_pixels_in_two_classes_tie_as_in_libsvm(body):
    X, y = np.full((4, 2), 60000, np.uint16), np.array([3, 7, 3, 7])
    for gamma in (1.0, "adaptive"):
        assert KNNSVM(gamma=gamma, device=body).fit(X, y).predict(X[:1]) == one_svc(X, y, X[0], 1, 1.0)


@pytest.mark.parametrize("seed", range(5))
def test_stopping_the_vote_early_keeps_its_result(seed):
    random = np.random.default_rng(seed)
    counts = random.integers(0, 3, (300, 6)) + np.eye(6)[random.integers(0, 6, 300)]
    decisions, played = random.integers(-2, 3, (300, 6, 6)).astype(float), []

    def play(pixels, leaders, rivals):
        turns, entries = np.nonzero(rivals.numpy() != NO_RIVAL)
        pairs = np.sort([leaders[entries], rivals[turns, entries]], 0)
        matches = pixels.numpy()[entries], *pairs
        played.extend(zip(*matches, strict=True))
        values = np.zeros(rivals.shape)
        values[turns, entries] = decisions[matches]
        return torch.tensor(values)

    meets = np.triu(counts[:, :, None] * counts[:, None] > 0, 1)
    wins = (meets & (decisions > 0)).sum(2) + (meets & (decisions <= 0)).sum(1) + (counts > 0)
    np.testing.assert_array_equal(vote(play, torch.tensor(counts.T.copy()).float())[0], wins.argmax(1))
    assert len(set(played)) == len(played) < meets.sum()


def test_daglsvm_pits_the_most_frequent_against_the_least(device):
    X, y, queries = blobs(200, classes=5)
    expected = []
    for query, rows, _ in neighbourhoods(X, queries, 24):
        left = sorted(set(y[rows]), key=lambda c: (-np.sum(y[rows] == c), c))
        while len(left) > 1:
            pair = rows[np.isin(y[rows], [left[0], left[-1]])]
            left.pop(-1 if one_svc(X[pair], y[pair], query, 10, 0.5) == left[0] else 0)
        expected += left
    np.testing.assert_array_equal(DAGLSVM(24, 10, 0.5, device=device).fit(X, y).predict(queries), expected)


def test_bknnsvm_routes_by_the_beta_posterior(device):
    X, y, queries = blobs(300, spread=0.7)
    expected, routes = KNNSVM(16, 2, "adaptive", device=device).fit(X, y).predict(queries), []
    for at, (_, rows, _) in enumerate(neighbourhoods(X, queries, 16)):
        squares = np.square(X[rows] - queries[at], dtype=float).sum(1)
        weights = ((squares.max() - squares) / np.ptp(squares)) ** 4
        votes = np.bincount(y[rows], 8 * weights / weights.sum(), minlength=3)
        b, a = np.sort(np.round(16 * votes) / 16)[-2:]
        if len(set(y[rows])) == 1:
            routes.append("unanimous")
        elif beta.cdf(0.5, a + 1, b + 1) > 0.1:
            routes.append("local SVM")
        else:
            routes.append("confident")
            expected[at] = votes.argmax()
    assert len(set(routes)) == 3
    model = BKNNSVM(16, uncertainty=0.1, device=device).fit(X, y)
    np.testing.assert_array_equal(model.predict(queries), expected)
    assert model.route_shares(queries) == pytest.approx({route: routes.count(route) / 300 for route in set(routes)})


def test_a_bknnsvm_saved_with_equal_votes_keeps_them(device):
    X, y, queries = blobs(300, spread=0.7)
    expected = KNNSVM(16, 2, "adaptive", device=device).fit(X, y).predict(queries)
    for at, (_, rows, _) in enumerate(neighbourhoods(X, queries, 16)):
        counts = np.bincount(y[rows], minlength=3)
        b, a = np.sort(counts)[-2:]
        if beta.cdf(0.5, a + 1, b + 1) <= 0.1:
            expected[at] = max(range(3), key=lambda c: (np.sum(y[rows[:3]] == c), counts[c]))
    model = BKNNSVM(16, uncertainty=0.1, device=device).fit(X, y)
    assert (model.predict(queries) != expected).any()
    del model.weighted_
    np.testing.assert_array_equal(model.predict(queries), expected)


def test_bknnsvm_counts_equally_far_neighbours_equally(device):
    model = BKNNSVM(16, device=device).fit(np.ones((16, 2)), [0] + [1] * 15)
    assert model.predict([[1, 1], [5, 0]]).tolist() == [1, 1]
    assert model.route_shares([[1, 1], [5, 0]])["confident"] == 1


def test_dlsvm_runs_from_the_global_svm_to_knnsvm(device):
    X, y, queries = blobs(300, classes=2, spread=2)
    reference = sklearn.svm.SVC(C=5, gamma=0.3).fit(X, y)
    local = KNNSVM(16, 5, 0.3, device=device).fit(X, y).predict(queries)
    for margin in (0, 0.6, 1e9):
        model, close = (
            DLSVM(16, 5, 0.3, margin=margin, device=device).fit(X, y),
            abs(reference.decision_function(queries)) < margin,
        )
        np.testing.assert_array_equal(model.predict(queries), np.where(close, local, reference.predict(queries)))
        assert model.route_shares(queries)["global SVM"] == pytest.approx(1 - close.mean(), abs=0.004)


@pytest.mark.parametrize("weights", ["uniform", "distance"])
@pytest.mark.parametrize("search", ["builtin", "faiss"])
def test_knn_matches_scikit_learn_on_uncentred_values(device, weights, search):
    if search == "faiss" and not (
        find_spec("faiss") and (device == "cpu" or hasattr(__import__("faiss"), "StandardGpuResources"))
    ):
        pytest.skip("needs FAISS for this device")
    X, y, queries = blobs(300)
    X, queries = X.astype(float) + 60000, queries.astype(float) + 60000
    ours, theirs = (
        KNN(6, weights=weights, search=search, device=device),
        KNeighborsClassifier(6, weights=weights),
    )
    np.testing.assert_array_equal(ours.fit(X, y).predict(queries), theirs.fit(X, y).predict(queries))
    np.testing.assert_allclose(ours.predict_proba(queries), theirs.predict_proba(queries), atol=1e-3)
    np.testing.assert_array_equal(ours.kneighbors(queries)[1], theirs.kneighbors(queries)[1])


def test_faiss_stays_exact_on_clusters_far_apart():
    pytest.importorskip("faiss")
    random = np.random.default_rng(0)
    X, queries = (random.normal(0, 6, (n, 6)).round() + 20_000 * (np.arange(n) % 2)[:, None] for n in (600, 30_000))
    models = (KNN(search=search, device="cpu").fit(X, np.arange(600) % 3) for search in ("faiss", "builtin"))
    np.testing.assert_array_equal(*(model.kneighbors(queries)[1] for model in models))


def test_asking_for_an_absent_faiss_names_the_remedy(monkeypatch):
    monkeypatch.setattr("torchrs.local.faiss_search.find_spec", lambda name: None)
    X, y, queries = blobs()
    with pytest.raises(TorchrsError, match="needs faiss"):
        KNN(search="faiss").fit(X, y).predict(queries)


def test_duels_that_run_out_of_steps_are_counted(device, monkeypatch):
    monkeypatch.setattr("torchrs.local.knnsvm.MAX_STEPS", 1)
    X, y, queries = blobs(classes=2, spread=5)
    model = KNNSVM(64, 10, device=device).fit(X, y)
    with pytest.warns(ConvergenceWarning, match="^7 of 7 SVM problems"):
        model.predict(queries[:7])


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_parameters_are_keywords_after_gamma(estimator):
    with pytest.raises(TypeError):
        type(estimator)(32, 1.0, "scale", 1.0)


def test_the_largest_k_and_one_beyond(device):
    X, y, queries = blobs(1100)
    np.testing.assert_array_equal(
        KNNSVM(1024, 1, 0.25, device=device).fit(X, y).predict(queries[:6]),
        svc_loop(X, y, queries[:6], 1024, 1, 0.25),
    )
    with pytest.raises(TorchrsError, match="1,024"):
        KNNSVM(1025).fit(X, y)


def test_a_million_training_samples(device):
    random = np.random.default_rng(0)
    X = random.random((1_000_000, 2), np.float32)
    y = X[:, 0] > X[:, 1]
    # On the boundary between the classes, every query needs a local SVM.
    queries = X[:200, :1] + np.float32([0, 3e-4]) * (X[:200, 1:] - 0.5)
    distances, neighbours = KDTree(X).query(queries, 32)
    expected = [
        one_svc(X[rows].astype(float) - query, y[rows], [0, 0], 10, 1 / median**2)
        for query, rows, median in zip(queries, neighbours, distances[:, 15], strict=True)
    ]
    model = KNNSVM(32, 10, "adaptive", device=device).fit(X, y)
    assert np.sum(model.predict(queries) != expected) <= 1


def test_tune_picks_what_grid_search_picks(device):
    X, y, _ = blobs(300)
    cv = KFold(3)
    theirs = GridSearchCV(KNeighborsClassifier(), {"n_neighbors": [1, 3, 5, 9, 15, 25, 41]}, cv=cv).fit(X, y)
    assert tune(KNN(device=device), X, y, cv=cv) == theirs.best_params_


def test_tune_leaves_fixed_parameters_alone(device):
    X, y, _ = blobs(90)
    assert tune(KNNSVM(device=device), X, y, fixed={"gamma", "C"}).keys() == {"n_neighbors"}
    assert tune(DLSVM(device=device), X, y, fixed={"C"}).keys() == {
        "n_neighbors",
        "gamma",
        "gamma_factor",
        "global_gamma",
    }


def test_tune_gives_bknnsvm_the_svms_of_knnsvm_and_a_threshold(device):
    X, y, _ = blobs(150)
    grid = {"n_neighbors": (8, 16), "C": (1.0, 16.0)}
    chosen = tune(BKNNSVM(device=device), X, y, grid=grid)
    assert 0.01 <= chosen.pop("uncertainty") <= 0.2
    assert chosen == tune(KNNSVM(device=device), X, y, grid=grid)
    assert "uncertainty" not in tune(BKNNSVM(device=device), X, y, grid=grid, fixed={"uncertainty"})
    # Where the vote alone is always right, the fastest threshold costs nothing.
    apart = X + 100 * y[:, None]
    assert tune(BKNNSVM(device=device), apart, y, fixed={"n_neighbors", "C", "gamma"}) == {"uncertainty": 0.2}


def test_bknnsvm_on_satimage(data):
    X, y, queries, truth = datasets.satimage()
    model = BKNNSVM().fit(X, y)
    assert model.score(queries, truth) >= 0.912
    assert model.route_shares(queries)["local SVM"] < 0.2


def test_satimage(data, device):
    X, y, queries, truth = datasets.satimage()
    model = KNNSVM(32, 16, 1, device=device).fit(X, y)
    assert np.sum(model.predict(queries) != svc_loop(X, y, queries, 32, 16, 1)) <= 2
    # Its probabilities cost no more log loss than those of a global SVM that is calibrated by cross-validation.
    is_true = model.classes_ == truth[:, None]
    calibrated = SVC(16, 1, device=device).fit(X, y)
    extra_losses = np.log(calibrated.predict_proba(queries)[is_true] / model.predict_proba(queries)[is_true])
    assert extra_losses.mean() < 2 * sem(extra_losses)
    untuned = model.score(queries, truth)
    assert model.set_params(**tune(model, X, y)).fit(X, y).score(queries, truth) >= untuned
