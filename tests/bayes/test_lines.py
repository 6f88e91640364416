"""Thin lines survive the MRF, and speckle and clumps do not."""

from itertools import product

import numpy as np
import pytest
import torch
from scipy import ndimage, special

from torchrs.bayes.lines import HALO, sure_lines
from torchrs.bayes.mrf import MRF

SIDE = 240
ROWS, COLS = np.indices((SIDE, SIDE))
WANDER = np.random.default_rng(0).integers(-1, 2, SIDE).cumsum()
ROADS = {
    "horizontal": ROWS % 30 == 0,
    "diagonal": (ROWS + COLS) % 30 == 0,
    "shallow": (ROWS - COLS * 2 // 5) % 30 == 0,
    "steep": (COLS + ROWS * 2 // 3) % 30 == 0,
    "meandering": (ROWS + np.round(6 * np.sin(COLS / 6))) % 30 == 0,
    "wandering": (COLS + WANDER[ROWS]) % 30 == 0,
    "crossing": (ROWS % 20 == 0) | (COLS % 20 == 0),
    "two wide": ROWS % 30 < 2,
}
# The distance between the classes' means, in deviations of the noise, at which 91% of the pixels are right.
SEPARATIONS = {2: 1.9, 5: 2.7, 16: 3.3}


def calibrated(road, classes):
    """The true posterior of noisy bands, where class 0 is a road through patches of the other classes."""
    random = np.random.default_rng(classes)
    patches = ndimage.gaussian_filter(random.normal(size=(classes - 1, SIDE, SIDE)), (0, 12, 12)).argmax(0)
    truth = np.where(road, 0, 1 + patches)
    separation = SEPARATIONS[classes]
    bands = separation * (truth == np.arange(classes)[:, None, None]) + random.normal(size=(classes, SIDE, SIDE))
    return truth, special.softmax(separation * bands, 0).astype(np.float32)


def two_classes(mask, confidence):
    return np.where([~mask, mask], confidence, 1 - confidence).astype(np.float32)


def marked(probabilities, valid=None, device="cpu"):
    valid = np.ones(probabilities.shape[1:], bool) if valid is None else valid
    return sure_lines(torch.tensor(probabilities, device=device), torch.tensor(valid, device=device)).cpu().numpy()


@pytest.mark.parametrize("classes", SEPARATIONS)
@pytest.mark.parametrize("name", ROADS)
def test_noisy_roads_stay_and_speckle_goes(device, name, classes):
    road = ROADS[name]
    truth, probabilities = calibrated(road, classes)
    assert np.mean(probabilities.argmax(0)[road] == 0) < 0.94
    smoothed = MRF(device=device).smooth(probabilities).argmax(0)
    assert np.mean(smoothed[road] == 0) >= 0.8
    away = ~ndimage.binary_dilation(road, np.ones((3, 3)))
    speckle = np.mean(probabilities.argmax(0)[away] == 0)
    assert np.mean(smoothed[away] == 0) < speckle / 10
    assert np.mean(smoothed == truth) > 0.95


@pytest.mark.parametrize("solver", ["mean-field", "anneal"])
def test_a_clean_road_is_kept_whole_beside_nodata_and_along_the_edge(device, solver):
    road = (ROWS == 0) | (COLS == 29) | (ROWS == COLS + 10)
    road = road[:60, :60]
    valid = (COLS < 30)[:60, :60]
    probabilities = np.where(valid, two_classes(road, 0.8), np.nan)
    smoothed = MRF(solver=solver, device=device).smooth(probabilities, valid)
    np.testing.assert_array_equal(smoothed.argmax(0)[valid], road[valid])
    plain = MRF(solver=solver, keep_lines=False, device=device).smooth(probabilities, valid)
    assert plain.argmax(0)[valid & road].mean() < 0.2


@pytest.mark.parametrize("shape", [(1, 1), (1, 8), (2, 2), (2, 4), (3, 3), (3, 9), (4, 4), (6, 6), (3, 40), (25, 25)])
def test_clumps_and_regions_are_not_lines(shape):
    mask = np.zeros((60, 60), bool)
    mask[10 : 10 + shape[0], 10 : 10 + shape[1]] = True
    assert not marked(two_classes(mask, 0.99)).any()


@pytest.mark.parametrize("density", [0.05, 0.1, 0.2, 0.3, 0.5])
def test_overconfident_speckle_is_seldom_a_line(density):
    speckle = np.random.default_rng(0).random((SIDE, SIDE)) < density
    assert marked(two_classes(speckle, 1.0)).mean() < 0.02


def test_an_unsure_line_is_not_marked():
    assert not marked(two_classes(ROADS["horizontal"], 0.6)).any()


def test_a_line_is_of_one_class_among_any_number():
    labels = np.zeros((20, 40), int)
    labels[4] = 257
    labels[14] = np.resize([1, 257, 2], 40)
    probabilities = np.float32(labels == np.arange(300)[:, None, None])
    np.testing.assert_array_equal(marked(probabilities), ROWS[:20, :40] == 4)


def test_tiles_with_the_halo_change_nothing(body):
    _, probabilities = calibrated(ROADS["meandering"] | ROADS["steep"], 2)
    probabilities = probabilities[:, :130, :130]
    valid = np.random.default_rng(0).random((130, 130)) > 0.02
    whole = marked(probabilities, valid, body)
    assert whole.mean() > 0.03
    assert not whole[~valid].any()
    for top, left in product((0, 21, 43), repeat=2):
        tile = np.s_[..., top : top + 2 * HALO + 23, left:]
        inner = np.s_[HALO:-HALO, HALO:]
        np.testing.assert_array_equal(marked(probabilities[tile], valid[tile], body)[inner], whole[tile][inner])
