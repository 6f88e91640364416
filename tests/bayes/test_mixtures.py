import numpy as np
import pytest
import sklearn.mixture
import torch
from scipy.spatial.distance import pdist
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score
from sklearn.utils.estimator_checks import parametrize_with_checks
from support import blobs, saved_and_loaded

from torchrs.bayes import GMMUC, GaussianMixture
from torchrs.bayes.em import covariance_model, run_em
from torchrs.bayes.gaussians import CentredSamples, Densities, Mixtures, factorise
from torchrs.bayes.starts import k_means_start
from torchrs.core.errors import TorchrsError

TYPES = ["full", "tied", "diag", "spherical"]


def clusters(size, features, each=200, seed=0):
    """Unequal clusters of different shapes, the closest 4 deviations apart."""
    random = np.random.default_rng(seed)
    means = random.normal(size=(size, features))
    y = random.choice(size, size * each, p=random.dirichlet(np.full(size, 10)))
    shapes = np.linalg.qr(random.normal(size=(size, features, features)))[0] * random.uniform(
        0.7, 1, (size, 1, features)
    )
    noise = np.einsum("nij,nj->ni", shapes[y], random.normal(size=(len(y), features)))
    return 4 * means[y] / pdist(means).min() + noise, y


def assert_finds_the_clusters(found, X, y):
    """As well as scikit-learn's EM does when it starts from the true means."""
    means = [X[y == label].mean(0) for label in np.unique(y)]
    informed = sklearn.mixture.GaussianMixture(len(means), means_init=means, random_state=0).fit_predict(X)
    assert adjusted_rand_score(y, found) > adjusted_rand_score(y, informed) - 0.01


def same_start(X, size, covariance_type="full", **options):
    features, scale = X.shape[1], 1 / X.var(0).mean()
    precisions = {
        "full": np.tile(np.eye(features), (size, 1, 1)),
        "tied": np.eye(features),
        "diag": np.ones((size, features)),
        "spherical": np.ones(size),
    }[covariance_type]
    start = {"weights_init": np.full(size, 1 / size), "means_init": X[:size], "precisions_init": scale * precisions}
    return {"n_components": size, "covariance_type": covariance_type, **start, **options}


@parametrize_with_checks([GaussianMixture(2, n_init=2), GMMUC(2, covariance_type="tied")])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("covariance_type", TYPES)
def test_matches_scikit_learn_from_the_same_start(device, covariance_type):
    X, _, queries = (part.astype(float) for part in blobs(700, 5, 4))
    options = same_start(X, 4, covariance_type, random_state=0)
    ours, theirs = GaussianMixture(device=device, **options).fit(X), sklearn.mixture.GaussianMixture(**options).fit(X)
    for name in "weights means covariances precisions precisions_cholesky lower_bound n_iter converged".split():  # noqa: SIM905
        np.testing.assert_allclose(getattr(ours, f"{name}_"), getattr(theirs, f"{name}_"), atol=1e-8, strict=False)
    for method in ("predict", "predict_proba", "score_samples", "score", "bic", "aic"):
        np.testing.assert_allclose(getattr(ours, method)(queries), getattr(theirs, method)(queries), atol=2e-5)
    drawn, components = ours.sample(20_000)
    np.testing.assert_allclose(drawn[components == 0].mean(0), ours.means_[0], atol=0.15)
    assert theirs.score(drawn) == pytest.approx(theirs.score(theirs.sample(20_000)[0]), abs=0.08)


@pytest.mark.parametrize("noise", [300, 0.5])
def test_large_fits_on_raw_sixteen_bit_values(device, noise):
    """Little noise leaves the bands almost dependent, which float32 could not follow."""
    random = np.random.default_rng(0)
    bands = 500 * blobs(20_000, 4, 3)[0] @ random.normal(size=(4, 30)) + noise * random.normal(size=(20_000, 30))
    X = (40_000 + bands).astype(np.uint16)
    options = same_start(X.astype(float), 3, max_iter=4, tol=0, init_params="random_from_data")
    with pytest.warns(ConvergenceWarning):
        ours, theirs = (
            GaussianMixture(device=device, **options).fit(X),
            sklearn.mixture.GaussianMixture(**options).fit(X),
        )
    assert ours.lower_bound_ == pytest.approx(theirs.lower_bound_, abs=1e-3)
    assert ours.score(X) == pytest.approx(theirs.score(X.astype(float)), abs=1e-3)


