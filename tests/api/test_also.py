import json
from collections import Counter

import numpy as np
import pytest
from rasterio.transform import Affine
from rasterio.warp import transform
from scenes import CRS, box, read_raster, run, stripes, write_raster, write_vectors

import torchrs
from torchrs import TorchrsError
from torchrs.api.sources import TrainingData
from torchrs.raster.scenes.options import SceneOptions

QUICK = {"method": "mlc", "folds": 0}
TRAIN = ("train", "--method", "mlc", "--folds", "0", "-o", "model", "--overwrite", "--json")


@pytest.fixture
def dates(job):
    """clear.tif and cloudy.tif, whose band 5 marks clouds. Those cover two of each class's three polygons."""
    image = stripes()[0]
    clouds = np.zeros_like(image[:1])
    write_raster("clear.tif", np.concatenate([image, clouds]))
    clouds[:, :40] = 1
    write_raster("cloudy.tif", np.concatenate([np.where(clouds, 9000, image), clouds]))


def samples_of(done):
    return {row["code"]: row["samples"] for row in json.loads(done.stdout)["classes"]}


@pytest.mark.usefixtures("dates")
def test_each_scene_is_masked_by_its_own_band():
    words = "clear.tif", "--labels", "labels.gpkg", "--field", "id", "--also", "cloudy.tif", "labels.gpkg"
    done = run(*TRAIN, *words, "--mask-band", "5", "--invert-mask", "-b", "2..4")
    assert samples_of(done) == {3: 120, 20: 120, 311: 120}
    assert torchrs.load("model").bands.high.max() < 4000
    assert "brighter" not in done.stderr


@pytest.mark.usefixtures("dates")
def test_a_scene_or_its_keywords_may_bring_a_mask():
    masking = {"mask": "cloudy.tif", "mask_band": 5, "invert_mask": True}
    for also in (("cloudy.tif", "labels.gpkg", masking), (torchrs.open_scene("cloudy.tif", **masking), "labels.gpkg")):
        assert torchrs.train("clear.tif", "labels.gpkg", "id", bands=[1, 2], also=[also], **QUICK).samples[3] == 120
    with pytest.raises(TorchrsError, match="not 'feild'"):
        torchrs.train("clear.tif", "labels.gpkg", "id", also=[("cloudy.tif", "labels.gpkg", {"feild": "id"})])


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.usefixtures("dates")
def test_unmasked_clouds_are_pointed_out_in_either_scene(caplog, order):
    first, second = ["clear.tif", "cloudy.tif"][::order]
    torchrs.train(first, "labels.gpkg", "id", bands=[1, 2, 3, 4], also=[(second, "labels.gpkg")], **QUICK)
    assert "67% of the labelled pixels" in caplog.text
    assert "(cloudy.tif) are far brighter" in caplog.text


@pytest.mark.parametrize(("factor", "is_named"), [(1e-4, True), (16, True), (1.15, False)])
def test_a_scene_on_another_scale_is_named(job, caplog, factor, is_named):
    write_raster("other.tif", (stripes()[0] * factor).astype(np.float32))
    torchrs.train("scene.tif", "labels.gpkg", "id", also=[("other.tif", "labels.gpkg")], **QUICK)
    assert ("(other.tif) are on another scale" in caplog.text) == is_named
    assert "brighter" not in caplog.text


def test_fields_and_layers_apply_to_all_vectors_or_in_order(job):
    write_raster("raster.tif", np.where(np.arange(60)[:, None] == 59, job, 0).astype(np.int16))
    write_vectors("two.gpkg", [box(50, 0, 2, 2)], layer="a", kind=[3], id=[20])
    write_vectors("two.gpkg", [box(50, 0, 3, 3)], layer="b", kind=[3], id=[20])
    words = *TRAIN, "scene.tif", "--labels", "two.gpkg", "--also", "scene.tif", "raster.tif"
    words += "--also", "scene.tif", "two.gpkg"
    assert samples_of(run(*words, "--layer=a", "--field=kind")) == {3: 38, 20: 30, 311: 30}
    in_order = "--layer=a", "--layer=b", "--field=kind", "--field=", "--field=id"
    assert samples_of(run(*words, *in_order)) == {3: 34, 20: 39, 311: 30}
    assert "--field is given 4 times for 3 set(s) of labels" in run(*words, *in_order, "--field=id", status=1).stderr
    also = [("scene.tif", "two.gpkg", {"layer": "b", "field": "kind"})]
    assert torchrs.train("scene.tif", "labels.gpkg", "id", also=also, **QUICK).samples[3] == 99


def test_bounds_apply_to_a_scene_in_another_crs(job):
    (x,), (y,) = transform(CRS, "EPSG:3857", [500_000], [4_000_000])
    write_raster("other.tif", stripes()[0], "EPSG:3857", Affine(12.4, 0, x, 0, -12.4, y))
    north = (500_000, 3_999_850, 500_900, 4_000_000)
    model = torchrs.train("scene.tif", "labels.gpkg", "id", bounds=north, also=[("other.tif", "labels.gpkg")], **QUICK)
    assert model.samples == {3: 60, 20: 60, 311: 60}


def test_an_error_names_its_scene(job):
    write_raster("fewer.tif", stripes()[0][:3])
    with pytest.raises(TorchrsError, match=r"Scene 2 \(fewer.tif\): .*4 bands"):
        torchrs.train("scene.tif", "labels.gpkg", "id", also=[("fewer.tif", "labels.gpkg")], **QUICK)


def test_scenes_without_georeferencing_are_different_ground():
    image, truth = stripes()
    labels = {"labels": truth, "field": None, "layer": None, "legend": None, "per_class": 200}
    samples = TrainingData(image, SceneOptions(), labels, [(image, truth)] * 2).draw(0, 0)
    groups = [set(part) for part in samples.groups.reshape(3, -1)]
    assert len(set.union(*groups)) == 3 * len(groups[0]) > 3


def test_the_cloudy_date_of_chiapas_adds_its_clear_pixels_alone(data, tmp_path, caplog):
    clear, cloudy = sorted((data / "landsat7_chiapas").glob("*_stack.gtif"))
    labels = data / "landsat7_chiapas" / "training_data.gtif"
    codes = read_raster(labels)[0]
    first, second = read_raster(clear), read_raster(cloudy)
    is_labelled = codes > 0
    is_clear = is_labelled & (second[7] == 0)
    masking = {"mask_band": 8, "mask_values": [2, 4], "invert_mask": True}

    alone = torchrs.train(clear, labels, **masking)
    both = torchrs.train(clear, labels, also=[(cloudy, labels)], **masking)
    assert both.samples == Counter(codes[is_labelled].tolist()) + Counter(codes[is_clear].tolist())
    expected = np.hstack([first[:7, is_labelled], second[:7, is_clear]])
    np.testing.assert_allclose(both.bands.mean, expected.mean(1), rtol=1e-4)
    assert "brighter" not in caplog.text

    def accuracy(model, date):
        torchrs.predict(model, date, tmp_path / "map.tif", overwrite=True, **masking)
        return torchrs.assess(tmp_path / "map.tif", labels).overall

    # The seasons differ, so only a model that has seen both fits both.
    assert accuracy(alone, cloudy) < 0.7
    assert min(accuracy(both, clear), accuracy(both, cloudy)) > 0.85
    torchrs.train(clear, labels, also=[(cloudy, labels)], bands=range(1, 8), **QUICK)
    assert f"({cloudy}) are far brighter" in caplog.text
