"""Products as the dates of a series, the parts of a mosaic, the scenes of a folder of maps and further scenes."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import rasterio
from products import CIRRUS, CLOUD, FILL, SHADOW, TRUTH, landsat, marked, packed, reflectance, sentinel2, stac_item
from rasterio.transform import Affine
from rasterio.warp import transform
from scenes import CRS, TRANSFORM, read_raster, run

import torchrs
from torchrs import TorchrsError
from torchrs.raster.preview import preview
from torchrs.raster.scenes.display import display_bands
from torchrs.tiles.computing import finished_on_host
from torchrs.tiles.journal import Journal

pytestmark = pytest.mark.usefixtures("job")

LABELS = ("--labels", "labels.gpkg", "--field", "id", "--method", "mlc")
ROLES = ["blue", "red", "nir", "swir1"]
CLEAR = ~marked(FILL, CLOUD, CIRRUS, SHADOW)
MAP = np.where(CLEAR, TRUTH, 0)
# The stripes are upright, so a product that lies further south has the same ground under other clouds.
SOUTH = TRANSFORM * Affine.translation(0, 12)
KINDS = {"mosaic": {"mosaic": True}, "series": {"series": True}, "composite": {"composite": "median"}}


def summer(year):
    """Products before and after the offset, as a folder and as a zip."""
    return [
        sentinel2(str(year), baseline="03.00", date=f"{year}-05-01"),
        packed(sentinel2(str(year), date=f"{year}-06-10")),
    ]


def train(scene, **options):
    return torchrs.train(scene, "labels.gpkg", field="id", method="mlc", **options)


def mapped(path="map.tif"):
    return read_raster(path)[0]


@pytest.mark.parametrize("kind", KINDS)
def test_sensors_and_baselines_give_one_reflectance(kind):
    sources = [*summer(2021), packed(landsat(".", satellite=7, date="2021-07-01"), "tar")]
    scene = torchrs.open_scene(sources, ROLES, **KINDS[kind])
    values, valid, _ = finished_on_host(scene, preview(scene, 100))
    np.testing.assert_array_equal(valid, CLEAR)
    expected = np.stack([reflectance(role) for role in ROLES] * max(1, len(scene.days)))
    np.testing.assert_allclose(values[:, valid], expected[:, valid], atol=1e-4)


def test_a_series_of_landsat_with_indices_maps_another_year_of_sentinel2():
    dates = [landsat(".", date="2019-05-03"), landsat(".", satellite=7, date="2019-06-04")]
    run("train", *dates, "--series", *LABELS, "--features", "indices", "--index", "DVI=nir-red", "-o", "model")
    result = run("predict", "model", *summer(2022), "--series", "-o", "map.tif", "--report", "map.html")
    np.testing.assert_array_equal(mapped(), MAP)
    assert f"{(~CLEAR).sum()} pixels (14.7%) are nodata: they are not clear on any date" in result.output


def test_a_composite_keeps_clouds_at_another_resolution():
    words = ("--composite", "median", "--keep-clouds", "--resolution", 20)
    run("classify", *summer(2021), *words, *LABELS, "-o", "map.tif")
    np.testing.assert_array_equal(mapped(), np.where(marked(FILL), 0, TRUTH)[::2, ::2])


def test_a_neighbour_fills_the_clouds_of_a_mosaic():
    sources = [sentinel2("."), landsat(".", transform=SOUTH)]
    result = run("classify", *sources, "--mosaic", *LABELS, "-o", "map.tif", "--report", "map.html")
    np.testing.assert_array_equal(mapped()[:66], np.broadcast_to(TRUTH[0], (66, 90)))
    assert not mapped()[66:].any()
    assert "cloud" not in result.output


def test_a_mosaic_across_two_zones_counts_its_clouds():
    east = landsat(".", date="2019-12-10")
    (x,), (y,) = transform(CRS, "EPSG:32634", [501_200], [4_000_000])
    for path in east.glob("*.TIF"):
        with rasterio.open(path, "r+") as dataset:
            dataset.crs = "EPSG:32634"
            dataset.transform = Affine(30, 0, x, 0, -30, y)
    west = landsat(".")
    result = run("classify", west, east, "--mosaic", *LABELS, "-o", "map.tif")
    np.testing.assert_array_equal(mapped()[-20:, :30], MAP[::3, ::3])
    expected = np.unique(MAP[::3, ::3], return_counts=True)[1][1:]
    np.testing.assert_allclose(np.unique(mapped()[:, 30:], return_counts=True)[1][1:], expected, rtol=0.05)
    [line] = [line for line in result.output.splitlines() if "cloud shadow" in line]
    assert int(line.split()[0]) == pytest.approx(2 * marked(CLOUD, CIRRUS, SHADOW).sum() / 9, abs=3)


@pytest.mark.parametrize("kind", KINDS)
def test_a_folder_of_downloads_gives_all_its_products(kind):
    unpacked, _ = summer(2021)
    shutil.make_archive(str(unpacked.with_suffix("")), "zip", unpacked.parent, unpacked.name)
    shutil.copytree(landsat(".", date="2021-07-01"), "2021", dirs_exist_ok=True)
    products = torchrs.info("2021", **KINDS[kind])["products"]
    assert sorted(product["time"][:10] for product in products) == ["2021-05-01", "2021-06-10", "2021-07-01"]


def test_a_folder_is_not_taken_for_its_one_unpacked_product():
    summer(2021)
    with pytest.raises(TorchrsError, match=r"holds 2 products.*add --mosaic"):
        torchrs.open_scene("2021")


def test_dates_of_a_neighbouring_tile_are_pointed_out():
    east = landsat("east", date="2019-12-10", transform=TRANSFORM * Affine.translation(84, 0))
    assert f"Most of {east} lies outside" in run("info", landsat("."), east, "--series").output
    assert (
        "lies outside"
        not in run("info", landsat("."), landsat(".", 7, date="2019-11-01", transform=SOUTH), "--series").output
    )


@pytest.mark.parametrize("words", [("--mosaic",), ("--series",), ("--composite", "median")])
def test_mixed_levels_are_pointed_out(words):
    first = landsat(".")
    assert "top-of-atmosphere" in run("info", first, landsat(".", level=1, date="2019-12-17"), *words).output
    assert "top-of-atmosphere" not in run("info", first, landsat(".", date="2019-12-17"), *words).output


def test_a_mosaic_names_the_product_that_lacks_a_band():
    with pytest.raises(TorchrsError, match=r"In LC08_\w+: The scene has no band 'rededge1'"):
        torchrs.open_scene([sentinel2("."), landsat(".")], ["rededge1"], mosaic=True)


def test_maps_in_a_folder_are_named_after_their_products():
    safe, archive = summer(2021)
    bundle = landsat(".")
    tar = packed(landsat(".", satellite=5, date="2001-01-01"), "gztar")
    sources = [
        safe / "MTD_MSIL2A.xml",
        archive,
        next(bundle.glob("*MTL.txt")),
        tar,
        stac_item("may"),
        stac_item("june"),
    ]
    result = torchrs.predict(train(safe, bands=ROLES), sources, "maps/")
    assert not result.failed
    steps = {safe.stem: 1, archive.name[:-9]: 1, bundle.name: 3, tar.name[:-7]: 3, "may": 1, "june": 1}
    for name, step in steps.items():
        np.testing.assert_array_equal(mapped(f"maps/{name}.tif"), MAP[::step, ::step])


@pytest.mark.parametrize("build", [sentinel2, landsat])
def test_a_product_is_not_taken_for_the_folder_of_maps(build):
    first, second = build(".", date="2021-05-01"), build(".", date="2021-06-01")
    with pytest.raises(TorchrsError, match="is a product"):
        torchrs.predict(train(first), second, first)


def test_maps_may_go_beside_loose_landsat_files():
    bundle = landsat(".")
    shutil.copytree(bundle, "loose")
    model = train(bundle)
    for _ in range(2):
        assert not torchrs.predict(model, next(Path("loose").glob("*MTL.txt")), "loose/", overwrite=True).failed
    np.testing.assert_array_equal(mapped(f"loose/{bundle.name}.tif"), MAP[::3, ::3])


def test_no_output_replaces_a_file_that_a_product_does_not_read():
    bundle = landsat(".")
    metadata = next(bundle.glob("*MTL.json"))
    saturation = Path(shutil.copy(next(bundle.glob("*QA_PIXEL.TIF")), bundle / f"{bundle.name}_QA_RADSAT.TIF"))
    document = json.loads(metadata.read_text())
    document["LANDSAT_METADATA_FILE"]["PRODUCT_CONTENTS"]["FILE_NAME_QUALITY_L1_RADIOMETRIC_SATURATION"] = (
        saturation.name
    )
    metadata.write_text(json.dumps(document))
    model = train(bundle)
    with pytest.raises(TorchrsError, match="also an input"):
        torchrs.predict(model, bundle, saturation, overwrite=True)
    with pytest.raises(TorchrsError, match="also an input"):
        torchrs.predict(model, bundle, "map.tif", report=metadata.with_suffix(".xml"), overwrite=True)
    safe = sentinel2(".")
    assert {str(path.absolute()) for path in safe.rglob("*_[126]0m.jp2")} <= set(torchrs.open_scene(safe).files)


def test_further_scenes_may_be_products():
    safe, _ = summer(2021)
    summer(2022)
    result = run("train", "2021", "--series", *LABELS, "--also", "2022", "labels.gpkg", "-o", "series")
    assert "20 bands; 540 training pixels" in result.output
    result = run("train", "2022", "--composite", "median", *LABELS, "--also", safe, "labels.gpkg", "-o", "composite")
    assert "10 bands; 540 training pixels" in result.output
    result = run("train", landsat(".", level=1), *LABELS, "--also", safe, "labels.gpkg", "-o", "levels")
    assert "6 bands; 300 training pixels" in result.output
    assert "top-of-atmosphere" in result.output


@pytest.mark.parametrize("kind", KINDS)
def test_an_interrupted_run_is_resumed(kind, monkeypatch, caplog):
    sources = summer(2021)
    model = train(sources, bands=ROLES, **KINDS[kind])
    store = Journal.store

    def store_and_stop(journal, tile, entry):
        store(journal, tile, entry)
        if tile.col:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Journal, "store", store_and_stop)
        with pytest.raises(KeyboardInterrupt):
            torchrs.predict(model, sources, "map.tif", tile_size=32, **KINDS[kind])
    with pytest.raises(TorchrsError, match=r"Cannot resume map.tif: the (scene|input)"):
        torchrs.predict(model, sources, "map.tif", tile_size=32, resume=True, keep_clouds=True, **KINDS[kind])
    with caplog.at_level("INFO", "torchrs"):
        torchrs.predict(model, sources, "map.tif", tile_size=32, resume=True, **KINDS[kind])
    assert "Resuming after" in caplog.text
    assert ("252 pixels" if kind == "mosaic" else "792 pixels") in caplog.text
    np.testing.assert_array_equal(mapped(), MAP)


@pytest.mark.parametrize("kind", KINDS)
def test_workers_map_products(kind):
    distributed = pytest.importorskip("distributed")
    sources = summer(2021)
    model = train(sources, bands=ROLES, **KINDS[kind])
    with distributed.Client(processes=False, n_workers=1, dashboard_address=None) as client:
        torchrs.predict(model, sources, "map.tif", scheduler=client, tile_size=32, **KINDS[kind])
    np.testing.assert_array_equal(mapped(), MAP)


def test_a_series_is_shown_in_true_colour():
    scene = torchrs.open_scene(summer(2021), ["red", "nir"], series=True)
    assert scene.select(display_bands(scene)).band_names == ["B04 day 161", "B03 day 161", "B02 day 161"]


@pytest.mark.parametrize("kind", KINDS)
def test_a_report_shows_only_bands_that_every_product_has(kind):
    sources = [landsat("."), landsat(".", date="2019-12-17")]
    next(sources[1].glob("*SR_B2.TIF")).unlink()
    torchrs.predict(train(sources, **KINDS[kind]), sources, "map.tif", report="map.html", **KINDS[kind])
    scene = torchrs.open_scene(sources, **KINDS[kind])
    assert [name[:2] for name in scene.select(display_bands(scene)).band_names] == ["B5", "B4", "B3"]
    assert "B2" not in [band["name"][:2] for band in torchrs.info(sources, **KINDS[kind])["other_bands"]]
