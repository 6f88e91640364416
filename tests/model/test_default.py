"""The default model's map: what it keeps, and that it is the same however it is made."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from landscapes import SPECTRA, chequers, clear_picture, noisy_picture, regions, scattered, squares
from rasterio.transform import Affine
from scenes import TRANSFORM, box, in_a_process, read_raster, run, write_raster, write_vectors

import torchrs
from torchrs.mapping import classes
from torchrs.mapping.classes import TileClassifier
from torchrs.raster.grid import Tile

pytestmark = pytest.mark.usefixtures("folder")

ROWS, COLS = np.indices((120, 120))
ROADS = {
    "across": ROWS % 40 == 20,
    "down": COLS % 40 == 21,
    "diagonal": (ROWS + COLS) % 40 == 0,
    "shallow": (ROWS - COLS * 2 // 5) % 40 == 0,
    "meandering": (ROWS + np.round(6 * np.sin(COLS / 6))) % 40 == 20,
}
TRUTH = regions((190, 210))
LABELS = scattered(TRUTH, 500)
HOLED = noisy_picture(TRUTH, haze=0.2)
HOLED[:, 50:75, 90:131] = np.nan
HOLED[:, :, :7] = np.nan
HOLED[1, 3::17, 5::13] = np.nan
VALID = np.isfinite(HOLED).all(0)


@pytest.fixture(scope="module")
def model():
    return torchrs.train(HOLED, LABELS, device="cpu")


@pytest.fixture(scope="module")
def expected(model):
    return torchrs.predict(model, HOLED, device="cpu")


@pytest.mark.parametrize("options", [{}, {"method": "mlc", "smooth": "mrf"}], ids=["default", "mrf"])
@pytest.mark.parametrize("name", ROADS)
def test_roads_one_pixel_wide_stay(name, options):
    truth = 2 + ROADS[name].astype(np.uint8)
    trained, mapped = torchrs.classify(clear_picture(truth), truth, per_class=300, **options)
    assert np.mean(mapped[truth == 3] == 3) >= 0.8
    assert np.mean(mapped[truth == 2] == 2) >= 0.99
    assert trained.validation.overall == pytest.approx(np.mean(mapped == truth), abs=0.02)


def test_a_scene_with_a_rare_class_does_not_differ_from_itself(caplog):
    truth = 2 + ROADS["across"].astype(np.uint8)
    torchrs.classify(clear_picture(truth), truth, per_class=300)
    assert "unreliable" not in caplog.text


@pytest.mark.parametrize("name", ROADS)
def test_roads_stay_though_the_labels_were_drawn_inside_fields(name):
    fields = chequers()
    labels = squares("labels.gpkg", fields) * ~ROADS[name]
    truth = np.where(ROADS[name], 3, fields)
    _, mapped = torchrs.classify(clear_picture(truth), labels)
    assert np.mean(mapped[ROADS[name] & (fields != 3)] == 3) >= 0.95


@pytest.mark.parametrize("is_drawn", [True, False])
def test_small_objects_stay_if_the_bands_are_certain_and_lone_pixels_go(is_drawn):
    truth = chequers()
    labels = squares("labels.gpkg", truth) if is_drawn else scattered(truth, 600)
    ponds = np.zeros(truth.shape, bool)
    ponds[3:5, 43:46] = ponds[35:39, 3:7] = ponds[50:52, 25] = True
    labels[ponds] = labels[55, 5] = 0
    truth[ponds] = 1
    spotted = truth.copy()
    spotted[55, 5] = 1
    trained, mapped = torchrs.classify(clear_picture(spotted), labels, tile_size=36)
    assert trained.smoother is not None
    np.testing.assert_array_equal(mapped, truth)


def test_noisy_bands_are_certain_of_nothing(model):
    assert not any(model.context.certain)


@pytest.mark.parametrize("features", [(), "texture"])
def test_polygons_that_show_no_edges_give_a_map_with_its_edges(features):
    truth = chequers()
    squares("labels.gpkg", truth)
    _, mapped = torchrs.classify(write_raster("scene.tif", clear_picture(truth)), "labels.gpkg", features=features)
    assert np.mean(mapped == truth) >= 0.98


def test_small_plots_keep_their_area():
    """The plots are 2.5 pixels wide, and drawn to their edges."""
    random = np.random.default_rng(1)
    fine = np.full((480, 480), 2)
    drawn = []
    for row, col in np.indices((19, 19)).reshape(2, -1).T * 24 + 8:
        code = random.choice([1, 3])
        top, left = np.array([row, col]) + random.integers(4, size=2)
        fine[top : top + 10, left : left + 10] = code
        if random.random() < 0.15:
            drawn.append((box(top / 4, left / 4, 2.5, 2.5), code))
        if random.random() < 0.1:
            drawn.append((box(row / 4, col / 4 + 4, 5.5, 1.75), 2))
    shares = np.stack([(fine == code).reshape(120, 4, 120, 4).mean((1, 3)) for code in (1, 2, 3)])
    image = np.einsum("kb,kyx->byx", SPECTRA, shares) + random.integers(0, 80, (5, 120, 120))
    shapes, codes = zip(*drawn, strict=True)
    _, mapped = torchrs.classify(write_raster("plots.tif", image), write_vectors("plots.gpkg", shapes, id=codes))
    np.testing.assert_allclose(np.bincount(mapped.ravel())[1:], shares.sum((1, 2)), rtol=0.15)


def test_the_default_is_far_better_than_any_map_of_single_pixels(expected):
    """With equal noise in every band, the highest band is the best guess from one pixel."""
    by_pixel = np.nan_to_num(HOLED).argmax(0) + 1
    assert np.mean((expected == TRUTH)[VALID]) > np.mean((by_pixel == TRUTH)[VALID]) + 0.15
    np.testing.assert_array_equal(expected > 0, VALID)


@pytest.mark.parametrize("smooth", [None, "none", "majority"])
def test_tiles_and_the_value_of_nodata_change_nothing(model, device, smooth):
    def layers(fill, tile_size):
        write_raster("scene.tif", np.where(VALID, HOLED, fill), nodata=fill)
        files = {"proba": "p.tif", "confidence": "c.tif", "overwrite": True}
        torchrs.predict(model, "scene.tif", "map.tif", smooth=smooth, tile_size=tile_size, device=device, **files)
        return read_raster("map.tif")[0], read_raster("p.tif"), read_raster("c.tif")[0]

    mapped, shares, confidence = layers(-9999, 256)
    np.testing.assert_array_equal(np.where(VALID, shares.argmax(0) + 1, 0), mapped)
    np.testing.assert_array_equal(shares.max(0), confidence)
    np.testing.assert_allclose(shares.sum(0), np.where(VALID, 1, np.nan), atol=1e-4)
    for fill, tile_size in ((9999, 37), (-9999, 64), (0, 102)):
        other_map, other_shares, _ = layers(fill, tile_size)
        np.testing.assert_array_equal(other_map, mapped)
        np.testing.assert_allclose(other_shares, shares, atol=1e-4)


@pytest.mark.parametrize("words", [(), ("--smooth", "majority"), ("-p", "mrf.edges=1"), ("--folds", "0")])
def test_train_and_then_predict_give_the_map_of_classify(words):
    write_raster("scene.tif", HOLED[:, :90, :120])
    write_raster("labels.tif", LABELS[:90, :120])
    training = "scene.tif", "--labels", "labels.tif", *words
    printed = run("classify", *training, "-o", "a.tif", "--proba", "pa.tif").stdout
    assert printed.startswith(run("train", *training, "-o", "model").stdout.splitlines()[0])
    run("predict", "model", "scene.tif", "-o", "b.tif", "--proba", "pb.tif")
    np.testing.assert_array_equal(read_raster("a.tif"), read_raster("b.tif"))
    np.testing.assert_array_equal(read_raster("pa.tif"), read_raster("pb.tif"))


def test_a_saved_model_is_the_model(model, expected):
    model.save("model")
    loaded = torchrs.load("model")
    assert (loaded.summary(), loaded.digest()) == (model.summary(), model.digest())
    np.testing.assert_array_equal(torchrs.predict(loaded, HOLED, device="cpu"), expected)


def test_skipping_the_figures_leaves_the_map_as_it_is(expected):
    trained, mapped = torchrs.classify(HOLED, LABELS, folds=0, device="cpu")
    assert trained.validation is None
    np.testing.assert_array_equal(mapped, expected)


def test_predict_replaces_the_smoothing_that_a_model_was_trained_with():
    options = {"method": "mlc", "folds": 0}
    plain = torchrs.train(HOLED, LABELS, **options)
    smoothing = torchrs.train(HOLED, LABELS, smooth="mrf", params={"mrf.strength": 0.4}, **options)

    def assert_alike(overrides, **given):
        np.testing.assert_array_equal(
            torchrs.predict(smoothing, HOLED, **overrides), torchrs.predict(plain, HOLED, **given)
        )

    assert np.mean(torchrs.predict(smoothing, HOLED) != torchrs.predict(plain, HOLED)) > 0.05
    assert_alike({}, smooth="mrf", params={"mrf.strength": 0.4})
    assert_alike({"smooth": "none"})
    assert_alike({"smooth": "majority"}, smooth="majority")
    assert_alike({"smooth": "mrf"}, smooth="mrf")
    assert_alike({"params": {"mrf.edges": 1}}, smooth="mrf", params={"mrf.strength": 0.4, "mrf.edges": 1})
    with pytest.raises(torchrs.TorchrsError, match="cannot change after training"):
        torchrs.predict(smoothing, HOLED, smooth="none", params={"mrf.edges": 1})


def test_options_choose_the_method(job):
    def choice(**options):
        summary = torchrs.train("scene.tif", "labels.gpkg", "id", folds=0, per_class=20, **options).summary()
        return summary["method"], summary["context"] is not None

    assert choice() == choice(index="r=b1/b2") == choice(method="auto", features="pca") == ("auto", True)
    assert choice(method="svm") == choice(features="pca") == choice(params={"C": 1}) == ("svm", False)
    with pytest.raises(torchrs.TorchrsError, match="chooses its own spatial features"):
        choice(method="auto", features="texture")


def test_threads_a_memory_limit_and_several_devices_give_the_same_map(model, expected):
    model.save("model")
    write_raster("scene.tif", HOLED)
    for options in ({"threads": 2, "tile_size": 100}, {"memory": "768MB"}):
        np.testing.assert_array_equal(torchrs.predict(model, HOLED, device="cpu", **options), expected)
    in_a_process("predict", "model", "scene.tif", "-o", "map.tif", "--tile-size", "128", "--device", "cpu,cpu")
    np.testing.assert_array_equal(read_raster("map.tif")[0], expected)


def test_a_lazy_scene_gives_the_same_model_and_map(expected):
    lazy = pytest.importorskip("dask.array").from_array(HOLED, (3, 101, 70))
    _, mapped = torchrs.classify(lazy, LABELS, device="cpu")
    np.testing.assert_array_equal(mapped.compute(scheduler="sync"), expected)


def test_an_interrupted_run_resumes_and_tiles_shrink_when_memory_runs_out(model, expected, monkeypatch):
    write_raster("scene.tif", HOLED)
    compute = TileClassifier.compute
    faults = {(128, 0): OSError("interrupted")}

    def failing(self, tile, *pixels):
        if tile[:2] in faults:
            raise faults.pop(tile[:2])
        if tile.rows > 100:
            raise MemoryError
        return compute(self, tile, *pixels)

    monkeypatch.setattr(TileClassifier, "compute", failing)
    model.save("model")
    words = "predict", "model", "scene.tif", "-o", "map.tif", "--tile-size", "128", "--device", "cpu", "--threads", "1"
    run(*words, status=1)
    assert "the options changed" in run(*words, "--resume", "--smooth", "majority", status=1).stderr
    assert "Resuming after" in run(*words, "--resume").stderr
    np.testing.assert_array_equal(read_raster("map.tif")[0], expected)


def test_drawn_labels_make_no_tensor_on_the_default_device():
    """They are pasted for training, and shuffled into patchworks for `compare`."""
    image = clear_picture(chequers())
    labels = squares("labels.gpkg", chequers())
    with torch.device("meta"):
        torchrs.compare(image, labels, methods=["mlc"], features="texture", folds=2, per_class=40, threads=1)
        trained = torchrs.train(image, labels, method="mlc", features="texture", min_area="9px", folds=2, threads=1)
    assert trained.validation.overall > 0.9


@pytest.mark.parametrize("options", [{}, {"params": {"mrf.edges": 1}}, {"method": "mlc", "smooth": "mrf"}], ids=str)
def test_no_tensor_is_made_on_the_default_device(device, options):
    """Under the meta device, a tensor made without `device=` cannot mix with the others."""
    image, labels = HOLED[:, :60, :80], LABELS[:60, :80]
    _, usual = torchrs.classify(image, labels, device=device, threads=1, **options)
    with torch.device("meta"):
        trained, mapped = torchrs.classify(image, labels, device=device, threads=1, **options)
        task = TileClassifier(trained, torchrs.open_scene(image).grid, ("map", "proba"))
        margins = [(task.halo, task.halo)] * 2
        padded = torch.tensor(np.pad(np.nan_to_num(image), [(0, 0), *margins]), device=device)
        valid = torch.tensor(np.pad(VALID[:60, :80], margins), device=device)
        layers = task.compute(task.grid.extent, padded, valid).layers
    np.testing.assert_array_equal(mapped, usual)
    np.testing.assert_array_equal(layers["map"][0].cpu(), usual)


@pytest.mark.parametrize(
    "options", [{}, {"method": "mlc", "features": ["texture", "morphology"], "smooth": "mrf"}], ids=str
)
def test_leaving_out_a_halo_without_data_changes_nothing(monkeypatch, options):
    image = HOLED[:, :70, :90].copy()
    image[:, :, 61:] = np.nan
    trained = torchrs.train(image, LABELS[:70, :90], **options)
    task = TileClassifier(trained, torchrs.open_scene(image).grid, ("map", "proba"))
    tile = Tile(3, 9, 40, 50)
    margins = [(task.halo, task.halo)] * 2
    window = tile.grown(task.halo).within(task.grid.extent.grown(task.halo))
    padded = torch.tensor(np.pad(np.nan_to_num(image), [(0, 0), *margins]))[:, *window]
    valid = torch.tensor(np.pad(np.isfinite(image).all(0), margins))[window]
    assert classes._trimmed(tile, task.halo, valid) == Tile(0, 7, 70, 54)
    trimmed = task.compute(tile, padded, valid).layers
    monkeypatch.setattr(classes, "_trimmed", lambda tile, halo, _: tile.grown(halo))
    for name, whole in task.compute(tile, padded, valid).layers.items():
        np.testing.assert_array_equal(trimmed[name], whole)


STRIPES = (np.indices((40, 60))[1] // 20 + 1).astype(np.uint8)
STRIP = (np.arange(500)[None] // 100 % 3 + 1).astype(np.uint8)
MANY = np.arange(1, 61, dtype=np.uint8).reshape(6, 10).repeat(8, 0).repeat(8, 1)
# The true map, the number of bands, and the labelled pixels of each class.
AWKWARD = {
    "1 band": (STRIPES, 1, 20),
    "200 bands": (STRIPES, 200, 20),
    "5 x 5": (STRIPES[:5, 18:23], 3, 8),
    "1 x 2": (STRIPES[:1, 19:21], 3, 1),
    "1 x 500": (STRIP, 3, 20),
    "500 x 1": (STRIP.T, 3, 20),
    "2 samples": (STRIPES[:, :40], 3, 1),
    "60 classes": (MANY, 6, 4),
}


@pytest.mark.parametrize("name", AWKWARD)
def test_scenes_and_labels_of_awkward_sizes(name):
    truth, bands, count = AWKWARD[name]
    random = np.random.default_rng(0)
    spectra = random.permuted(np.tile(np.arange(truth.max() + 1.0), (bands, 1)), axis=1)
    image = spectra[:, truth] + random.normal(0, 0.05, (bands, *truth.shape))
    labels = np.zeros_like(truth)
    for code in np.unique(truth):
        labels.flat[random.permutation(np.flatnonzero(truth == code))[:count]] = code
    trained, _ = torchrs.classify(image, labels, output="map.tif", confidence="c.tif")
    assert np.mean(read_raster("map.tif") == truth) > 0.9
    assert np.isfinite(read_raster("c.tif")).all()
    assert (trained.validation is None) == (count == 1)


def test_constant_bands_and_a_scene_that_is_mostly_nodata():
    image = clear_picture(STRIPES).astype(np.float32)
    image[1] = 7
    is_valid = np.random.default_rng(0).random(STRIPES.shape) < 0.05
    _, mapped = torchrs.classify(np.where(is_valid, image, np.nan), STRIPES)
    np.testing.assert_array_equal(mapped, STRIPES * is_valid)


def test_the_codes_0_and_60000():
    write_vectors("a.gpkg", [box(row, col, 4, 4) for col in (5, 25) for row in (2, 30)], id=[0, 0, 60000, 60000])
    _, mapped = torchrs.classify(write_raster("scene.tif", clear_picture(STRIPES[:, :40])), "a.gpkg")
    assert np.mean(mapped == np.where(STRIPES[:, :40] == 1, 0, 60000)) > 0.98


def test_a_mosaic_and_bounds_are_scenes_like_any_other():
    write_raster("labels.tif", LABELS)
    write_raster("west.tif", HOLED[..., :99])
    write_raster("east.tif", HOLED[..., 99:], transform=TRANSFORM * Affine.translation(99, 0))
    write_raster("wide.tif", np.pad(HOLED, 5)[5:-5], transform=TRANSFORM * Affine.translation(-5, -5))
    _, whole = torchrs.classify(write_raster("whole.tif", HOLED), "labels.tif")
    _, mosaic = torchrs.classify(["west.tif", "east.tif"], "labels.tif", mosaic=True)
    _, part = torchrs.classify("wide.tif", "labels.tif", bounds=box(0, 0, *TRUTH.shape).bounds)
    np.testing.assert_array_equal(mosaic, whole)
    np.testing.assert_array_equal(part, whole)


def test_training_does_not_import_the_compiler_of_pytorch():
    """It would double the time of a command on a small scene."""
    program = (
        "import sys, numpy, torchrs; labels = numpy.ones((20, 20), 'uint8'); labels[10:] = 2;"
        "torchrs.classify(labels + numpy.random.default_rng(0).normal(size=(3, 20, 20)), labels, device='cpu');"
        "sys.exit('torch._dynamo' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0
