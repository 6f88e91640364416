import json

import numpy as np
import pyogrio
import pytest
import rasterio
import shapely
from matplotlib.image import imread
from papers.building_tiles import overlaps, pixel_scores
from rasterio.crs import CRS
from rasterio.enums import ColorInterp
from rasterio.features import rasterize, shapes
from rasterio.transform import Affine
from rasterio.warp import transform_geom
from scenes import read_raster, run, write_raster, write_vectors
from scipy import ndimage
from sklearn.metrics import roc_auc_score
from towns import degrees_apart, hamlet, town

import torchrs
from torchrs.core.errors import TorchrsError
from torchrs.mapping.buildings.known import KnownFootprints
from torchrs.mapping.buildings.outlining import OutlinedMask, Outliner
from torchrs.mapping.buildings.tiles import LEGEND
from torchrs.raster.compass import Compass
from torchrs.raster.grid import Grid
from torchrs.raster.outputs.arrays import MapArray
from torchrs.raster.outputs.footprints import Tracer
from torchrs.raster.shapes import read_features
from torchrs.report import stages
from torchrs.report.stages import draw_stages

HALF_METRE = Affine(0.5, 0, 500_000, 0, -0.5, 4_000_000)


@pytest.fixture
def truth(tmp_path, monkeypatch):
    """The buildings of town.tif, in the working folder."""
    monkeypatch.chdir(tmp_path)
    image, planted, _ = town(road=False)
    write_raster("town.tif", image[:3], transform=HALF_METRE)
    return planted


def footprints(path):
    meta, _, geometries, fields = pyogrio.raw.read(path)
    return shapely.from_wkb(geometries), dict(zip(meta["fields"], fields, strict=True)), meta["crs"]


@pytest.mark.parametrize(("outline", "corners"), [("square", (4, 4)), ("simple", (4, 8)), ("pixels", (20, 200))])
def test_polygons_mask_confidence_and_picture_agree(outline, corners, truth, monkeypatch):
    drawn = []
    monkeypatch.setattr(stages, "draw_stages", lambda *given: (drawn.append(given[-1].mask), draw_stages(*given)))
    words = "buildings", "town.tif", *(() if outline == "square" else ("--outline", outline))
    said = run(*words, "-o", "a.gpkg", "--confidence", "sure.tif", "--stages", "stages.png").stdout
    summary = json.loads(run(*words, "-o", "a.tif", "--json").stdout)
    (outlines, fields, crs), mask, sure = footprints("a.gpkg"), read_raster("a.tif")[0] == 1, read_raster("sure.tif")[0]
    assert pixel_scores(mask, truth)[2] > 0.9
    assert degrees_apart(summary["sun_azimuth"], 150) < 15
    assert f"{summary['sun_azimuth']:.0f} degrees (estimated)" in said
    assert crs == "EPSG:32633"
    assert len(outlines) == summary["buildings"] == ndimage.label(mask)[1]
    burnt = rasterize(zip(outlines, range(1, len(outlines) + 1), strict=True), mask.shape, transform=HALF_METRE)
    np.testing.assert_array_equal(burnt > 0, mask)
    np.testing.assert_allclose(fields["area_m2"], shapely.area(outlines), rtol=1e-6)
    assert f"covering {fields['area_m2'].sum():,.0f} square" in said
    assert summary["area_m2"] == pytest.approx(mask.sum() / 4)
    assert summary["share"] == mask.mean()
    assert sure[mask].mean() > 0.8 > 0.2 > sure[~mask].mean()
    assert list(fields) == ["area_m2", "confidence"]
    assert corners[0] <= np.median(shapely.get_num_coordinates(outlines)) - 1 <= corners[1]
    np.testing.assert_array_equal(drawn[0], mask)
    assert imread("stages.png").std() > 0.1


