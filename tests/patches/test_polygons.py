"""Polygons against GDAL's, and as GEOS and SQLite judge them."""

import sqlite3
from contextlib import closing

import numpy as np
import pyogrio
import pytest
import rasterio.features
import shapely
from rasterio.crs import CRS
from rasterio.transform import Affine
from speckle import random_map

from torchrs.patches import polygons, runs
from torchrs.patches.polygons import Polygons
from torchrs.patches.sizes import Tolerance
from torchrs.raster.grid import Grid
from torchrs.raster.legend import Legend
from torchrs.raster.outputs import geopackage

UTM = CRS.from_epsg(32633)
NORTH_UP = Affine(10, 0, 5e5, 0, -10, 4e6)
LEGEND = Legend.of(dict.fromkeys(range(1, 6), ""))


@pytest.fixture
def trace(tmp_path):
    """Write a map as the tile engine would, and read back its polygons, codes and areas."""

    def traced(codes, tile_size=1000, simplify=None, transform=NORTH_UP, crs=UTM):
        grid = Grid(*codes.shape, transform, crs)
        tolerance = simplify and Tolerance.parse(simplify)
        with Polygons(tmp_path / "map.gpkg", "map", grid, LEGEND, tolerance, True).open(tile_size) as output:
            for tile in grid.tiles(tile_size):
                output.write(tile, {"map": codes[None, *tile.within(grid.extent)]})
            output.finish()
        _, _, wkb, (found, _, areas) = pyogrio.raw.read(tmp_path / "map.gpkg", layer="map")
        return shapely.from_wkb(wkb), found, areas

    return traced


def by_outline(shapes, codes):
    plain = shapely.normalize(shapely.simplify(shapely.normalize(shapes), 0))
    return sorted(zip(shapely.to_wkt(plain), codes, strict=True))


@pytest.mark.parametrize("seed", range(20))
def test_polygons_are_those_of_gdal_at_any_tile_size(seed, trace):
    codes = random_map(seed)
    shapes, found, areas = trace(codes)
    theirs = list(rasterio.features.shapes(codes, codes > 0, transform=NORTH_UP))
    their_shapes = [shapely.make_valid(shapely.geometry.shape(geometry)) for geometry, _ in theirs]
    assert by_outline(shapes, found) == by_outline(their_shapes, [int(code) for _, code in theirs])
    assert shapely.is_valid(shapes).all()
    assert shapely.coverage_is_valid(shapes)
    np.testing.assert_allclose(areas, shapely.area(shapes))
    for tile_size in (1, 7):
        assert trace(codes, tile_size)[0].tolist() == shapes.tolist()


def test_polygons_that_are_written_in_pieces_are_the_same(trace, monkeypatch):
    codes = np.where(np.random.default_rng(0).random((40, 40)) < 0.2, 2, 1).astype(np.uint8)
    shapes, _, _ = trace(codes)
    monkeypatch.setattr(geopackage, "_BATCH_POINTS", 12)
    assert trace(codes)[0].tolist() == shapes.tolist()


def test_holes_that_touch_at_corners_are_valid(trace):
    codes = np.ones((6, 6), np.uint8)
    codes[[0, 1, 2, 4], [0, 1, 2, 4]] = 2
    shapes, found, _ = trace(codes, tile_size=2)
    assert shapely.is_valid(shapes).all()
    assert shapely.get_num_interior_rings(shapes[found == 1]).tolist() == [3]


def test_neighbours_meet_exactly_on_a_rotated_grid(trace):
    shapes, _, _ = trace(random_map(4, shape=(50, 60)), 16, transform=Affine(9.55, 2.97, 5e5, 2.97, -9.55, 4e6))
    assert shapely.is_valid(shapes).all()
    assert shapely.coverage_is_valid(shapes, gap_width=0.01)
    assert shapely.get_num_interior_rings(shapely.union_all(shapes)) == 0


