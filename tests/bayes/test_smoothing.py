from itertools import product

import datasets
import numpy as np
import pytest
import torch
from scipy import ndimage, special, stats
from sklearn.base import clone
from support import saved_and_loaded

from torchrs.bayes.majority import Majority
from torchrs.bayes.mrf import MRF, draw, scene_noise
from torchrs.core.errors import TorchrsError
from torchrs.svm import TunedSVC

SMOOTHERS = [MRF(), MRF(edges=1.0), MRF(solver="anneal", sweeps=12), Majority()]
each_smoother = pytest.mark.parametrize("smoother", SMOOTHERS, ids=repr)


def noisy_map(rows=61, cols=70, classes=4, seed=0):
    """Patches, calibrated probabilities of them, a noisy image of them, and a mask with holes."""
    random = np.random.default_rng(seed)
    truth = ndimage.gaussian_filter(random.normal(size=(classes, rows, cols)), (0, 6, 6)).argmax(0)
    image = 1.2 * (truth == np.arange(classes)[:, None, None]) + random.normal(size=(classes, rows, cols))
    return truth, special.softmax(1.2 * image, 0).astype(np.float32), image, random.random((rows, cols)) > 0.1


def accuracy(probabilities, truth):
    return np.mean(probabilities.argmax(0) == truth)


def window_votes(probabilities, size):
    """How many pixels of the window around each one every class wins, by SciPy."""
    ballots = probabilities.argmax(0) == np.arange(len(probabilities))[:, None, None]
    return ndimage.correlate(ballots.astype(int), np.ones((1, size, size), int), mode="constant")


def mean_field_by_pixel(probabilities, valid, image, origin, strength, edges, temperatures):
    beliefs = probabilities.astype(float)
    evidence = np.log(0.99 * beliefs + 0.01 / len(beliefs))
    pixels = set(map(tuple, np.argwhere(valid)))
    for temperature, colour in product(temperatures, [(0, 0), (0, 1), (1, 1), (1, 0)]):
        for row, col in pixels:
            if ((row + origin[0]) % 2, (col + origin[1]) % 2) == colour:
                field = evidence[:, row, col].copy()
                for r, c in pixels & set(product(range(row - 1, row + 2), range(col - 1, col + 2))) - {(row, col)}:
                    contrast = np.mean((image[:, r, c] - image[:, row, col]) ** 2)
                    field += strength / np.hypot(r - row, c - col) / (1 + edges * contrast) * beliefs[:, r, c]
                beliefs[:, row, col] = special.softmax(field / temperature)
    return beliefs


@pytest.mark.parametrize(
    ("shape", "origin", "edges"),
    [((7, 10), (0, 0), 0), ((6, 35), (-3, 5), 0.7), ((1, 5), (1, -2), 0), ((1, 1), (1, 1), 1)],
)
def test_mean_field_matches_a_loop_over_pixels(body, shape, origin, edges):
    _, probabilities, image, valid = noisy_map(*shape, classes=3)
    smoothed = MRF(0.8, edges=edges, sweeps=3, device=body, keep_lines=False).smooth(
        probabilities, valid, image, origin
    )
    expected = mean_field_by_pixel(probabilities, valid, image, origin, 0.8, edges, [3, 1, 1])
    np.testing.assert_allclose(smoothed, expected, atol=1e-5)


def test_mean_field_cools_from_3_to_1_in_fifteen_sweeps_by_default(device):
    _, probabilities, image, valid = noisy_map(9, 12)
    expected = mean_field_by_pixel(probabilities, valid, image, (0, 0), 1.5, 0, [*np.geomspace(3, 1, 14), 1])
    np.testing.assert_allclose(MRF(device=device).smooth(probabilities, valid), expected, atol=1e-5)


def descend(energies, number):
    """Iterated conditional modes on maps numbered by their bits: flip single pixels while that lowers the energy."""
    while True:
        start = number
        for pixel in range(9):
            number = min(number, number ^ (1 << pixel), key=energies.__getitem__)
        if number == start:
            return number


def test_annealing_gets_nearer_the_lowest_energy_than_greedy_descent(device):
    """Sixty separate 3 x 3 fields, each checked against all of its 512 maps."""
    ones = np.random.default_rng(0).uniform(0.02, 0.98, (3, 240))
    probabilities, valid = np.stack([1 - ones, ones]), np.tile(np.arange(240) % 4 < 3, (3, 1))
    maps = np.array(list(product((0, 1), repeat=9)))
    distances = np.linalg.norm(np.indices((3, 3)).reshape(2, 9, 1) - np.indices((3, 3)).reshape(2, 1, 9), axis=0)
    bonds = np.triu(0.6 / distances.clip(1) * (distances < 1.5), 1)
    prior = ((maps[:, :, None] != maps[:, None]) * bonds).sum((1, 2))
    smoothed = MRF(0.6, "anneal", device=device).smooth(probabilities, valid)
    bits = 2 ** np.arange(8, -1, -1)
    ours, greedy = [], []
    for field in (np.s_[:, :, left : left + 3] for left in range(0, 240, 4)):
        energies = prior - np.log(probabilities[field].reshape(2, 9))[maps, np.arange(9)].sum(1)
        excess = energies - energies.min()
        ours.append(excess[smoothed[field].argmax(0).ravel() @ bits])
        greedy.append(excess[descend(energies, probabilities[field].argmax(0).ravel() @ bits)])
    assert np.mean(ours) < np.mean(greedy)


