"""A page shows how its map was made, and an accuracy only if that describes the map."""

import json
import os
import random
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import rasterio
import torch
from pages import read_page, rows_of, text_of
from products import packed, sentinel2
from scenes import box, read_raster, run, stripes, write_raster, write_vectors

import torchrs
from torchrs.core.privacy import file_name, public_command, public_message
from torchrs.raster.scenes.bands import file_labels
from torchrs.raster.scenes.identity import scene_identity

NOT_ASSESSED = "This map was not assessed"
RELEASED = Path(__file__).parents[1] / "model" / "released" / "format2"


@pytest.fixture
def model(job):
    write_raster("scene.tif", stripes(noise=700)[0])
    write_raster("later.tif", stripes(noise=701)[0])
    return torchrs.train("scene.tif", "labels.gpkg", "id", method="mlc", smooth="majority", folds=3, output="model")


def both_pages(*words):
    """The accuracy in the page of `predict`, which a page that is written afterwards must agree with."""
    run("predict", "model", *words, "-o", "map.tif", "--report", "a.html")
    run("report", "map.tif", "--image", "scene.tif", "--model", "model", "-o", "b.html")
    first, second = (text_of(read_page(name), "accuracy") for name in ("a.html", "b.html"))
    assert first == second
    return first


@pytest.mark.parametrize("words", [(), ("--smooth", "majority", "--cog")])
def test_the_validation_describes_the_training_scene_under_any_name(model, words):
    os.mkdir("elsewhere")
    shown = both_pages(shutil.copy("scene.tif", "elsewhere/copy.tif"), *words)
    validation = model.validation
    assert f"Accuracy: {validation.overall:.1%}" in shown
    assert "interval is {:.1%} to {:.1%}".format(*validation.interval) in shown
    assert [row[-1] for row in rows_of(read_page("a.html"), "figures")[1:]] == [f"{w:.1f}" for w in validation.weights]


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        (("later.tif",), "another scene"),
        (("scene.tif", "--bounds", "500000 3999400 500450 4000000"), "other bounds"),
        (("scene.tif", "--offset", "500", "--scale"), "another scene"),
        (("scene.tif", "--smooth", "none"), "other smoothing"),
        (("scene.tif", "-p", "majority.size=9"), "other smoothing"),
    ],
)
@pytest.mark.usefixtures("model")
def test_any_other_map_was_not_assessed(words, reason):
    shown = both_pages(*words)
    assert shown.startswith(NOT_ASSESSED)
    assert reason in shown
    assert "%" not in shown


def test_a_model_lends_its_accuracy_to_no_map_that_it_did_not_make(model):
    torchrs.classify("scene.tif", "labels.gpkg", "id", method="nb", smooth="majority", folds=3, output="other.tif")
    torchrs.predict(model, "scene.tif", "own.tif")
    write_raster("untagged.tif", read_raster("own.tif"))
    with rasterio.open("own.tif") as own, rasterio.open(write_raster("cut.tif", own.read()[:, :30]), "r+") as cut:
        cut.update_tags(**own.tags())
    torchrs.classify("scene.tif", "labels.gpkg", "id", method="mlc", folds=3, output="rough.tif")
    reasons = {"other.tif": "did not make", "untagged.tif": "does not record", "cut.tif": "was cut"}
    reasons["rough.tif"] = "other smoothing"
    for name, reason in reasons.items():
        torchrs.write_report(name, "scene.tif", "a.html", model="model", overwrite=True)
        shown = text_of(read_page("a.html"), "accuracy")
        assert shown.startswith(NOT_ASSESSED)
        assert reason in shown


@pytest.mark.parametrize("kind", ["product", "bands in another order", "masked"])
def test_other_kinds_of_training_scene_are_recognised(job, kind):
    image = stripes()[0]
    options = {"mask": write_raster("mask.tif", (image[0] > 950).astype(np.uint8))} if kind == "masked" else {}
    scene = [write_raster(f"T_B0{number}.tif", band) for number, band in enumerate(image, 2)]
    again = scene[::-1]
    if kind == "product":
        scene = packed(sentinel2(Path.cwd()))
        os.mkdir("elsewhere")
        again = shutil.copy(scene, "elsewhere")
    model = torchrs.train(scene, "labels.gpkg", "id", method="mlc", folds=2, **options)
    torchrs.predict(model, again, "a.tif", report="a.html", **options)
    assert f"Accuracy: {model.validation.overall:.1%}" in text_of(read_page("a.html"), "accuracy")


def test_a_minimum_area_must_be_the_validated_one(model):
    torchrs.predict(model, "scene.tif", "a.tif", min_area="9px")
    torchrs.write_report("a.tif", "scene.tif", "a.html", model=model)
    assert "another minimum area" in text_of(read_page("a.html"), "accuracy")
    torchrs.classify("scene.tif", "labels.gpkg", "id", method="mlc", min_area="9px", output="b.gpkg", report="b.html")
    assert all(part in text_of(read_page("b.html")) for part in ("b.gpkg ", "Accuracy: ", "Minimum area 9"))


def test_a_released_model_does_not_know_its_scene(tmp_path):
    torchrs.predict(RELEASED / "mlc.torchrs", RELEASED / "scene.tif", tmp_path / "a.tif", report=tmp_path / "a.html")
    assert text_of(read_page(tmp_path / "a.html"), "accuracy").startswith(NOT_ASSESSED)


