"""`change` against NumPy on whole arrays."""

import csv
import io
import json
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pyogrio
import pytest
import rasterio
import shapely
from rasterio.transform import Affine, rowcol
from rasterio.warp import transform
from scenes import TRANSFORM, read_raster, run, write_raster, write_vectors
from scipy import ndimage

import torchrs
from torchrs import TorchrsError
from torchrs.raster.legend import Legend
from torchrs.raster.maps import open_map

NAMES = {1: "forest", 2: "water", 3: "urban"}


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_map(path, codes, names=None, numbered=False, nodata=0, **options):
    write_raster(path, codes, nodata=nodata, **options)
    if names:
        with rasterio.open(path, "r+") as dataset:
            dataset.update_tags(**Legend.of(names, numbered=numbered).to_tags())


def two_dates(seed=0, speckle=0.05):
    """(60, 90) codes from 1 to 3 in blocks, of which some change, with speckle and holes of 0."""
    random = np.random.default_rng(seed)
    blocks = random.integers(1, 4, (10, 15))
    changed = np.where(random.random(blocks.shape) < 0.3, random.integers(1, 4, blocks.shape), blocks)
    maps = np.stack([blocks, changed]).repeat(6, 1).repeat(6, 2)
    return np.where(random.random(maps.shape) < speckle, random.integers(0, 4, maps.shape), maps).astype(np.uint8)


def from_to(before, after):
    return np.where((before > 0) & (after > 0), 10 * before + after, 0)


def pixels_by_name(result):
    return {row["name"]: row["pixels"] for row in result.transitions}


def expected_by_name(before, after):
    pairs = Counter(zip(before.ravel().tolist(), after.ravel().tolist(), strict=True))
    return {
        f"{NAMES[old]} unchanged" if old == new else f"{NAMES[old]} to {NAMES[new]}": pixels
        for (old, new), pixels in pairs.items()
        if old and new
    }


@pytest.fixture
def dates():
    before, after = two_dates()
    write_map("a.tif", before, NAMES)
    write_map("b.tif", after, NAMES)
    return before, after


@pytest.fixture
def thin_strips(monkeypatch):
    """Windows of 8 rows, of which only the first few are held, in strips of 2."""
    monkeypatch.setattr("torchrs.patches.runs._WINDOW_PIXELS", 800)
    monkeypatch.setattr("torchrs.changes.overlay._CHUNK_PIXELS", 200)
    monkeypatch.setattr("torchrs.changes.overlay._HELD_BYTES", 7000)
    monkeypatch.setattr("torchrs.changes.small._HELD_BYTES", 3000)
    monkeypatch.setattr("torchrs.patches.runs._STRIP_PIXELS", 200)


def test_the_map_and_the_table(dates):
    before, after = dates
    result = torchrs.change("a.tif", "b.tif", "c.tif")
    np.testing.assert_array_equal(read_raster("c.tif")[0], from_to(before, after))
    assert pixels_by_name(result) == expected_by_name(before, after)
    both = (before > 0) & (after > 0)
    assert result.nodata_pixels == (~both).sum() > 0
    assert result.changed_area == pytest.approx(0.01 * (both & (before != after)).sum())
    for row, line in zip(result.classes, result.matrix, strict=True):
        was, now = both & (before == row["code"]), both & (after == row["code"])
        sums = [was.sum(), now.sum(), (now & ~was).sum(), (was & ~now).sum(), now.sum() - was.sum()]
        assert [100 * row[key] for key in ("before", "after", "gain", "loss", "net")] == pytest.approx(sums)
        assert line == pytest.approx([0.01 * (was & (after == code)).sum() for code in NAMES])

    legend = open_map("c.tif").legend
    assert legend.title(12) == "12 forest to water"
    assert len(set(legend.colours)) == 9
    for code, colour in zip(legend.codes, legend.colours, strict=True):
        assert (min(bytes.fromhex(colour[1:])) > 180) == (code % 11 == 0)
    assert torchrs.change("a.tif", "b.tif").matrix == result.matrix
    assert torchrs.change(before, after).area == both.sum()


