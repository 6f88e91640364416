"""Feature steps, smoothing, clustering and single classes, from file to file."""

import json

import numpy as np
import pytest
import rasterio
from networks import tiny_network
from scenes import box, read_raster, run, stripes, write_raster, write_vectors
from sklearn.decomposition import PCA
from sklearn.metrics import adjusted_rand_score

import torchrs
from torchrs.filters import BandSelector, MatchedFilters, Texture
from torchrs.model.registry import FEATURES, METHODS, tags_of

LABELS = ("--labels", "labels.gpkg", "--field", "id")


@pytest.fixture
def holed(job):
    """Noisy scenes whose hole is filled with different nodata values; the true map."""
    image, truth = stripes(noise=400)[0], job.copy()
    truth[30:36, 20:40] = 0
    for fill in (0, 65535):
        write_raster(f"holed{fill}.tif", np.where(truth > 0, image, fill).astype(np.uint16), nodata=fill)
    return truth


@pytest.mark.parametrize("steps", [*([name] for name in FEATURES), ["pca", "texture", "morphology"]], ids="+".join)
def test_features_have_no_seams_and_nodata_does_not_bleed(holed, device, steps):
    options = {"features": steps, "params": {"C": 10, "gamma": "scale"}, "folds": 2, "device": device}
    if steps == ["indices"]:
        options |= {"features": (), "index": "ratio=b1/b2"}
    if steps == ["pretrained"]:
        options["params"] |= {"pretrained.weights": tiny_network("./network"), "pretrained.bands": (3, 2, 1)}
    torchrs.train("holed0.tif", "labels.gpkg", "id", **options).save("model")
    torchrs.predict("model", "holed0.tif", "a.tif", device=device)
    torchrs.predict("model", "holed65535.tif", "b.tif", tile_size=23, device=device)
    np.testing.assert_array_equal(read_raster("a.tif"), read_raster("b.tif"))
    np.testing.assert_array_equal(read_raster("a.tif")[0] == 0, holed == 0)
    assert np.mean(read_raster("a.tif") == holed) > 0.7


@pytest.mark.parametrize("words", [("majority",), ("mrf",), ("mrf", "-p", "mrf.edges=0.5", "-p", "mrf.solver=anneal")])
def test_smoothing_helps_without_seams_and_fills_proba(holed, words):
    run("train", "holed0.tif", *LABELS, "--method", "mlc", "--folds", "0", "-o", "model")
    run("predict", "model", "holed0.tif", "-o", "plain.tif")
    run("predict", "model", "holed0.tif", "-o", "a.tif", "--smooth", *words)
    run(
        "predict", "model", "holed65535.tif", "-o", "b.tif", "--tile-size", "33", "--proba", "p.tif", "--smooth", *words
    )
    smoothed, shares = read_raster("a.tif")[0], read_raster("p.tif")
    assert np.mean(smoothed == holed) > np.mean(read_raster("plain.tif") == holed) + 0.1
    np.testing.assert_array_equal(read_raster("b.tif")[0], smoothed)
    np.testing.assert_array_equal(np.where(np.isnan(shares[0]), 0, np.array([3, 20, 311])[shares.argmax(0)]), smoothed)


@pytest.mark.parametrize(("name", "step"), [("select", BandSelector), ("matched", MatchedFilters)])
def test_steps_that_learn_from_the_classes_never_see_the_held_out_samples(job, monkeypatch, name, step):
    sizes = []
    fit = step.fit_chips

    def counted(self, chips, y, groups):
        sizes.append(len(y))
        return fit(self, chips, y, groups)

    monkeypatch.setattr(step, "fit_chips", counted)
    torchrs.train("scene.tif", "labels.gpkg", "id", method="mlc", features=name, folds=3)
    whole, *folds = sizes
    assert (whole, len(folds)) == (270, 3)
    assert max(folds) <= 180


def test_the_feature_raster_is_the_transform_of_the_whole_image(holed):
    run(
        "features",
        "holed0.tif",
        "--features",
        "texture",
        "-p",
        "texture.windows=(3,7)",
        "--tile-size",
        "32",
        "-o",
        "stack.tif",
    )
    image = read_raster("holed0.tif")
    expected = Texture(windows=(3, 7)).fit(image, valid=holed > 0).transform(image, holed > 0)
    with rasterio.open("stack.tif") as stack:
        assert len(set(stack.descriptions)) == len(expected)
        np.testing.assert_allclose(stack.read(), expected, atol=1e-3)
    assert "label" in run("features", "scene.tif", "--features", "matched", "-o", "b.tif", status=1).stderr


@pytest.mark.parametrize(
    "words", [("--method", "gmm-uc"), ("--method", "fcm"), ("--method", "fcm", "-p", "n_clusters=3")]
)
def test_clusters_find_the_stripes(job, words):
    run("cluster", "scene.tif", "-o", "map.tif", "--proba", "p.tif", *words)
    assert adjusted_rand_score(job.ravel(), read_raster("map.tif").ravel()) > 0.99
    np.testing.assert_array_equal(read_raster("p.tif").argmax(0) + 1, read_raster("map.tif")[0])