@pytest.mark.parametrize("block", [1024, 100], ids=["learnt whole", "in blocks"])
def test_the_tile_size_changes_nothing(block, truth, monkeypatch):
    monkeypatch.setattr("torchrs.mapping.buildings.training._TILE", block)
    results = []
    for size in (None, 37, 200):
        torchrs.extract_buildings("town.tif", f"{size}.gpkg", raster=f"{size}.tif", tile_size=size)
        outlines, fields, _ = footprints(f"{size}.gpkg")
        results.append([shapely.to_wkb(outlines), fields, read_raster(f"{size}.tif")])
    np.testing.assert_equal(results[1:], results[:1] * 2)
    assert len(outlines) == ndimage.label(truth)[1]


def test_little_memory_learns_the_same_and_finds_nearly_the_same(data, tmp_path):
    image = read_raster(data / "buildings/inria_austin.png")[:3, :600]
    path = write_raster(tmp_path / "wide.tif", np.concatenate([image, image[..., :100]], -1), None, None)
    usual, little = (
        torchrs.extract_buildings(path, tmp_path / f"{memory}.tif", pixel_size=0.3, memory=memory)
        for memory in ("2GB", "768MB")
    )
    assert little.thresholds == pytest.approx(usual.thresholds)
    assert little.sun_azimuth == usual.sun_azimuth
    assert pixel_scores(read_raster(little.path)[0] == 1, read_raster(usual.path)[0] == 1).f1 > 0.98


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


def reprojected(geometries, source, target):
    return np.array([shapely.geometry.shape(transform_geom(source, target, shape)) for shape in geometries])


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


def test_a_large_scene_is_searched_for_windows_with_buildings(tmp_path, monkeypatch):
    monkeypatch.setattr("torchrs.mapping.buildings.training._TILE", 200)
    monkeypatch.setattr("torchrs.mapping.buildings.training._TRAINING_WINDOWS", 1)
    image, (houses, planted, _) = town(cols=500, houses=False, road=False).image[:3], town(cols=100, road=False)
    image[..., :100], image[..., 450:] = houses[:3], 0
    write_raster(tmp_path / "big.tif", image, transform=HALF_METRE, nodata=0)
    torchrs.extract_buildings(tmp_path / "big.tif", tmp_path / "out.tif", sun_azimuth=150)
    mask = read_raster(tmp_path / "out.tif")[0]
    assert pixel_scores(mask == 1, np.pad(planted, ((0, 0), (0, 400))))[2] > 0.88
    assert (mask[:, 450:] == 255).all()


@pytest.mark.parametrize(
    ("transform", "crs", "metres", "east"),
    [
        (HALF_METRE, 32633, 0.5, 90),
        (Affine(0, -0.5, 500_000, 0.5, 0, 4_000_000), 32633, 0.5, 0),
        (Affine(2, 0, 984_250, 0, -2, 200_000), 2263, 0.6096, 90),
        (Affine(1, 0, 0, 0, -1, 8_399_738), 3857, 0.501, 90),
        (Affine(1e-5, 0, 10, 0, -1e-5, 60), 4326, 0.7885, 90),
        # Here the meridians of a polar projection lie along the rows.
        (Affine(1, 0, 2_100_000, 0, -1, 0), 3413, 1, 0),
    ],
)
def test_pixel_size_and_north_come_from_the_georeferencing(transform, crs, metres, east):
    compass = Compass(Grid(10, 10, transform, CRS.from_epsg(crs)))
    assert compass.pixel_size == pytest.approx(metres, rel=0.005)
    assert degrees_apart(compass.to_image(90), east) < 0.1
    assert compass.to_ground(compass.to_image(200)) == pytest.approx(200)


