"""What a session shows is what the commands make."""

import os
import shlex
import struct
import threading
from importlib import import_module
from pathlib import Path

import numpy as np
import pyogrio
import pytest
import rasterio
import shapely
from labelling import exported, features, settled, square, trained, wait_for
from products import sentinel2
from rasterio.transform import Affine
from scenes import CODES, CRS, box, point, read_raster, run, stripes, write_raster, write_vectors

import torchrs
from torchrs import TorchrsError
from torchrs.api.labelling import Settings, Stretch, Tile
from torchrs.raster.legend import read_legend
from torchrs.tiles import browsing
from torchrs.tiles.reading import read_window

WHOLE = Tile(0, 0, 256, 256)


def label_stripes(session, rows=60, cols=90):
    for stripe, name in enumerate(["wood", "=lake, 'deep'", "<b>town</b>"]):
        session.add_class(name)
        for row in np.linspace(2, rows - 12, 3):
            session.draw(square(row, cols * (stripe + 0.3) / 3, 9), None, stripe + 1)


def shown_in_pieces(session, extent, rows, cols):
    model = settled(session)
    codes = np.empty(extent.shape, int)
    for piece in extent.cut(rows, cols):
        codes[piece.overlap(extent).within(extent)] = session.views.map(model, 0, piece)[0]
    return codes


def tags_of(path):
    with rasterio.open(path) as dataset:
        return dataset.tags()


def check_the_three_maps_agree(session, rows, cols):
    scene = session.describe()
    shown = shown_in_pieces(session, Tile(0, 0, scene["rows"], scene["cols"]), rows, cols)
    export = exported(session)
    np.testing.assert_array_equal(shown, read_raster("map.tif")[0])
    tags = tags_of("map.tif")
    os.remove("map.tif")
    run(*shlex.split(export["command"])[1:])
    np.testing.assert_array_equal(shown, read_raster("map.tif")[0])
    assert tags == tags_of("map.tif")
    assert tags["TORCHRS_IS_TRAINING_SCENE"] == "yes"
    return shown


@pytest.mark.parametrize(
    "settings",
    [Settings(), Settings("mlc", ("texture",), "mrf"), Settings("svm", (), "majority")],
    ids=lambda s: s.method,
)
def test_the_settled_view_the_export_and_the_command_are_one_map(start, settings):
    image, _ = stripes(noise=700, rows=300, cols=330)
    image[:, 100:120, 50:200] = 0
    write_raster("noisy.tif", image, nodata=0, tiled=True)
    session = start("new.gpkg", ["noisy.tif"], settings, per_class=100, seed=3)
    label_stripes(session, 300, 330)
    shown = check_the_three_maps_agree(session, 256, 171)
    assert len(np.unique(shown)) == 4
    np.testing.assert_array_equal(torchrs.predict("map.torchrs", "noisy.tif"), shown)
    assert '"\t=lake' in Path("map.legend.csv").read_text()
    assert "&lt;b&gt;town" in Path("map.html").read_text()
    for row, col in np.random.default_rng(0).integers(0, 100, (3, 2)).tolist():
        pixel = session.views.pixel(row, col)
        assert pixel["code"] == shown[row, col] == max(pixel["probabilities"], key=lambda one: one["share"])["code"]
        assert [one["value"] for one in pixel["values"]] == image[:, row, col].tolist()


def _with_options(image):
    write_raster("cloud mask.tif", (np.arange(60 * 90).reshape(60, 90) % 17).astype(np.uint8))
    bounds = (500_000.0, 3_999_450.0, 500_900.0, 4_000_000.0)
    reading = {"bands": [3, 1, 2], "bounds": bounds, "mask": ["cloud mask.tif"], "mask_values": [3, 9]}
    return ["scene.tif"], reading | {"invert_mask": True, "scale": False, "nodata": -1.0}


def _mosaic(image):
    write_raster("west.tif", image[:, :, :50])
    write_raster("east.tif", image[:, :, 50:], transform=Affine(10, 0, 500_500, 0, -10, 4_000_000))
    return ["west.tif", "east.tif"], {"mosaic": True}


def _series(image):
    names = [f"2020-0{month}-01.tif" for month in (1, 3, 6)]
    for number, name in enumerate(names):
        write_raster(name, np.where(np.arange(60)[:, None] % 3 == number, 0, image[number : number + 2]), nodata=0)
    return names, {"series": True}


def _dead_band(image):
    image[1] = 5
    return [write_raster("dead.tif", image)], {}


def _product(image):
    return [sentinel2(Path.cwd())], {}


