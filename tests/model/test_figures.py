"""Printed accuracy and written probabilities describe the map that was written."""

import numpy as np
import pytest
from landscapes import chequers, clear_picture, noisy_picture, regions, scattered, squares
from rasterio.transform import Affine
from scenes import TRANSFORM, box, read_raster, run, write_raster, write_vectors
from scipy.spatial.distance import cdist

import torchrs
from torchrs.api.sources import TrainingData
from torchrs.model.trials import Trials
from torchrs.raster.scenes.options import SceneOptions
from torchrs.samples.holdout import Holdout

pytestmark = pytest.mark.usefixtures("folder")

MODELS = {
    "default": {},
    "default, not smoothed": {"smooth": "none"},
    "default, majority": {"smooth": "majority"},
    "svm": {"method": "svm", "params": {"C": 1, "gamma": 0.3}},
    "mlc, mrf": {"method": "mlc", "smooth": "mrf"},
    "knn, majority": {"method": "knn", "smooth": "majority"},
}


@pytest.mark.parametrize("name", MODELS)
def test_accuracy_and_confidence_are_those_of_the_map(name):
    truth = regions()
    labels = scattered(truth, 900)
    image = noisy_picture(truth, haze=0.3)
    model, _ = torchrs.classify(image, labels, output="map.tif", confidence="c.tif", **MODELS[name])
    hits = (read_raster("map.tif")[0] == truth)[labels == 0]
    confidence = read_raster("c.tif")[0][labels == 0]
    assert model.validation.samples == 900
    assert model.validation.overall == pytest.approx(hits.mean(), abs=0.04)
    for half in np.array_split(confidence.argsort(), 2):
        assert confidence[half].mean() == pytest.approx(hits[half].mean(), abs=0.07)


OVERRIDES = [
    ("auto", "none", "mrf"),
    ("auto", "none", "majority"),
    ("auto", None, "none"),
    ("auto", None, "majority"),
    ("mlc", "mrf", "none"),
    ("mlc", None, "mrf"),
    ("mlc", None, "majority"),
]


@pytest.mark.parametrize(("method", "trained", "mapped"), OVERRIDES)
def test_confidence_stays_honest_when_predict_changes_the_smoothing(method, trained, mapped):
    truth = regions()
    image = noisy_picture(truth, haze=0.3)
    model = torchrs.train(image, scattered(truth, 900), method=method, smooth=trained)
    torchrs.predict(model, image, "map.tif", confidence="c.tif", smooth=mapped)
    assert read_raster("c.tif").mean() == pytest.approx(np.mean(read_raster("map.tif") == truth), abs=0.1)


@pytest.mark.parametrize("name", ["default", "svm", "mlc, mrf"])
def test_a_rare_class_is_weighed_by_its_share_of_the_labels(name):
    random = np.random.default_rng(0)
    truth = 1 + (random.random((40, 40)) < 0.024).repeat(10, 0).repeat(10, 1).astype(np.uint8)
    write_raster("rare.tif", (random.normal(size=(3, 400, 400)) + 1.3 * (truth == 2)).astype(np.float32))
    write_raster("truth.tif", truth)
    model, _ = torchrs.classify("rare.tif", "truth.tif", output="map.tif", proba="p.tif", **MODELS[name])
    printed = model.summary()["validation"]
    assessed = torchrs.assess("map.tif", "truth.tif").summary()
    assert printed["overall_accuracy"] == pytest.approx(assessed["overall_accuracy"], abs=0.03)
    for key in ("users_accuracy", "producers_accuracy"):
        assert printed["classes"][1][key] == pytest.approx(assessed["classes"][1][key], abs=0.1)
    # The plain SVM's map is that of a balanced sample, and the class in the map stays the most probable.
    if name != "svm":
        assert read_raster("p.tif")[1].mean() == pytest.approx(np.mean(truth == 2), rel=0.5)


