"""Outlines, against the shapes that their pixels were drawn from."""

import numpy as np
import pytest
import shapely
from scipy import ndimage
from shapely import affinity, box

from torchrs.pu.buildings.outlines import fit_outlines

SQUARE = {
    "house": (box(-8, -5, 8, 5), 4),
    "shed": (box(-3, -2, 3, 2), 4),
    "corridor": (box(-25, -2, 25, 2), 4),
    "ell": (box(-10, -10, 10, 10) - box(0, 0, 10, 10), 6),
    "courtyard": (box(-15, -15, 15, 15) - box(-6, -6, 6, 6), 8),
}
OTHER = {
    "tank": shapely.Point(0, 0).buffer(6),
    "arena": affinity.scale(shapely.Point(0, 0).buffer(12), 2, 1),
    "skewed": affinity.skew(box(-10, -6, 10, 6), 15),
    "wedge": shapely.Polygon([(-10, -7), (10, -7), (-2, 8)]),
}
FRAME = np.diag([0.3, -0.3])


def fitted(shape, frame=FRAME, outline="square", noise=0):
    """The fit, in metres, to the pixels of a shape whose edge is off by about `noise` metres."""
    corners = np.stack(np.meshgrid(np.arange(-150, 150), np.arange(-150, 150)), -1)
    centres = (corners + 0.5) @ frame
    wobble = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=centres.shape), (3, 3, 0))
    inside = shapely.contains_xy(shape, *np.moveaxis(centres + noise * wobble / wobble.std(), -1, 0))
    cols, rows = corners[inside].T
    pixels = shapely.coverage_union_all(box(cols, rows, cols + 1, rows + 1))
    pixels = max(shapely.get_parts(pixels), key=shapely.area).simplify(0)
    return shapely.transform(fit_outlines(np.array([pixels]), frame[None], outline)[0], lambda points: points @ frame)


def overlap(first, second):
    return first.intersection(second).area / first.union(second).area


def turns(outline):
    """The degrees by which it turns at each corner."""
    rings = [np.diff(shapely.get_coordinates(ring), axis=0) @ [1, 1j] for ring in shapely.get_rings(outline)]
    return np.concatenate([np.abs(np.angle(sides / np.roll(sides, 1), deg=True)) for sides in rings])


@pytest.mark.parametrize("angle", [0, 17, 45, 62])
@pytest.mark.parametrize("name", SQUARE)
def test_a_square_building_gets_its_own_corners(name, angle):
    shape, corners = SQUARE[name]
    shape = affinity.rotate(shape, angle)
    outline = fitted(shape)
    np.testing.assert_allclose(turns(outline), [90] * corners)
    assert overlap(outline, shape) > 0.92


@pytest.mark.parametrize("angle", [0, 17, 45, 62])
def test_a_ragged_edge_is_straightened(angle):
    shape = affinity.rotate(SQUARE["ell"][0], angle)
    outline = fitted(shape, noise=0.3)
    np.testing.assert_allclose(turns(outline), [90] * 6)
    assert overlap(outline, shape) > 0.94


@pytest.mark.parametrize("noise", [0, 0.15])
@pytest.mark.parametrize("angle", [0, 28])
@pytest.mark.parametrize("name", OTHER)
def test_a_round_or_skewed_building_keeps_its_shape(name, angle, noise):
    shape = affinity.rotate(OTHER[name], angle)
    outline = fitted(shape, noise=noise)
    assert overlap(outline, shape) > 0.95
    assert (np.abs(turns(outline) - 90) > 5).all()


def test_angles_are_right_on_the_ground_when_pixels_are_not_square():
    shape = affinity.rotate(SQUARE["house"][0], 30)
    outline = fitted(shape, np.array([[0.2, 0.03], [0.05, -0.45]]))
    np.testing.assert_allclose(turns(outline), [90] * 4)
    assert overlap(outline, shape) > 0.96


def test_a_simple_outline_has_no_preferred_angles():
    shape = affinity.skew(box(-10, -6, 10, 6), 4)
    np.testing.assert_allclose(np.sort(turns(fitted(shape, outline="simple"))), [86, 86, 94, 94], atol=1.5)
