import json
import time

import numpy as np
import pytest
from scenes import run, stripes, write_raster
from sklearn.dummy import DummyClassifier

import torchrs
from torchrs import TorchrsError
from torchrs.model.recipe import Recipe
from torchrs.samples.edge_tests import patchworks

LABELS = ("--labels", "labels.gpkg", "--field", "id")
SMALL_FOREST = {"n_estimators": 5}


def compared(*arguments, params=None, **keywords):
    rows = torchrs.compare(*arguments, folds=3, params=SMALL_FOREST | (params or {}), **keywords)
    assert [row.accuracy for row in rows] == sorted((row.accuracy for row in rows), reverse=True)
    return {row.method: row for row in rows}


@pytest.fixture
def noisy(job):
    return torchrs.sample(write_raster("noisy.tif", stripes(noise=400)[0]), "labels.gpkg", "id")


@pytest.mark.parametrize("smooth", [None, "mrf"])
def test_the_figure_inside_the_labels_is_that_of_train(noisy, smooth):
    row = compared(noisy, methods="mlc", smooth=smooth)["mlc+mrf" if smooth else "mlc"]
    validation = torchrs.train(noisy, method="mlc", folds=3, smooth=smooth).validation
    assert row.inside_accuracy == pytest.approx(validation.overall)
    if smooth is None:
        assert (row.accuracy, row.kappa) == pytest.approx((validation.overall, validation.kappa))
        assert row.accuracy_interval == pytest.approx(validation.interval)


def test_a_method_cannot_be_told_from_its_twin(noisy):
    rows = torchrs.compare(noisy, methods=["mlc", "mlc", DummyClassifier()], folds=3, params=SMALL_FOREST)
    assert [row.method for row in rows] == ["mlc", "mlc", "rf", "DummyClassifier"]
    assert [(row.p_value, row.clearly_worse) for row in rows[:2]] == [(None, False), (1, False)]
    assert rows[-1].kappa == pytest.approx(0)


def test_classes_weigh_as_in_the_labels_and_not_as_in_the_samples():
    random = np.random.default_rng(0)
    truth = np.where(random.random((90, 90)) < 0.1, 2, 1).astype(np.uint8)
    image = (random.normal(size=(2, 90, 90)) + 4 * truth).astype(np.float32)
    guess = DummyClassifier(strategy="constant", constant=1)
    rows = compared(image, truth, per_class=300, methods=["mlc", guess])
    assert rows["DummyClassifier"].accuracy == pytest.approx(np.mean(truth == 1))
    assert rows["DummyClassifier"].clearly_worse
    assert rows["mlc"].edge_accuracy is None


@pytest.mark.parametrize("pastes", [False, True])
def test_features_rank_as_their_map_does_at_edges(monkeypatch, pastes):
    """The labels lie deep in large fields, and the rest is small plots. There texture fails without pasted edges."""
    monkeypatch.setattr(Recipe, "_lacks_edges", lambda *_: pastes)
    random = np.random.default_rng(0)
    truth = random.integers(1, 4, (30, 30), np.uint8).repeat(8, 0).repeat(8, 1)
    labels = np.zeros_like(truth)
    for row, col in np.ndindex(3, 4):
        field = np.s_[60 * row : 60 * row + 60, 60 * col : 60 * col + 60]
        truth[field] = 1 + (row + col) % 3
        labels[field][26:34, 26:34] = 1 + (row + col) % 3
    image = (random.normal(size=(3, 240, 240)) + 3 * (truth == np.arange(1, 4)[:, None, None])).astype(np.float32)
    maps = [torchrs.classify(image, labels, method="svm", features=own, folds=0)[1] for own in ([], ["texture"])]
    gain = np.mean(maps[1] == truth) - np.mean(maps[0] == truth)
    assert gain > 0.01 if pastes else gain < -0.05

    rows = compared(image, labels, methods=["svm", "svm+texture"])
    assert rows["svm+texture"].inside_accuracy > rows["svm"].inside_accuracy
    assert (rows["svm+texture"].accuracy > rows["svm"].accuracy) == pastes
    assert not rows["svm+texture"].clearly_worse


@pytest.mark.parametrize("seed", range(3))
def test_patchworks_hold_each_test_once_with_its_own_bands(seed):
    random = np.random.default_rng(seed)
    image = random.normal(size=(2, 301, 277)).astype(np.float32)
    image[:, random.random(image.shape[1:]) < 0.1] = np.nan
    samples = torchrs.sample(image, random.integers(1, 3, image.shape[1:], np.uint8))
    tests = random.permutation(len(samples.y))[:1500]
    sheets = list(patchworks(samples, tests, random))
    assert len(sheets) > 1
    np.testing.assert_array_equal(np.sort(np.concatenate([sheet.tests for sheet in sheets])), np.arange(1500))
    for sheet in sheets:
        values, valid = sheet.wrapped(5)
        np.testing.assert_array_equal(values[:, sheet.rows + 5, sheet.cols + 5].T, samples.X[tests[sheet.tests]])
        assert valid[sheet.rows + 5, sheet.cols + 5].all()
        assert 0.7 < valid.float().mean() < 0.91


def test_shared_steps_smoothers_and_parameters_go_where_they_apply(noisy):
    methods = ["auto+none", "nb", "nb+none", "nb+majority"]
    rows = compared(noisy, methods=methods, features="morphology", smooth="mrf", params={"mrf.strength": 1})
    assert set(rows) == {
        "auto+none", "nb+morphology+mrf", "nb+morphology", "nb+morphology+majority", "rf+morphology+mrf"
    }  # fmt: skip
    for keywords, message in [
        ({"methods": "nb+mrf+majority"}, "takes one"),
        ({"methods": "nb+mfr"}, "A step of nb"),
        ({"methods": "nb", "params": {"mrf.strength": 1}}, "None of the methods"),
        ({"methods": "nb+mrf", "smooth": "blur"}, "smooth"),
    ]:
        with pytest.raises(TorchrsError, match=message):
            compared(noisy, **keywords)


def test_the_time_to_fit_is_that_of_one_fit(noisy, monkeypatch):
    fits = []

    class Counted(DummyClassifier):
        def fit(self, X, y):
            fits.append(len(y))
            return super().fit(X, y)

    monkeypatch.setattr(time, "perf_counter", lambda: len(fits))
    assert compared(noisy, methods=[Counted()])["Counted"].fit_seconds == 1
    assert fits[-1] == len(noisy.y)


def test_the_command_says_which_methods_it_cannot_tell_apart(job):
    command = ("compare", "scene.tif", *LABELS, "--folds", "2", "-p", "n_estimators=5")
    assert "nb comes first, but these labels cannot tell it from rf." in run(*command, "--method", "nb").stdout
    rows = json.loads(run(*command, "--json").stdout)
    assert "auto" in [row["method"] for row in rows]
    assert list(rows[0])[:8] == [
        "method", "accuracy", "spread", "kappa", "macro_f1", "fit_seconds", "scene_seconds", "p_value"
    ]  # fmt: skip
