import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist, pdist
from sklearn.cluster import KMeans
from sklearn.datasets import make_blobs
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score, calinski_harabasz_score
from sklearn.utils.estimator_checks import parametrize_with_checks
from support import blobs, saved_and_loaded

from torchrs.core.errors import TorchrsError
from torchrs.fuzzy import FuzzyCMeans
from torchrs.fuzzy.cmeans import c_means


@pytest.mark.filterwarnings("ignore:Some fuzzy c-means centres collapsed")
@parametrize_with_checks([FuzzyCMeans(3, n_init=1), FuzzyCMeans("auto", max_clusters=4, n_init=1)])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def bezdek(X, centres, m):
    distances = cdist(X, centres)
    return 1 / ((distances[:, :, None] / distances[:, None]) ** (2 / (m - 1))).sum(2)


@pytest.mark.parametrize("m", [1.3, 2, 3])
def test_steps_match_the_textbook_on_raw_values(body, m):
    X = 60000 + 20 * blobs(70)[0].astype(float)
    centres = X[:3] + 1
    model = FuzzyCMeans(3, m=m, init=centres, max_iter=4, tol=0, device=body).fit(X)
    for _ in range(4):
        weights = bezdek(X, centres, m) ** m
        objective = (weights * cdist(X, centres, "sqeuclidean")).sum()
        centres = weights.T @ X / weights.sum(0)[:, None]
    np.testing.assert_allclose(model.cluster_centers_, centres, rtol=0, atol=1e-3)
    np.testing.assert_allclose(model.objective_, objective, rtol=1e-5)
    np.testing.assert_allclose(model.predict_proba(X), bezdek(X, centres, m), atol=1e-4)
    np.testing.assert_allclose(model.predict_proba(model.cluster_centers_), np.eye(3), atol=1e-6)


def k_means_agreement(X, y):
    """The adjusted Rand index of k-means, started at the true means."""
    means = [X[y == label].mean(0) for label in np.unique(y)]
    return adjusted_rand_score(y, KMeans(len(means), init=means).fit_predict(X))


def test_many_samples_end_at_a_fixed_point_of_them_all(device):
    X, y, _ = blobs(60_000, classes=5, spread=0.15)
    model = FuzzyCMeans(5, random_state=0, device=device).fit(X)
    weights = bezdek(X, model.cluster_centers_, 2) ** 2
    np.testing.assert_allclose(model.cluster_centers_, weights.T @ X / weights.sum(0)[:, None], atol=3e-4)
    assert adjusted_rand_score(y, model.labels_) == pytest.approx(k_means_agreement(X, y), abs=0.002)
    assert (np.diff(model.cluster_centers_.sum(1)) > 0).all()


def test_collapse_is_avoided_or_reported(device):
    X, y, _ = blobs(300, features=60, classes=4, spread=2)
    with pytest.warns(ConvergenceWarning, match="collapsed"):
        assert pdist(FuzzyCMeans(4, m=2, random_state=0, device=device).fit(X).cluster_centers_).max() < 1
    model = FuzzyCMeans(4, random_state=0, device=device).fit(X)
    assert model.m_ < 2
    assert adjusted_rand_score(y, model.labels_) == pytest.approx(k_means_agreement(X, y), abs=0.03)


def test_identical_samples_and_too_few_steps_are_reported():
    X = np.full((20, 3), 9, np.uint16)
    with pytest.warns(ConvergenceWarning, match="collapsed"):
        np.testing.assert_allclose(FuzzyCMeans(2).fit(X).predict_proba(X), 0.5, atol=1e-4)
    with pytest.warns(ConvergenceWarning, match="did not converge in 2 steps"):
        FuzzyCMeans(3, max_iter=2, random_state=0).fit(blobs()[0])


@pytest.mark.parametrize("count", range(2, 13))
def test_auto_finds_the_number_of_clusters(count):
    sizes = np.random.default_rng(count).integers(40, 160, count).tolist()
    X, y = make_blobs(sizes, 3 + count % 4, cluster_std=0.5, random_state=count)
    model = FuzzyCMeans("auto", n_init=2, random_state=0).fit(X)
    assert len(model.cluster_centers_) == count
    assert adjusted_rand_score(y, model.labels_) > 0.98
    # Calinski and Harabasz's index is another function of the same two sums of squares.
    between_over_within = calinski_harabasz_score(X, model.labels_) * (count - 1) / (len(X) - count)
    assert model.validity_[count] == pytest.approx(count / between_over_within, rel=0.02)


@pytest.mark.parametrize("centres", [[[0], [8], [20]], [[0, 0], [9, 0]]])
def test_auto_does_not_cut_up_clusters_of_one_or_two_features(centres):
    X, _ = make_blobs(600, centers=centres, random_state=0)
    assert len(FuzzyCMeans("auto", n_init=1, random_state=0).fit(X).cluster_centers_) == len(centres)


def test_auto_on_few_distinct_values_and_given_centres(device):
    colours = np.array([[0, 0, 9], [200, 10, 10], [10, 90, 10]], np.uint8)
    for count in (1, 2, 3):
        X = colours[np.arange(90) % count]
        model = saved_and_loaded(FuzzyCMeans("auto", random_state=0, device=device).fit(X))
        assert model.predict_proba(X).shape == (90, count)
    assert len(FuzzyCMeans("auto", init=colours[:2], device=device).fit(X).cluster_centers_) == 2


def test_tensors_and_saving(device):
    X = torch.tensor(blobs()[0], device=device)
    with torch.device("meta"):
        model = FuzzyCMeans(3, random_state=0, device=device)
        labels, shares = model.fit_predict(X), model.predict_proba(X)
    assert torch.equal(shares.argmax(1), labels)
    assert torch.equal(saved_and_loaded(model).predict_proba(X), shares)


@pytest.mark.parametrize(
    "parameters",
    [
        {"m": 1},
        {"m": "soft"},
        {"n_clusters": 121},
        {"init": "random"},
        {"init": np.zeros((2, 4))},
        {"n_clusters": "many"},
        {"n_clusters": 2.5},
        {"max_clusters": 1},
    ],
)
def test_bad_parameters_are_named(parameters):
    with pytest.raises(TorchrsError, match=rf"\b{next(iter(parameters))}\b"):
        FuzzyCMeans(**parameters).fit(blobs()[0])


@pytest.mark.parametrize("m", [2, 1.4])
def test_each_run_of_a_batch_ends_as_it_would_alone(device, m):
    samples = torch.tensor(blobs(9000, classes=5, spread=0.5)[0], device=device)
    starts = samples[:24].view(4, 6, -1)
    together = c_means(samples, starts, m, 300, 1e-3)
    assert len({run.steps for run in together}) > 1
    for start, run in zip(starts, together, strict=True):
        (alone,) = c_means(samples, start[None], m, 300, 1e-3)
        assert run.converged
        assert (run.steps, run.collapsed) == (alone.steps, alone.collapsed)
        torch.testing.assert_close((run.centres, run.cost), (alone.centres, alone.cost))
