"""Every member of a batched search ends as it would alone."""

import numpy as np
import pytest
import torch
from sklearn.base import clone
from support import blobs

from torchrs.bayes import BAN, GMMNBC, HNBC, BayesMultinet, class_mixtures
from torchrs.bayes.counts import Counter
from torchrs.bayes.orders import LEAST_GAIN, best_choices
from torchrs.bayes.structure import read_knowledge, search_graphs

RIDGES = (0.0, 0.003, 0.015, 0.06)


def clustered_classes(seed, features=7):
    """Three unequal classes of several clusters, in units that differ widely."""
    X, y, _ = blobs(700, features, classes=7, spread=0.4, seed=seed)
    return X * np.geomspace(1e-6, 1e6, features), y % 3


def record_calls(monkeypatch, name):
    results = []
    function = getattr(class_mixtures, name)
    monkeypatch.setattr(class_mixtures, name, lambda *given: results.append(function(*given)) or results[-1])
    return results


@pytest.mark.parametrize("covariance_type", ["full", "tied", "diag", "spherical"])
@pytest.mark.parametrize("n_components", ["auto", 2])
def test_each_group_of_hnbc_is_its_own_gmmnbc(device, covariance_type, n_components, monkeypatch):
    X, y = clustered_classes(0)
    shared = {"covariance_type": covariance_type, "n_components": n_components, "device": device}
    batches = record_calls(monkeypatch, "_best_mixtures")
    model = HNBC([[0, 1], [2], [3, 4], [6, 5]], **shared).fit(X, y)
    assert len(batches) == (2 if covariance_type == "spherical" else 1)
    assert max(node.n_components_.max() for node in model.nodes_) > 1
    for group, node in zip(model.groups_, model.nodes_, strict=True):
        alone = GMMNBC(**shared).fit(X[:, group], y)
        assert node.n_components_.tolist() == alone.n_components_.tolist()
        assert node.ridge_ == alone.ridge_
        np.testing.assert_allclose(node.predict_proba(X[:, group]), alone.predict_proba(X[:, group]), atol=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_each_ridge_is_fitted_as_it_would_be_alone(device, seed, monkeypatch):
    X, y, _ = blobs(500, 3, classes=7, spread=0.4, seed=seed)
    candidates = record_calls(monkeypatch, "_best_mixtures")
    model = GMMNBC(n_init=2, device=device).fit(X, y % 3)
    for position, ridge in enumerate(RIDGES):
        alone = clone(model).set_params(ridge=ridge).fit(X, y % 3)
        own = candidates[0].select(torch.arange(position, 12, 4, device=device))
        torch.testing.assert_close(own, candidates[-1], rtol=0, atol=1e-6)
        if ridge == model.ridge_:
            np.testing.assert_allclose(model.covariances_, alone.covariances_, atol=1e-6)


@pytest.mark.parametrize("model", [HNBC(3), BayesMultinet()], ids=repr)
def test_little_memory_changes_only_the_batches(model, monkeypatch):
    X, y = clustered_classes(1)
    expected = clone(model).set_params(device="cpu").fit(X, y).predict_proba(X)
    monkeypatch.setattr("torchrs.core.memory._CHUNK_BYTES", {"cpu": 10_000})
    monkeypatch.setattr("torchrs.core.memory._TABLE_BYTES", {"cpu": 1000})
    np.testing.assert_allclose(clone(model).set_params(device="cpu").fit(X, y).predict_proba(X), expected, atol=1e-4)


@pytest.mark.parametrize("max_parents", range(4))
def test_each_graph_of_a_multinet_is_that_of_its_class(body, max_parents):
    random = np.random.default_rng(max_parents)
    y = random.choice(3, 3000, p=[0.5, 0.3, 0.2])
    X = np.einsum("ni,nij->nj", random.normal(size=(3000, 11)), (random.normal(size=(3, 11, 11)) ** 3)[y])
    states = torch.tensor((X > -2).astype(int) + (X > 2), device=body).T.int()
    sizes = np.full(11, 3)
    counter = Counter(states, torch.tensor(y, device=body), 3, sizes, sizes, 0.1, 5.0)
    knowledge = read_knowledge([(4, 2)][:max_parents], [(0, 1)], 11, max_parents)
    graphs = search_graphs(counter, knowledge, max_parents, 3)
    assert len(np.unique(graphs, axis=0)) == (3 if max_parents else 1)
    for label, graph in enumerate(graphs):
        own = states[:, y == label]
        alone = Counter(own, torch.zeros_like(own[0]).long(), 1, sizes, sizes, 0.1, 5.0)
        np.testing.assert_array_equal(graph, search_graphs(alone, knowledge, max_parents, 1)[0])


@pytest.mark.parametrize("seed", range(10))
def test_no_move_of_one_feature_improves_the_order(seed):
    random = np.random.default_rng(seed)
    features = 7
    parents = random.integers(-1, features, (2, features, 6, 2))
    parents[:, :, -1] = -1
    scores = -np.sort(random.random((2, features, 6)))
    ranks = np.stack([random.permutation(features) for _ in parents]).astype(float)
    chosen = best_choices(parents, scores, ranks)

    def open_scores(graph, ranks):
        latest = np.append(ranks, -np.inf)[parents[graph]].max(2)
        return np.where(latest < ranks[:, None], scores[graph], -np.inf)

    for graph, own in enumerate(ranks):
        assert sorted(own) == list(range(features))
        np.testing.assert_array_equal(chosen[graph], open_scores(graph, own).argmax(1))
        for feature, place in np.ndindex(features, features + 1):
            moved = np.where(np.arange(features) == feature, place - 0.5, own)
            assert open_scores(graph, moved).max(1).sum() <= open_scores(graph, own).max(1).sum() + LEAST_GAIN


def test_more_parents_than_features():
    X, y, _ = blobs(300, 2)
    assert BAN(max_parents=4, required_edges=[(1, 0)]).fit(X, y).edges() == [(1, 0)]
