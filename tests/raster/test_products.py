"""Products give the reflectance that they were made from, with their fill and clouds left out."""

import json
import logging
import pickle
import random
import re
import shutil
import zipfile
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import products
import pytest
from products import CIRRUS, CLOUD, FILL, SHADOW, TRUTH, landsat, marked, packed, reflectance, sentinel2, stac_item
from scenes import read_raster, run, training_polygons, write_raster

import torchrs
from torchrs import TorchrsError
from torchrs.api.running import limits
from torchrs.raster.scenes.display import display_bands
from torchrs.report.pictures import image_picture
from torchrs.tiles.reading import read_window

CLOUDS = "cloud, cirrus or cloud shadow"
S2_BANDS = ["B02", "B03", "B04", "B05", "B06", "B07", "B08", "B8A", "B11", "B12"]


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    caplog.set_level(logging.INFO, "torchrs")


def pixels(scene):
    return read_window(scene, scene.grid.extent)


def check(scene, metres, clouds=(CLOUD, CIRRUS, SHADOW)):
    """The scene is the builders' ground, at a pixel size."""
    assert scene.grid.transform.a == metres
    thinned = np.s_[:: metres // 10, :: metres // 10]
    values, valid, causes = pixels(scene)
    np.testing.assert_array_equal(valid, ~marked(FILL, *clouds)[thinned])
    np.testing.assert_array_equal(causes.get(CLOUDS, np.zeros_like(valid)), marked(*clouds)[thinned])
    for band, plane in zip(scene.bands, values, strict=True):
        np.testing.assert_allclose(plane[valid], reflectance(band.role)[thinned][valid], atol=1e-4)


def check_description(scene, sensor, level, date):
    [product] = scene.products
    assert product[1:3] == (sensor, level)
    assert product.time == datetime(*date, 10, 10, 31, 24000, UTC)
    assert product[4:] == (products.SUN_AZIMUTH, products.SUN_ELEVATION, 0.125)


def edit(path, old, new):
    text = path.read_text()
    assert re.search(old, text)
    path.write_text(re.sub(old, new, text))


def one(folder, pattern):
    [path] = Path(folder).rglob(pattern)
    return path


@pytest.mark.parametrize("level", ["L1C", "L2A"])
@pytest.mark.parametrize(("baseline", "old_names"), [("02.02", True), ("03.01", False), ("05.00", False)])
def test_sentinel2(level, baseline, old_names):
    safe = sentinel2(".", level, baseline, "2016-06-01", old_names)
    scene = torchrs.open_scene(safe)
    assert scene.band_names == S2_BANDS
    assert [band.role for band in scene.bands[2::4]] == ["red", "nir"]
    check(scene, 10, (CLOUD, CIRRUS, SHADOW) if level == "L2A" else (CLOUD, CIRRUS))
    check(torchrs.open_scene(safe, ["B01", "nir09"], keep_clouds=True), 10, ())
    check_description(scene, "Sentinel-2A MSI", level, (2016, 6, 1))


@pytest.mark.parametrize("level", [1, 2])
@pytest.mark.parametrize("satellite", [4, 5, 7, 8, 9])
def test_landsat(satellite, level):
    folder = landsat(".", satellite, level)
    sensor = {4: "TM", 5: "TM", 7: "ETM+"}.get(satellite, "OLI/TIRS")
    for source in (folder, *folder.glob("*_MTL.*")):
        scene = torchrs.open_scene(source)
        assert [band.role for band in scene.bands] == ["blue", "green", "red", "nir", "swir1", "swir2"]
        assert scene.band_names[2] == ("B4" if satellite >= 8 else "B3")
        check(scene, 30)
        check_description(scene, f"Landsat {satellite} {sensor}", "L2SP" if level == 2 else "L1TP", (2019, 12, 1))
    heat, valid, _ = pixels(torchrs.open_scene(folder, ["thermal"]))
    np.testing.assert_allclose(heat[0, valid], 300 if level == 2 else 9, atol=0.01)


def test_mss_and_a_panchromatic_band():
    scene = torchrs.open_scene(landsat(".", 5, 1, sensor="MSS"))
    assert [band.role for band in scene.bands] == ["green", "red", "nir08", "nir"]
    check(scene, 30)
    assert display_bands(scene) == [4, 2, 1]
    check(torchrs.open_scene(landsat(".", 8, 1), ["pan", "red"]), 10)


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


@pytest.mark.parametrize(
    ("build", "kind"), [(sentinel2, "zip"), (landsat, "zip"), (landsat, "tar"), (landsat, "gztar")]
)
def test_archives_are_read_in_place_from_any_folder(build, kind, tmp_path, monkeypatch):
    archive = packed(build("down loads"), kind)
    scene = torchrs.open_scene(Path("down loads", archive.name))
    assert scene.files == (str(archive.absolute()),)
    sent = pickle.dumps(scene.for_workers())
    monkeypatch.chdir("down loads")
    check(pickle.loads(sent), 10 if build is sentinel2 else 30)
    assert {path.name for path in tmp_path.rglob("*") if path.is_file()} == {archive.name}


@pytest.mark.skipif(not Path("/proc/self/io").exists(), reason="needs Linux's count of the bytes read")
def test_a_compressed_zip_is_not_inflated_again_for_every_block():
    safe = sentinel2(".", "L1C")
    noise = np.random.default_rng(0).integers(1, 9000, (1024, 1024), np.uint16)
    blocks = {"driver": "JP2OpenJPEG", "reversible": True, "quality": 100, "blockxsize": 128, "blockysize": 128}
    write_raster(one(safe, "*_B02.jp2"), noise, **blocks)
    archive = packed(safe)
    scene = torchrs.open_scene(archive, ["B02"], keep_clouds=True)

    def bytes_read():
        return int(Path("/proc/self/io").read_text().split()[1])

    with limits(1, None):
        pixels(torchrs.open_scene(archive, ["B03"]))
        before = bytes_read()
        np.testing.assert_array_equal(pixels(scene).values[0], (noise * 1e-4 - 0.1).astype(np.float32))
    assert bytes_read() - before < 5 * archive.stat().st_size


def test_every_way_to_name_a_sentinel2_product():
    safe = sentinel2("download")
    tile = one(safe, "MTD_TL.xml")
    for source in ("download", f"{safe}/", safe / "MTD_MSIL2A.xml", tile, tile.parent):
        assert torchrs.open_scene(source).band_names == S2_BANDS
    shutil.copytree(tile.parent, safe / "GRANULE/another")
    with pytest.raises(TorchrsError, match=r"holds 2 tiles.*--mosaic"):
        torchrs.open_scene(safe)
    check(torchrs.open_scene(safe / "GRANULE/another"), 10)


@pytest.mark.parametrize("metres", [20, 60])
def test_a_resolution_takes_the_products_own_files(metres):
    safe = sentinel2(".")
    scene = torchrs.open_scene(safe, resolution=metres)
    check(scene, metres)
    assert [band.name for band in scene.bands if band.file.grid.transform.a != metres] == ["B08"]
    assert scene.masks[0].file.grid.transform.a == metres
    assert "_20m" in str(torchrs.open_scene(safe, ["B04"], resolution=40).bands[0].file)


def test_defective_pixels_go_even_when_clouds_stay():
    safe = sentinel2(".")
    file = one(safe, "*SCL_20m.jp2")
    classes = np.arange(30 * 45).reshape(30, 45).astype(np.uint8) % 12
    write_raster(file, classes, transform=products.TRANSFORM * products.Affine.scale(2))
    for keep, dropped in ((True, [0, 1]), (False, [0, 1, 3, 8, 9, 10])):
        valid = pixels(torchrs.open_scene(safe, keep_clouds=keep, resolution=20)).valid
        np.testing.assert_array_equal(valid[:27], ~np.isin(classes, dropped)[:27])


def test_outlines_of_clouds_with_holes_or_none(caplog):
    safe = sentinel2(".", "L1C", "02.09")
    gml = one(safe, "*.gml")
    hole = "500070 3999870 500090 3999870 500090 3999860 500070 3999860 500070 3999870"
    ring = f"</gml:exterior><gml:interior><gml:posList>{hole}</gml:posList></gml:interior>"
    gml.write_text(gml.read_text().replace("</gml:exterior>", ring, 1))
    expected = marked(CLOUD, CIRRUS)
    expected[13, 7:9] = False
    np.testing.assert_array_equal(pixels(torchrs.open_scene(safe)).causes[CLOUDS], expected)
    gml.write_text("<Mask/>")
    check(torchrs.open_scene(safe), 10, ())
    assert "no cloud mask" not in caplog.text


def test_missing_files_are_named(caplog):
    safe = sentinel2(".")
    for pattern in ("*_B05_*", "*_B02_10m*", "*_SCL_*", "MTD_TL.xml"):
        for file in safe.rglob(pattern):
            file.unlink()
    scene = torchrs.open_scene(safe)
    assert "lacks B02 at 10 m, B05, SCL, MTD_TL.xml" in caplog.text
    assert scene.band_names == [name for name in S2_BANDS if name != "B05"]
    check(scene, 10, (CLOUD, CIRRUS))

    folder = landsat(".")
    one(folder, "*QA_PIXEL.TIF").unlink()
    check(torchrs.open_scene(folder), 30, ())
    assert "has no cloud mask" in caplog.text
    for file in folder.glob("*.TIF"):
        file.unlink()
    with pytest.raises(TorchrsError, match=r"none of its band files. It lacks B1, B2"):
        torchrs.open_scene(folder)
    (safe / "MTD_MSIL2A.xml").unlink()
    with pytest.raises(TorchrsError, match=r"lacks MTD_MSIL2A.xml"):
        torchrs.open_scene(safe)


@pytest.mark.parametrize(
    ("build", "file", "old", "new", "message"),
    [
        (sentinel2, "MTD_MSIL2A.xml", "<IMAGE_FILE>", "<IMAGE_FILE>../", "leads out of the product"),
        (sentinel2, "MTD_MSIL2A.xml", r"\?>", '?><!DOCTYPE a [<!ENTITY a "b">]>', "entities"),
        (sentinel2, "MTD_MSIL2A.xml", "</n1:General_Info>", "", "as XML"),
        (sentinel2, "MTD_MSIL2A.xml", ">10000<", ">0<", "BOA_QUANTIFICATION_VALUE must be"),
        (sentinel2, "MTD_MSIL2A.xml", "BOA_QUANT", "OTHER", "lacks BOA_QUANTIFICATION_VALUE"),
        (sentinel2, "MTD_MSIL2A.xml", "BOA_ADD", "OTHER", "lacks BOA_ADD_OFFSET"),
        (sentinel2, "MTD_MSIL2A.xml", 'band_id="3"', "", "lacks the offset of B04"),
        (sentinel2, "MTD_MSIL2A.xml", "2022-10-05", "soon", "must be a date"),
        (landsat, "*MTL.txt", 'BAND_4 = "LC', 'BAND_4 = "/elsewhere/LC', "leads out of the product"),
        (landsat, "*MTL.txt", "2.75e-05", "nan", "must be a finite number"),
        (landsat, "*MTL.txt", "LEVEL2_SURFACE_R", "OTHER", "lacks REFLECTANCE_MULT_BAND_1"),
        (landsat, "*MTL.txt", "END_GROUP = LANDSAT.*", "", "truncated"),
        (landsat, "*MTL.txt", "LANDSAT_METADATA", "L1_METADATA", "before Landsat Collection 2"),
        (landsat, "*MTL.json", "LANDSAT_8", "SPOT", "SPACECRAFT_ID"),
        (lambda folder: landsat(folder, level=1), "*MTL.xml", ">40.0<", ">-3<", "below the horizon"),
        (stac_item, "item.json", '"assets"', '"other"', "lacks assets"),
        (stac_item, "item.json", '"href"', '"other"', "lacks the href"),
        (stac_item, "item.json", "0.0001", '"small"', "scale must be a number"),
        (stac_item, "item.json", '"images/', '"/vsimem/', "none of its band files"),
        (stac_item, "item.json", "}$", "", "as JSON"),
    ],
)
def test_bad_metadata(build, file, old, new, message):
    build(".")
    path = one(".", file)
    edit(path, old, new)
    with pytest.raises(TorchrsError, match=message):
        torchrs.open_scene(path)


def test_bad_archives_and_files():
    with zipfile.ZipFile("huge.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.SAFE/MTD_MSIL2A.xml", b" " * (33 << 20))
    with zipfile.ZipFile("outside.zip", "w") as archive:
        archive.writestr("../MTD_MSIL2A.xml", "<a/>")
    cases = {"huge.zip": "too large", "outside.zip": "leads out"}
    for kind in ("zip", "tar", "gztar"):
        archive = packed(landsat(kind), kind)
        archive.write_bytes(archive.read_bytes()[: archive.stat().st_size // 2 + 7])
        cases[archive] = "damaged or truncated|lacks"
    folder = landsat(".")
    one(folder, "*SR_B4.TIF").write_text(
        '<VRTDataset rasterXSize="30" rasterYSize="20"><VRTRasterBand dataType="UInt16" band="1"/></VRTDataset>'
    )
    cases[folder] = "is a VRT file"
    for source, message in cases.items():
        with pytest.raises(TorchrsError, match=message):
            torchrs.open_scene(source)


@pytest.mark.parametrize("build", [stac_item, landsat])
def test_any_field_of_the_wrong_kind_opens_or_is_a_clear_error(build):
    build(".")
    path = one(".", "*.json")
    text = path.read_text()
    chance = random.Random(0)
    refused = 0
    for _ in range(150):
        document = inner = json.loads(text)
        while True:
            key = chance.choice(list(inner) if isinstance(inner, dict) else range(len(inner)))
            if not isinstance(inner[key], dict | list) or chance.random() < 0.15:
                break
            inner = inner[key]
        inner[key] = chance.choice([None, -1, 10**400, True, "", "a\0b", [], [[]], [3], {"a": {}}, float("nan")])
        path.write_text(json.dumps(document))
        try:
            torchrs.open_scene(path)
        except TorchrsError:
            refused += 1
    assert 10 < refused < 140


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


@pytest.mark.parametrize(
    ("pattern", "count"),
    [
        ("sentinel2_ireland/*.SAFE", 597_235),
        ("landsat8_colombia", 21_334),
        ("landsat8_colombia/*MTL.txt", 21_334),
        ("landsat8_colombia/*MTL.xml", 21_334),
        ("landsat8_colombia/*SR_stac.json", 21_334),
    ],
)
def test_real_products(data, pattern, count):
    [source] = data.glob(pattern)
    values, valid, _ = pixels(torchrs.open_scene(source, ["red"]))
    assert pixels(torchrs.open_scene(source)).valid.sum() == count
    assert 0.02 < np.median(values[0, valid]) < 0.09
