import io
from graphlib import TopologicalSorter

import datasets
import numpy as np
import pytest
import torch
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.special import softmax
from scipy.stats import sem
from sklearn.base import clone
from sklearn.metrics import mutual_info_score
from sklearn.naive_bayes import CategoricalNB
from sklearn.utils.estimator_checks import parametrize_with_checks
from support import blobs, check_classifier, saved_and_loaded

from torchrs.bayes import counts
from torchrs.bayes.counts import PRIOR_SAMPLES, Counter
from torchrs.bayes.networks import BAN, TAN, BayesMultinet, NaiveBayes, SelectiveNB
from torchrs.core.errors import TorchrsError

NETWORKS = [NaiveBayes(), SelectiveNB(), TAN(), BAN(), BayesMultinet()]
every_network = pytest.mark.parametrize("network", NETWORKS, ids=repr)


@parametrize_with_checks(NETWORKS)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@every_network
def test_classifier_contract(network, device):
    check_classifier(clone(network).set_params(n_bins=4), device)


def chained(seed, samples=400, features=6):
    """Small integers, in which each feature leans on an earlier one and on the class."""
    random = np.random.default_rng(seed)
    y, X = random.integers(0, 3, samples), np.zeros((samples, features), int)
    for child in range(features):
        leaning = X[:, random.integers(max(child, 1))] + y * (child % 2) + random.integers(0, 2, samples)
        X[:, child] = np.where(random.random(samples) < 0.7, leaning, random.integers(0, 9, samples)) % (3 + child % 3)
    return X, y


def skeleton(edges):
    return {frozenset(edge) for edge in edges}


def test_naive_bayes_matches_scikit_learn_on_quantile_bins(device):
    X, y, queries = blobs(300)
    cuts = np.quantile(X.astype(float), np.arange(1, 10) / 10, axis=0, method="averaged_inverted_cdf")
    bins, query_bins = ((part[:, None] >= cuts).sum(1) for part in (X, 5 * queries))
    reference = CategoricalNB(alpha=1, class_prior=[0.7, 0.2, 0.1]).fit(bins, y)
    model = NaiveBayes(alpha=1, priors=[7, 2, 1], device=device).fit(X, y)
    np.testing.assert_allclose(model.predict_proba(5 * queries), reference.predict_proba(query_bins), atol=1e-5)


def by_the_formula(model, X, y, queries):
    logs = np.zeros((len(queries), len(model.classes_)))
    for position, label in enumerate(model.classes_):
        own, edges = X[y == label], model.edges(label)
        logs[:, position] = np.log(len(own))
        for child in range(X.shape[1]):
            parents, states = [a for a, b in edges if b == child], len(set(X[:, child]))
            same = queries[:, None, child] == own[:, child]
            context = (queries[:, None, parents] == own[:, parents]).all(2)
            alone = (same.sum(1) + model.alpha) / (len(own) + model.alpha * states)
            above = (same & context).sum(1) + model.alpha + model.shrinkage * alone
            logs[:, position] += np.log(above / (context.sum(1) + model.alpha * states + model.shrinkage))
    return softmax(logs, 1)


@pytest.mark.parametrize("kind", [TAN, BAN, BayesMultinet])
def test_probabilities_follow_the_formula(body, kind):
    X, y = chained(0)
    known = {"required_edges": [(0, 4)] if kind is TAN else [(0, 4), (5, 4)], "categorical": [1, 4]}
    model = kind(alpha=0.5, shrinkage=3, device=body, **known).fit(X[60:], y[60:])
    np.testing.assert_allclose(model.predict_proba(X[:60]), by_the_formula(model, X[60:], y[60:], X[:60]), atol=1e-5)


def most_informative_tree(X, y):
    information = np.zeros((X.shape[1], X.shape[1]))
    for a, b in zip(*np.triu_indices(X.shape[1], 1), strict=True):
        for label in np.unique(y):
            information[a, b] += np.mean(y == label) * mutual_info_score(X[y == label, a], X[y == label, b])
    return skeleton(zip(*minimum_spanning_tree(-information).nonzero(), strict=True))


