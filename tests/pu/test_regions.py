"""Segments, candidates and the graph steps, against sums over pixels."""

import numpy as np
import pytest
import shapely
import torch
from scipy import ndimage
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.stats import rankdata
from skimage.filters import apply_hysteresis_threshold
from skimage.measure import label
from sklearn.metrics import f1_score

from torchrs.pu.buildings import footprints
from torchrs.pu.buildings.candidates import Candidates
from torchrs.pu.buildings.ranks import quantiles, rank
from torchrs.pu.buildings.segments import Segments, add_at
from torchrs.pu.buildings.slic import slic
from torchrs.pu.buildings.unions import components, flood, patches
from torchrs.pu.buildings.walls import separate


def cells(device, count=40):
    """Voronoi cells, and a corner without data."""
    random = np.random.default_rng(0)
    seeds = np.zeros((36, 45), int)
    seeds[8:, 8:].flat[random.choice(28 * 37, count, replace=False)] = np.arange(1, count + 1)
    labels = seeds[tuple(ndimage.distance_transform_edt(seeds == 0, return_indices=True)[1])] - 1
    labels[:5, :5] = count
    return labels, Segments(labels, torch.as_tensor(labels < count, device=device))


def test_borders_are_the_pixel_sides_between_segments(device):
    labels, segments = cells(device)
    expected = {}
    for axis, (first, second) in enumerate([(labels[:-1], labels[1:]), (labels[:, :-1], labels[:, 1:])]):
        for a, b in zip(first.ravel(), second.ravel(), strict=True):
            if a != b and max(a, b) < segments.count:
                expected.setdefault((min(a, b), max(a, b)), np.zeros(3))[[axis, 2]] += np.sign(b - a), 1
    pairs = list(map(tuple, segments.ends.tolist()))
    assert sorted(pairs) == sorted(expected)
    found = torch.column_stack([segments.normal, segments.length]).cpu()
    np.testing.assert_array_equal(found, [expected[pair] for pair in pairs])
    np.testing.assert_allclose(
        segments.centre.T.cpu(), ndimage.center_of_mass(labels + 1, labels, range(40)), atol=1e-4
    )


@pytest.mark.parametrize("way", ["cpu", "cuda"])
@pytest.mark.parametrize("shape", [(50_000,), (3, 50_000)])
def test_both_ways_of_adding_match_numpy(way, shape, device, monkeypatch):
    monkeypatch.setattr("torchrs.ops.backend", lambda device: way)
    random = np.random.default_rng(0)
    places, values, expected = random.integers(7, size=shape[-1]), random.random(shape), np.ones((*shape[:-1], 9))
    found = add_at(*(torch.tensor(array, device=device) for array in (expected, places, values)))
    np.add.at(expected, (..., places), values)
    np.testing.assert_allclose(found.cpu(), expected)


def test_sums_are_the_same_on_every_run(device):
    _, segments = cells(device)
    image = torch.rand(segments.labels.shape, generator=torch.Generator().manual_seed(0)).to(device)
    first, *others = (segments.smooth(segments.mean(image), segments.along(image), 3) for _ in range(20))
    assert all(first.equal(other) for other in others)


def test_sums_over_candidates_match_their_pixels(device):
    labels, segments = cells(device)
    random = np.random.default_rng(1)
    strength, colour = (
        torch.tensor(random.random(s), device=device) for s in (len(segments.ends), (segments.count, 3))
    )
    candidates = Candidates(segments, strength, colour, 0.5)
    members = candidates.total(torch.eye(segments.count, device=device)).T.cpu().numpy() > 0
    ends, length = segments.ends.cpu().numpy(), segments.length.cpu().numpy()
    perimeters, sides = candidates.outline(segments.length[None], segments.length[None])[0], candidates.box()
    assert members.all(1).sum() == 3
    for at, own in enumerate(members):
        mask = np.append(own, False)[labels]
        assert ndimage.label(mask, np.ones((3, 3)))[1] == 1
        assert candidates.area[at] == mask.sum() >= 48
        assert perimeters[at] == length[own[ends].sum(1) == 1].sum()
        hull = shapely.multipoints(np.argwhere(mask)).convex_hull.buffer(0.5)
        assert float(sides[:, at].prod()) == pytest.approx(shapely.oriented_envelope(hull).area, rel=0.1)

    values = torch.tensor(random.random(len(members)), device=device)
    weights = values.cpu().numpy()
    np.testing.assert_allclose(candidates.covering(values[None]).sum(0)[0].cpu(), weights @ members, rtol=1e-5)
    np.testing.assert_allclose(candidates.spanning(values).sum(0).cpu(), weights @ members[:, ends].all(2), rtol=1e-5)

    order = random.permutation(np.flatnonzero(members.sum(1) < 6))
    numbers, taken = candidates.disjoint(order), np.zeros(segments.count, bool)
    area = segments.area.cpu().numpy()
    for number, at in enumerate(order, 1):
        is_free = area[members[at] & taken].sum() < 0.05 * area[members[at]].sum()
        np.testing.assert_array_equal(numbers == number, members[at] & ~taken & is_free)
        taken |= numbers == number