@pytest.mark.parametrize("numbered", [False, True])
@pytest.mark.parametrize(
    ("codes", "dtype"), [((2, 3, 1), "uint8"), ((311, -4, 70000), "int32"), ((7, 8, 9), "float32")]
)
@pytest.mark.usefixtures("thin_strips")
def test_names_outrank_codes(dates, codes, dtype, numbered):
    before, after = dates
    names = {code: name.upper() for code, name in zip(codes, NAMES.values(), strict=True)}
    write_map("b.tif", np.array([0, *codes], dtype)[after], names, numbered)
    assert pixels_by_name(torchrs.change("a.tif", "b.tif")) == expected_by_name(before, after)
    backwards = torchrs.change("b.tif", "a.tif", "c.tif")
    assert {name.lower(): n for name, n in pixels_by_name(backwards).items()} == expected_by_name(after, before)
    written = read_raster("c.tif")
    assert all((written == row["code"]).sum() == row["pixels"] for row in backwards.transitions)


def test_a_new_class_with_an_old_code_stays_apart(dates):
    before, after = dates
    write_map("b.tif", after, NAMES | {3: "burnt"})
    done = run("change", "a.tif", "b.tif", "--json")
    pixels = {row["name"]: row["pixels"] for row in json.loads(done.stdout)["transitions"]}
    assert pixels["urban to burnt"] == ((before == 3) & (after == 3)).sum()
    assert "Only b.tif has 3 burnt" in done.stderr
    assert pixels_by_name(torchrs.change("a.tif", "b.tif", legend={3: "urban"})) == expected_by_name(before, after)


def test_codes_that_cannot_be_matched_need_a_legend(dates):
    before, after = dates
    write_map("b.tif", after * 10)
    assert "--legend" in run("change", "a.tif", "b.tif", "-o", "c.tif", status=1).stderr
    assert not Path("c.tif").exists()
    result = torchrs.change("a.tif", "b.tif", legend={10 * code: name for code, name in NAMES.items()})
    assert pixels_by_name(result) == expected_by_name(before, after)


def test_zero_may_be_a_class():
    before, after = two_dates(speckle=0) - 1
    write_map("a.tif", before, nodata=255)
    after[0] = 255
    write_map("b.tif", after, nodata=255)
    torchrs.change("a.tif", "b.tif", "c.tif")
    assert open_map("c.tif").nodata == 255
    np.testing.assert_array_equal(read_raster("c.tif")[0], np.where(after == 255, 255, 10 * before + after))


def test_the_finer_grid_is_used_and_what_one_map_lacks_is_nodata(dates):
    before, after = dates
    coarse = before[::2, ::2][5:, 10:]
    write_map("a.tif", coarse, NAMES, transform=TRANSFORM * Affine.translation(20, 10) * Affine.scale(2))
    seen = np.pad(coarse.repeat(2, 0).repeat(2, 1), ((10, 0), (20, 0)))
    torchrs.change("a.tif", "b.tif", "c.tif")
    torchrs.change("b.tif", "a.tif", "d.tif")
    np.testing.assert_array_equal(read_raster("c.tif")[0], from_to(seen, after))
    np.testing.assert_array_equal(read_raster("d.tif")[0], from_to(after, seen))


def test_a_small_map_cuts_the_grid(dates):
    before, after = dates
    write_map("b.tif", after[10:30, 20:50], NAMES, transform=TRANSFORM * Affine.translation(20, 10))
    torchrs.change("a.tif", "b.tif", "c.tif")
    np.testing.assert_array_equal(read_raster("c.tif")[0], from_to(before, after)[10:30, 20:50])
    assert open_map("c.tif").grid.coincides(open_map("b.tif").grid)


