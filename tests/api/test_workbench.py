import csv
import io
import json
from pathlib import Path

import numpy as np
import pytest
from rasterio.transform import Affine
from scenes import box, read_raster, run, write_raster, write_vectors
from sklearn.tree import DecisionTreeClassifier

import torchrs
from torchrs import TorchrsError
from torchrs.accuracy.stratified import AdjustedAccuracy
from torchrs.raster.legend import Legend

LABELS = ("--labels", "labels.gpkg", "--field", "id")
# The worked example of Olofsson et al. (2014): map classes in rows, and their pixels of 30 m.
COUNTS = np.array([[66, 0, 5, 4], [0, 55, 8, 12], [1, 0, 153, 11], [2, 1, 9, 313]])
PIXELS = np.array([200_000, 150_000, 3_200_000, 6_450_000])


def test_olofssons_example_from_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    mapped = np.repeat(np.arange(1, 5, dtype=np.uint8), PIXELS).reshape(-1, 2000)
    write_raster("map.tif", mapped, transform=Affine(30, 0, 470_000, 0, -30, 4_000_000), compress="deflate")
    starts = np.r_[0, PIXELS.cumsum()] // 2000
    lines = [f"470015,{3_999_985 - 30 * starts[i]},{j + 1}\n" * count for (i, j), count in np.ndenumerate(COUNTS)]
    Path("points.csv").write_text("x,y,class\n" + "".join(lines))
    printed = run("assess", "map.tif", "--reference", "points.csv", "--stratified").stdout
    assert "21,158 +/- 6,158" in printed
    assert "overall accuracy 94.7% +/- 1.8%" in printed


def test_the_intervals_cover_the_truth_95_times_in_100():
    random, shares, areas = np.random.default_rng(0), np.array([[0.8, 0.2], [0.15, 0.85]]), np.array([300.0, 700.0])
    cells = shares * areas[:, None]
    truth = {
        "area": cells.sum(0),
        "users_accuracy": shares.diagonal(),
        "producers_accuracy": cells.diagonal() / cells.sum(0),
    }
    covered = dict.fromkeys(truth, 0)
    for _ in range(1000):
        adjusted = AdjustedAccuracy(
            Legend.of({1: "", 2: ""}), random.multinomial(300, shares).T, areas, "ha"
        ).adjusted()
        for name in truth:
            covered[name] += np.abs(adjusted[name][0] - truth[name]) <= adjusted[name][1]
    np.testing.assert_allclose(list(covered.values()), 950, atol=25)


@pytest.mark.parametrize("name", ["points.gpkg", "points.geojson", "points.csv"])
def test_a_stratified_sample_is_drawn_labelled_and_assessed(job, name):
    write_raster("map.tif", job.astype(np.int16))
    assert json.loads(run("stratify", "map.tif", "-o", name, "--per-class", "20", "--json").stdout) == {
        "3": 20,
        "20": 20,
        "311": 20,
    }
    with pytest.raises(TorchrsError, match="lacks a geometry or a class"):
        torchrs.assess("map.tif", name, stratified=True)
    accuracy = torchrs.assess("map.tif", name, "point")
    assert accuracy.matrix.sum(0)[[accuracy.legend.codes.index(code) for code in (3, 20, 311)]].tolist() == [20] * 3


def test_a_stratified_estimate_refuses_other_designs(job):
    write_raster("map.tif", job.astype(np.int16))
    Path("few.csv").write_text("x,y,class\n" + "500005,3999995,3\n" * 5)
    assert (
        "holds polygons"
        in run("assess", "map.tif", "--reference", "labels.gpkg", "--field", "id", "--stratified", status=1).stderr
    )
    assert "class 20 holds 0" in run("assess", "map.tif", "--reference", "few.csv", "--stratified", status=1).stderr


def test_names_stay_text_in_csv(job):
    write_raster("map.tif", job.astype(np.int16))
    write_vectors("a.gpkg", [box(0, 0, 2, 2), box(0, 29, 1, 4)], id=[3, 20], name=["=1+1", 'a, "b"'])
    rows = list(
        csv.DictReader(io.StringIO(run("assess", "map.tif", "--reference", "a.gpkg", "--field", "id", "--csv").stdout))
    )
    assert [(row["name"], row["mapped_as_3"], row["producers_accuracy"]) for row in rows] == [
        ("'=1+1", "4", "1.0"),
        ('a, "b"', "1", "0.75"),
    ]


def test_any_scikit_learn_classifier_maps_but_is_not_pickled(job):
    model, _ = torchrs.classify(
        "scene.tif", "labels.gpkg", "id", output="a.tif", proba="p.tif", method=DecisionTreeClassifier(random_state=0)
    )
    assert np.mean(read_raster("a.tif") == job) > 0.99
    with pytest.raises(TorchrsError, match="cannot be saved"):
        model.save("model")


def test_info_finds_a_mislabelled_polygon_and_twin_classes(job):
    places = [
        (0, 0, 1),
        (10, 0, 1),
        (20, 0, 1),
        (30, 0, 1),
        (40, 0, 1),
        (0, 40, 2),
        (10, 40, 2),
        (50, 0, 2),
        (0, 70, 3),
        (0, 80, 4),
    ]
    write_vectors("a.gpkg", [box(row, col, 6, 7) for row, col, _ in places], id=[code for *_, code in places])
    summary = json.loads(run("info", "scene.tif", "--labels", "a.gpkg", "--per-class", "100", "--json").stdout)
    assert [(row["pixels"], row["polygons"]) for row in summary["classes"]] == [(210, 5), (126, 3), (42, 1), (42, 1)]
    assert ["3", "4"] in [row["classes"] for row in summary["inseparable"]]
    assert ["1", "3"] not in [row["classes"] for row in summary["inseparable"]]
    assert [(row["feature"], row["looks_like"]) for row in summary["suspect"]] == [(8, "1")]
    assert "Looks like" in run("info", "scene.tif", "--labels", "a.gpkg").stdout