@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (9, 1), (37, 53)])
def test_patches_match_scikit_image(shape):
    image = np.random.default_rng(0).integers(3, size=shape, dtype=np.int32)
    np.testing.assert_array_equal(patches(image) + 1, label(image + 1, connectivity=1))


def test_components_match_scipy_and_a_flood_keeps_its_seeds_apart():
    random = np.random.default_rng(0)
    links, joined = random.integers(200, size=(300, 2)), random.random(300) < 0.5
    _, expected = connected_components(coo_array((np.ones(joined.sum()), links[joined].T), (200, 200)), directed=False)
    np.testing.assert_array_equal(components(200, links, joined), expected)
    chain = np.array([[0, 1], [3, 4], [2, 3], [1, 2], [5, 6]])
    assert flood(np.array([7, 0, 0, 0, 9, 0, 0]), chain).tolist() == [0, 0, 1, 1, 1, 2, 2]


@pytest.mark.parametrize(("rows", "cols", "side"), [(83, 101, 4), (64, 47, 5), (120, 130, 18)])
def test_superpixels_are_connected_and_follow_edges(rows, cols, side):
    y, x = np.indices((rows, cols))
    disc = np.hypot(y - 30.3, x - 25.6) < 19
    colour = np.random.default_rng(0).normal(0, 0.005, (3, rows, cols)) + 0.3 * disc
    labels = slic(colour.astype(np.float32), side)
    count = labels.max() + 1
    assert label(labels + 1, connectivity=1).max() == count
    assert count == pytest.approx(rows * cols / side**2, rel=0.3)
    assert set(ndimage.mean(disc, labels, range(count))) == {0, 1}


def test_ranks_match_scipy():
    values = torch.tensor(np.random.default_rng(0).normal(size=(3, 5000)), dtype=torch.float32) * 7 + 2
    ranks = rank(values, quantiles(values, 32).numpy())
    np.testing.assert_allclose(ranks, rankdata(values, axis=1) / 5000, atol=0.025)


def pixel_graph(rows, cols):
    """A segment for each pixel of 1 m."""
    segments = Segments(np.arange(rows * cols).reshape(rows, cols), torch.ones(rows, cols, dtype=torch.bool))
    return footprints.Graph(
        *(part.numpy() for part in (segments.area, segments.rim > 0, segments.ends, segments.length))
    )


def test_two_thresholds_are_hysteresis():
    confidence = np.random.default_rng(0).random((30, 40))
    chosen = footprints.two_thresholds(pixel_graph(30, 40), confidence.ravel(), 0.55, 0.95)
    np.testing.assert_array_equal(chosen.reshape(30, 40), apply_hysteresis_threshold(confidence, 0.55, 0.95))


@pytest.mark.parametrize("rarity", [1, 8])
def test_the_low_threshold_gives_the_best_f1_however_rare_buildings_are(rarity):
    random = np.random.default_rng(0)
    confidence = random.beta(0.5, 0.5 * rarity, 20_000)
    truth = random.random(20_000) < confidence
    low, high = footprints.choose_thresholds(confidence, np.ones(20_000))
    assert low < high
    assert (
        f1_score(truth, confidence > low) > max(f1_score(truth, confidence > t) for t in np.arange(1, 9) / 10) - 0.005
    )


def test_skylights_are_filled_and_courtyards_are_not():
    roof = np.ones((30, 30), bool)
    roof[3:6, 3:6] = roof[12:22, 12:22] = roof[0, 10] = False
    filled = footprints.fill_holes(pixel_graph(30, 30), roof.ravel()).reshape(30, 30)
    roof[3:6, 3:6] = True
    np.testing.assert_array_equal(filled, roof)


@pytest.mark.parametrize(("wall", "buildings"), [(3, 2), (10, 2), (20, 1)])
def test_roofs_are_one_building_only_if_they_share_a_long_wall(wall, buildings):
    roofs = np.zeros((44, 24), int)
    roofs[1:21, 1:11], roofs[21 - wall : 41 - wall, 11:21] = 1, 2
    graph, chosen = pixel_graph(44, 24), roofs.ravel() > 0
    groups = separate(graph, chosen, np.ptp(roofs.ravel()[graph.ends], axis=1) == 0)
    labels = footprints.number_buildings(groups.reshape(44, 24), 12)
    assert labels.max() == ndimage.label(labels > 0, np.ones((3, 3)))[1] == buildings
    assert (labels > 0).sum() >= 400 - 2 * wall