def test_precision_follows_the_conditioning():
    def precision(correlation):
        covariance = torch.tensor([[[1, correlation], [correlation, 1]]], dtype=torch.float64)
        return factorise(Mixtures(torch.tensor([1]), torch.ones(1), covariance[0, :1], covariance))[1]

    assert (precision(0.99), precision(1 - 1e-7), precision(1)) == (torch.float32, torch.float64, torch.float64)


@pytest.mark.parametrize("covariance_type", TYPES)
def test_each_member_of_a_batch_ends_as_it_would_alone(device, covariance_type):
    samples = CentredSamples(torch.tensor(blobs(900, 3, 4)[0], device=device), exact=True)
    spans = torch.tensor([[0, 900], [100, 250], [300, 900], [0, 900]], device=device)
    model = covariance_model(covariance_type)._replace(floor=1e-6)
    start = k_means_start(samples, spans, spans.new_tensor([4, 2, 1, 7]), model, np.random.RandomState(0))
    together = run_em(samples, spans, start, model, 100, 1e-4)
    assert together.converged.all()
    assert len(together.iterations.unique()) > 1
    for member in torch.arange(4, device=device)[:, None]:
        alone = run_em(samples, spans[member], start.select(member), model, 100, 1e-4)
        assert alone.iterations == together.iterations[member]
        torch.testing.assert_close(alone.mixtures, together.mixtures.select(member))


@pytest.mark.parametrize("seed", range(8))
def test_the_likelihood_never_falls(seed):
    samples = CentredSamples(torch.tensor(blobs(300, 1 + seed, seed=seed)[0]), exact=True)
    spans, model, history = samples.spans(3), covariance_model(TYPES[seed % 4]), []
    mixtures = k_means_start(samples, spans, torch.tensor([2, 3, 4]), model, np.random.RandomState(seed))
    for _ in range(10):
        mixtures = run_em(samples, spans, mixtures, model, 1, 0).mixtures
        history.append(Densities(mixtures)(samples.table(torch.float64)).mean(0))
    assert torch.stack(history).diff(dim=0).min() > -1e-9


@pytest.mark.parametrize("init_params", ["kmeans", "k-means++", "random_from_data"])
def test_restarts_find_the_clusters(init_params):
    X, y = clusters(4, 3)
    model = GaussianMixture(4, n_init=30, init_params=init_params, random_state=0)
    assert_finds_the_clusters(model.fit_predict(X), X, y)


@pytest.mark.parametrize("covariance_type", TYPES)
def test_degenerate_data_and_an_emptied_component(covariance_type):
    X = 30_000 + np.round(500 * blobs(200, 2)[0].astype(float))
    X = np.c_[X, X[:, 0], np.full(len(X), 7)]
    emptied = GaussianMixture(3, covariance_type=covariance_type, means_init=[X[0], X[1], X[0] + 1e6]).fit(X)
    assert emptied.weights_[2] < 1e-12
    others = [
        GaussianMixture(3, covariance_type=covariance_type, reg_covar=0, random_state=0).fit(X),
        GaussianMixture(3, covariance_type=covariance_type).fit(X[[0, 0, 0, 0]]),
        GMMUC(4, covariance_type=covariance_type).fit(X),
        GMMUC(covariance_type=covariance_type).fit(X[[0] * 20]),
    ]
    for model in (emptied, *others):
        np.testing.assert_allclose(model.predict_proba(np.r_[X, 1e9 * X[:1]]).sum(1), 1, atol=1e-5)
        assert np.isfinite(model.score_samples(X)).all()


@pytest.mark.parametrize("size", range(3, 13))
def test_gmmuc_finds_the_number_of_components(size):
    X, y = clusters(size, 2 + size % 5, seed=size)
    model = GMMUC().fit((X - X.mean(0)) / X.std(0))
    assert model.n_components_ == size
    assert_finds_the_clusters(model.predict((X - X.mean(0)) / X.std(0)), X, y)
    assert (np.diff(model.weights_) <= 0).all()
    assert (model.component_classes_ == -1).all()


def test_gmmuc_finds_one_component_in_coarsely_rounded_noise():
    assert GMMUC(6).fit(np.round(np.random.default_rng(0).normal(50, 1, (1000, 2)))).n_components_ == 1


@pytest.mark.parametrize("covariance_type", TYPES)
def test_gmmuc_in_many_bands(covariance_type):
    random, y = np.random.default_rng(0), np.arange(600) % 3
    X = random.normal(size=(3, 60))[y] + random.normal(size=(600, 60))
    model = GMMUC(5, covariance_type=covariance_type).fit(X)
    assert model.means_.shape == (3, 60)
    assert adjusted_rand_score(y, model.predict(X)) == 1


