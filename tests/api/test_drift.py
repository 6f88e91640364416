import numpy as np
import pytest
from scenes import write_raster

import torchrs


def rare_roads(seed):
    """A scene whose mean is far from that of equal samples of its three classes, and its map."""
    truth = np.ones((120, 120), np.uint8)
    truth[20::40] = 2
    truth[:, 20::40] = 3
    noise = np.random.default_rng(seed).normal(0, 30, (3, 120, 120))
    return (noise + np.where(truth == 1, 1000, 3000) + 100 * truth).astype(np.float32), truth


def test_dense_labels_stand_for_their_scene_and_for_its_like(caplog):
    image, truth = rare_roads(0)
    model, _ = torchrs.classify(image, truth, method="mlc", per_class=200, folds=0)
    torchrs.predict(model, rare_roads(1)[0])
    assert "unreliable" not in caplog.text


@pytest.mark.parametrize("is_further", [False, True])
def test_a_training_scene_is_known_again_whatever_its_labels(tmp_path, caplog, is_further):
    image, truth = rare_roads(0)
    labels = np.zeros_like(truth)
    labels[20, :20] = labels[60, :20] = 2
    labels[70:100, 60] = labels[70:100, 100] = 3
    labels[5:10, 5:10] = 1
    scene = write_raster(tmp_path / "scene.tif", image)
    drawn = write_raster(tmp_path / "labels.tif", labels)
    other = write_raster(tmp_path / "other.tif", rare_roads(1)[0])
    sources = {"source": other, "also": [(scene, drawn)]} if is_further else {"source": scene}
    torchrs.train(**sources, labels=drawn, method="mlc", folds=0, output=tmp_path / "model")
    model = torchrs.load(tmp_path / "model")

    copy = write_raster(tmp_path / "copy.tif", image)
    torchrs.predict(model, copy)
    assert "unreliable" not in caplog.text
    torchrs.predict(model, write_raster(tmp_path / "darker.tif", image - 50))
    assert "standard deviations from training's" in caplog.text