@pytest.mark.parametrize("solver", ["mean-field", "anneal"])
def test_default_strength_serves_any_kind_of_probabilities(device, solver):
    truth, calibrated, _, _ = noisy_map(96, 96)
    overconfident = special.softmax(30 * np.log(calibrated), 0)
    with_zeros = np.round(5 * calibrated**2 / (calibrated**2).sum(0)) / 5
    hard = np.eye(4, dtype=np.uint8)[calibrated.argmax(0)].transpose(2, 0, 1)
    vote_hits = (window_votes(calibrated, 3).argmax(0) == truth).ravel()
    as_good_as_a_vote = vote_hits.mean() - 2 * stats.sem(vote_hits)
    assert accuracy(calibrated, truth) < as_good_as_a_vote
    for probabilities in (calibrated, overconfident, with_zeros, hard):
        assert accuracy(MRF(solver=solver, device=device).smooth(probabilities), truth) > as_good_as_a_vote


def test_edges_keep_a_thin_road(device):
    road = np.zeros((21, 21), int)
    road[10] = 1
    probabilities = np.stack([0.8 - 0.6 * road, 0.2 + 0.6 * road])
    plain = MRF(keep_lines=False, device=device)
    assert not plain.smooth(probabilities).argmax(0).any()
    assert accuracy(plain.set_params(edges=1).smooth(probabilities, image=3.0 * road[None]), road) == 1


def test_no_strength_keeps_the_map(device):
    _, probabilities, _, _ = noisy_map(classes=37)
    smoothed = MRF(0, device=device).smooth(probabilities)
    np.testing.assert_allclose(smoothed, 0.99 * probabilities + 0.01 / 37, atol=1e-6)


def test_annealing_follows_its_seed(device):
    probabilities = noisy_map()[1]
    first, again, other = (MRF(1, "anneal", 0, 8, seed, device).smooth(probabilities) for seed in (1, 1, 2))
    np.testing.assert_array_equal(first, again)
    assert np.mean(first.argmax(0) != other.argmax(0)) > 0.01


def test_draws_are_independent_and_follow_the_probabilities(device):
    positions = torch.arange(-100, 100, device=device)
    noise, later = (scene_noise(positions[:, None], positions, 0, sweep) for sweep in (0, 1))
    assert stats.kstest(noise.cpu().ravel(), "uniform").pvalue > 0.001
    for other in (later, noise.roll(2, 0), noise.roll(2, 1), noise.T):
        assert abs(np.corrcoef(noise.cpu().ravel(), other.cpu().ravel())[0, 1]) < 0.02
    shares = torch.tensor([0.2, 0, 0.5, 0.3], device=device)
    drawn = draw(shares[:, None, None].repeat(1, 200, 200), noise)
    assert (drawn.sum(0) == 1).all()
    torch.testing.assert_close(drawn.mean((1, 2)), shares, atol=0.01, rtol=0)


@pytest.mark.parametrize("size", [3, 7, 11])
def test_majority_matches_scipy_and_breaks_ties_by_probability(device, size):
    _, probabilities, _, valid = noisy_map()
    ballots = (probabilities.argmax(0) == np.arange(4)[:, None, None]) & valid
    votes = ndimage.correlate(ballots.astype(int), np.ones((1, size, size), int), mode="constant")
    leading = votes == votes.max(0)
    assert (leading.sum(0) > 1).any()
    smoothed = Majority(size, device).smooth(probabilities, valid)
    np.testing.assert_array_equal(smoothed.argmax(0)[valid], (leading * probabilities).argmax(0)[valid])


def tiled(smoother, size, probabilities, valid, image):
    """Smooth tile by tile, with halos that overhang the scene."""
    halo, result = smoother.halo, np.empty_like(probabilities)
    padded = [np.pad(a, [(0, 0)] * (a.ndim - 2) + [(halo, halo)] * 2) for a in (probabilities, valid, image)]
    for top, left in product(*(range(0, side, size) for side in valid.shape)):
        tile = (array[..., top : top + size + 2 * halo, left : left + size + 2 * halo] for array in padded)
        smoothed = smoother.smooth(*tile, origin=(top - halo, left - halo))
        result[:, top : top + size, left : left + size] = smoothed[:, halo:-halo, halo:-halo]
    return result