@pytest.mark.parametrize("seed", range(4))
def test_tan_is_the_maximum_spanning_tree(device, seed):
    X, y = chained(seed)
    assert skeleton(TAN(device=device).fit(X, y).edges()) == most_informative_tree(X, y)


def test_evidence_is_the_chance_of_the_samples_one_after_another():
    X, y = chained(1, 80, 3)
    sizes = X.max(0) + 1
    counter = Counter(torch.tensor(X.T).int(), torch.tensor(y), 3, sizes, sizes, 0.5, 0.0)
    expected = np.zeros(2)
    for row in range(len(X)):
        alone = (np.sum(X[y == y[row]] == X[row], 0) + 0.5) / (np.sum(y == y[row]) + 0.5 * sizes)
        same = X[:row][y[:row] == y[row]] == X[row]
        for position, parents in enumerate([[0, 1], []]):
            above, below = (same[:, s].all(1).sum() + PRIOR_SAMPLES * alone[s].prod() for s in ([2, *parents], parents))
            expected[position] += np.log(above / below)
    np.testing.assert_allclose(counter.evidence(np.array([[[2, 0, 1], [2, -1, -1]]]))[0], expected)


@pytest.mark.parametrize("seed", range(4))
def test_ban_recovers_a_child_of_two_parents(device, seed):
    random = np.random.default_rng(seed)
    y, X = random.integers(0, 2, 6000), random.normal(size=(6000, 7))
    a, b, child = random.permutation(7)[:3]
    X[:, child] = X[:, a] + X[:, b] + 0.4 * X[:, child] + y
    assert set(BAN(device=device).fit(X, y).edges()) == {(a, child), (b, child)}
    assert max(np.bincount([end for _, end in BAN(max_parents=1, device=device).fit(X, y).edges()])) == 1


def test_multinet_finds_each_class_its_own_graph(device):
    random = np.random.default_rng(0)
    X, y = random.normal(size=(4000, 4)), np.repeat(["crop", "wood"], 2000)
    X[:2000, 1] = 0.95 * X[:2000, 0] + 0.31 * X[:2000, 1]
    X[2000:, 3] = 0.95 * X[2000:, 2] + 0.31 * X[2000:, 3]
    model = BayesMultinet(device=device).fit(X[::2], y[::2])
    assert skeleton(model.edges("crop")) == skeleton([(0, 1)])
    assert skeleton(model.edges("wood")) == skeleton([(2, 3)])
    deciles = np.quantile(X[::2], np.arange(1, 10) / 10, axis=0, method="averaged_inverted_cdf")
    bins = (X[:, None] >= deciles).sum(1)
    expected = by_the_formula(model, bins[::2], y[::2], bins[1::2])
    np.testing.assert_allclose(model.predict_proba(X[1::2]), expected, atol=1e-4)
    # Each feature alone is the same in both classes, so only the edges can tell them apart.
    naive_hits = NaiveBayes().fit(X[::2], y[::2]).predict(X[1::2]) == y[1::2]
    assert naive_hits.mean() == pytest.approx(0.5, abs=3 * sem(naive_hits))
    with pytest.raises(TorchrsError, match="Name one of the classes"):
        model.edges()


@pytest.mark.parametrize("noise", [0, 0.01])
def test_selective_nb_drops_duplicated_bands(device, noise):
    random = np.random.default_rng(0)
    y = np.arange(3000) % 2
    bands = np.array([0, 0, 0, 0, 1, 1, 2])
    X = (random.normal(size=(3000, 3)) + y[:, None])[:, bands] + noise * random.normal(size=(3000, 7))
    model = SelectiveNB(device=device).fit(X[:1500], y[:1500])
    assert bands[model.selected_].tolist() == [0, 1, 2]
    distinct = X[:, model.selected_]
    expected = NaiveBayes().fit(distinct[:1500], y[:1500]).predict_proba(distinct[1500:])
    np.testing.assert_allclose(model.predict_proba(X[1500:]), expected, atol=1e-5)