@pytest.mark.usefixtures("thin_strips")
def test_another_crs(dates):
    before, after = dates
    (west,), (north,) = transform("EPSG:32633", "EPSG:4326", [500_033], [3_999_971])
    degrees = Affine(1.5e-4, 0, west, 0, -1.2e-4, north)
    write_map("b.tif", after, NAMES, crs="EPSG:4326", transform=degrees)
    torchrs.change("a.tif", "b.tif", "c.tif")
    rows, cols = np.indices(before.shape).reshape(2, -1) + 0.5
    rows, cols = map(np.array, rowcol(degrees, *transform("EPSG:32633", "EPSG:4326", *(TRANSFORM * (cols, rows)))))
    is_inside = (rows >= 0) & (rows < 60) & (cols >= 0) & (cols < 90)
    seen = np.where(is_inside, after[rows.clip(0, 59), cols.clip(0, 89)], 0).reshape(before.shape)
    assert (read_raster("c.tif")[0] == from_to(before, seen)).mean() > 0.998


@pytest.mark.parametrize("min_area", [None, "1px"])
def test_areas_are_those_of_the_ground(min_area):
    """The northern hemisphere changes, and the southern does not. Each has 255 million square kilometres."""
    before = np.ones((18, 36), np.uint8)
    after = before.copy()
    after[:9] = 2
    before[17] = after[17] = 2
    for name, codes in (("a.tif", before), ("b.tif", after)):
        write_map(name, codes, NAMES, crs="EPSG:4326", transform=Affine(10, 0, -180, 0, -10, 90))
    result = torchrs.change("a.tif", "b.tif", min_area=min_area)
    assert result.changed_area == pytest.approx(2.55033e10, rel=1e-5)
    assert result.matrix[1][1] == pytest.approx(2.55033e10 * (1 - np.sin(np.radians(80))), rel=0.01)


@pytest.mark.parametrize("seed", range(3))
def test_a_small_patch_of_change_is_undone_and_no_change_is_invented(seed, request):
    before, after = two_dates(seed, speckle=0.3)
    write_map("a.tif", before)
    write_map("b.tif", after)
    result = torchrs.change("a.tif", "b.tif", "c.tif", min_area="0.05ha")
    written = read_raster("c.tif")[0]
    plain = from_to(before, after)
    kept = np.zeros_like(plain)
    for code in (12, 13, 21, 23, 31, 32):
        patches, _ = ndimage.label(plain == code)
        kept[(plain == code) & (np.bincount(patches.ravel())[patches] >= 5)] = code
    np.testing.assert_array_equal(np.where(written % 11 > 0, written, 0), kept)
    np.testing.assert_array_equal(written == 0, plain == 0)
    is_unchanged = (written > 0) & (kept == 0)
    for code in (11, 22, 33):
        patches, _ = ndimage.label(written == code)
        is_small = (written == code) & (np.bincount(patches.ravel())[patches] < 5)
        assert not (ndimage.binary_dilation(is_small) & is_unchanged & (written != code)).any()
    assert all((written == row["code"]).sum() == row["pixels"] for row in result.transitions)
    assert result.dropped_area == pytest.approx(0.01 * ((plain % 11 > 0) & (kept == 0)).sum())

    request.getfixturevalue("thin_strips")
    torchrs.change("a.tif", "b.tif", "d.tif", min_area="0.05ha", threads=2)
    np.testing.assert_array_equal(read_raster("d.tif")[0], written)


@pytest.mark.usefixtures("dates", "thin_strips")
def test_polygons():
    result = torchrs.change("a.tif", "b.tif", "c.gpkg", min_area="4px")
    _, _, shapes, (_, names, _) = pyogrio.raw.read("c.gpkg", "map")
    areas = shapely.area(shapely.from_wkb(shapes))
    assert {name: round(areas[names == name].sum() / 100) for name in names} == pixels_by_name(result)
    assert min(area for area, name in zip(areas, names, strict=True) if " to " in name) >= 400


