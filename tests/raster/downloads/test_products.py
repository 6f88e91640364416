"""Products give the reflectance that they were made from, with their fill and clouds left out."""

import pickle
import shutil
from pathlib import Path

import numpy as np
import products
import pytest
from product_checks import CLOUDS, S2_BANDS, check, check_description, one, pixels
from products import CIRRUS, CLOUD, SHADOW, landsat, marked, packed, sentinel2
from scenes import write_raster

import torchrs
from torchrs import TorchrsError
from torchrs.api.running import limits
from torchrs.raster.scenes.display import display_bands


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
