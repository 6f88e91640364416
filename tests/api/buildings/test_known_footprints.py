"""Learning from some known footprints."""

import numpy as np
import pytest
import rasterio
import rasterio.shutil
import shapely
from footprints import HALF_METRE, footprints, reprojected
from papers.building_tiles import pixel_scores
from rasterio.crs import CRS
from rasterio.features import shapes
from rasterio.transform import Affine
from scenes import read_raster, run, write_raster, write_vectors
from scipy import ndimage

import torchrs
from torchrs.core.errors import TorchrsError
from torchrs.mapping.buildings.known import KnownFootprints
from torchrs.raster.grid import Grid
from torchrs.raster.shapes import read_features


def planted_outlines(truth):
    return np.array([shapely.geometry.shape(shape) for shape, _ in shapes(truth.view("u1"), truth, 4, HALF_METRE)])


@pytest.mark.parametrize("block", [1024, 200], ids=["learnt whole", "in blocks"])
def test_an_old_map_in_another_crs_tells_which_buildings_are_new(block, truth, monkeypatch):
    monkeypatch.setattr("torchrs.mapping.buildings.training._TILE", block)
    standing = planted_outlines(truth)[::3]
    gone = shapely.box(500_020, 3_999_925, 500_029, 3_999_932)
    far_away = shapely.box(501_000, 4_000_000, 501_010, 4_000_010)
    crossed = shapely.Polygon([(500_046, 3_999_952), (500_052, 3_999_957), (500_052, 3_999_952), (500_046, 3_999_957)])
    park = shapely.box(500_000, 3_999_900, 500_125, 4_000_000)
    drawn = [*standing, gone, crossed, far_away, park, shapely.Point(500_050, 3_999_950)]
    in_degrees = reprojected(
        shapely.transform(drawn, lambda points: points + np.array([1.5, -1])), "EPSG:32633", "EPSG:4326"
    )
    write_vectors("old.gpkg", in_degrees, "EPSG:4326", building=["yes"] * (len(drawn) - 2) + ["no", "yes"])

    ran = run("buildings", "town.tif", "--labels", "old.gpkg", "-o", "a.gpkg", "--raster", "a.tif")
    outlines, fields, _ = footprints("a.gpkg")
    assert pixel_scores(read_raster("a.tif")[0] == 1, truth).f1 > 0.93
    assert len(outlines) == 20
    assert not shapely.intersects(outlines, gone.centroid).any()
    np.testing.assert_array_equal(fields["new"], ~shapely.intersects(outlines, shapely.multipolygons(standing)))
    assert f"Known footprints: {len(standing) + 2}, moved -1.5 m east and 1.0 m north" in ran.stdout
    assert f"New buildings: {20 - len(standing)}\n" in ran.stdout
    assert all(cause in ran.stderr for cause in ("1 features that are not polygons", "or no"))


@pytest.mark.parametrize("name", ["old.gpkg", "old.shp", "old.geojson", "old.fgb"])
@pytest.mark.parametrize("crs", ["EPSG:32633", "EPSG:4326", "EPSG:3857"])
def test_only_the_part_of_a_layer_around_the_scene_is_read(name, crs, tmp_path):
    grid = Grid(200, 250, HALF_METRE, CRS.from_epsg(32633))
    on_corners = [shapely.Point(x, y).buffer(3) for x in (499_999, 500_126) for y in (3_999_899, 4_000_001)]
    elsewhere = [shapely.Point(500_050 + 200 * step, 3_999_950).buffer(3) for step in range(1, 30)]
    path = write_vectors(tmp_path / name, reprojected([*elsewhere, *on_corners], "EPSG:32633", crs), crs)
    assert len(read_features(path, None, grid, only_near=True).geometries) == 4
    assert len(KnownFootprints(path, None, grid).outlines) == 4


@pytest.mark.parametrize("west", [179.999, -180.001])
def test_a_layer_is_read_on_both_sides_of_the_antimeridian(west, tmp_path):
    grid = Grid(200, 400, Affine(5e-6, 0, west, 0, -5e-6, -16.8), CRS.from_epsg(4326))
    houses = [shapely.box(x, -16.8005, x + 1e-4, -16.8004) for x in (179.9995, -179.9995)]
    assert len(KnownFootprints(write_vectors(tmp_path / "old.gpkg", houses, "EPSG:4326"), None, grid).outlines) == 2


def test_metres_in_a_layer_that_claims_degrees_are_still_read(tmp_path):
    grid = Grid(200, 250, HALF_METRE, CRS.from_epsg(32633))
    path = write_vectors(tmp_path / "old.geojson", [shapely.box(500_020, 3_999_925, 500_029, 3_999_932)], None)
    assert KnownFootprints(path, None, grid).outlines[0].bounds == (40, 136, 58, 150)


@pytest.mark.parametrize("name", ["old.gpkg", "old.shp", "old.geojson"])
def test_an_empty_layer_is_refused(name, truth):
    write_vectors(name, [], "EPSG:32633")
    assert "no polygons" in run("buildings", "town.tif", "--labels", name, "-o", "a.gpkg", status=1).stderr


def test_known_footprints_may_be_a_mask_or_an_array(truth):
    known = (ndimage.label(truth)[0] % 3 == 1).astype(np.uint8)
    write_raster("known.tif", known[None] * 255, transform=HALF_METRE)
    result = torchrs.extract_buildings("town.tif", "a.tif", labels="known.tif")
    assert (result.known, result.new, result.label_offset) == (7, 13, (0, 0))
    in_memory = torchrs.extract_buildings(read_raster("town.tif"), labels=known, pixel_size=0.5)
    assert pixel_scores(in_memory == 1, read_raster("a.tif")[0] == 1).f1 > 0.99


@pytest.mark.parametrize(
    ("geometry", "output", "message"),
    [
        (shapely.Point(500_050, 3_999_950), "a.gpkg", "no polygons"),
        (None, "a.gpkg", "no polygons"),
        (shapely.box(500_020, 3_999_925, 500_020, 3_999_932), "a.gpkg", "have no area"),
        (shapely.box(0, 0, 10, 10), "a.gpkg", "(x 0 to 10, y 0 to 10, EPSG:32633) miss the scene"),
        (shapely.box(500_020, 3_999_925, 500_029, 3_999_932), "old.gpkg", "also an input"),
    ],
)
def test_labels_that_cannot_be_used(geometry, output, message, truth):
    write_vectors("old.gpkg", [geometry], "EPSG:32633")
    assert message in run("buildings", "town.tif", "--labels", "old.gpkg", "-o", output, "--overwrite", status=1).stderr
    assert len(footprints("old.gpkg")[0]) == 1


def test_known_footprints_behind_a_vrt_are_never_replaced(truth):
    write_raster("known.tif", (truth > 0).astype(np.uint8)[None], transform=HALF_METRE)
    rasterio.shutil.copy("known.tif", "known.vrt", driver="VRT")
    with pytest.raises(TorchrsError, match="also an input"):
        torchrs.extract_buildings("town.tif", "known.tif", labels="known.vrt", overwrite=True)