@pytest.mark.parametrize("make", [_with_options, _mosaic, _series, _dead_band, _product])
def test_any_scene_that_the_commands_open(start, make):
    images, reading = make(stripes(noise=400)[0])
    session = start("new.gpkg", images, Settings("mlc"), reading=reading)
    scene = session.describe()
    label_stripes(session, scene["rows"], scene["cols"])
    check_the_three_maps_agree(session, 40, 50)
    stretch = session.views.stretch(scene["rgb"], 2)
    draft = session.model(session.state()["revision"], settled=False)
    for level in (0, 1):
        shape = -(-scene["rows"] >> level), -(-scene["cols"] >> level)
        assert session.views.image(scene["rgb"], stretch, level, WHOLE).shape == (*shape, 4)
        assert session.views.map(draft, level, WHOLE)[0].shape == shape


def test_the_image_is_the_files_own_pixels_at_any_zoom(start):
    image = np.random.default_rng(0).integers(1, 256, (3, 150, 200)).astype(np.uint16)
    image[:, 5, 7] = 0
    write_raster("blocky.tif", image.repeat(4, 1).repeat(4, 2), nodata=0)
    views = start("new.gpkg", ["blocky.tif"]).views
    plain = Stretch((0, 0, 0), (255, 255, 255))
    expected = np.dstack([*image[::-1], 255 * (image[0] > 0)])
    np.testing.assert_array_equal(views.image([3, 2, 1], plain, 2, WHOLE), expected)
    np.testing.assert_array_equal(
        views.image([3, 2, 1], plain, 1, Tile(200, 200, 256, 256))[::2, ::2], expected[100:, 100:]
    )
    np.testing.assert_array_equal(
        views.image([3, 2, 1], plain, 0, Tile(4, 8, 256, 256))[::4, ::4], expected[1:65, 2:66]
    )
    stretch = views.stretch([1, 1, 2], 0, Tile(40, 40, 8, 8))
    assert stretch.high == tuple(image[[0, 0, 1], 10:12, 10:12].max((1, 2)))


def test_a_draft_of_any_window_lies_in_its_place(start):
    image, truth = stripes(rows=600, cols=900)
    write_raster("wide.tif", image)
    session = start("new.gpkg", ["wide.tif"], Settings("mlc"))
    label_stripes(session, 600, 900)
    draft = session.model(trained(session)["revision"], settled=False)
    codes = np.searchsorted(CODES, truth) + 1
    np.testing.assert_array_equal(session.views.map(draft, 0, Tile(255, 7, 3, 999), 3)[0], codes[255:258:3, 7::3])
    np.testing.assert_array_equal(session.views.map(draft, 1, Tile(0, 0, 512, 512), 2)[0], codes[::4, ::4])


def test_a_browser_with_little_memory_reads_what_the_engine_reads(job, monkeypatch):
    monkeypatch.setattr(browsing, "_BLOCK_BYTES", 200_000)
    monkeypatch.setattr(browsing, "_PIECE_BYTES", 100_000)
    random = np.random.default_rng(0)
    write_raster("fine.tif", random.integers(0, 99, (2, 600, 500), np.uint16), nodata=0, tiled=True)
    coarse = Affine(20, 0, 500_100, 0, -20, 4_000_000)
    write_raster("coarse.tif", random.random((1, 280, 250), np.float32), transform=coarse)
    scene = torchrs.open_scene(["fine.tif", "coarse.tif"])
    browser = browsing.SceneBrowser()
    for _ in range(20):
        window = Tile(*random.integers(-20, 480, 2).tolist(), *random.integers(30, 300, 2).tolist())
        expected = read_window(scene, window)
        for found in (browser.assemble(scene, window), browser.assemble_often(scene, window)):
            np.testing.assert_array_equal(found.values, expected.values)
            np.testing.assert_array_equal(found.valid, expected.valid)


def test_a_draft_comes_first_and_only_the_newest_edit_is_trained(start, job, monkeypatch):
    engine = import_module("torchrs.api.labelling.engine")
    fit_model, may_train, fitted = engine.fit_model, threading.Event(), []

    def held_back(recipe, samples, *others):
        fitted.append(len(samples.y))
        may_train.wait(60)
        return fit_model(recipe, samples, *others)

    monkeypatch.setattr(engine, "fit_model", held_back)
    session = start(class_field="id", settings=Settings("mlc"))
    wait_for(session, lambda _: fitted)
    for col in (0, 10, 20):
        session.draw(square(55, col, 2), None, CODES[0])
        state = wait_for(session, lambda now: now["draft"]["revision"] == now["revision"])
    assert state["settled"] is None
    codes, _ = session.views.map(session.model(state["revision"], settled=False), 0, WHOLE, step=2)
    np.testing.assert_array_equal(codes, job[::2, ::2])
    with pytest.raises(TorchrsError, match="no settled model"):
        session.export("map")
    may_train.set()
    settled(session)
    assert fitted == [270, 282]
    assert session.model(1, settled=True) is None