def parcels(side=4, seed=0):
    """Polygons that adjoin, and cover the scene."""
    random = np.random.default_rng(seed)
    codes = random.integers(1, 3, (12, 12))
    image = random.normal(size=(4, 12, 12)).repeat(side, 1).repeat(side, 2)
    image += random.normal(0, 0.01, image.shape)
    write_raster("scene.tif", image)
    write_raster("labels.tif", codes.repeat(side, 0).repeat(side, 1).astype(np.uint8))
    boxes = [box(side * row, side * col, side, side) for row, col in np.ndindex(12, 12)]
    write_vectors("labels.gpkg", boxes, id=codes.ravel())


def fields():
    write_raster("scene.tif", noisy_picture(chequers()))
    write_raster("labels.tif", squares("labels.gpkg", chequers()))


def ground(samples):
    """(samples, 2) rows and columns. The scenes share a grid."""
    return np.column_stack([samples.pixels.rows, samples.pixels.cols])


@pytest.mark.parametrize("folds", [2, 5])
@pytest.mark.parametrize("kinds", [("gpkg", "tif"), ("tif", "gpkg"), ("gpkg", "gpkg"), ("tif", "tif")], ids="+".join)
@pytest.mark.parametrize("write", [parcels, fields])
def test_the_same_ground_is_never_on_both_sides(write, kinds, folds):
    write()
    first, second = (f"labels.{kind}" for kind in kinds)
    labelling = {"labels": first, "field": None, "layer": None, "legend": None, "per_class": 2000}
    samples = TrainingData("scene.tif", SceneOptions(), labelling, [("scene.tif", second)]).draw(0, 0)
    trials = Trials.of(Holdout(samples, 0), samples.legend.codes, folds)
    assert set(trials.held_scenes) == {-1, 0, 1}
    for (train, test), scene in zip(trials.splits, trials.held_scenes, strict=True):
        assert cdist(ground(samples)[train], ground(samples)[test]).min() > 0
        assert scene not in samples.scene_numbers[train]


@pytest.mark.parametrize("options", [{}, {"method": "knn", "params": {"n_neighbors": 1}}], ids=["default", "knn"])
def test_a_twin_scene_does_not_reward_memorising(options):
    """Each field has a spectrum of its own and a random class, so an honest figure is near a half."""
    random = np.random.default_rng(0)
    truth = random.integers(1, 3, (8, 8), np.uint8).repeat(30, 0).repeat(30, 1)
    write_raster("scene.tif", random.normal(size=(4, 8, 8)).repeat(30, 1).repeat(30, 2))
    write_raster("labels.tif", squares("labels.gpkg", truth))
    model = torchrs.train("scene.tif", "labels.gpkg", also=[("scene.tif", "labels.tif")], per_class=500, **options)
    assert max(model.validation.overall, *model.validation.scenes) < 0.7


@pytest.mark.parametrize("kinds", [("gpkg", "tif"), ("tif", "gpkg")], ids="+".join)
def test_a_twin_of_adjoining_parcels_does_not_reward_memorising(kinds):
    """The parcels' classes are random, so an honest figure is a half."""
    first, second = (f"labels.{kind}" for kind in kinds)
    figures = []
    for seed in range(8):
        parcels(12, seed)
        also = [("scene.tif", second)]
        found = torchrs.train("scene.tif", first, also=also, method="knn", params={"n_neighbors": 1}).validation
        figures.append([found.overall, *found.scenes])
    assert np.mean(figures, 0).max() < 0.55


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
def test_a_plain_picture_that_is_given_twice_is_the_same_ground():
    random = np.random.default_rng(0)
    truth = random.integers(1, 3, (8, 8), np.uint8).repeat(30, 0).repeat(30, 1)
    plain = {"crs": None, "transform": None}
    write_raster("scene.tif", random.normal(size=(4, 8, 8)).repeat(30, 1).repeat(30, 2), **plain)
    write_raster("labels.tif", squares("labels.gpkg", truth), **plain)
    model = torchrs.train("scene.tif", "labels.tif", also=[("scene.tif", "labels.tif")], method="knn")
    assert max(model.validation.overall, *model.validation.scenes) < 0.7