def test_the_azimuth_is_from_north_in_a_south_up_file_with_named_bands(truth):
    image = town().image[[2, 1, 0, 3], ::-1].astype(np.uint16) * 16
    write_raster("flipped.tif", image, transform=Affine(0.5, 0, 500_000, 0, 0.5, 3_999_900))
    with rasterio.open("flipped.tif", "r+") as dataset:
        dataset.descriptions = "Blue", "Green", "Red", "NIR"
    assert degrees_apart(torchrs.extract_buildings("flipped.tif", "guess.tif").sun_azimuth, 150) < 15
    torchrs.extract_buildings("flipped.tif", "named.tif", sun_azimuth=150, confidence="named_sure.tif")
    picked = "-b", "3,2,1,4", "--sun-azimuth", 150
    run("buildings", "flipped.tif", *picked, "-o", "picked.tif", "--confidence", "sure.tif")
    np.testing.assert_array_equal(read_raster("named_sure.tif"), read_raster("sure.tif"))
    assert pixel_scores(read_raster("named.tif")[0, ::-1] == 1, truth)[2] > 0.9


@pytest.mark.parametrize("seed", [0, 1])
def test_a_large_rural_scene_is_learnt_where_its_houses_are(seed, tmp_path, monkeypatch):
    monkeypatch.setattr("torchrs.mapping.buildings.training._TILE", 500)
    image, truth, _ = hamlet(750, 1000, 312, 300)
    write_raster(tmp_path / "farm.tif", image[:3], transform=HALF_METRE)
    result = torchrs.extract_buildings(tmp_path / "farm.tif", tmp_path / "out.tif", seed=seed)
    assert result.buildings == 9
    assert degrees_apart(result.sun_azimuth, 150) < 15
    assert pixel_scores(read_raster(tmp_path / "out.tif")[0] == 1, truth)[2] > 0.88


@pytest.mark.parametrize("options", [{}, {"sun_azimuth": 135, "tile_size": 200}])
def test_pixels_that_are_not_square_on_the_ground(options, tmp_path):
    image, truth = (values.repeat(3, -1) for values in town(135, road=False)[:2])
    step = 0.5 / 111_300
    write_raster(tmp_path / "north.tif", image[:3], "EPSG:4326", Affine(step, 0, 10, 0, -step, 70.5))
    result = torchrs.extract_buildings(tmp_path / "north.tif", tmp_path / "out.tif", **options)
    assert degrees_apart(result.sun_azimuth, 135) < 10
    assert result.buildings == ndimage.label(truth)[1]
    assert pixel_scores(read_raster(tmp_path / "out.tif")[0] == 1, truth)[2] > 0.93


def test_skewed_pixels_are_refused():
    with pytest.raises(TorchrsError, match="skewed"):
        Compass(Grid(10, 10, Affine(0.5, 0.3, 500_000, 0, -0.5, 4_000_000), CRS.from_epsg(32633)))


@pytest.mark.parametrize(("fill", "tile_size"), [(255, None), (0, 128)])
def test_an_undeclared_collar_is_written_as_nodata(fill, tile_size, truth):
    image = read_raster("town.tif")
    image[..., :50], truth[:, :50] = fill, False
    write_raster("collar.tif", image, transform=HALF_METRE)
    torchrs.extract_buildings("collar.tif", "out.tif", tile_size=tile_size)
    mask = read_raster("out.tif")[0]
    assert (mask[:, :50] == 255).all()
    assert (mask[:, 50:] != 255).all()
    assert pixel_scores(mask == 1, truth)[2] > 0.9


def bands_printed(image, status=0, **metadata):
    write_raster("bands.tif", image.astype(np.uint16), transform=HALF_METRE)
    with rasterio.open("bands.tif", "r+") as dataset:
        for name, value in metadata.items():
            setattr(dataset, name, value)
    return run("buildings", "bands.tif", "-o", "out.tif", "--overwrite", status=status).output


@pytest.mark.parametrize(
    "metadata",
    [
        {"descriptions": ("B", "G", "R", "N")},
        {"descriptions": ("B2 (blue)", "B3 (green)", "B4 (red)", "Near Infrared")},
        {"descriptions": ("Blue", "Green", "Red", "NIR1", "NIR2", "Red Edge")},
        {"colorinterp": (ColorInterp.blue, ColorInterp.green, ColorInterp.red, ColorInterp.undefined)},
    ],
)
def test_bands_are_found_by_names_and_tags(metadata, truth):
    image = town().image[[2, 1, 0, 3, 3, 3][: len(*metadata.values())]]
    assert "Bands: red 3, green 2, blue 1, near-infrared 4\n" in bands_printed(image, **metadata)


