"""Footprints are valid, square on the ground and apart, in tiles of any size."""

import numpy as np
import pytest
import shapely
from footprints import footprints, reprojected
from papers.building_tiles import overlaps, pixel_scores
from rasterio.features import rasterize
from rasterio.transform import Affine
from scenes import read_raster, write_raster
from scipy import ndimage
from sklearn.metrics import roc_auc_score
from towns import town

import torchrs
from torchrs.mapping.buildings.outlining import Outliner
from torchrs.mapping.buildings.outputs import OutlinedMask
from torchrs.mapping.buildings.tiles import LEGEND
from torchrs.mapping.buildings.tracing import Tracer
from torchrs.raster.grid import Grid
from torchrs.raster.outputs.arrays import MapArray


def test_real_footprints_are_square_apart_and_ranked(data, tmp_path):
    image = data / "buildings/whu_cairo.png"
    truth = read_raster(data / "buildings/whu_cairo_mask.png")[0] > 0
    torchrs.extract_buildings(image, tmp_path / "a.gpkg", pixel_size=0.7, raster=tmp_path / "a.tif")
    outlines, fields, _ = footprints(tmp_path / "a.gpkg")
    mask = read_raster(tmp_path / "a.tif")[0] == 1
    unfitted = torchrs.extract_buildings(image, pixel_size=0.7, outline="pixels") == 1
    assert np.median(shapely.get_num_coordinates(outlines)) - 1 <= 12
    assert pixel_scores(mask, truth).f1 > pixel_scores(unfitted, truth).f1 - 0.01
    # A footprint's pixels may part where it is narrower than one, but no two footprints' pixels touch.
    burnt = rasterize(zip(outlines, range(1, len(outlines) + 1), strict=True), mask.shape)
    assert len(outlines) <= ndimage.label(mask)[1] == len(np.unique((ndimage.label(mask)[0] * 1000 + burnt)[mask]))
    assert roc_auc_score(overlaps(burnt, truth).max(1) > 0.5, fields["confidence"]) > 0.7


def outlined(mask, confidence, outline, size):
    grid = Grid(*mask.shape)
    outliner, found = Outliner(grid, outline, 12, 0.5), []
    array = MapArray("mask", grid.extent, LEGEND)
    with OutlinedMask(array, outliner, 255).open(size) as output:
        for tile in grid.tiles(size):
            part = tile.window.toslices()
            found += outliner.add(tile, mask[part], confidence[part])
            output.write(tile, {})
    return found, array.codes


@pytest.mark.parametrize("outline", ["square", "simple", "pixels"])
@pytest.mark.parametrize("seed", range(4))
def test_any_blots_give_valid_footprints_that_keep_apart_in_any_tiles(outline, seed):
    random = np.random.default_rng(seed)
    fields = ndimage.gaussian_filter(random.normal(size=(2, 150, 170)), (0, 1 + seed, 1 + seed))
    mask = (np.abs(fields[0]) > 0.3 * fields[0].std()).astype(np.uint8)
    mask[fields[1] > 2 * fields[1].std()] = 255
    confidence = random.random(mask.shape)
    found, drawn = outlined(mask, confidence, outline, 256)
    outlines = np.array([one.outline for one in found])
    assert shapely.is_valid(outlines).all()
    assert set(shapely.get_type_id(outlines)) == {shapely.GeometryType.POLYGON}
    assert shapely.union_all(outlines).area == pytest.approx(shapely.area(outlines).sum())
    assert shapely.box(0, 0, 170, 150).covers(outlines).all()
    np.testing.assert_allclose([one.area for one in found], shapely.area(outlines) / 4, atol=1e-5)
    assert min(one.area for one in found) >= 12
    np.testing.assert_array_equal(drawn == 255, mask == 255)
    np.testing.assert_array_equal(drawn == 1, rasterize(outlines, mask.shape) > 0)
    assert pixel_scores(drawn == 1, mask == 1).f1 > 0.7
    for size in (16, 61):
        tiled, tiled_drawn = outlined(mask, confidence, outline, size)
        assert tiled == found
        np.testing.assert_array_equal(tiled_drawn, drawn)


def test_right_angles_are_right_on_the_ground_in_a_scene_in_degrees(tmp_path):
    step = 0.5 / 111_400
    transform = Affine(step, 0, 15, 0, -step, 60)
    write_raster(tmp_path / "north.tif", town(road=False).image[:3].repeat(2, -1), "EPSG:4326", transform)
    torchrs.extract_buildings(tmp_path / "north.tif", tmp_path / "a.gpkg")
    outlines, fields, _ = footprints(tmp_path / "a.gpkg")
    in_metres = reprojected(outlines, "EPSG:4326", "EPSG:32633")
    assert len(in_metres) == 20
    np.testing.assert_allclose(fields["area_m2"], shapely.area(in_metres), rtol=2e-3)
    for outline in in_metres:
        sides = np.diff(shapely.get_coordinates(outline), axis=0) @ [1, 1j]
        np.testing.assert_allclose(np.abs(np.angle(sides / np.roll(sides, 1), deg=True)), 90, atol=0.02)


@pytest.mark.parametrize("size", [7, 16, 100])
def test_tracing_in_tiles_gives_the_regions_of_the_whole_mask(size):
    random = np.random.default_rng(0)
    mask, sure, grid = random.random((40, 50)) < 0.55, random.random((40, 50)), Grid(40, 50)
    tracer, found = Tracer(grid), []
    for tile in grid.tiles(size):
        part = tile.window.toslices()
        found += tracer.add(tile, mask[part], sure[part], np.full(tile.rows, 4.0))
    regions, count = ndimage.label(mask)
    assert len(found) == count
    for outline, area, confidence in found:
        inner = outline.point_on_surface()
        region = regions == regions[int(inner.y), int(inner.x)]
        assert outline.is_valid
        assert outline.geom_type == "Polygon"
        assert area == 4 * outline.area == 4 * region.sum()
        assert confidence == pytest.approx(sure[region].mean())