@pytest.mark.parametrize("smoother", [*SMOOTHERS, MRF(sweeps=1), MRF(sweeps=2)], ids=repr)
def test_tiles_change_nothing(device, smoother):
    _, probabilities, image, valid = noisy_map(90, 100)
    smoother = clone(smoother).set_params(device=device)
    assert smoother.halo <= 32
    whole = smoother.smooth(probabilities, valid, image)
    np.testing.assert_allclose(tiled(smoother, 37, probabilities, valid, image), whole, atol=1e-6)


def test_tiles_barely_change_long_annealing(device):
    _, probabilities, image, valid = noisy_map(120, 120)
    smoother = MRF(solver="anneal", device=device)
    whole = smoother.smooth(probabilities, valid)
    assert accuracy(tiled(smoother, 61, probabilities, valid, image), whole.argmax(0)) >= 0.999


@each_smoother
def test_nodata_neither_influences_nor_changes(device, smoother):
    _, probabilities, image, valid = noisy_map()
    smoother = clone(smoother).set_params(device=device)
    clean = smoother.smooth(probabilities, valid, image)
    holed = smoother.smooth(np.where(valid, probabilities, np.nan), valid, np.where(valid, image, np.inf))
    np.testing.assert_array_equal(holed[:, valid], clean[:, valid])
    np.testing.assert_array_equal(clean[:, ~valid], probabilities[:, ~valid])
    np.testing.assert_array_equal(smoother.smooth(probabilities, valid & False, image), probabilities)


@each_smoother
def test_the_interface(device, smoother):
    truth, probabilities, image, _ = noisy_map()
    given = probabilities.copy()
    smoother = clone(smoother).set_params(device=device)
    smoothed = smoother.smooth(given, image=image)
    np.testing.assert_array_equal(given, probabilities)
    np.testing.assert_allclose(smoothed.sum(0), 1, atol=1e-5)
    assert accuracy(smoothed, truth) > accuracy(window_votes(probabilities, 3), truth)

    loaded = saved_and_loaded(smoother).set_params(device=device)
    tensors = [torch.as_tensor(array, device=device) for array in (probabilities, image)]
    with torch.device("meta"):
        result = loaded.smooth(tensors[0], image=tensors[1])
    assert result.device == tensors[0].device
    np.testing.assert_array_equal(result.cpu(), smoothed)


@pytest.mark.parametrize(
    ("smoother", "arguments", "message"),
    [
        (MRF(strength=-1), {}, "strength"),
        (MRF(solver="icm"), {}, "mean-field, anneal"),
        (MRF(sweeps=0), {}, "sweeps"),
        (MRF(random_state=0.5), {}, "random_state"),
        (MRF(keep_lines="no"), {}, "True or False"),
        (MRF(edges=1), {}, "needs an image"),
        (MRF(edges=1), {"image": np.ones((2, 4, 4))}, r"\(bands, 4, 5\)"),
        (MRF(edges=1), {"image": np.full((2, 4, 5), np.nan)}, "not finite"),
        (Majority(4), {}, "odd"),
        (MRF(), {"valid": np.ones((5, 4), bool)}, "valid has shape"),
        (MRF(), {"origin": (0.5, 0)}, "origin"),
        (MRF(), {"probabilities": np.ones((4, 5))}, "classes, rows, cols"),
        *((Majority(), {"probabilities": np.full((2, 4, 5), bad)}, "finite") for bad in (np.nan, np.inf, -1, 0)),
    ],
)
def test_bad_input_is_explained(smoother, arguments, message):
    with pytest.raises(TorchrsError, match=message):
        smoother.smooth(**{"probabilities": np.ones((2, 4, 5)), **arguments})


@pytest.mark.usefixtures("data")
def test_the_default_field_rivals_the_best_majority_filter_on_indian_pines():
    image = datasets.raster("indian_pines/indian_pines.tif")
    scores = []
    for split in range(3):
        pines = datasets.indian_pines(split)._replace(X_test=datasets.pixels(image)).standardised()
        model = TunedSVC().fit(pines.X, pines.y)
        probabilities = model.predict_proba(pines.X_test).T.reshape(-1, *image.shape[1:])
        truth = datasets.raster(f"indian_pines/test_{split}.tif")[0]
        smoothed = [MRF().smooth(probabilities), *(window_votes(probabilities, size) for size in (1, 3, 5, 7, 9))]
        maps = model.classes_[np.argmax(smoothed, 1)]
        scores.append(np.mean(maps[:, truth > 0] == truth[truth > 0], 1))
    field, *filters = np.mean(scores, 0)
    assert field >= max(filters)
