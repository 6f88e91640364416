"""`sieve` and `polygonise` on files and on maps in memory."""

import json
import resource
import signal
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pyogrio
import pytest
import rasterio
import rioxarray
import shapely
import torch
from rasterio.control import GroundControlPoint
from rasterio.transform import Affine
from scenes import NAMES, in_a_process, read_raster, run, write_raster
from speckle import random_map

import torchrs
from torchrs import TorchrsError
from torchrs.mapping.classes import TileClassifier
from torchrs.patches import polygons, runs
from torchrs.patches.polygons import Polygons
from torchrs.patches.sieve import sieve_array
from torchrs.raster.grid import Grid
from torchrs.raster.legend import Legend
from torchrs.raster.maps import open_map
from torchrs.raster.outputs import geotiff
from torchrs.tiles.engine import Run, process

LEGEND = Legend.of(dict(enumerate([*NAMES, "a\x01b"], 1)), {1: "#010203", 2: "#0a0b0c", 3: "#ff0000", 4: "#00ff00"})


@pytest.fixture
def codes(tmp_path, monkeypatch):
    """The codes of map.tif, which has a legend and nodata, and is read in several windows of several strips."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(runs, "_WINDOW_PIXELS", 3000)
    monkeypatch.setattr(runs, "_STRIP_PIXELS", 1000)
    codes = random_map(1, shape=(70, 90))
    with rasterio.open(write_raster("plain.tif", codes, nodata=0)) as dataset:
        geotiff.write_geotiff("map.tif", codes[None], Grid.of(dataset), LEGEND)
    return codes


def read_polygons(path):
    meta, _, wkb, columns = pyogrio.raw.read(path, layer="map")
    return shapely.from_wkb(wkb), dict(zip(meta["fields"], columns, strict=True))


def style_colours(path):
    meta, _, _, columns = pyogrio.raw.read(path, layer="layer_styles")
    row = {name: values[0] for name, values in zip(meta["fields"], columns, strict=True)}
    assert (row["f_table_name"], row["f_geometry_column"], row["useAsDefault"]) == ("map", "geom", True)
    style = ElementTree.fromstring(row["styleQML"])
    return {
        category.get("label"): style.find(f".//symbol[@name='{category.get('symbol')}']//*[@name='color']").get("value")
        for category in style.iter("category")
    }


def test_the_printed_areas_are_those_of_the_sieved_file(codes):
    summary = json.loads(run("sieve", "map.tif", "--min-area", "0.09ha", "-o", "out.tif", "--json").stdout)
    written = read_raster("out.tif")[0]
    np.testing.assert_array_equal(written, sieve_array(codes, codes > 0, "9px"))
    assert (written != codes).any()
    assert open_map("out.tif").legend == LEGEND
    assert summary["nodata_pixels"] == (codes == 0).sum()
    for row in summary["classes"]:
        assert row["area"] == pytest.approx((written == row["code"]).sum() / 100)
        assert row["area_before"] == pytest.approx((codes == row["code"]).sum() / 100)


def test_polygons_have_codes_names_areas_and_colours(codes):
    summary = json.loads(run("polygonize", "map.tif", "-o", "out.gpkg", "--json").stdout)
    shapes, fields = read_polygons("out.gpkg")
    assert pyogrio.read_info("out.gpkg", layer="map")["crs"] == "EPSG:32633"
    assert fields["name"].tolist() == [LEGEND.names_by_code[code] for code in fields["code"]]
    for row in summary["classes"]:
        is_own = fields["code"] == row["code"]
        assert row["polygons"] == is_own.sum()
        assert 100 * (codes == row["code"]).sum() == shapely.area(shapes[is_own]).sum() == round(1e4 * row["area"])
    assert style_colours("out.gpkg")["2 water"] == "10,11,12,255"
    assert "3 <b>a & b</b>" in style_colours("out.gpkg")
    assert sorted(path.name for path in Path().glob("*out*")) == ["out.gpkg"]


def test_only_islands_in_nodata_stay_under_the_smallest_area(codes):
    printed = run("polygonise", "map.tif", "--min-area", "2000m2", "-o", "out.gpkg").stdout
    shapes, fields = read_polygons("out.gpkg")
    assert f"{len(shapes)} polygons: out.gpkg" in printed
    for small in shapes[fields["area_m2"] < 2000]:
        assert np.count_nonzero(shapely.length(shapely.intersection(small, shapes))) == 1
    assert fields["area_m2"].sum() == 100 * np.count_nonzero(codes)


def test_the_printed_areas_are_those_of_the_simplified_polygons(codes):
    result = torchrs.polygonize("map.tif", "out.gpkg", min_area="5px", simplify=15)
    shapes, fields = read_polygons("out.gpkg")
    for row in result.classes:
        assert 1e4 * row["area"] == pytest.approx(shapely.area(shapes[fields["code"] == row["code"]]).sum())
        assert row["area"] != row["pixels"] / 100


@pytest.mark.parametrize(
    ("dtype", "nodata", "values"),
    [
        ("uint8", 255, [0, 1, 2, 3, 4]), ("int8", -128, [-3, 0, 1, 2, 127]), ("int16", -9999, [-1, 0, 311, 312, 5]),
        ("uint32", 2**32 - 1, [1, 70_000, 2**31 - 2, 3, 4]), ("int64", -1, [0, 1, 2, 3, 10**9]),
        ("float32", np.nan, [0, 1, 2, 3, 4]),
    ],
)  # fmt: skip
def test_maps_of_other_programs(codes, dtype, nodata, values):
    table = np.array([nodata, *values], dtype)
    write_raster("other.tif", table[codes], nodata=nodata)
    torchrs.sieve("other.tif", "out.tif", min_area="6px")
    with rasterio.open("out.tif") as dataset:
        written = dataset.read(1, masked=True)
        assert dataset.nodata == nodata or dtype in ("int64", "float32")
    np.testing.assert_array_equal(written.mask, codes == 0)
    np.testing.assert_array_equal(written.compressed(), table[sieve_array(codes, codes > 0, "6px")][codes > 0])
    torchrs.polygonise("other.tif", "out.gpkg")
    assert set(read_polygons("out.gpkg")[1]["code"]) == set(table[codes][codes > 0])


def test_a_palette_category_names_and_a_legend_are_carried_over(codes):
    with rasterio.open("plain.tif", "r+") as dataset:
        dataset.write_colormap(1, {1: (9, 8, 7, 255), 2: (6, 5, 4, 255)})
    names = "".join(f"<Category>{name}</Category>" for name in ("", "oak", "elm"))
    band = f'<PAMRasterBand band="1"><CategoryNames>{names}</CategoryNames></PAMRasterBand>'
    Path("plain.tif.aux.xml").write_text(f"<PAMDataset>{band}</PAMDataset>")
    torchrs.sieve("plain.tif", "out.tif", min_area="2px", legend={2: "ash"})
    torchrs.polygonise("out.tif", "out.gpkg")
    assert style_colours("out.gpkg").items() >= {"1 oak": "9,8,7,255", "2 ash": "6,5,4,255"}.items()
    assert open_map("out.tif").legend.codes == tuple(np.unique(codes)[1:])


def test_a_distance_too_short_to_simplify_gets_a_warning(codes):
    assert "changed no outline" in run("polygonise", "map.tif", "-o", "a.gpkg", "--simplify", "1").stderr
    assert not run("polygonise", "map.tif", "-o", "b.gpkg", "--simplify", "10").stderr


def test_the_tile_engine_writes_the_polygons_of_its_map(job):
    model = torchrs.train("scene.tif", "labels.gpkg", "id", method="mlc", folds=0)
    scene = torchrs.open_scene("scene.tif")
    output = Polygons("map.gpkg", "map", scene.grid, model.legend)
    process(scene, TileClassifier(model, scene.grid), [output], Run("cpu", tile_size=16), "")
    shapes, fields = read_polygons("map.gpkg")
    assert sorted(fields["code"]) == np.unique(job).tolist()
    assert shapely.area(shapes).tolist() == [180_000] * 3


def test_a_map_of_segments(codes):
    write_raster("segments.tif", np.arange(1, 901, dtype=np.int32).reshape(30, 30).repeat(2, 1))
    assert "900 polygons" in run("polygonise", "segments.tif", "-o", "out.gpkg").stdout


def test_the_globe_has_its_true_area(codes):
    write_raster("globe.tif", np.maximum(codes, 1), "EPSG:4326", Affine(4, 0, -180, 0, -180 / 70, 90))
    torchrs.polygonise("globe.tif", "out.gpkg", min_area="500000km2")
    areas = read_polygons("out.gpkg")[1]["area_m2"]
    assert areas.sum() == pytest.approx(510_065_622e6, rel=1e-8)
    assert areas.min() >= 5e11


def test_control_points_place_the_polygons(codes):
    corners = [(0, 0), (0, 90), (70, 0), (70, 90)]
    points = [GroundControlPoint(row, col, 5e5 + 10 * col, 4e6 - 10 * row) for row, col in corners]
    write_raster("raw.tif", codes, transform=None, gcps=points, nodata=0)
    torchrs.polygonise("raw.tif", "raw.gpkg")
    torchrs.polygonise("map.tif", "out.gpkg")
    assert shapely.equals_exact(read_polygons("raw.gpkg")[0], read_polygons("out.gpkg")[0], 1e-3).all()


def test_a_plain_picture_is_measured_in_pixels(codes):
    write_raster("picture.png", codes, None, None, driver="PNG", nodata=0)
    for words in (("sieve", "-o", "a.tif", "--min-area", "1ha"), ("polygonise", "-o", "a.gpkg", "--simplify", "2")):
        assert f"give {words[3]} in pixels" in run(*words, "picture.png", status=1).stderr
    assert "Area (pixels)" in run("polygonise", "picture.png", "-o", "a.gpkg", "--simplify", "1px").stdout
    shapes, fields = read_polygons("a.gpkg")
    np.testing.assert_allclose(fields["area_px"], shapely.area(shapes))


def test_a_map_in_memory_comes_back_as_its_kind(codes):
    expected = sieve_array(codes, codes > 0, "9px")
    for given in (codes, codes[None], np.ma.masked_equal(codes, 0), torch.from_numpy(codes).long()):
        result = torchrs.sieve(given, min_area="9px")
        assert (type(result), result.dtype, result.shape) == (type(given), given.dtype, given.shape)
        np.testing.assert_array_equal(np.squeeze(np.asarray(result)), expected)
    np.testing.assert_array_equal(torchrs.sieve("map.tif", min_area="900m2"), expected)
    result = torchrs.sieve(rioxarray.open_rasterio("map.tif"), min_area="900m2")
    np.testing.assert_array_equal(result, expected)
    assert result.rio.crs == "EPSG:32633"


def test_a_class_that_is_mostly_lost_gets_a_warning(codes):
    write_raster("road.tif", 1 + np.eye(30, dtype=np.uint8))
    words = "sieve", "road.tif", "--min-area", "9px", "-o", "out.tif", "--overwrite"
    assert "over half of class 2" in run(*words).stderr
    assert not run(*words, "--connectivity", "8").stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("sieve map.tif --min-area 9 -o out.tif", "--min-area must be an area above 0 with its unit"),
        ("sieve map.tif --min-area 9px -o out.gpkg", "should end in .tif"),
        ("sieve map.tif --min-area 9px -o map.tif --overwrite", "is also an input"),
        ("sieve empty.tif --min-area 9px -o out.tif", "no classified pixel"),
        ("sieve image.tif --min-area 9px -o out.tif", "not a class code"),
        ("polygonise empty.tif -o out.gpkg", "no classified pixel"),
        ("polygonise empty.tif -o out.fgb", "no classified pixel"),
        ("polygonise map.tif -o new!old.fgb", "needs another name"),
        ("polygonise image.tif -o old.gpkg --overwrite", "not a class code"),
        ("polygonise map.tif -o old.gpkg", "already exists"),
        ("polygonise map.tif -o out.txt", "should end in .gpkg"),
        ("polygonise map.tif -o out.gpkg --simplify 0", "--simplify must be a distance above 0"),
    ],
)
def test_bad_input_leaves_the_folder_as_it_was(codes, words, message):
    write_raster("empty.tif", np.zeros_like(codes), nodata=0)
    write_raster("image.tif", codes / np.float32(3))
    Path("old.gpkg").write_text("old")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert message in run(*words.split(), status=1).stderr
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize("output", ["out.gpkg", "out.shp"])
def test_a_full_disk_leaves_no_polygons(codes, output):
    def limit_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, 300_000))

    write_raster("noise.tif", np.random.default_rng(0).integers(1, 5, (200, 200), np.uint8))
    torchrs.polygonise("noise.tif", "compiled.gpkg")
    done = in_a_process("polygonise", "noise.tif", "-o", output, status=1, preexec_fn=limit_files)
    assert f"Cannot write {output}. Is the disk full?" in done.stderr
    assert not list(Path().glob("*out*"))


def test_neither_job_imports_torch(codes):
    jobs = "torchrs.sieve('map.tif', 'a.tif', min_area='2px'); torchrs.polygonise('map.tif', 'a.gpkg')"
    subprocess.run(
        [sys.executable, "-c", f"import sys, torchrs; {jobs}; assert 'torch' not in sys.modules"], check=True
    )


def test_keywords_that_could_have_no_effect_are_refused(codes):
    with pytest.raises(TorchrsError, match="`cog` cannot be used"):
        torchrs.sieve(codes, min_area="2px", cog=True)


@pytest.mark.parametrize("creation", [{}, {"compress": "none"}])
def test_a_large_map_gets_overviews_and_is_still_read_in_full(codes, creation, monkeypatch):
    noise = np.random.default_rng(0).integers(1, 4, (40, 2100), np.uint8) * 7
    write_raster("noise.tif", noise)
    torchrs.sieve("noise.tif", "small.tif", min_area="1px")
    monkeypatch.setattr(geotiff, "_MOST_WITHOUT_OVERVIEWS", 1000)
    torchrs.sieve("noise.tif", "large.tif", min_area="1px", creation_options=creation)
    with rasterio.open("small.tif") as small, rasterio.open("large.tif") as large:
        assert (small.overviews(1), large.overviews(1)) == ([], [4, 8])
        assert np.unique(large.read(out_shape=(5, 263))).tolist() == [7, 14, 21]
    np.testing.assert_array_equal(open_map("large.tif").preview(300).codes, open_map("small.tif").preview(300).codes)
    accuracy = torchrs.assess("large.tif", "noise.tif").summary()
    assert (accuracy["samples"], accuracy["overall_accuracy"]) == (noise.size, 1)


def test_compiled_loops_load_without_numbas_compiler(codes):
    job = "torchrs.polygonise('map.tif', 'a.gpkg', min_area='3px', simplify='2px', overwrite=True)"
    subprocess.run([sys.executable, "-c", f"import torchrs; {job}"], check=True)
    check = "assert 'numba.np.linalg' not in sys.modules"
    subprocess.run([sys.executable, "-c", f"import sys, torchrs; {job}; {check}"], check=True)


@pytest.mark.parametrize("job", [torchrs.polygonise, torchrs.stratify])
def test_a_name_that_looks_like_an_archives_member_touches_no_other_file(codes, job):
    Path("old.gpkg").write_text("old")
    job("map.tif", "new!old.gpkg")
    assert Path("old.gpkg").read_text() == "old"
    assert pyogrio.read_info(Path("new!old.gpkg").rename("new.gpkg"), layer=0)["features"] > 1


@pytest.mark.parametrize("seed", range(12))
def test_simplifying_takes_no_polygon_under_the_smallest_area(codes, seed, monkeypatch):
    monkeypatch.setattr(polygons, "_BAND_PIXELS", 0)
    monkeypatch.setattr(polygons, "_LEAST_BAND_ROWS", [5, 16, 99][seed % 3])
    crs, transform = [("EPSG:32633", Affine(10, 0, 5e5, 0, -10, 4e6)), ("EPSG:4326", Affine(2e-4, 0, 9, 0, -1e-4, 60))][
        seed % 2
    ]
    noise = np.random.default_rng(seed).integers(1, 4, (70, 90), np.uint8)
    write_raster("noise.tif", noise, crs, transform)
    torchrs.polygonise("noise.tif", "exact.gpkg", min_area="0.12ha")
    torchrs.polygonise("noise.tif", "simple.gpkg", min_area="0.12ha", simplify="3px")
    exact, _ = read_polygons("exact.gpkg")
    shapes, fields = read_polygons("simple.gpkg")
    assert fields["area_m2"].min() >= 1200 - 1e-6
    assert shapely.coverage_is_valid(shapes)
    assert shapely.get_num_coordinates(shapes).sum() < 0.7 * shapely.get_num_coordinates(exact).sum()


def test_a_limit_of_a_pixel_or_less_gets_a_warning(codes):
    assert "no patch is merged" in run("sieve", "map.tif", "--min-area", "100m2", "-o", "a.tif").stderr
    assert "no patch is merged" not in run("sieve", "map.tif", "--min-area", "101m2", "-o", "b.tif").stderr
