import numpy as np
import pytest
import torch
from scipy.linalg import sqrtm
from scipy.spatial.distance import cdist
from scipy.special import softmax
from sklearn import kernel_ridge
from sklearn.linear_model import LogisticRegression
from sklearn.utils.estimator_checks import parametrize_with_checks
from support import blobs, check_classifier

from torchrs.core.errors import TorchrsError
from torchrs.svm import KernelLogistic, KernelRidge, regression

ESTIMATORS = [KernelRidge(), KernelLogistic()]


@parametrize_with_checks(ESTIMATORS)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_what_every_classifier_promises(estimator, device):
    check_classifier(estimator, device)


@pytest.mark.parametrize("features", [3, 60])
def test_kernel_ridge_matches_scikit_learn(body, features):
    X, y, queries = blobs(60, features, spread=2)
    queries = np.concatenate([queries, X[:5]])
    model = KernelRidge(gamma=0.5, ridge=0.1, sharpness=4, device=body).fit(X, y)
    gamma = 0.5 / np.sqrt(X.var(0).sum())
    reference = kernel_ridge.KernelRidge(alpha=0.1, kernel="precomputed")
    reference.fit(np.exp(-gamma * cdist(X, X)), np.eye(3)[y] - 1 / 3)
    scores = 4 * reference.predict(np.exp(-gamma * cdist(queries, X)))
    np.testing.assert_allclose(model.predict_proba(queries), softmax(scores, 1), atol=2e-3)


@pytest.mark.parametrize(("classes", "centres"), [(3, 45), (5, 300)])
def test_kernel_logistic_matches_scikit_learn_on_the_same_centres(monkeypatch, device, classes, centres):
    monkeypatch.setattr(regression, "PRUNING_ERROR", 0)
    X, y, queries = blobs(300, classes=classes)
    model = KernelLogistic(ridge=0.5, n_centres=centres, device=device).fit(X, y)
    assert len(model.centres_) == centres

    def kernel(whitened):
        return np.exp(-model.gamma_ * cdist(whitened, model.centres_, "sqeuclidean"))

    basis = np.linalg.pinv(sqrtm(kernel(model.centres_)).real, 1e-4)
    reference = LogisticRegression(C=2, tol=1e-8, max_iter=2000).fit(kernel(X @ model.whitening_) @ basis, y)
    expected = reference.predict_proba(kernel(queries @ model.whitening_) @ basis)
    np.testing.assert_allclose(model.predict_proba(queries), expected, atol=0.02)


@pytest.mark.parametrize("seed", range(8))
def test_dropping_centres_changes_no_score_by_more_than_the_stated_error(monkeypatch, device, seed):
    random = np.random.default_rng(seed)
    features = 1 + seed % 4
    y = np.arange(900) % (2 + seed)
    X = random.normal(0, 2, (2 + seed, features))[y] + random.normal(size=(900, features))
    queries = torch.tensor(np.concatenate([X, random.normal(0, 6, (3000, features))]), device=device)
    pruned = KernelLogistic(device=device).fit(X, y)
    monkeypatch.setattr(regression, "PRUNING_ERROR", 0)
    whole = KernelLogistic(device=device).fit(X, y)
    assert len(pruned.centres_) < 0.95 * len(whole.centres_)
    assert (pruned.scores(queries) - whole.scores(queries)).abs().max() <= 0.1


def test_kernel_logistic_finds_a_faint_direction_beside_a_strong_one():
    random = np.random.default_rng(0)
    y = np.arange(400) % 2
    X = random.normal(0, 5, (400, 1)) + random.normal(0, 0.2, (400, 2)) + y[:, None] * [1, -1]
    assert KernelLogistic().fit(X[:200], y[:200]).score(X[200:], y[200:]) > 0.97


@pytest.mark.parametrize("estimator", [KernelRidge, KernelLogistic])
def test_repeated_samples_constant_features_and_a_class_of_one(estimator):
    X = np.array([[0, 7], [0, 7], [0, 7], [5, 7], [5, 7], [9, 7]], np.float32)
    y = np.array([1, 1, 1, 2, 2, 3])
    np.testing.assert_array_equal(estimator().fit(X, y).predict(X), y)
    assert np.isfinite(estimator().fit(X[:, 1:], y).predict_proba(X[:, 1:])).all()


@pytest.mark.parametrize(
    "estimator", [KernelRidge(ridge=0), KernelRidge(gamma=-1), KernelLogistic(ridge=0), KernelLogistic(n_centres=1)]
)
def test_bad_parameters_are_refused(estimator):
    with pytest.raises(TorchrsError, match="must be"):
        estimator.fit(*blobs()[:2])


def test_the_logistic_fit_is_bounded_however_many_samples_there_are(monkeypatch):
    shapes = []
    solve = regression._logistic_regression
    monkeypatch.setattr(regression, "_MOST_ENTRIES", 20_000)
    monkeypatch.setattr(regression, "_logistic_regression", lambda *data: shapes.append(data[0].shape) or solve(*data))
    y = np.arange(9000) % 3
    X = np.random.default_rng(0).normal(6 * np.eye(3)[y])
    assert regression.KernelLogistic(n_centres=36, device="cpu").fit(X, y).score(X, y) > 0.99
    assert np.prod(shapes[0]) < 21_000