def test_gmmuc_searches_a_sample_and_ends_on_everything():
    X, y = clusters(3, 2, each=3000)
    model = GMMUC(6, search_samples=300).fit(X)
    np.testing.assert_allclose(model.weights_, np.sort(np.bincount(y))[::-1] / len(y), atol=0.004)


def test_a_few_labels_name_the_components():
    X, y = clusters(4, 3)
    given = np.full(len(y), -1)
    for label, number in ((0, 70), (2, 0), (3, 5)):
        given[np.flatnonzero(y == label)[:3]] = number
    model = GMMUC(6).fit(X, given)
    true_means = [X[y == label].mean(0) for label in range(4)]
    assert model.component_classes_[model.predict(true_means)].tolist() == [70, -1, 0, 5]
    assert_finds_the_clusters(model.predict(X), X, y)


def test_merged_components_add_their_probabilities(device):
    X, y = clusters(4, 3)
    given = np.full(len(y), -1)
    for label, number in ((0, 7), (2, 7), (3, 5)):
        given[np.flatnonzero(y == label)[:5]] = number
    apart = GMMUC(6, device=device).fit(X, given)
    merged = saved_and_loaded(GMMUC(6, merge=True, device=device).fit(X, given))
    assert sorted(apart.cluster_classes_) == [-1, 5, 7, 7]
    assert sorted(merged.cluster_classes_) == [-1, 5, 7]
    queries = np.random.default_rng(0).uniform(X.min(0), X.max(0), (2000, X.shape[1]))
    expected = apart.predict_proba(queries) @ (apart.component_classes_[:, None] == merged.cluster_classes_)
    np.testing.assert_allclose(merged.predict_proba(queries), expected, atol=1e-4)
    np.testing.assert_array_equal(merged.predict(queries), expected.argmax(1))


def test_a_stray_label_does_not_name_a_component():
    X, y = clusters(3, 3)
    given = np.full(len(y), -1)
    given[np.flatnonzero(y == 0)[:40]] = 4
    given[np.flatnonzero(y == 1)[:1]] = 4
    model = GMMUC(6, merge=True).fit(X, given)
    true_means = [X[y == label].mean(0) for label in range(3)]
    assert model.cluster_classes_[model.predict(true_means)].tolist() == [4, -1, -1]
    assert len(model.cluster_classes_) == 3


def test_labels_set_the_fewest_components():
    X = np.random.default_rng(0).normal(size=(300, 2))
    given = np.where(abs(X[:, 0]) > 1.5, X[:, 0] > 0, -1)
    assert set(GMMUC(4).fit(X, given).component_classes_) == {0, 1}


@pytest.mark.parametrize("estimator", [GaussianMixture(3, covariance_type="tied", random_state=0), GMMUC(4)], ids=repr)
def test_tensors_saving_and_damage(device, estimator):
    X = torch.tensor(clusters(3, 2, 60)[0], device=device)
    with torch.device("meta"):
        model = estimator.set_params(device=device).fit(X)
        winners, probabilities, _ = model.classify(X, True)
    assert torch.equal(winners, probabilities.argmax(1))
    assert torch.equal(saved_and_loaded(model).predict(X), winners)
    damaged = saved_and_loaded(model)
    damaged.means_ = damaged.means_[1:]
    with pytest.raises(TorchrsError, match="damaged"):
        damaged.predict(X)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_triton_kernels_through_the_estimator(interpreter):
    X = blobs(60, 3)[0].astype(float)
    options = same_start(X, 2, max_iter=2)
    scores = [model(**options).fit(X).score_samples(X) for model in (GaussianMixture, sklearn.mixture.GaussianMixture)]
    np.testing.assert_allclose(*scores, atol=1e-8)


@pytest.mark.parametrize(
    ("estimator", "y", "message"),
    [
        (GaussianMixture(500), None, "Use fewer"),
        (GaussianMixture(covariance_type="round"), None, "covariance_type"),
        (GaussianMixture(2, weights_init=[0.5, 0.6]), None, "add up to 1"),
        (GaussianMixture(2, means_init=np.zeros((2, 3))), None, "means_init has shape"),
        (GaussianMixture(precisions_init=-np.eye(4)[None]), None, "positive definite"),
        (GaussianMixture(precisions_init=np.eye(4)), None, "precisions_init has shape"),
        (GMMUC(2, min_components=3), None, "max_components"),
        (GMMUC(), ["water"] * 120, "whole number"),
        (GMMUC(merge="no"), None, "merge"),
        (GMMUC(), [0, 1], "each of the 120"),
    ],
)
def test_mistakes_are_explained(estimator, y, message):
    with pytest.raises(TorchrsError, match=message):
        estimator.fit(blobs()[0], y)