def test_accuracy_and_the_polygon_that_is_mislabelled(start):
    session = start(class_field="id", settings=Settings("mlc"))
    assert trained(session)["settled"]["validation"]["overall_accuracy"] == 1
    session.draw(square(50, 70, 4), None, CODES[0])
    state = trained(session)
    assert (
        state["settled"]["validation"]
        == torchrs.train("scene.tif", "labels.gpkg", "id", method="mlc").summary()["validation"]
    )
    [suspect] = wait_for(session, lambda now: now["suspects"] is not None)["suspects"]
    assert (suspect["key"], suspect["row"], suspect["col"]) == (10, pytest.approx(52), pytest.approx(72))


def test_a_model_that_cannot_be_trained_says_why_and_the_next_can(start):
    session = start(class_field="id", settings=Settings("pu-bagging"))
    assert "map one class" in trained(session)["training"]["error"]
    session.configure(Settings("mlc"))
    assert settled(session).model.method == "mlc"
    for code in CODES[1:]:
        session.delete_class(code)
    state = trained(session)
    assert state["draft"] is state["settled"] is state["training"]["error"] is None


def test_a_new_colour_needs_no_training_and_is_exported(start):
    session = start(class_field="id", settings=Settings("mlc"))
    model = settled(session)
    session.recolour_class(CODES[1], "#123456")
    assert settled(session) is model
    exported(session, "my map.tif")
    assert torchrs.load("my map.torchrs").legend.colours[1] == read_legend("my map.legend.csv").colours[1] == "#123456"


def test_the_exported_report_has_the_warnings_of_training(start):
    shapes = [box(5, 5, 9, 9), box(5, 35, 9, 9), box(5, 65, 9, 9), box(40, 65, 9, 9)]
    write_vectors("own.gpkg", shapes, **{"class": ["wood", "lake", "Town", "town"]})
    session = start("own.gpkg", settings=Settings("mlc"))
    settled(session)
    exported(session)
    assert "differ only in case" in Path("map.html").read_text()


def test_a_cancelled_export_changes_nothing(start, monkeypatch):
    session = start(class_field="id", settings=Settings("mlc"))
    settled(session)
    exported(session)
    before = {path: path.read_bytes() for path in Path().iterdir()}
    with pytest.raises(TorchrsError, match="already exists"):
        session.export("map")

    classifier = import_module("torchrs.mapping.classes").TileClassifier
    compute = classifier.compute
    monkeypatch.setattr(classifier, "compute", lambda *given: session.cancel_export() or compute(*given))
    session.export("map", overwrite=True)
    assert wait_for(session, lambda now: not now["exporting"]["running"])["exporting"]["cancelled"]
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_suggestions_keep_away_from_the_labels(start):
    session = start(class_field="id", settings=Settings("mlc"))
    settled(session)
    session.suggest()
    state = wait_for(session, lambda now: not now["suggesting"]["running"])
    assert state["suggestions"], state["suggesting"]
    assert not any(2 <= one["row"] % 20 < 7 and 5 <= one["col"] % 30 < 11 for one in state["suggestions"])


@pytest.mark.parametrize("name", ["sites.shp", "sites.geojson", "sites.gpkg"])
def test_labels_that_cannot_take_polygons_are_copied_once(start, name):
    points = shapely.to_wkb([point(5, 5), point(5, 50)])
    fields = {"class": np.array(["wood", "lake"], object), "fid": np.array([8.0, 8.0])}
    pyogrio.raw.write(
        name, points, list(fields.values()), list(fields), geometry_type="Point", crs=CRS,
        layer_options={"FID": "key"} if name.endswith("gpkg") else {},
    )  # fmt: skip
    before = Path(name).read_bytes()
    start(name).draw(square(30, 40, 10), None, 1)
    again = start(name)
    assert len(again.labels()["keys"]) == 3
    assert "--labels sites.studio.gpkg" in again.plan_export("map")["command"]
    assert [one["class"] for one in features("sites.studio.gpkg")] == ["wood", "lake", "lake"]
    assert [one["fid"] for one in features("sites.studio.gpkg")][:2] == [8, 8]
    assert Path(name).read_bytes() == before


def test_labels_that_cannot_be_used_leave_no_copy(start):
    write_raster("codes.tif", np.ones((60, 90), np.uint8))
    write_vectors("sites.geojson", [point(5, 5)], one=[1], other=[2])
    for name, message in [("codes.tif", "is a raster"), ("sites.geojson", "--field"), ("new.shp", "must end in")]:
        with pytest.raises(TorchrsError, match=message):
            start(name)
    assert not list(Path().glob("*.studio.gpkg"))


def test_a_curved_label_is_shown(start):
    ring = [500_100, 3_999_900, 500_200, 3_999_900, 500_100, 3_999_900]
    circle = struct.pack("<BIIBII6d", 1, 10, 1, 1, 8, 3, *ring)
    pyogrio.raw.write("own.gpkg", np.array([circle], object), [np.array([1])], ["id"], geometry_type="Unknown", crs=CRS)
    [label] = start("own.gpkg").labels()["changed"]
    assert label["area"] == pytest.approx(np.pi * 5**2, rel=0.01)