@pytest.mark.parametrize("kind", [TAN, BAN, BayesMultinet])
@pytest.mark.parametrize("seed", range(6))
def test_graphs_are_acyclic_and_obey_what_is_known(kind, seed):
    X, y = chained(seed)
    order = np.random.default_rng(seed).permutation(6).tolist()
    required = [(order[0], order[1]), (order[1], order[2]), (order[3], order[4])]
    # The last feature is cut off from all the others, and the edges that were found unaided are forbidden too.
    forbidden = [(order[5], other) for other in order[:5]]
    forbidden += [edge for edge in kind().fit(X, y).edges(0) if set(edge) not in map(set, required)]
    model = kind(required_edges=required, forbidden_edges=forbidden).fit(X, y)
    for label in range(3):
        edges = model.edges(label)
        assert set(required) <= set(edges)
        assert not skeleton(edges) & skeleton(forbidden)
        parents = {child: [a for a, b in edges if b == child] for child in range(6)}
        assert len(list(TopologicalSorter(parents).static_order())) == 6
        assert max(map(len, parents.values())) <= (1 if kind is TAN else 2)


@every_network
def test_categories_are_kept_apart(network, device):
    soil = np.arange(1200) % 40 * 7.0
    X, y = np.c_[np.random.default_rng(0).normal(size=1200), soil], np.arange(1200) % 2
    model = clone(network).set_params(categorical=[1], device=device).fit(X, y)
    assert saved_and_loaded(model).score(X, y) == 1
    # Every bin holds as many soils of one class as of the other, so binned soil says nothing.
    binned = clone(network).fit(soil[:, None], y)
    np.testing.assert_allclose(binned.predict_proba(soil[:, None]), 0.5, atol=1e-4)


@pytest.mark.parametrize("edge", [(0, 1), (1, 0)])
def test_an_unseen_category_is_no_evidence(device, edge):
    X, y = chained(2, features=2)
    model = TAN(alpha=1e-9, categorical=[1], required_edges=[edge], device=device).fit(X, y)
    queries = np.array([[0, -5], [1, 0.5], [2, 99]])
    expected = NaiveBayes(alpha=1e-9).fit(X[:, :1], y).predict_proba(queries[:, :1])
    np.testing.assert_allclose(model.predict_proba(queries), expected, atol=1e-5)


def test_a_nearly_constant_band_is_still_split():
    X = np.r_[np.zeros(970), np.arange(1, 31)][:, None]
    for sign in (1, -1):
        assert NaiveBayes().fit(sign * X, X[:, 0] > 0).score(sign * X, X[:, 0] > 0) == 1


@every_network
def test_scaling_bands_changes_nothing(network):
    X, y, queries = (part.astype(float) for part in blobs())
    scale = np.array([1e-4, 1, 30, 1e6])
    scaled = clone(network).fit(X * scale + 60000, y).predict_proba(queries * scale + 60000)
    np.testing.assert_array_equal(scaled, clone(network).fit(X, y).predict_proba(queries))


@every_network
def test_degenerate_data(network, device):
    X, y, _ = blobs()
    X, y = np.c_[X, X[:, 0], np.full(len(X), 7)], np.r_[3, y[1:]]
    model = clone(network).set_params(priors="uniform", device=device)
    probabilities = model.fit(X, y).predict_proba(np.r_[X, 1e9 * X])
    assert probabilities.shape[1] == 4
    assert np.isfinite(probabilities).all()
    assert probabilities[0].argmax() == 3
    np.testing.assert_allclose(model.fit(X[:, -1:], y).predict_proba(X[:2, -1:]), 0.25, atol=1e-4)


