"""Every option has its keyword, and none is accepted and then dropped."""

import inspect
import json
import re
from itertools import product
from pathlib import Path

import click
import numpy as np
import pytest
import rasterio
from scenes import box, read_raster, run, stripes, write_raster, write_vectors
from sklearn.ensemble import ExtraTreesClassifier

import torchrs
from torchrs import TorchrsError
from torchrs.cli import commands

# The studio is a server, and no function.
JOBS = {name: name for name in commands.list_commands(None) if name != "studio"}
JOBS |= {"features": "write_features", "buildings": "extract_buildings", "report": "write_report"}
PRINTING = {"as_json", "as_csv", "more_images"}
# What only a program can hand over, and the demo's choice of method.
ONLY_IN_PYTHON = {"command", "result", "tables", "notes", "source", "method"}
LABELS = ("--labels", "labels.gpkg", "--field", "id")


@pytest.mark.parametrize("name", JOBS)
def test_options_and_keywords_are_the_same_list(name):
    job = getattr(torchrs, JOBS[name])
    keywords = inspect.signature(job).parameters
    options = {option.name for option in commands.get_command(click.Context(commands), name).params} - PRINTING
    assert options - keywords.keys() <= ({"scene"} if "source" in keywords else set())
    assert keywords.keys() - options <= ONLY_IN_PYTHON
    for keyword in keywords.values():
        assert keyword.kind not in (keyword.VAR_KEYWORD, keyword.VAR_POSITIONAL)
        assert keyword.annotation is not keyword.empty
        assert re.search(rf"^    {keyword.name}: \S", job.__doc__, re.MULTILINE)
    assert "as_json" in {option.name for option in commands.get_command(None, name).params}


@pytest.fixture
def made(job):
    torchrs.train("scene.tif", "labels.gpkg", "id", method="mlc", folds=0, output="model")
    torchrs.predict("model", "scene.tif", "made.tif")


@pytest.mark.parametrize(
    ("words", "option"),
    [
        (("cluster", "scene.tif", "-o", "a.tif", "--field", "id"), "--field"),
        (("cluster", "scene.tif", "-o", "a.tif", "--alpha", "0.2"), "--alpha"),
        (("features", "scene.tif", "--features", "pca", "-o", "a.tif", "--legend", "a.csv"), "--legend"),
        (("features", "scene.tif", "--features", "pca", "-o", "a.tif", "--per-class", "9"), "--per-class"),
        (("info", "scene.tif", "--layer", "a"), "--layer"),
        (("info", "model", "--labels", "labels.gpkg"), "--labels"),
        (("info", "model", "--no-scale"), "scale"),
        (("info", "-b", "1"), "--bidx"),
        (("predict", "model", "scene.tif", "-o", "a.tif", "--rgb", "1,2,3"), "--rgb"),
        (("predict", "model", "scene.tif", "-o", "a.tif", "--alpha", "0.25"), "--alpha"),
        (("classify", "scene.tif", *LABELS, "-o", "a.tif", "--alpha", "0.1"), "--alpha"),
        (("classify", "scene.tif", *LABELS, "-o", "a.tif", "--any-names"), "--any-names"),
        (("classify", "scene.tif", *LABELS, "-o", "a.tif", "--mask", "labels.gpkg", "--mask-band", "1"), "--mask-band"),
        (("report", "made.tif", "--image", "scene.tif", "-o", "a.html", "--field", "id"), "--field"),
        (("buildings", "scene.tif", "-o", "a.gpkg", "--cog"), "--cog"),
        (("buildings", "scene.tif", "-o", "a.gpkg", "--co", "compress=lzw"), "--co"),
    ],
)
@pytest.mark.usefixtures("made")
def test_an_option_that_could_have_no_effect_is_refused(words, option):
    before = set(Path().iterdir())
    assert f"{option} cannot be used" in run(*words, status=1).stderr
    assert set(Path().iterdir()) == before


@pytest.mark.usefixtures("made")
def test_keywords_that_could_have_no_effect_are_refused():
    samples = torchrs.sample("scene.tif", "labels.gpkg", "id")
    for keywords in ({"bands": [1]}, {"mask": "labels.gpkg"}, {"per_class": 5}, {"scale": False}, {"overwrite": True}):
        with pytest.raises(TorchrsError, match=f"`{next(iter(keywords))}` cannot be used"):
            torchrs.train(samples, **keywords)
    for keywords in ({"cog": True}, {"resume": True}, {"report": "a.html"}):
        with pytest.raises(TorchrsError, match=f"`{next(iter(keywords))}` cannot be used"):
            torchrs.predict("model", "scene.tif", **keywords)
    with pytest.raises(TypeError, match="smoth"):
        torchrs.predict("model", "scene.tif", "a.tif", smoth="mrf")


@pytest.mark.parametrize("extra", [(), ("--cog",)])
@pytest.mark.usefixtures("made")
def test_creation_options_are_used_or_refused(extra):
    words = "predict", "model", "scene.tif", "-o", "a.tif", "--proba", "p.tif", *extra
    assert "COMPRES" in run(*words, "--co", "compres=lzw", status=1).stderr
    run(*words, "--co", "compress=lzw", "--co", "predictor=2")
    for name in ("a.tif", "p.tif"):
        with rasterio.open(name) as dataset:
            assert {"COMPRESSION": "LZW", "PREDICTOR": "2"}.items() <= dataset.tags(ns="IMAGE_STRUCTURE").items()


@pytest.fixture
def halves(job):
    """A scene in which band 1 tells only the first stripe from the others, with an offset of 100 and a mask."""
    image = stripes(noise=5)[0]
    image[0, :, 30:] = 3000
    with rasterio.open(write_raster("scene.tif", image), "r+") as dataset:
        dataset.offsets = [100] * 4
    write_raster("mask.tif", np.stack([job * 0, np.arange(60)[:, None] < 40 + job * 0]).astype(np.uint8))


