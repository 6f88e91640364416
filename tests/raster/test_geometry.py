"""Control points, RPCs, longitudes past 180 degrees, and areas on the ground."""

import json
import math
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyogrio
import pytest
import rasterio
import rasterio.shutil
import shapely
from rasterio.control import GroundControlPoint
from rasterio.crs import CRS
from rasterio.rpc import RPC
from rasterio.transform import Affine
from rasterio.warp import transform as reproject
from scenes import read_raster, stripes, write_raster, write_vectors

import torchrs
from torchrs import TorchrsError
from torchrs.accuracy.areas import mapped_areas
from torchrs.raster.files import RasterFile
from torchrs.raster.grid import Grid, Tile
from torchrs.raster.maps import open_map

pytestmark = pytest.mark.usefixtures("job")
EARTH = 510_065_621.724e6  # square metres, WGS 84
MARS = 4 * math.pi * 3_396_190**2
IMAGE, TRUTH = stripes()
TRUTH = TRUTH.astype(np.uint16)


def in_pixels(longitude, latitude, west):
    """A sheared and bent image: the col and row of a place."""
    east, north = (longitude - west - 0.045) / 0.045, (latitude - 47) / 0.03
    return 45 + 45 * (east + 0.2 * north + 0.05 * north**2), 30 + 30 * (0.1 * east - north)


def on_ground(col, row, west):
    east = north = 0
    for _ in range(40):
        north = 0.1 * east - (row - 30) / 30
        east = (col - 45) / 45 - 0.2 * north - 0.05 * north**2
    return west + 0.045 + 0.045 * east, 47 + 0.03 * north


def wrapped(longitude):
    return (longitude + 180) % 360 - 180


@pytest.fixture(params=[("gcps", 11), ("gcps", 179.95), ("rpcs", 11), ("rpcs", 179.95)], ids=str)
def west(request):
    """Writes raw.tif, which only control points or RPCs place."""
    kind, west = request.param
    if kind == "gcps":
        places = [(col, row, *on_ground(col, row, west)) for col in (0, 30, 60, 90) for row in (0, 20, 40, 60)]
        points = [GroundControlPoint(row, col, wrapped(x), y) for col, row, x, y in places]
        write_raster("raw.tif", IMAGE, "EPSG:4326", None, gcps=points)
        return west
    one, cols, rows = np.zeros((3, 20))
    one[0] = 1
    cols[[1, 2, 3, 8]] = 1, 0.2, 0.3, 0.05
    rows[[1, 2]] = 0.1, -1
    rpcs = RPC(
        height_off=500, height_scale=500, lat_off=47, lat_scale=0.03, long_off=west + 0.045, long_scale=0.045,
        line_off=29.5, line_scale=30, samp_off=44.5, samp_scale=45, line_num_coeff=list(rows),
        line_den_coeff=list(one), samp_num_coeff=list(cols), samp_den_coeff=list(one),
    )  # fmt: skip
    write_raster("raw.tif", IMAGE, None, None, rpcs=rpcs)
    return west


def polygons(path, west, crs):
    """Squares of 4 by 4 pixels, from row 20, in each stripe."""
    shapes = []
    for left in (20, 48, 64):
        cols, rows = np.array([[left, left + 4, left + 4, left], [20, 20, 24, 24]])
        longitudes, latitudes = on_ground(cols, rows, west)
        shapes.append(shapely.Polygon(np.transpose(reproject("EPSG:4326", crs, wrapped(longitudes), latitudes))))
    return write_vectors(path, shapes, crs, id=[3, 20, 311])


@pytest.mark.parametrize("crs", ["EPSG:4326", "EPSG:3995"])
def test_polygons_land_on_an_unrectified_scene(west, crs):
    labels = polygons("a.gpkg", west, crs)
    pixels = torchrs.sample("raw.tif", labels).pixels
    expected = {(row, left + col) for left in (20, 48, 64) for row in range(20, 24) for col in range(4)}
    assert set(zip(pixels.rows.tolist(), pixels.cols.tolist(), strict=True)) == expected
    assert torchrs.sample(
        torchrs.open_scene("raw.tif", mask=labels), write_raster("b.tif", TRUTH, None, None)
    ).counts() == {3: 16, 20: 16, 311: 16}