def test_the_recall_of_one_class_in_a_plain_picture_is_that_of_the_map():
    truth = chequers()
    labels = (scattered(truth, 600) == 3).astype(np.uint8)
    model, mapped = torchrs.classify(clear_picture(truth), labels, method="pu-bagging", features="texture")
    assert model.validation.overall == pytest.approx(np.mean(mapped[truth == 3] == 1), abs=0.1)


@pytest.mark.parametrize("reach", [0, 25, 75])
def test_folds_keep_the_gap_that_is_reported(reach):
    truth = regions((400, 400), size=10)
    labels = truth * (np.indices(truth.shape)[1] < 200)
    samples = torchrs.sample(noisy_picture(truth), labels, per_class=400)
    holdout = Holdout(samples, reach)
    splits = holdout.splits(5)
    assert holdout.gap >= reach
    np.testing.assert_array_equal(np.sort(np.concatenate([test for _, test in splits])), np.arange(1200))
    assert all(set(samples.y[train]) == {1, 2, 3} for train, _ in splits)
    least = min(cdist(ground(samples)[train], ground(samples)[test]).min() for train, test in splits)
    assert least >= holdout.least_distance(splits) >= min(holdout.gap, 50)


def test_spatial_features_are_not_flattered_by_their_neighbours():
    """The classes have nothing to do with the bands, so any accuracy above chance comes from being near a sample."""
    truth = regions((400, 400), classes=2, size=5)
    image = noisy_picture(regions((400, 400), seed=1), noise=0.1, haze=1, seed=2)
    labels = truth * (np.indices(truth.shape)[1] < 150)
    assert torchrs.train(image, labels).validation.overall < 0.6


@pytest.mark.parametrize("method", ["auto", "mlc"])
def test_each_whole_scene_is_held_out_and_printed(method):
    """The third scene has two of its classes swapped, which only a model of the other scenes shows."""
    also = []
    for number in range(3):
        truth = regions((80, 80), seed=number)
        image = noisy_picture(truth, noise=0.2, seed=number)
        place = {"transform": TRANSFORM * Affine.translation(5000 * number, 0)}
        write_raster(f"{number}.tif", image[[1, 0, 2]] if number == 2 else image, **place)
        write_raster(f"labels{number}.tif", scattered(truth, 100 if number == 2 else 400), **place)
        also += ["--also", f"{number}.tif", f"labels{number}.tif"]
    printed = run("train", "0.tif", "--labels", "labels0.tif", *also[3:], "--method", method, "-o", "model").stdout
    scenes = torchrs.load("model").validation.scenes
    assert min(scenes[:2]) > 0.8
    assert scenes[2] < 0.55
    assert f"Scene 3, mapped by a model of the other scenes: {scenes[2]:.1%}" in printed


def test_models_of_the_other_scenes_do_not_grow_with_their_number():
    truth = regions((120, 120))
    write_raster("scene.tif", noisy_picture(truth))
    labelling = {"labels": write_raster("labels.tif", truth), "field": None, "layer": None, "legend": None}
    also = [("scene.tif", "labels.tif")] * 7
    samples = TrainingData("scene.tif", SceneOptions(), labelling | {"per_class": 1000}, also).draw(0, 0)
    holdout = Holdout(samples, 0)
    for train, _ in holdout.scene_splits(3, holdout.splits(5)):
        assert len(train) < 6100
        assert set(samples.scene_numbers[train]) == {0, 1, 2, 4, 5, 6, 7}


def test_few_polygons_give_a_wide_interval():
    fields()
    printed = run("train", "scene.tif", "--labels", "labels.gpkg", "-o", "model").stdout
    validation = torchrs.load("model").validation
    low, high = validation.interval
    assert low <= validation.overall <= high
    assert f"The 95% interval is {low:.1%} to {high:.1%}, from 16 separate places." in printed
    assert validation.samples == 16 * 64