@pytest.mark.parametrize("seed", range(40))
def test_simplified_polygons_are_a_valid_coverage_within_the_tolerance(seed, trace, monkeypatch):
    monkeypatch.setattr(polygons, "_BAND_PIXELS", 0)
    monkeypatch.setattr(polygons, "_LEAST_BAND_ROWS", [5, 16, 99][seed % 3])
    codes = random_map(seed, shape=(45, 38))
    metres = [8, 15, 30, 100, 1000][seed % 5]
    exact, exact_codes, _ = trace(codes)
    shapes, found, areas = trace(codes, simplify=metres)
    np.testing.assert_array_equal(found, exact_codes)
    assert shapely.is_valid(shapes).all()
    assert shapely.coverage_is_valid(shapes)
    assert shapely.union_all(shapes).area == pytest.approx(areas.sum())
    if codes.all():
        assert areas.sum() == pytest.approx(100 * codes.size)
    np.testing.assert_allclose(areas, shapely.area(shapes))
    assert shapely.hausdorff_distance(shapes, exact).max() <= metres * 1.005
    assert shapely.get_num_coordinates(shapes).sum() < shapely.get_num_coordinates(exact).sum()
    monkeypatch.setattr(runs, "_STRIP_PIXELS", 100)
    assert trace(codes, 7, metres)[0].tolist() == shapes.tolist()


def test_a_staircase_becomes_a_line_also_in_degrees(trace):
    codes = 1 + np.tri(30, dtype=np.uint8)
    # A pixel is about 11 m a side.
    place = {"transform": Affine(2e-4, 0, 10, 0, -1e-4, 60), "crs": CRS.from_epsg(4326)}
    assert shapely.get_num_coordinates(trace(codes, simplify=12, **place)[0]).max() <= 6
    assert shapely.get_num_coordinates(trace(codes, simplify=3, **place)[0]).min() > 55


@pytest.mark.parametrize("side", [1, 20, 150])
def test_the_spatial_index_finds_what_a_search_of_all_finds(side, trace, tmp_path):
    codes = np.random.default_rng(0).integers(1, 5, (side, side), np.uint8)
    shapes, _, _ = trace(codes, 64)
    with closing(sqlite3.connect(tmp_path / "map.gpkg")) as database:
        assert database.execute("SELECT rtreecheck('rtree_map_geom')").fetchall() == [("ok",)]
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    box = (500_003, 3_999_897, 500_123, 3_999_997)
    _, ids, _, _ = pyogrio.raw.read(tmp_path / "map.gpkg", layer="map", bbox=box, return_fids=True)
    assert sorted(ids - 1) == np.flatnonzero(shapely.intersects(shapes, shapely.box(*box))).tolist()
    info = pyogrio.read_info(tmp_path / "map.gpkg", layer="map")
    assert (info["features"], info["total_bounds"]) == (len(shapes), tuple(shapely.total_bounds(shapes)))


def test_gdal_can_add_to_the_file_and_keeps_its_index(trace, tmp_path):
    shapes, _, _ = trace(random_map(0, shape=(60, 60)))
    fields = [np.array([9], np.int32), np.array(["new"], object), np.array([1.0])]
    pyogrio.raw.write(
        tmp_path / "map.gpkg", shapely.to_wkb([shapely.box(0, 0, 1, 1)]), fields, ["code", "name", "area_m2"],
        layer="map", geometry_type="Polygon", crs="EPSG:32633", append=True,
    )  # fmt: skip
    _, ids, _, _ = pyogrio.raw.read(tmp_path / "map.gpkg", layer="map", bbox=(0, 0, 1, 1), return_fids=True)
    assert ids.tolist() == [len(shapes) + 1]


@pytest.mark.parametrize("transform", [NORTH_UP, Affine(10, 0, 5e5, 0, 10, 4e6), Affine(-2, 9, 5e5, 9, 2, 4e6)])
def test_shells_run_anticlockwise_and_holes_clockwise(transform, trace):
    shapes, _, _ = trace(random_map(4, shape=(50, 60)), transform=transform)
    assert shapely.get_num_interior_rings(shapes).any()
    assert shapely.equals_exact(shapes, shapely.orient_polygons(shapes)).all()