def test_a_part_of_an_unrectified_scene_keeps_its_place(west):
    labels = polygons("a.gpkg", west, "EPSG:4326")
    bounds = (west + 0.01, 46.99, wrapped(west + 0.075), 47.02)
    torchrs.classify("raw.tif", labels, output="map.tif", bounds=bounds, method="mlc", folds=0)
    assert read_raster("map.tif").size < 0.6 * TRUTH.size
    accuracy = torchrs.assess("map.tif", labels)
    assert (accuracy.samples, accuracy.overall) == (48, 1)


def test_rasters_points_and_areas_follow_control_points_and_rpcs(west):
    degrees = Affine(0.0002, 0, west - 0.03, 0, -0.0002, 47.05)
    cols, _ = in_pixels(*(degrees * np.meshgrid(np.arange(750) + 0.5, np.arange(500) + 0.5)), west)
    reference = write_raster("degrees.tif", TRUTH[0, cols.astype(int).clip(0, 89)], "EPSG:4326", degrees)
    model = torchrs.train("raw.tif", reference, method="mlc", folds=0)
    result = torchrs.predict(model, "raw.tif", "map.tif")
    np.testing.assert_array_equal(read_raster("map.tif")[0], TRUTH)
    accuracy = torchrs.assess("map.tif", reference)
    assert (accuracy.samples, accuracy.overall) == (TRUTH.size, 1)
    assert torchrs.assess(reference, "map.tif").overall > 0.999

    # At 47 degrees north a degree is 76.06 km by 111.17 km. The shear takes 2% from the image's area.
    hectares = 0.09 * 7606 * 0.06 * 11117 / 1.02 / 100
    assert sum(row["area"] for row in result.classes) == pytest.approx(hectares, rel=1e-3)

    torchrs.stratify("map.tif", "points.geojson", per_class=5)
    points = shapely.get_coordinates(shapely.from_wkb(pyogrio.raw.read("points.geojson")[2]))
    cols, rows = in_pixels(points[:, 0] % 360, points[:, 1], west)
    np.testing.assert_allclose([cols % 1, rows % 1], 0.5, atol=0.01)
    assert np.bincount((cols // 30).astype(int)).tolist() == [5, 5, 5]


def test_control_points_that_no_polynomial_fits_are_met():
    places = [(col, row) for col in range(0, 1001, 100) for row in range(0, 1001, 100)]
    points = [GroundControlPoint(row, col, 10 * col + 90 * math.sin(row / 150), -10 * row) for col, row in places]
    grid = Grid(1000, 1000, crs=CRS.from_epsg(32633), unrectified={"gcps": points, "crs": CRS.from_epsg(32633)})
    ground = np.array([(point.x, point.y) for point in points])
    np.testing.assert_allclose(grid.to_pixels(ground), places, atol=1e-3)
    np.testing.assert_allclose(grid.to_ground(np.array(places, float)), ground, atol=1e-2)


def test_control_points_on_two_lines_and_repeated():
    points = [GroundControlPoint(row, col, 10 * col, -10 * row) for row in (0, 999) for col in range(0, 1000, 150)]
    grid = Grid(1000, 1000, unrectified={"gcps": points + points[:1], "crs": CRS()})
    np.testing.assert_allclose(grid.to_ground(np.array([[300.0, 500.0]])), [[3000, -5000]], atol=0.01)


def test_too_few_control_points_leave_a_plain_picture():
    points = [GroundControlPoint(0, 0, 10, 50), GroundControlPoint(9, 9, 11, 49)]
    assert not torchrs.open_scene(write_raster("raw.tif", IMAGE, "EPSG:4326", None, gcps=points)).grid.is_located


def areas_in_tiles(grid, size):
    areas = np.empty(grid.extent.shape)
    tiles = grid.tiles(size)
    with ThreadPoolExecutor(4) as pool:
        for tile, part in zip(tiles, pool.map(grid.pixel_areas, tiles), strict=True):
            areas[tile.within(grid.extent)] = part.reshape(tile.rows, -1)
    return areas


def global_grid(crs, right, top):
    return Grid(180, 360, Affine(right / 180, 0, -right, 0, -top / 90, top), CRS.from_user_input(crs))


@pytest.mark.parametrize(
    ("crs", "right", "top", "expected", "tolerance"),
    [
        ("EPSG:4326", 180, 90, EARTH, 1e-9),
        ("EPSG:4326", 180, 90.5, EARTH, 1e-9),
        ("IAU_2015:49900", 180, 90, MARS, 1e-9),
        ("IAU_2015:49910", math.pi * 3_396_190, math.pi / 2 * 3_396_190, MARS, 5e-4),
        ("ESRI:54009", 18_040_096, 9_020_048, EARTH, 1e-3),
        ("ESRI:54008", 20_037_509, 10_001_966, EARTH, 1e-3),
        ("ESRI:54030", 17_005_834, 8_625_155, EARTH, 1e-3),
        ("+proj=ob_tran +o_proj=longlat +o_lat_p=40 +lon_0=10 +datum=WGS84", 180, 90, EARTH, 5e-4),
    ],
)
def test_a_global_grid_has_the_area_of_the_globe_at_any_tile_size(crs, right, top, expected, tolerance):
    areas = areas_in_tiles(global_grid(crs, right, top), 512)
    assert areas.sum() == pytest.approx(expected, rel=tolerance)
    np.testing.assert_allclose(areas_in_tiles(global_grid(crs, right, top), 77), areas, rtol=1e-12)


@pytest.mark.parametrize("angle", [0, 30])
def test_areas_around_the_pole_follow_the_scale_of_the_projection(angle):
    radius = 6_371_000
    transform = Affine.rotation(angle) * Affine(40_000, 0, -4_020_000, 0, -40_000, 3_020_000)
    crs = f"+proj=stere +lat_0=90 +R={radius}"
    x, y = transform * np.meshgrid(np.arange(200) + 0.5, np.arange(150) + 0.5)
    expected = 40_000**2 / (1 + (x**2 + y**2) / (2 * radius) ** 2) ** 2
    np.testing.assert_allclose(areas_in_tiles(Grid(150, 200, transform, CRS.from_string(crs)), 64), expected, rtol=3e-4)

    codes = np.where(np.hypot(x, y) < 2e6, 1, 2).astype(np.uint8)
    areas = mapped_areas(open_map(write_raster("map.tif", codes, crs, transform, nodata=0)))
    assert areas[1] == pytest.approx(expected[codes == 1].sum() / 1e4, rel=3e-4)


def test_a_fuzzy_map_has_the_same_areas_at_any_tile_size():
    write_raster("polar.tif", IMAGE, "EPSG:3413", Affine(50_000, 0, -500_000, 0, -50_000, 1_500_000))
    model = torchrs.train("scene.tif", "labels.gpkg", "id", method="fuzzy-mlc", folds=0)
    whole, tiled = (torchrs.predict(model, "polar.tif", f"{size}.tif", tile_size=size).classes for size in (128, 32))
    counted = mapped_areas(open_map("32.tif"))
    for first, second in zip(whole, tiled, strict=True):
        assert first == pytest.approx(second)
        assert first["area"] == pytest.approx(counted[first["code"]])
        assert first["lower_area"] <= first["area"] * (1 + 1e-9) <= first["upper_area"] * (1 + 2e-9)


def test_areas_do_not_change_across_the_antimeridian():
    for crs, size, edge in (("EPSG:4326", 1 / 30, 180), ("EPSG:3857", 3000, 20_037_508)):
        across, beside = (
            areas_in_tiles(Grid(120, 120, Affine(size, 0, left, 0, -size, 60 * size), CRS.from_string(crs)), 60)
            for left in (edge - 60 * size, 0)
        )
        np.testing.assert_allclose(across, beside, rtol=1e-6)


def test_utm_is_nominal_and_projects_nothing_for_a_tile(monkeypatch):
    grid = Grid(10980, 10980, Affine(10, 0, 300_000, 0, -10, 6_000_000), CRS.from_epsg(32633))
    grid.pixel_areas(Tile(0, 0, 1, 1))
    monkeypatch.delattr("torchrs.raster.areas.project")
    assert grid.pixel_areas(Tile(1024, 2048, 1024, 1024)).tolist() == [100] * 1024


def by_longitude(longitudes):
    return (np.floor(longitudes % 360) % 7 + 1).astype(np.uint8)


def striped(path, crs, transform, rows, cols):
    """A map whose class changes at every whole degree of longitude."""
    x, y = transform * np.meshgrid(np.arange(cols) + 0.5, np.arange(rows) + 0.5)
    longitudes = np.reshape(reproject(crs, "EPSG:4326", x.ravel(), y.ravel())[0], (rows, cols))
    return write_raster(path, by_longitude(longitudes), crs, transform, nodata=0)


MAPS = {
    "utm": ("EPSG:32601", Affine(3000, 0, 250_000, 0, -3000, 7_250_000)),
    "mercator": ("EPSG:3857", Affine(10_000, 0, 19_740_000, 0, -10_000, 9_700_000)),
    "past 180": ("EPSG:4326", Affine(0.1, 0, 177, 0, -0.1, 66)),
    "past -180": ("EPSG:4326", Affine(0.1, 0, -183, 0, -0.1, 66)),
}


@pytest.mark.parametrize("name", MAPS)
@pytest.mark.parametrize(("left", "cols"), [(170, 20), (-190, 20), (0, 360), (-180, 360)])
def test_rasters_in_any_range_of_longitudes(name, left, cols):
    striped("map.tif", *MAPS[name], 30, 60)
    striped("degrees.tif", "EPSG:4326", Affine(1, 0, left, 0, -1, 70), 10, cols)
    accuracy = torchrs.assess("map.tif", "degrees.tif")
    assert accuracy.samples == 1800
    assert accuracy.overall > 0.998
    assert torchrs.sample(["map.tif", "degrees.tif"], "map.tif", per_class=1800).X.shape == (1800, 2)


@pytest.mark.parametrize("name", MAPS)
@pytest.mark.parametrize("edges", [(179, 181), (-181, -179), (179, -179)])
def test_polygons_in_any_range_of_longitudes(name, edges):
    codes = read_raster(striped("map.tif", *MAPS[name], 30, 60))
    rows = np.linspace(62, 68, 30)
    ring = [(edges[0], y) for y in rows] + [(edges[1], y) for y in rows[::-1]]
    # The second lies on the other side of the globe.
    labels = write_vectors("a.gpkg", [shapely.Polygon(ring), shapely.box(-5, 60, 5, 70)], "EPSG:4326", id=[1, 2])
    expected = np.isin(codes, by_longitude(np.array([179, 180]))).sum()
    assert torchrs.sample("map.tif", labels).census.pixels == {1: expected}


@pytest.mark.parametrize("name", MAPS)
def test_a_reference_in_mercator_past_the_antimeridian(name):
    striped("map.tif", *MAPS[name], 30, 60)
    degree = 20_037_508.342789 / 180
    striped("wide.tif", "EPSG:3857", Affine(degree, 0, 170 * degree, 0, -1e6, 12e6), 6, 20)
    assert torchrs.assess("map.tif", "wide.tif").matrix.trace() == 1800


def test_a_polygon_reaches_both_ends_of_a_global_scene():
    striped("map.tif", "EPSG:4326", Affine(1, 0, 0, 0, -1, 70), 10, 360)
    shapes = [shapely.box(-2, 60, 3, 62), shapely.Point(-90.5, 65.5)]
    pixels = torchrs.sample("map.tif", write_vectors("a.gpkg", shapes, "EPSG:4326", id=[1, 2])).pixels
    assert set(pixels.cols[pixels.codes == 1]) == {358, 359, 0, 1, 2}
    assert pixels.cols[pixels.codes == 2].tolist() == [269]
    assert torchrs.open_scene("map.tif", bounds=(-100, 60, -90, 70)).grid.bounds == (260, 60, 270, 70)


def test_geojson_points_without_an_epsg_code_are_in_degrees():
    custom = "+proj=laea +lat_0=11 +lon_0=22 +ellps=GRS80 +units=m"
    near_centre = Affine(10, 0, 0, 0, -10, 0)
    torchrs.stratify(write_raster("map.tif", TRUTH, custom, near_centre), "a.geojson", per_class=4)
    points = [feature["geometry"]["coordinates"] for feature in json.loads(Path("a.geojson").read_text())["features"]]
    cols, rows = ~near_centre * np.array(reproject("EPSG:4326", custom, *np.transpose(points)))
    np.testing.assert_allclose([cols % 1, rows % 1], 0.5, atol=0.01)
    with pytest.raises(TorchrsError, match=r"\.gpkg"):
        torchrs.stratify(write_raster("mars.tif", TRUTH, "IAU_2015:49910"), "b.geojson")


@pytest.mark.parametrize("name", ['NETCDF:"a.nc":Band1', "NETCDF:a.nc:Band1"])
def test_a_data_set_inside_a_file_is_found_from_another_folder(name, monkeypatch):
    rasterio.shutil.copy(write_raster("a.tif", TRUTH), "a.nc", driver="netCDF")
    with rasterio.open(name) as dataset:
        file = RasterFile.of(name, dataset).relative_to(os.getcwd())
    monkeypatch.chdir("..")
    np.testing.assert_array_equal(read_raster(file.raster)[0], TRUTH)
