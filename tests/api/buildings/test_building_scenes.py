"""The scenes that buildings are found in: their size, georeferencing, collar and bands."""

import numpy as np
import pytest
import rasterio
import rasterio.shutil
import shapely
from footprints import HALF_METRE, footprints
from papers.building_tiles import pixel_scores
from rasterio.crs import CRS
from rasterio.enums import ColorInterp
from rasterio.features import rasterize
from rasterio.transform import Affine
from scenes import read_raster, run, write_raster
from scipy import ndimage
from towns import degrees_apart, hamlet, town

import torchrs
from torchrs.core.errors import TorchrsError
from torchrs.raster.compass import Compass
from torchrs.raster.grid import Grid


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
