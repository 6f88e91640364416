"""The short cuts for many samples and for many pixels, none of which may change a result."""

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist
from support import blobs

from torchrs.local import BKNNSVM, DAGLSVM, DLSVM, KNN, KNNSVM, knnsvm
from torchrs.local.interior import find_balls
from torchrs.local.search import Index, search_once
from torchrs.ops.nearest import Nearest, cpu
from torchrs.ops.nearest.tree import Tree


def assert_exact(found, samples, queries):
    """Whole numbers have exact distances, so even the ties must match a stable sort."""
    distances, rows = (part.cpu().numpy() for part in found)
    reference = cdist(queries, samples, "sqeuclidean")
    np.testing.assert_array_equal(np.sort(rows), np.sort(reference.argsort(kind="stable")[:, : rows.shape[1]]))
    np.testing.assert_array_equal(distances, np.take_along_axis(reference, rows, 1))


def floats(values, device="cpu"):
    return torch.tensor(values, dtype=torch.float32, device=device)


@pytest.fixture
def searched(monkeypatch):
    """The number of samples and of queries in each built-in search."""
    sizes = []

    class Watched(Nearest):
        def __init__(self, samples):
            super().__init__(samples)
            self.samples = len(samples)

        def search(self, queries, k):
            sizes.append((self.samples, len(queries)))
            return super().search(queries, k)

    monkeypatch.setattr("torchrs.local.search.Nearest", Watched)
    return sizes


@pytest.mark.parametrize(("features", "values", "k"), [(1, 1, 1), (3, 4, 32), (3, 12, 5), (10, 2, 7)])
def test_only_k_copies_of_a_sample_are_indexed(device, searched, features, values, k):
    random = np.random.default_rng(k)
    samples = random.integers(0, values, (20_000, features))
    queries = random.integers(-1, values + 1, (50, features))
    assert_exact(Index(floats(samples, device), k, "auto").search(floats(queries, device)), samples, queries)
    copies = np.unique(samples, axis=0, return_counts=True)[1]
    assert copies.clip(max=k).sum() <= searched[0][0] < 1.2 * copies.clip(max=k).sum()


def test_different_samples_with_one_key_are_all_indexed():
    # The small feature is lost in a sum with the large one.
    samples = np.stack([np.full(20_000, 2.0**40), np.arange(20_000) % 2000], 1)
    assert_exact(Index(floats(samples), 3, "auto").search(floats(samples[:2000:50])), samples, samples[:2000:50])


@pytest.mark.parametrize(("sources", "kind"), [(2, Tree), (20, torch.Tensor)])
@pytest.mark.parametrize("k", [1, 32, 300])
def test_a_large_set_gets_a_tree_only_if_that_prunes(sources, kind, k):
    random = np.random.default_rng(sources)
    values = np.tile(random.integers(0, 200, (60_070, sources)), 20 // sources)
    samples, queries = values[70:], values[:70]
    assert isinstance(cpu.build(floats(samples), np.inf), kind)
    assert_exact(Nearest(floats(samples)).search(floats(queries), k), samples, queries)


def test_a_few_queries_grow_no_tree(monkeypatch):
    monkeypatch.delattr(cpu, "grow")
    values = np.random.default_rng(0).integers(0, 9, (100_033, 3))
    assert_exact(search_once(floats(values[33:]), floats(values[:33]), 128, "auto"), values[33:], values[:33])


@pytest.mark.parametrize("seed", range(6))
def test_pixels_on_the_rim_of_a_ball_have_unanimous_neighbours(device, seed):
    features, k = 1 + seed, 1 + 3 * seed
    X, y, _ = blobs(600, features, spread=0.1, seed=seed)
    table = floats(X, device)
    balls = find_balls(table, torch.tensor(y, device=device), Index(table, k, "auto"))
    assert len(balls.centres) > 50
    for centre, squared_radius in zip(balls.centres.cpu().numpy(), balls.squared_radii.tolist(), strict=True):
        distances = cdist([centre], X)[0]
        own = y[distances.argmin()]
        # The worst place is towards the nearest sample of another class.
        rival = np.where(y == own, np.inf, distances).argmin()
        rim = centre + (X[rival] - centre) * squared_radius**0.5 / distances[rival]
        assert (y[cdist([rim], X)[0].argsort()[:k]] == own).all()


@pytest.mark.parametrize(
    "estimator", [KNN(weights="distance"), KNNSVM(C=1e4), BKNNSVM(), DLSVM(margin=9), DAGLSVM()], ids=repr
)
def test_pixels_deep_inside_a_class_skip_the_search(device, searched, estimator):
    X, y, queries = blobs(6000, 3, spread=0.2)
    model = type(estimator)(**estimator.get_params() | {"device": device}).fit(X[:400], y[:400])
    together = model.classify(queries, probabilities=True)
    assert sum(count for _, count in searched) < 0.8 * len(queries)
    halves = [model.classify(half, probabilities=True) for half in np.split(queries, 2)]
    assert searched[-1] == (400, 3000)
    for whole, *parts in zip(together, *halves, strict=True):
        if whole is not None:
            torch.testing.assert_close(whole, torch.cat(parts))


@pytest.mark.parametrize("method", [KNNSVM, BKNNSVM, DAGLSVM])
def test_absent_classes_are_left_out_of_the_tournament(device, monkeypatch, method):
    X, y, queries = blobs(400, classes=40, spread=1)
    model = method(12, device=device).fit(X, y)
    turns = []
    duel = knnsvm.duel
    monkeypatch.setattr(knnsvm, "duel", lambda *arguments: turns.append(len(arguments[7])) or duel(*arguments))
    found = model.classify(queries[:30], probabilities=True)
    assert len(turns) > 1
    assert max(turns) <= 12
    monkeypatch.setattr(knnsvm, "_MANY_CLASSES", np.inf)
    torch.testing.assert_close(found, model.classify(queries[:30], probabilities=True), rtol=0, atol=0)