def test_chiapas_in_another_year(data, tmp_path):
    first, second = sorted((data / "landsat7_chiapas").glob("LE7*.gtif"))
    labels = data / "landsat7_chiapas" / "training_data.shp"
    model = torchrs.train(first, labels, "class", method="mlc", bands=range(1, 8))
    torchrs.predict(model, second, tmp_path / "a.tif", report=tmp_path / "a.html")
    page = read_page(tmp_path / "a.html")
    assert text_of(page, "accuracy").startswith(NOT_ASSESSED)
    assert "may be unreliable" in text_of(page, "warnings")


def test_an_untested_class_has_no_figures_and_each_scene_has_its_own(job):
    write_raster("later.tif", stripes(noise=700)[0])
    places = [box(row, col, 5, 6) for col in (5, 35) for row in (2, 22, 42)] + [box(2, 65, 2, 2)]
    write_vectors("labels.gpkg", places, id=[3, 3, 3, 20, 20, 20, 311])
    write_vectors("more.gpkg", places[:6], id=[3, 3, 3, 20, 20, 20])
    words = "--labels", "labels.gpkg", "--also", "later.tif", "more.gpkg", "--method", "mlc", "--json"
    printed = run("classify", "scene.tif", *words, "-o", "a.tif", "--report", "a.html").stdout
    first, second = (f"{row['overall_accuracy']:.1%}" for row in json.loads(printed)["model"]["validation"]["scenes"])
    page = read_page("a.html")
    assert rows_of(page, "figures")[3] == ["311", "not tested"]
    assert rows_of(page, "scenes")[1:] == [["1 scene.tif", first], ["2 later.tif", second]]
    assert "Labels labels.gpkg; more.gpkg" in text_of(page, "provenance")


def test_a_single_class_has_only_a_recall(job):
    water = write_vectors("water.gpkg", [box(0, 35, 8, 8), box(40, 35, 8, 8)], id=[20, 20])
    model, _ = torchrs.classify("scene.tif", water, method="pu-biased", folds=2, output="a.tif", report="a.html")
    assert text_of(read_page("a.html"), "accuracy").startswith(f"Recall: {model.validation.overall:.1%}")


def test_a_map_keeps_how_it_was_made_and_no_folder(job, tmp_path):
    folder = tmp_path / "secret client"
    folder.mkdir()
    scene, labels = (shutil.move(name, folder) for name in ("scene.tif", "labels.gpkg"))
    options = "--field", "id", "--method", "mlc", "--smooth", "mrf", "-p", "mrf.strength=3"
    run("train", scene, f"--labels={labels}", *options, "-o", folder / "model")
    run("predict", folder / "model", scene, "-o", folder / "map.tif")
    run("report", folder / "map.tif", "--image", scene, "-o", "a.html")

    page = read_page("a.html")
    assert text_of(page, "provenance").startswith(
        "How the map was made Method mlc on 4 bands Smoothing mrf (strength=3) Scene scene.tif"
        " Training scene scene.tif Labels labels.gpkg"
    )
    assert text_of(page, "command") == "torchrs predict model scene.tif -o map.tif"
    for path in (folder / "model", folder / "map.tif", Path("a.html")):
        assert b"secret client" not in path.read_bytes()


@pytest.mark.parametrize(
    ("typed", "kept"),
    [
        ("https://me:secret@example.org/secret/a.tif?token=secret#secret", "https://example.org/a.tif"),
        ("/vsizip//vsicurl/https://example.org/secret/a.zip/b.tif?secret", "https://example.org/b.tif"),
        ("/vsicurl?header.Authorization=secret&url=https%3A%2F%2Fexample.org%2Fa.tif", "https://example.org/a.tif"),
        ("--scheduler tcp://me:secret@example.org:8786", "--scheduler tcp://example.org:8786"),
        ("'PG:dbname=land password=secret'", "'PG:dbname=land password=...'"),
        ("--labels=/secret/a.gpkg -o/secret/a.tif -o secret/maps/", "--labels=a.gpkg -oa.tif -o maps/"),
        ("'C:\\secret\\a.tif' secret=1/a.tif", "a.tif a.tif"),
        ("--index r=b1/b2 -p pretrained.weights=/secret/net", "--index r=b1/b2 -p pretrained.weights=net"),
        ("--offset -0.1 -b 1..3", "--offset -0.1 -b 1..3"),
    ],
)
def test_a_command_keeps_no_folder_and_no_credential(typed, kept):
    assert public_command(shlex.split(typed)) == kept


def test_bands_are_not_named_after_a_token():
    assert file_labels([f"https://example.org/{name}.tif?token=secret.1" for name in ("B02", "B03")]) == ["B02", "B03"]


def test_any_url_loses_its_secrets():
    draw = random.Random(0)
    for _ in range(300):
        noise = "".join(draw.choices("aZ09%:@=&+-_~", k=5))
        user = draw.choice(["", f"secret:{noise}secret@"])
        query = draw.choice(["", f"?{noise}/secret", f"#{noise}/secret", ";secret"])
        url = f"{draw.choice(['', '/vsicurl/'])}https://{user}example.org/{noise}secret/a.tif{query}"
        assert file_name(url) == "https://example.org/a.tif"
        assert public_message(f"{url}, in shrub/grass.", []) == "https://example.org/a.tif, in shrub/grass."


@pytest.mark.parametrize("kind", [np.asarray, torch.as_tensor])
def test_arrays_are_told_apart_by_their_values(kind):
    image = stripes()[0].astype(np.float32)
    identities = [scene_identity(torchrs.open_scene(kind(one))) for one in (image, image.copy(), np.roll(image, 1, 1))]
    assert identities[0] == identities[1] != identities[2]
