"""STAC items give the bands and values of the products that they describe."""

import json
from pathlib import Path

import numpy as np
import pytest
from product_checks import check, check_description, edit, pixels
from products import landsat, stac_item
from scenes import write_raster

import torchrs


@pytest.mark.parametrize("catalogue", ["earth-search", "earth-search-c1", "planetary-computer", "1.1"])
def test_stac(catalogue):
    scene = torchrs.open_scene(stac_item("item", catalogue))
    assert scene.band_names == ["B02", "B04", "B05", "B06", "B08", "B11"]
    check(scene, 10)
    check_description(scene, "Sentinel-2A MSI", "L2A", (2022, 10, 5))


@pytest.mark.parametrize("start", ["{}/", "file://{}/", "../item/images/", "s3://bucket/"])
def test_stac_hrefs(start, tmp_path, monkeypatch):
    path = stac_item("item")
    edit(path, r"(\./)?images/", start.format(tmp_path / "item/images"))
    if start.startswith("s3"):
        path = path.rename("item/images/item.json")
        # The copies beside the item are used. Were they not, this stops the request.
        monkeypatch.setattr("torchrs.raster.scenes.products.stacking.open_raster", local_only)
    check(torchrs.open_scene(path), 10)


def local_only(path):
    assert Path(path).is_file()
    return torchrs.raster.datasets.open_raster(path)


def write_item(assets, **properties):
    item = {"type": "Feature", "stac_version": "1.0.0", "id": "item", "properties": properties, "assets": assets}
    Path("item.json").write_text(json.dumps(item))
    return "item.json"


@pytest.mark.parametrize(("satellite", "level"), [(5, 2), (9, 2), (7, 1)])
def test_landsat_items_without_a_scale(satellite, level):
    folder = landsat(".", satellite, level)
    assets = {f"asset {number}": {"href": str(file)} for number, file in enumerate(folder.iterdir())}
    item = write_item(assets, platform=f"LANDSAT_{satellite}", **{"landsat:correction": f"L{level}"})
    scene = torchrs.open_scene(item)
    assert len(scene.bands) == 6
    check(scene, 30)


def test_an_item_of_another_sensor():
    stored = np.arange(2 * 60 * 90, dtype=np.int16).reshape(2, 60, 90)
    write_raster("image.tif", stored)
    bands = [{"name": "one", "eo:common_name": "nir", "raster:offset": 5}, {"name": "two", "eo:common_name": "red"}]
    item = write_item({"image": {"href": "image.tif", "bands": bands, "raster:scale": 2, "nodata": 7}}, platform="x")
    scene = torchrs.open_scene(item)
    assert [(band.name, band.role) for band in scene.bands] == [("one", "nir"), ("two", "red")]
    values, valid, _ = pixels(scene)
    assert np.flatnonzero(~valid).tolist() == [7]
    np.testing.assert_array_equal(values[:, valid], 2 * stored[:, valid] + [[5], [0]])
    assert torchrs.open_scene(write_item({"image": {"href": "image.tif"}})).band_names == ["image 1", "image 2"]