@pytest.mark.parametrize("as_text", [False, True])
def test_a_stratified_sample_finds_the_true_area_of_change(as_text):
    true_before, true_after = two_dates(speckle=0)
    for name, codes in zip(("a.tif", "b.tif"), two_dates(speckle=0.3), strict=True):
        write_map(name, codes, NAMES)
    printed = run("change", "a.tif", "b.tif", "-o", "c.tif").stdout
    assert "errors of the two maps add up" in printed
    stratify, assess = (line.split()[1:] for line in printed.splitlines()[-2:])
    run(*stratify)
    points = shapely.from_wkb(pyogrio.raw.read("points.gpkg")[2])
    truth = from_to(true_before, true_after)
    codes = truth[tuple(map(np.array, rowcol(TRANSFORM, *shapely.get_coordinates(points).T)))].tolist()
    names = open_map("c.tif").legend.names_by_code
    Path("points.gpkg").unlink()
    write_vectors("points.gpkg", points, **{"class": [names[code] if as_text else str(code) for code in codes]})
    classes = json.loads(run(*assess, "--json").stdout)["classes"]
    is_mapped = read_raster("c.tif")[0] > 0
    assert len(classes) == 9
    for row in classes:
        low, high = row["area_interval"]
        assert low <= 0.01 * (is_mapped & (truth == row["code"])).sum() <= high


def test_names_stay_text(dates):
    names = {1: "=1+1", 2: 'a, "b"', 3: "<b>c</b>"}
    for name, codes in zip(("a.tif", "b.tif"), dates, strict=True):
        write_map(name, codes, names)
    rows = list(csv.DictReader(io.StringIO(run("change", "a.tif", "b.tif", "--csv").stdout)))
    assert [row["name"] for row in rows] == ["'=1+1", 'a, "b"', "<b>c</b>"]
    assert float(rows[0]["to_2"]) == pytest.approx(0.01 * (from_to(*dates) == 12).sum())


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (("-o", "a.tif", "--overwrite"), "also an input"),
        (("-o", "c.kml"), "or in .gpkg"),
        (("-o", "c.gpkg", "--cog"), "--cog cannot be used"),
        (("--image", "a.tif"), "--image cannot be used"),
        (("--report", "c.html", "--rgb", "1,1,1"), "--rgb cannot be used"),
        (("--min-area", "3"), "with its unit"),
    ],
)
@pytest.mark.usefixtures("dates")
def test_bad_options(words, message):
    assert message in run("change", "a.tif", "b.tif", *words, status=1).stderr
    assert sorted(path.name for path in Path().iterdir()) == ["a.tif", "b.tif"]


def test_maps_that_cannot_be_compared(dates):
    before, after = dates
    write_map("far.tif", after, transform=TRANSFORM * Affine.translation(500, 0))
    write_map("empty.tif", after * 0)
    write_map("image.tif", np.arange(5400, dtype=np.uint16).reshape(60, 90))
    for other, message in (("far.tif", "not overlap"), ("empty.tif", "No pixel"), ("image.tif", "an image")):
        with pytest.raises(TorchrsError, match=message):
            torchrs.change("a.tif", other, "c.tif")
    with pytest.raises(TorchrsError, match="same size"):
        torchrs.change(before, after[1:])


@pytest.mark.usefixtures("dates")
def test_it_starts_without_torch_or_numba():
    code = "import sys, torchrs; torchrs.change('a.tif', 'b.tif', 'c.tif'); print({'torch', 'numba'} & {*sys.modules})"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"


def test_a_new_diagonal_road_stays_only_with_corners_connected():
    write_map("a.tif", np.ones((30, 30), np.uint8), NAMES)
    write_map("b.tif", 1 + 2 * np.eye(30, dtype=np.uint8), NAMES)
    assert torchrs.change("a.tif", "b.tif", min_area="9px").changed_area == 0
    assert torchrs.change("a.tif", "b.tif", min_area="9px", connectivity=8).changed_area == pytest.approx(0.3)


@pytest.mark.parametrize("output", ["c.shp", "c.fgb", "c.geojson"])
@pytest.mark.usefixtures("dates")
def test_change_is_written_in_the_other_vector_formats(output):
    done = run("change", "a.tif", "b.tif", "--min-area", "none", "-o", output, "--json")
    _, _, _, (codes, _, areas) = pyogrio.raw.read(output)
    for row in json.loads(done.stdout)["transitions"]:
        assert areas[codes == row["code"]].sum() / 10_000 == pytest.approx(row["area"])
    assert "torchrs stratify change.tif" in done.stderr
