import numpy as np
import pytest
import torch
from scipy import ndimage

from torchrs.filters.chips import Chip
from torchrs.filters.nodes import STRIDE, NodeLattice, block_means
from torchrs.filters.pyramid import Pyramid, _blurred

ORIGINS = [(0, 0), (5, -3), (-74, 130)]


def fitted(image):
    rows, cols = torch.tensor(np.random.default_rng(0).integers(min(image.shape[1:]), size=(2, 200)))
    valid = torch.ones_like(image[0], dtype=torch.bool)
    return Pyramid(device="cpu").fit_chips([Chip(image, valid, rows, cols, torch.arange(200))])


def features_at(pyramid, image, valid, origin, rows, cols):
    """(pixels, features) at pixels that are given on the scene's grid."""
    lattice = NodeLattice(valid.shape, origin)
    features, has_data = pyramid.describe(image, valid, lattice)
    assert features.isfinite().all()
    return lattice.corners(rows - origin[0], cols - origin[1], has_data).blend(features.flatten(1).T)


@pytest.mark.parametrize("origin", ORIGINS)
def test_interpolation_is_bilinear_between_the_nodes_that_have_data(origin):
    random = np.random.default_rng(0)
    valid = torch.ones(21, 30, dtype=torch.bool)
    valid[4:15, 9:20] = False
    lattice = NodeLattice(valid.shape, origin)
    has_data = block_means(lattice.padded(valid[None].float()))[0] > 0
    values = torch.tensor(random.normal(size=has_data.shape), dtype=torch.float32) * has_data
    places = (lattice.padded(torch.ones(valid.shape)).nonzero().T.numpy() + 0.5) / STRIDE - 0.5
    sums, weights = (ndimage.map_coordinates(plane.float(), places, order=1) for plane in (values, has_data))
    expected = (sums / weights.clip(1e-6)).reshape(valid.shape)

    part = np.s_[1:20, 3:29]
    around = lattice.around(part)
    dense = lattice.interpolate(values[around][None], has_data[around], part)[0]
    np.testing.assert_allclose(dense[valid[part]], expected[part][valid[part]], atol=1e-5)
    sparse = lattice.corners(*valid.nonzero().T, has_data).blend(values.reshape(-1, 1))[:, 0]
    np.testing.assert_allclose(sparse, expected[valid], atol=1e-5)


@pytest.mark.parametrize("origin", ORIGINS)
def test_blocks_are_fixed_to_the_scene(origin):
    rows, cols = torch.tensor(np.indices((13, 18))) + torch.tensor(origin)[:, None, None]
    blocks = NodeLattice((13, 18), origin).padded(torch.stack([rows, cols]).div(STRIDE).floor().add(100))
    for block in blocks.unfold(1, STRIDE, STRIDE).unfold(2, STRIDE, STRIDE).reshape(-1, STRIDE**2):
        assert len(block[block > 0].unique()) <= 1


@pytest.mark.parametrize("sigma", [1, 3])
def test_a_blur_is_scipys_over_the_valid_pixels(sigma):
    random = np.random.default_rng(0)
    weights = (random.random((1, 30, 41)) < 0.8).astype(np.float32)
    planes = random.normal(size=(2, 30, 41)).astype(np.float32) * weights
    sums, totals = (
        ndimage.gaussian_filter(one, (0, sigma, sigma), mode="constant", truncate=2) for one in (planes, weights)
    )
    np.testing.assert_allclose(_blurred(torch.tensor(planes), torch.tensor(weights), sigma), sums / totals, atol=1e-5)


@pytest.mark.parametrize("bands", [1, 12])
def test_a_pixel_depends_only_on_valid_pixels_within_the_halo(bands):
    random = np.random.default_rng(bands)
    halo = Pyramid().halo
    side = 2 * halo + 40
    image = torch.tensor(random.normal(size=(bands, side, side)), dtype=torch.float32)
    valid = torch.tensor(ndimage.gaussian_filter(random.normal(size=(side, side)), 3) > -0.08)
    valid[halo + 15 : halo + 25, halo + 15 : halo + 25] = True
    pyramid = fitted(image)
    for shift in range(STRIDE):
        row, col = halo + 16 + shift, halo + 22 - shift
        pixel = torch.tensor([row]), torch.tensor([col])
        near = np.s_[..., row - halo : row + halo + 1, col - halo : col + halo + 1]
        cropped = features_at(pyramid, image.where(valid, 1e6)[near], valid[near], (row - halo, col - halo), *pixel)
        np.testing.assert_allclose(cropped, features_at(pyramid, image, valid, (0, 0), *pixel), atol=1e-4)
