import logging

import numpy as np
import pytest
import torch

import torchrs
from torchrs.filters.chips import Chip, select, spectra
from torchrs.model import recipe
from torchrs.samples.pasting import paste

SPECTRA = np.array([[300, 400, 200, 100, 90], [400, 700, 500, 3000, 1500], [1500, 1600, 1800, 2200, 2600]])


def fields(side=30, noise=25, drawn=8):
    """A scene of 4 x 4 square fields, labels in the middle of each, and the truth."""
    places = np.indices((4 * side, 4 * side))
    truth = ((places // side).sum(0) % 3 + 1).astype(np.uint8)
    image = SPECTRA[truth - 1].transpose(2, 0, 1) + np.random.default_rng(0).normal(0, noise, (5, *truth.shape))
    is_drawn = (abs(places % side - (side - 1) / 2) < drawn / 2).all(0)
    return image.astype(np.float32), truth * is_drawn, truth


def accuracy(image, labels, truth, **options):
    model = torchrs.train(image, labels, folds=0, **options)
    return (torchrs.predict(model, image) == truth).mean()


@pytest.mark.parametrize(
    ("method", "features", "layout"),
    [
        ("svm", "texture", (30, 25, 8)),
        ("svm", ["texture", "morphology"], (50, 500, 10)),
        ("svm", "matched", (30, 25, 4)),
        ("knn", "morphology", (16, 400, 4)),
        ("pnn", "texture", (30, 900, 8)),
    ],
)
def test_spatial_features_do_not_spoil_the_edges_that_labels_leave_out(method, features, layout):
    scene = fields(*layout)
    assert accuracy(*scene, method=method, features=features) > accuracy(*scene, method=method) - 0.02


def test_pasting_is_announced_and_not_counted(caplog):
    image, labels, _ = fields()
    with caplog.at_level(logging.INFO, "torchrs"):
        model = torchrs.train(image, labels, method="mlc", features="texture")
    assert "also learns from pasted" in caplog.text
    assert model.samples == {code: (labels == code).sum() for code in (1, 2, 3)}
    assert model.validation.matrix.sum() == (labels > 0).sum()


def test_nothing_is_pasted_with_edges_or_without_spatial_features(monkeypatch):
    image, labels, truth = fields()
    monkeypatch.setattr(recipe, "paste", lambda *_: pytest.fail("It pasted."))
    torchrs.train(image, truth, method="mlc", features="texture", folds=0)
    torchrs.train(image, labels, method="mlc", features="pca", folds=0)


def numbered_chips(seed):
    """Two chips whose band 0 names each pixel, and in which a shuffled twentieth are training pixels."""
    random = np.random.default_rng(seed)
    numbers = torch.from_numpy(random.permutation(200)).split(100)
    chips = []
    for at, own in enumerate(numbers):
        image = torch.arange(2000 * at + 1, 2000 * at + 2001, dtype=torch.int16).view(1, 40, 50)
        places = torch.from_numpy(random.choice(2000, 100, replace=False))
        chips.append(Chip(image, torch.ones(40, 50, dtype=torch.bool), places // 50, places % 50, own))
    return chips, random.choice([3, 7], 200, p=[0.9, 0.1])


@pytest.mark.parametrize("seed", range(3))
def test_copies_are_the_given_training_pixels_in_their_classes_shares(seed):
    chips, y = numbered_chips(seed)
    train = np.arange(0, 200, 2)
    pasted = paste(select(chips, train), y[train], seed)
    assert torch.equal(spectra(pasted.chips), spectra(chips)[train][pasted.sources])
    for code in (3, 7):
        assert (y[train][pasted.sources] == code).sum() == pytest.approx((y[train] == code).sum(), abs=2)
    for sheet in pasted.chips:
        assert torch.equal(sheet.valid, sheet.image[0] > 0)


def test_a_fold_pastes_none_of_its_tests(monkeypatch):
    image, labels, _ = fields()
    copied = []

    def spy(chips, y, seed):
        pasted = paste(chips, y, seed)
        copied.append(set(map(tuple, spectra(pasted.chips).tolist())))
        return pasted

    tested = []
    fit_splits = recipe.Recipe.fit_splits

    def spy_on_splits(self, whole, chips, y, groups, splits):
        tested.extend(set(map(tuple, spectra(chips)[test].tolist())) for _, test in splits)
        return fit_splits(self, whole, chips, y, groups, splits)

    monkeypatch.setattr(recipe, "paste", spy)
    monkeypatch.setattr(recipe.Recipe, "fit_splits", spy_on_splits)
    torchrs.train(image, labels, method="mlc", features="texture", folds=3)
    assert len(tested) == 3
    assert all(copies and copies.isdisjoint(tests) for copies, tests in zip(copied[1:], tested, strict=True))


@pytest.mark.parametrize("is_drawn", [True, False])
def test_one_class_with_spatial_features_warns_of_drawn_labels(caplog, is_drawn):
    image, labels, truth = fields()
    if not is_drawn:
        labels = truth * (np.random.default_rng(0).random(truth.shape) < 0.03)
    with caplog.at_level(logging.INFO, "torchrs"):
        torchrs.train(image, (labels == 3).astype(np.uint8), method="pu-biased", features="texture", folds=0)
    assert ("misses far more than its recall says" in caplog.text) == is_drawn
    assert ("pasted" in caplog.text) == is_drawn
