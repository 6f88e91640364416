"""The pretrained step from file to file."""

import hashlib
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

rasterio = pytest.importorskip("rasterio")

from scenes import read_raster, run, stripes, write_raster  # noqa: E402

import torchrs  # noqa: E402
from torchrs.raster.scenes.opening import open_scene  # noqa: E402
from torchrs.raster.scenes.options import SceneOptions  # noqa: E402
from torchrs.samples.drawing import draw_unlabelled  # noqa: E402


def train(weights, scene="scene.tif", features="pretrained", colours=(3, 2, 1), **options):
    params = {"pretrained.weights": weights, "pretrained.bands": colours, "pretrained.patch_size": 2}
    params |= options.pop("params", {})
    return torchrs.train(scene, "labels.gpkg", "id", features=features, params=params, method="svm", folds=0, **options)


def test_maps_have_no_seams_and_nodata_does_not_bleed(job, weights, uncached, device):
    image = stripes(noise=400)[0]
    hole = np.zeros(job.shape, bool)
    hole[30:36, 20:40] = True
    for fill in (0, 65535):
        write_raster(f"holed{fill}.tif", np.where(hole, fill, image).astype(np.uint16), nodata=fill)
    steps = ["pca", "texture", "pretrained"]
    train(weights, "holed0.tif", steps, index="ratio=b1/b2", device=device).save("model")
    torchrs.predict("model", "holed0.tif", "a.tif", proba="pa.tif", smooth="mrf", device=device)
    torchrs.predict("model", "holed65535.tif", "b.tif", proba="pb.tif", smooth="mrf", tile_size=23, device=device)
    np.testing.assert_array_equal(read_raster("a.tif"), read_raster("b.tif"))
    np.testing.assert_allclose(read_raster("pa.tif"), read_raster("pb.tif"), atol=1e-3)
    assert np.mean(read_raster("a.tif") == np.where(hole, 0, job)) > 0.8


def test_the_feature_raster_holds_what_training_saw(job, weights, uncached):
    stack = train(weights).pipeline.stack
    words = ["-p", f"pretrained.weights={weights}", "-p", "pretrained.bands=3,2,1", "-p", "pretrained.patch_size=2"]
    words += ["--labels", "labels.gpkg", "--field", "id", "--tile-size", "32"]
    run("features", "scene.tif", "--features", "pretrained", *words, "-o", "features.tif")
    np.testing.assert_array_equal(read_raster("features.tif"), stack.transform(read_raster("scene.tif")))


def test_the_components_together_weigh_as_much_as_the_other_features(job, weights):
    for weight in (1, 0.25):
        pipeline = train(weights, params={"pretrained.weight": weight}).pipeline
        features = pipeline.stack.transform(read_raster("scene.tif"))
        rows, cols = np.indices(job.shape)
        labelled = np.isin(rows % 20, range(2, 7)) & np.isin(cols % 30, range(5, 11))
        variances = (features[:, labelled].std(1) / pipeline.scale) ** 2
        # The scale also takes in the copies of these pixels at pasted edges.
        assert variances[:4] == pytest.approx(1, rel=0.05)
        assert variances[4:].sum() == pytest.approx(4 * weight, rel=0.25)
        assert len(set(pipeline.scale[4:])) == 1


def test_the_colours_come_from_roles_tags_or_the_user(job, weights):
    def colours(scene, typed=None, **options):
        return train(weights, scene, colours=typed, **options).pipeline.stack.spatial_[0].bands

    with pytest.raises(torchrs.TorchrsError, match=r"roles red, green and blue.*pretrained\.bands=3,2,1"):
        colours("scene.tif")
    write_raster("photo.tif", (read_raster("scene.tif")[:3] // 16).astype(np.uint8))
    assert colours("photo.tif") == (1, 2, 3)
    with rasterio.open("scene.tif", "r+") as file:
        file.descriptions = "blue", "green", "red", "nir"
    assert colours("scene.tif") == (3, 2, 1)
    assert colours("scene.tif", bands=[4]) == (1,)
    assert colours("scene.tif", "nir, red, green") == (4, 3, 2)
    assert colours("scene.tif", (4, 3, 2), bands=[2, 3, 4]) == (3, 2, 1)
    with pytest.raises(torchrs.TorchrsError, match="has 1, which is not exactly one of the bands in use"):
        colours("scene.tif", (3, 2, 1), bands=[2, 3, 4])


def test_a_model_opens_without_its_weights_or_transformers(job, weights, tmp_path, uncached):
    train(shutil.copytree(weights, tmp_path / "own")).save("model")
    shutil.rmtree("own")
    script = "import sys, torchrs; torchrs.load('model').summary(); assert 'transformers' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)
    assert "Pretrained" in run("info", "model").output
    assert "TORCHRS_WEIGHTS" in run("predict", "model", "scene.tif", "-o", "map.tif", status=1).output


def test_crops_with_a_wide_halo_share_cells_and_go_to_disk_beyond_a_budget(tmp_path, monkeypatch):
    image = np.random.default_rng(0).integers(1, 60_000, (2, 600, 1100), np.uint16)
    scene = open_scene(write_raster(tmp_path / "scene.tif", image), SceneOptions())
    monkeypatch.setattr("torchrs.samples.crops._MEMORY_BYTES", 2 << 20)
    monkeypatch.setattr("torchrs.samples.spill._FILE_BYTES", 1 << 20)
    samples = draw_unlabelled(scene, 500, 0, 0, 175)
    chips = samples.chips(175)
    assert sum(chip.image.numel() for chip in chips) < 3 * image.size
    for chip in chips:
        rows, cols = (slice(start, start + size) for start, size in zip(chip.origin, chip.valid.shape, strict=True))
        assert torch.equal(chip.image.float(), torch.from_numpy(image[:, rows, cols]).float())
        assert chip.valid.all()
    arrays = [crop.pixels.values for crop in samples.parts[0].crops._crops.values()]
    assert 0 < sum(array.nbytes for array in arrays if array.flags.owndata) <= 2 << 20
    assert any(isinstance(array.base, np.memmap) for array in arrays)


def test_info_names_the_weights_and_their_hash(job, weights):
    train(weights).save("model")
    digest = hashlib.sha256(Path(weights, "model.safetensors").read_bytes()).hexdigest()
    assert f"Pretrained weights: {weights}, with SHA-256 {digest}" in run("info", "model").stdout
