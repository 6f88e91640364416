"""Products in the jobs, and beside other rasters."""

import json
import re

import numpy as np
import pytest
from product_checks import CLOUDS, S2_BANDS, check, pixels
from products import CIRRUS, CLOUD, FILL, SHADOW, TRUTH, landsat, marked, packed, reflectance, sentinel2
from scenes import read_raster, run, training_polygons, write_raster

import torchrs
from torchrs import TorchrsError
from torchrs.raster.scenes.display import display_bands
from torchrs.report.pictures import image_picture


def test_a_product_with_other_rasters():
    safe = sentinel2(".")
    heights = np.arange(60 * 90, dtype=np.float32).reshape(60, 90)
    write_raster("dem.tif", heights)
    scene = torchrs.open_scene(["dem.tif", safe])
    assert scene.band_names == ["dem", *S2_BANDS]
    assert "dem.tif" in scene.files
    values, valid, _ = pixels(scene)
    np.testing.assert_array_equal(values[0, valid], heights[valid])
    check(scene.select(S2_BANDS), 10)
    with pytest.raises(TorchrsError, match=r"--mosaic.*--series.*--composite"):
        torchrs.open_scene([safe, landsat(".")])
    with pytest.raises(TorchrsError, match=r"holds 2 products"):
        torchrs.open_scene(".")


@pytest.mark.parametrize(
    ("name", "role"),
    [
        ("T29UNU_20221005T115411_B8A_20m.tif", "nir08"),
        ("S2A_OPER_MSI_L1C_TL_SGS__20160601T101031_A005000_T33SVV_B04.tif", "red"),
        ("LC09_L2SP_008059_20220101_20220102_02_T1_SR_B4.TIF", "red"),
        ("LC08_L2SP_008059_20191201_20200825_02_T1_ST_B10.TIF", "thermal"),
        ("LT05_L1TP_008059_19880101_20200825_02_T1_B4.TIF", "nir"),
        ("LE07_L1TP_008059_20010101_20200825_02_T1_B6_VCID_2.TIF", "thermal2"),
        ("LT52240631988227CUB02_B3.TIF", "red"),
        ("LM02_L1GS_001004_19750411_20200908_02_T2_B5.TIF", "red"),
        ("LC08_L2SP_008059_20191201_20200825_02_T1_QA_PIXEL.TIF", ""),
        ("field_B4.tif", ""),
    ],
)
def test_band_files_given_by_hand(name, role):
    stored = np.array([[5, 0, 7], [1, 2, 3]], np.uint16)
    scene = torchrs.open_scene(write_raster(name, stored))
    [band] = scene.bands
    assert (band.name, band.role, band.nodata) == ("", role, 0 if role else None)
    np.testing.assert_array_equal(pixels(scene).values[0], stored)


def test_a_model_maps_products_across_the_offset():
    training_polygons("labels.gpkg")
    old = sentinel2(".", baseline="03.01")
    run("train", old, "--labels", "labels.gpkg", "--field", "id", "--method", "mlc", "--folds", 0, "-o", "model")
    new = packed(sentinel2(".", baseline="05.00"))
    run("predict", "model", new, "-o", "map.tif", "--report", "map.html")
    np.testing.assert_array_equal(read_raster("map.tif")[0], TRUTH * ~marked(FILL, CLOUD, CIRRUS, SHADOW))
    clash = run("train", new, "--labels", "labels.gpkg", "--field", "id", "-o", new, "--overwrite", status=1)
    assert "is also an input" in clash.output


def test_true_colour_is_found_by_role():
    for product, names in ((sentinel2("."), ["B04", "B03", "B02"]), (landsat(".", 5), ["B3", "B2", "B1"])):
        scene = torchrs.open_scene(product, ["nir", "swir1"])
        assert scene.select(display_bands(scene)).band_names == names
    picture = image_picture(scene)[:18]
    for channel, role in enumerate(["red", "green", "blue"]):
        assert np.corrcoef(picture[..., channel].ravel(), reflectance(role)[:54:3, ::3].ravel())[0, 1] > 0.99


def test_info():
    folder = landsat(".")
    text = run("info", folder).output
    assert "Landsat 8 OLI/TIRS L2SP, 2019-12-01 10:10 UTC, sun azimuth 150.5, sun elevation 40.0" in text
    assert "B1 (coastal), B10 (thermal)" in text
    assert f"drops bits 1, 2, 3, 4 ({CLOUDS})" in text
    assert re.search(r"B5 +nir .* 2.75e-05 +-0.2", text)
    assert json.loads(run("info", folder, "--json").stdout)["products"][0]["cloud_cover"] == 0.125