COMMANDS = {
    "classify": (*LABELS, "--method", "mlc", "--folds", "0"),
    "cluster": ("--method", "fcm", "-p", "n_clusters=3"),
    "features": ("--features", "pca"),
}


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.usefixtures("halves")
def test_each_scene_option_changes_what_is_written(command):
    def written(*options):
        run(command, "scene.tif", *COMMANDS[command], "-o", "a.tif", "--overwrite", *options)
        return np.nan_to_num(read_raster("a.tif")[0])

    whole, one_band = written(), written("-b", "1")
    assert whole[9, 45] != whole[9, 75]
    assert one_band[9, 45] == one_band[9, 75]
    assert written("--bounds", "500000 3999600 500900 4000000").shape == (40, 90)
    masked = "--mask", "mask.tif", "--mask-band", "2"
    assert written(*masked).any(1).tolist() == [True] * 40 + [False] * 20
    assert written(*masked, "--invert-mask").any(1).tolist() == [False] * 40 + [True] * 20


@pytest.mark.usefixtures("halves")
def test_each_training_option_changes_the_model():
    def trained(*options):
        run("train", "scene.tif", "--method", "mlc", "-o", "model", "--overwrite", *options)
        return torchrs.load("model")

    plain = trained(*LABELS)
    assert plain.bands.mean - trained(*LABELS, "--no-scale").bands.mean == pytest.approx(100)
    assert trained(*LABELS, "--per-class", "7").samples == {3: 7, 20: 7, 311: 7}
    assert len({trained(*LABELS, "--per-class", "7", "--seed", seed).digest() for seed in "010"}) == 2
    assert trained(*LABELS, "--folds", "0").validation is None is not plain.validation
    assert trained(*LABELS, "-p", "shrinkage=0.5").estimator.shrinkage == 0.5
    assert trained(*LABELS, "--features", "pca").summary()["features"] == ["PCA"]
    assert trained(*LABELS, "--also", "scene.tif", "labels.gpkg").samples[3] == 2 * plain.samples[3]
    Path("legend.csv").write_text("code,name\n3,wood\n")
    assert trained(*LABELS, "--legend", "legend.csv").legend.title(3) == "3 wood"
    write_vectors("labels.gpkg", [box(0, 0, 3, 3), box(0, 80, 3, 3)], layer="other", kind=[8, 9])
    assert trained("--labels", "labels.gpkg", "--layer", "other").codes == (8, 9)
    assert [row["number"] for row in json.loads(run("info", "scene.tif", "-b", "3,1", "--json").stdout)["bands"]] == [
        3,
        1,
    ]


def test_each_mapping_option_changes_the_result(job):
    write_raster("noisy.tif", stripes(noise=500)[0])
    torchrs.train("noisy.tif", "labels.gpkg", "id", method="fuzzy-mlc", folds=0, output="model")

    def mapped(*options):
        return json.loads(run("predict", "model", "noisy.tif", "-o", "a.tif", "--overwrite", "--json", *options).stdout)

    assert mapped("--alpha", "0.05")["classes"][0]["upper_area"] > mapped()["classes"][0]["upper_area"]
    assert mapped("--threads", "3", "--device", "cpu")["device"] == "cpu (3 threads)"
    assert "768MB" in run("predict", "model", "noisy.tif", "-o", "b.tif", "--memory", "1MB", status=1).stderr
    annealed = "--smooth", "mrf", "-p", "mrf.solver=anneal", "-p", "mrf.sweeps=2"
    assert mapped(*annealed, "--seed", "1") != mapped(*annealed) != mapped()
    mapped("--report", "a.html", "--rgb", "4,4,1")
    assert "band 4, band 4, band 1" in Path("a.html").read_text("utf-8")
    Path("legend.csv").write_text("code,name\n3,wood\n")
    run("report", "a.tif", "--image", "noisy.tif", "--legend", "legend.csv", "-o", "b.html")
    assert "3 wood" in Path("b.html").read_text("utf-8")


def test_an_instance_gets_the_seed_and_all_that_its_name_brings(job):
    def trained(method, **options):
        return torchrs.train("scene.tif", "labels.gpkg", "id", method=method, folds=0, **options).estimator

    assert trained(torchrs.bayes.GMMNBC(1), seed=4).random_state == 4
    assert trained(torchrs.bayes.GMMNBC(1, random_state=5)).random_state == 5
    assert trained(ExtraTreesClassifier(2)).estimator.random_state == 0

    fuzzy = torchrs.fuzzy.FuzzyMaximumLikelihood()
    results = [
        torchrs.classify("scene.tif", "labels.gpkg", "id", output="a.tif", overwrite=True, method=one)[1]
        for one in (fuzzy, "fuzzy-mlc")
    ]
    assert results[0] == results[1]
    water = write_vectors("water.gpkg", [box(0, 35, 8, 8), box(30, 35, 8, 8)], id=[20, 20])
    maps = [
        torchrs.classify("scene.tif", water, method=one, folds=0)[1] for one in (torchrs.pu.BaggingPU(), "pu-bagging")
    ]
    np.testing.assert_array_equal(*maps)


def test_saving_a_model_never_replaces_an_input(job):
    model = torchrs.train("scene.tif", "labels.gpkg", "id", method="mlc", folds=0, output="model")
    for one, path in product((model, torchrs.load("model")), ("scene.tif", "labels.gpkg")):
        before = Path(path).read_bytes()
        with pytest.raises(TorchrsError, match="Choose another name"):
            one.save(path, overwrite=True)
        assert Path(path).read_bytes() == before
