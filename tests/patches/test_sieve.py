"""The sieve against its definition, and against GDAL where the two agree."""

import numpy as np
import pytest
import rasterio.features
from rasterio.crs import CRS
from rasterio.transform import Affine
from scipy import ndimage
from skimage.measure import label
from speckle import random_map

from torchrs import TorchrsError
from torchrs.patches import runs
from torchrs.patches import sieve as sieve_module
from torchrs.patches.sieve import sieve_array
from torchrs.patches.sizes import MinArea, Tolerance
from torchrs.raster.grid import Grid


def contacts(rows, cols, connectivity):
    """(contacts, 3) of two pixels and the length of the edge between them, in the order that breaks ties."""
    found = []
    for row, col in np.ndindex(rows, cols):
        pairs = [((row - 1, col), (row, col), 1), ((row, col - 1), (row, col), 1)]
        if connectivity == 8:
            pairs += [((row - 1, col - 1), (row, col), 0), ((row, col - 1), (row - 1, col), 0)]
        found += [(a[0] * cols + a[1], b[0] * cols + b[1], length) for a, b, length in pairs if min(*a, *b) >= 0]
    return np.array(found, int).reshape(-1, 3)


def by_definition(codes, least, connectivity=4, areas=1):
    """One merge at a time, labelling the whole map again after each. 0 is nodata."""
    codes = codes.copy()
    one, other, lengths = contacts(*codes.shape, connectivity).T
    while True:
        patches = label(codes, connectivity=connectivity // 4).ravel()
        is_border = (patches[one] != patches[other]) & (patches[one] > 0) & (patches[other] > 0)
        pixels = np.bincount(patches)
        ground = np.bincount(patches, np.broadcast_to(areas, codes.shape).ravel())
        small = [patch for patch in np.unique(patches[[one[is_border], other[is_border]]]) if ground[patch] < least]
        if not small:
            return codes
        inside = patches == min(small, key=lambda patch: pixels[patch])
        votes = {}
        for contact in np.flatnonzero(is_border & (inside[one] | inside[other])):
            code = codes.flat[other[contact] if inside[one[contact]] else one[contact]]
            votes[code] = votes.get(code, 0) + lengths[contact]
        codes.flat[inside] = max(votes, key=votes.get)


@pytest.mark.parametrize("connectivity", [4, 8])
@pytest.mark.parametrize("seed", range(25))
def test_any_strips_give_the_result_of_the_definition(seed, connectivity, monkeypatch):
    codes = random_map(seed, most_side=24)
    least = [2, 3, 5, 12, 40, 2000][seed % 6]
    expected = by_definition(codes, least, connectivity)
    for rows in (1, 2, 7, 100):
        monkeypatch.setattr(runs, "_STRIP_PIXELS", rows * codes.shape[1])
        np.testing.assert_array_equal(
            sieve_array(codes, codes > 0, MinArea.parse(f"{least}px", connectivity)), expected
        )


def test_strips_that_wait_on_disk_give_the_same_map(monkeypatch):
    codes = random_map(3, shape=(200, 150))
    expected = sieve_array(codes, codes > 0, "30px")
    monkeypatch.setattr(runs, "_STRIP_PIXELS", 1000)
    monkeypatch.setattr(sieve_module, "_HELD_BYTES", 0)
    np.testing.assert_array_equal(sieve_array(codes, codes > 0, "30px"), expected)
    assert (expected != codes).any()


def test_specks_inside_one_class_go_as_in_gdal():
    random = np.random.default_rng(0)
    codes = np.repeat(np.array([[4, 9, 2]], np.uint8), 60, 1).repeat(150, 0)
    specks = ndimage.binary_dilation(random.random(codes.shape) < 0.01, mask=random.random(codes.shape) < 0.6)
    specks[:, np.arange(180) % 60 < 3] = specks[:, np.arange(180) % 60 > 56] = False
    codes[specks] = 7
    ours = sieve_array(codes, codes > 0, "4px")
    np.testing.assert_array_equal(ours, rasterio.features.sieve(codes, 4))
    assert 0 < (ours == 7).sum() < specks.sum()


@pytest.mark.parametrize(
    ("crs", "transform"),
    [("EPSG:4326", Affine(1, 0, 0, 0, -3, -10)), ("EPSG:3413", Affine(3e5, 0, -1e6, 0, -3e5, 1e6))],
)
def test_areas_are_those_of_the_ground(crs, transform, monkeypatch):
    monkeypatch.setattr(runs, "_STRIP_PIXELS", 60)
    codes = random_map(1, shape=(24, 20))
    grid = Grid(24, 20, transform, CRS.from_string(crs))
    areas = grid.pixel_areas(grid.extent).reshape(24, -1)
    least = 4.1 * areas.mean()
    ours = sieve_array(codes, codes > 0, f"{least}m2", grid)
    np.testing.assert_array_equal(ours, by_definition(codes, least, areas=areas))
    assert (ours != sieve_array(codes, codes > 0, "5px")).any()


@pytest.mark.parametrize(("size", "area"), [(10, "0.07ha"), (0.3, "0.63m2"), (30, "6300 m²"), (1, "7px")])
def test_a_patch_of_exactly_the_limit_stays(size, area):
    codes = np.ones((9, 9), np.uint8)
    codes[2, 1:8] = 2
    codes[5, 1:7] = 3
    grid = Grid(9, 9, Affine(size, 0, 5e5, 0, -size, 4e6), CRS.from_epsg(32633))
    np.testing.assert_array_equal(sieve_array(codes, codes > 0, area, grid), np.where(codes == 3, 1, codes))


def test_a_diagonal_road_stays_only_with_corners_connected():
    codes = 1 + np.eye(20, dtype=np.uint8)
    assert (sieve_array(codes, codes > 0, "9px") == 1).all()
    np.testing.assert_array_equal(sieve_array(codes, codes > 0, MinArea.parse("9px", 8)), codes)


@pytest.mark.parametrize(
    ("text", "square_metres"),
    [
        ("0.5ha", 5000), ("0,5 HA", 5000), (".5 hectares", 5000), ("500m2", 500), (" 500 m²", 500), ("500m^2", 500),
        ("500 sq. m", 500), ("5e2 square metres", 500), ("0.1km2", 1e5), ("1 acre", 4046.856), ("100ft2", 9.2903),
    ],
)  # fmt: skip
def test_areas_as_users_write_them(text, square_metres):
    assert MinArea.parse(text) == MinArea(pytest.approx(square_metres, rel=1e-5), in_pixels=False)


@pytest.mark.parametrize("text", ["9", 9, 0.5, "", "ha", "0ha", "-1px", "5m", "1e999ha", "nanha", "1,000m2", True])
def test_an_unclear_area_is_refused(text):
    with pytest.raises(TorchrsError, match=r"with its unit|thousands or decimals"):
        MinArea.parse(text)


def test_distances_as_users_write_them():
    found = [Tolerance.parse(text) for text in (20, "20", "20 m", "0.02km", "2 pixels")]
    assert found == [Tolerance(20, in_pixels=False)] * 4 + [Tolerance(2, in_pixels=True)]
    for text in (0, "-1", "2ha", True, float("nan")):
        with pytest.raises(TorchrsError, match="a distance above 0"):
            Tolerance.parse(text)