def test_a_false_colour_picture_is_refused(truth):
    assert "--bidx" in bands_printed(town().image[[3, 0, 1]], 1, descriptions=("NIR", "Red", "Green"))


def test_a_constant_fourth_band_is_ignored(truth):
    torchrs.extract_buildings("town.tif", "three.tif")
    image = np.concatenate([read_raster("town.tif"), np.full((1, *truth.shape), 200)])
    assert "Bands: red 1, green 2, blue 3\n" in bands_printed(image)
    np.testing.assert_array_equal(read_raster("out.tif"), read_raster("three.tif"))


def test_a_plain_picture_needs_a_pixel_size(truth):
    write_raster("plain.png", town().image[:3], None, None, driver="PNG")
    assert "--pixel-size" in run("buildings", "plain.png", "-o", "a.gpkg", status=1).stderr
    run("buildings", "plain.png", "-o", "a.gpkg", "--pixel-size", 0.5)
    outlines, fields, crs = footprints("a.gpkg")
    assert crs is None
    np.testing.assert_allclose(fields["area_m2"], shapely.area(outlines) / 4)
    assert pixel_scores(rasterize(outlines, truth.shape) > 0, truth)[2] > 0.9


def test_without_evidence_the_layer_is_empty_and_the_user_is_told(truth):
    write_raster("park.tif", town(houses=False).image[:3], transform=HALF_METRE)
    assert "Too little shadow evidence" in run("buildings", "park.tif", "-o", "a.gpkg", "--stages", "a.png").stderr
    assert pyogrio.read_info("a.gpkg")["features"] == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("-o", "a.shp"), ".gpkg for polygons"),
        (("-o", "town.tif", "--overwrite"), "also an input"),
        (("-o", "a.tif", "--layer", "old"), "--layer cannot be used"),
        (("-o", "a.tif", "--labels", "absent.gpkg"), "absent.gpkg"),
        (("-o", "a.tif", "--labels", "town.tif"), "3 bands"),
        (("-o", "a.tif", "-b", "1"), "--bidx"),
        (("-o", "a.tif", "--stages", "a.jpg"), ".png"),
        (("-o", "a.tif", "-p", "C=3"), "segmenter, learner"),
        (("-o", "a.gpkg", "--stages", "a.png", "-p", "learner=forest"), "bagging"),
        (("-o", "a.tif", "-p", "weights=3"), "weights must map"),
        (("-o", "a.tif", "-p", "thresholds=[0.2,[0.3,0.4]]"), "threshold"),
        (("-o", "a.tif", "--pixel-size", "30"), "fine enough"),
        (("-o", "a.tif", "--sun-azimuth", "nan"), "sun_azimuth"),
        (("-o", "a.tif", "--report", "a.tif"), "two outputs"),
        (("-o", "a.tif", "--report", "absent/a.html"), "folder"),
        (("-o", "a.gpkg", "--report", "a.html", "--rgb", "1,2,9"), "band number"),
        (("-o", "a.gpkg", "--report", "a.html", "-p", "learner=forest"), "bagging"),
    ],
)
def test_mistakes_are_explained_and_leave_no_files(arguments, message, truth, tmp_path):
    assert message in run("buildings", "town.tif", *arguments, status=1).stderr
    assert [path.name for path in tmp_path.iterdir()] == ["town.tif"]


def test_a_name_that_pyogrio_would_take_for_an_archive_is_refused(tmp_path):
    kept = tmp_path / "old.gpkg"
    kept.write_text("kept")
    with pytest.raises(torchrs.TorchrsError, match="needs another name"):
        torchrs.extract_buildings(np.zeros((3, 8, 8), np.uint8), tmp_path / "new!old.gpkg", pixel_size=0.5)
    assert kept.read_text() == "kept"