@pytest.mark.parametrize(
    ("network", "message"),
    [
        (NaiveBayes(n_bins=1), "n_bins"),
        (NaiveBayes(alpha=0), "alpha"),
        (NaiveBayes(categorical=[4]), "from 0 to 3"),
        (NaiveBayes(categorical=[True, False]), "positions"),
        (NaiveBayes(categorical=[0]), "limit is 1,024"),
        (TAN(shrinkage=-1), "shrinkage"),
        (TAN(required_edges=(0, 1)), "pairs"),
        (TAN(forbidden_edges=[(1, 1)]), "different features"),
        (TAN(required_edges=[(0, 2), (1, 2)]), "allows 1"),
        (BAN(required_edges=[(0, 1), (1, 2), (2, 0)]), "cycle"),
        (BAN(required_edges=[(0, 1)], forbidden_edges=[(1, 0)]), "both required and forbidden"),
        (BAN(max_parents=5), "max_parents"),
        (BayesMultinet(n_bins=256, max_parents=4), "fewer bins"),
    ],
)
def test_bad_parameters_are_explained(network, message):
    with pytest.raises(TorchrsError, match=message):
        network.fit(*blobs(1100)[:2])


@pytest.mark.parametrize("name", ["cuts_", "families_", "log_table_"])
def test_a_damaged_model_does_not_reach_the_compiled_loop(name):
    X, y, _ = blobs()
    model = TAN().fit(X, y)
    setattr(model, name, model.families_ + 3 if name == "families_" else getattr(model, name)[:-1])
    with pytest.raises(TorchrsError, match="damaged"):
        model.predict(X)


def test_drawing_shows_every_name_and_edge():
    model = BayesMultinet().fit(*chained(0))
    figure = model.draw(list("abcdef"), ["wood", "$5 crop_$", "town"])
    figure.savefig(io.BytesIO(), dpi=20)
    for label, (axes, name) in enumerate(zip(figure.axes, ["wood", "$5 crop_$", "town"], strict=True)):
        assert [text.get_text() for text in axes.texts] == [*"abcdef", name]
        assert len(axes.patches) == 6 + len(model.edges(label)) > 6
    with pytest.raises(TorchrsError, match="needs 6"):
        model.draw(["a"])


def test_satimage(data):
    X, y, X_test, y_test = datasets.satimage(scaled=False)
    naive, selective, tan, ban, multinet = (clone(network).fit(X, y) for network in NETWORKS)
    # Many pixels share each value, so a cut lies in the gap below or above the decile's value.
    assert np.abs(naive.cuts_ - np.quantile(X, np.arange(1, 10) / 10, axis=0).T).max() <= 2
    bins, test_bins = ((part[:, :, None] >= naive.cuts_).sum(2) for part in (X, X_test))

    expected = CategoricalNB(alpha=naive.alpha).fit(bins, y).predict_proba(test_bins)
    np.testing.assert_allclose(naive.predict_proba(X_test), expected, atol=1e-4)
    assert selective.score(X_test, y_test) >= naive.score(X_test, y_test)
    assert skeleton(tan.edges()) == most_informative_tree(bins, y)
    for model in (tan, ban, multinet):
        expected = by_the_formula(model, bins, y, test_bins[::20])
        np.testing.assert_allclose(model.predict_proba(X_test[::20]), expected, atol=1e-4)
    tree_hits = tan.predict(X_test) == y_test
    for model in (ban, multinet):
        assert model.score(X_test, y_test) > tree_hits.mean() - 2 * sem(tree_hits)


def test_one_layer_of_many_categories_does_not_square_the_tables_of_pairs(device, monkeypatch):
    X, y, _ = blobs(1000)
    cells = []
    sums = counts.sums_of_n_log_n
    monkeypatch.setattr(counts, "sums_of_n_log_n", lambda *arguments: cells.append(arguments[2]) or sums(*arguments))
    TAN(categorical=[0], device=device).fit(np.column_stack([np.arange(1000), X]), y)
    # The layer has one more state for unseen codes, and any other feature has 10 bins.
    assert cells == [1001 * 10]
