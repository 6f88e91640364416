import json
import os
import re
import subprocess
import sys
from itertools import chain

import numpy as np
import pytest
from rasterio.transform import Affine
from scenes import box, read_raster, run, write_raster, write_vectors

LABELS = ("--labels", "labels.gpkg", "--field", "id")


def python(code, **environment):
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, env=os.environ | environment)
    assert done.returncode == 0, done.stderr
    return done


def test_help_imports_nothing_heavy():
    code = """
import sys
from torchrs.cli import commands
for words in ([], *([name] for name in commands.list_commands(None))):
    commands([*words, "--help"], standalone_mode=False)
assert not {"torch", "numpy", "rasterio", "sklearn"} & set(sys.modules)
"""
    assert "classify" in python(code).stdout


def test_assess_never_imports_torch(job):
    write_raster("map.tif", job.astype(np.int16))
    code = "import sys, torchrs; torchrs.assess('map.tif', 'labels.gpkg', 'id'); assert 'torch' not in sys.modules"
    python(code)


def test_methods_import_without_the_file_and_gpu_libraries():
    code = """
import sys
sys.modules.update(dict.fromkeys(["rasterio", "pyogrio", "faiss", "triton"]))
import torchrs
for package in torchrs._PACKAGES:
    print(getattr(torchrs, package).__all__)
print(torchrs.local.KNNSVM(device="cpu").fit([[0], [1]], [4, 5]).predict([[0.9]]))
"""
    assert python(code).stdout.endswith("[5]\n")


@pytest.mark.parametrize(("method", "tuned"), [((), []), (("--method", "svm"), ["C", "gamma"])])
def test_classify_equals_train_then_predict(job, method, tuned):
    first = run("classify", "scene.tif", *LABELS, *method, "-o", "a.tif", "-b", "1..2", "-b", "4")
    assert "Device: " in first.stderr
    assert "<b>a & b</b>" in first.stdout
    trained = json.loads(run("train", "scene.tif", *LABELS, *method, "-o", "model", "-b", "1,2,4", "--json").stdout)
    assert (trained["tuned"], trained["validation"]["samples"]) == (tuned, 270)
    run("predict", "model", "scene.tif", "-o", "b.tif", "--co", "compress=lzw")
    np.testing.assert_array_equal(read_raster("a.tif"), read_raster("b.tif"))
    assert "Overall accuracy 100.0%" in run("assess", "b.tif", "--reference", "labels.gpkg", "--field", "id").stdout
    assert "Bands: band 1, band 2, band 4" in run("info", "model").stdout


def test_info(job):
    assert "90 x 60 pixels" in run("info", "scene.tif").stdout
    assert "torch" in json.loads(run("info", "--json").stdout)["versions"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (("--device", "cuda:99"), "not available"),
        (("-p", "gama=1"), "Did you mean gamma?"),
        (("-p", "C=-1"), "C must be a positive number"),
        (("-p", "C=1,5"), "C must be a positive number"),
        (("-p", "texture.levels=8"), "not among the steps"),
        (("-b", "5"), "from 1 to 4"),
        (("--folds", "1"), "folds"),
        (("--tile-size", "0"), "tile_size"),
        (("--labels", "one.gpkg"), "only one class"),
        (("--labels", "absent.gpkg"), "Cannot read absent.gpkg"),
        (("-o", "missing/map.tif"), "folder missing is missing"),
        (("-o", "map.png"), "should end in .tif"),
        (("--co", "compress=foo"), "no compression foo"),
        (("--proba", "map.tif"), "two outputs"),
    ],
)
def test_mistakes_get_one_clear_message_and_write_nothing(job, words, message):
    write_vectors("one.gpkg", [box(0, 0, 3, 3)], id=[1])
    before = set(os.listdir())
    option, value = words
    settings = {"--labels": "labels.gpkg", "--field": "id", "-o": "map.tif", option: value}
    assert message in run("classify", "scene.tif", *chain(*settings.items()), status=1).stderr
    assert set(os.listdir()) == before


def test_check_passes_and_fails(job, monkeypatch):
    results = json.loads(run("check", "scene.tif", *LABELS, "--json").stdout)
    assert {"svm", "knn", "knnsvm"} <= {row["method"] for row in results if row["agreement"] >= 0.995}
    monkeypatch.setattr("torchrs.svm.multiclass.winners", lambda decisions, *_: decisions[0].long() * 0)
    assert "DISAGREES" in run("check", "scene.tif", *LABELS, "--method", "svm", status=1).stdout


def test_demo(tmp_path):
    summary = json.loads(run("demo", "-o", tmp_path / "demo", "--json").stdout)
    assert summary["accuracy"]["overall_accuracy"] > 0.85
    assert (tmp_path / "demo" / "map.png").read_bytes().startswith(b"\x89PNG")
    assert "--overwrite" in run("demo", "-o", tmp_path / "demo", status=1).stderr


def test_a_printed_share_is_that_of_the_area_beside_it(job):
    codes = np.repeat([1, 2], 30)[:, None].repeat(40, 1).astype(np.uint8)
    # The rows run from the pole to the equator, so the first half of them covers 1 - sin(45) of the ground.
    place = {"crs": "EPSG:4326", "transform": Affine(1, 0, 0, 0, -1.5, 90)}
    write_raster("zones.tif", (100.0 * codes + np.random.default_rng(0).random(codes.shape))[None], **place)
    write_raster("truth.tif", codes[None], **place)
    printed = run("classify", "zones.tif", "--labels", "truth.tif", "--method", "mlc", "--folds", "0", "-o", "z.tif")
    assert "mlc on 1 band;" in printed.stdout
    shares = [float(share) for share in re.findall(r"([\d.]+)%", printed.stdout)]
    assert shares[:2] == pytest.approx([29.3, 70.7], abs=0.3)