def test_c_means_says_what_it_chose_and_when_it_is_capped(job):
    words = ("cluster", "scene.tif", "--method", "fcm", "-o", "map.tif", "--overwrite")
    said = run(*words).stderr
    assert "chose 3 cluster" in said
    assert "cap" not in said
    assert "cap of 2 clusters" in run(*words, "-p", "max_clusters=2").stderr
    assert "too few pixels" in run(*words, "--samples", "8").stderr
    assert "chose" not in run(*words, "-p", "n_clusters=2").stderr
    assert "leave out" in run(*words, "-p", "n_clusters=2", "-p", "max_clusters=4", status=1).stderr


def test_clusters_like_a_class_are_mapped_as_it(job):
    write_vectors("few.gpkg", [box(0, 80, 2, 2), box(0, 0, 2, 2)], id=[3, 3])
    run("cluster", "scene.tif", "-o", "map.tif", "--labels", "few.gpkg", "--proba", "p.tif")
    np.testing.assert_array_equal(read_raster("map.tif")[0], np.where(job == 20, 4, 3))
    assert len(read_raster("p.tif")) == 2
    model, _ = torchrs.cluster("scene.tif", labels="few.gpkg", params={"merge": False})
    assert len(set(model.legend.colours)) == 3
    assert sum("like" in name for name in model.legend.names) == 1
    assert "give --labels" in run("cluster", "scene.tif", "-o", "b.tif", "-p", "merge=false", status=1).stderr


def test_a_class_without_a_cluster_is_pointed_out(job, caplog):
    write_vectors("few.gpkg", [box(0, 0, 4, 4), box(10, 0, 2, 2)], id=[3, 9])
    model, _ = torchrs.cluster("scene.tif", labels="few.gpkg")
    assert 9 not in model.codes
    assert "No cluster resembles" in caplog.text


def test_a_few_labels_name_the_clusters(job):
    write_vectors("few.gpkg", [box(0, 80, 2, 2), box(0, 0, 2, 2)], id=[311, 3])
    run("cluster", "scene.tif", "-o", "map.tif", "--labels", "few.gpkg")
    np.testing.assert_array_equal(read_raster("map.tif")[0], np.where(job == 20, 312, job))


@pytest.mark.parametrize("method", ["fuzzy-mlc", "fuzzy-rules"])
def test_alpha_cuts_bracket_the_crisp_area(holed, method):
    result = json.loads(
        run("classify", "holed0.tif", *LABELS, "--method", method, "--folds", "0", "-o", "a.tif", "--json").stdout
    )
    for row in result["map"]["classes"]:
        assert 0 < row["lower_area"] < row["area"] < row["upper_area"] < 54


def test_rejected_pixels_are_nodata(job):
    image, _ = stripes()
    image[:, 50:, :10] = 9000
    write_raster("cloudy.tif", image)
    _, result = torchrs.classify(
        "cloudy.tif", "labels.gpkg", "id", output="a.tif", method="mlc", params={"reject": 1e-12}
    )
    np.testing.assert_array_equal(read_raster("a.tif")[0], job * (image[0] < 9000))
    assert result.routes["rejected"] == pytest.approx(100 / 5400)


@pytest.mark.parametrize("method", [name for name in METHODS if tags_of(name).learns_from_positives])
def test_one_class_from_its_samples_alone(job, method):
    write_vectors("water.gpkg", [box(0, 35, 8, 8), box(30, 35, 8, 8)], id=[20, 20])
    run("train", "scene.tif", "--labels", "water.gpkg", "--method", method, "-o", "model")
    run("predict", "model", "scene.tif", "-o", "map.tif")
    assert np.mean(read_raster("map.tif")[0] == np.where(job == 20, 20, 0)) > 0.9
    assert torchrs.load("model").summary()["validation"] == {"samples": 128, "recall": pytest.approx(0.9, abs=0.101)}


def test_principal_components_keep_their_relative_spread(job):
    samples = torchrs.sample("scene.tif", "labels.gpkg", "id")
    model = torchrs.train(samples, method="knn", features="pca", folds=0)
    components = PCA().fit_transform(samples.X.astype(float))
    np.testing.assert_allclose(model.pipeline.scale, np.sqrt(components.var(0).mean()), rtol=1e-4)


def test_a_mixture_takes_a_number_of_clusters_and_says_when_it_is_capped(job, caplog):
    for count in (2, 5):
        model, _ = torchrs.cluster("scene.tif", params={"n_clusters": count})
        assert len(model.codes) == count
    torchrs.cluster("scene.tif")
    assert "cap" not in caplog.text
    torchrs.cluster("scene.tif", params={"max_components": 2})
    assert "cap of 2 clusters" in caplog.text
    with pytest.raises(torchrs.TorchrsError, match="leave out"):
        torchrs.cluster("scene.tif", params={"n_clusters": 2, "max_components": 4})
