"""Band reduction."""

import numpy as np
import pytest
import sklearn.decomposition
from sklearn.preprocessing import scale
from sklearn.utils.estimator_checks import parametrize_with_checks
from support import blobs

from torchrs.core.errors import TorchrsError
from torchrs.filters import PCA, BandSelector


@parametrize_with_checks([PCA(2), BandSelector(2)])
def test_scikit_learn_protocol(estimator, check):
    check(estimator)


@pytest.mark.parametrize(("n_components", "standardise"), [(3, False), (0.9, False), (4, True)])
def test_pca_matches_scikit_learn(device, n_components, standardise):
    X = blobs(features=9)[0] * np.arange(1, 10) + 1e4
    seen = (X - X.mean(0)) / X.std(0, ddof=1) if standardise else X
    theirs = sklearn.decomposition.PCA(n_components, svd_solver="full").fit(seen)
    ours = PCA(n_components, standardise=standardise, device=device).fit(X)
    np.testing.assert_allclose(ours.transform(X), theirs.transform(seen), atol=1e-7)
    np.testing.assert_allclose(ours.explained_variance_, theirs.explained_variance_)
    np.testing.assert_allclose(ours.explained_variance_ratio_, theirs.explained_variance_ratio_)


@pytest.mark.parametrize("features", [40, 64, 100])
@pytest.mark.parametrize("n_components", [1, 2, 5, 9])
def test_pca_of_equal_variances_keeps_every_component(device, features, n_components):
    # One-hot layers vary equally in all directions but one.
    X = np.eye(features, dtype=np.float32)
    reduced = PCA(n_components, device=device).fit_transform(X)
    np.testing.assert_allclose(reduced.T @ reduced, np.eye(n_components), atol=1e-5)


def test_selector_passes_over_noise_constants_and_copies(device):
    y = np.arange(300) % 3
    X = np.random.default_rng(0).normal(size=(300, 30))
    X[:, 7] += 4 * (y == 0)
    X[:, 21] += 2 * (y == 1)
    X[:, 8], X[:, 0] = X[:, 7], 5
    selector = BandSelector(2, device=device).fit(X, np.array(["a", "b", "c"])[y])
    assert sorted(selector.get_feature_names_out()) in (["x21", "x7"], ["x21", "x8"])
    everything = BandSelector(99, device=device).fit(X[:9], y[:9])
    assert sorted(everything.bands_) == list(range(30))
    assert np.isfinite(everything.distances_).all()


@pytest.mark.parametrize("step", [PCA(3), BandSelector(3)])
def test_an_image_gives_what_its_table_of_pixels_gives(step):
    X, y, _ = blobs(features=6)
    image = scale(X.astype(float)).T.reshape(6, 10, 12)
    table = step.fit_transform(image.reshape(6, -1).T, y)
    np.testing.assert_allclose(step.fit_transform(image, y.reshape(10, 12) + 1).reshape(3, -1).T, table, atol=1e-5)


@pytest.mark.parametrize(
    ("step", "y", "message"),
    [
        (PCA(0), None, "n_components"),
        (PCA(1.5), None, "share"),
        (BandSelector(0), [0, 1] * 3, "n_bands"),
        (BandSelector(), [1] * 6, "1 class"),
        (BandSelector(), [0, 1], "6 samples"),
    ],
)
def test_bad_input(step, y, message):
    with pytest.raises(TorchrsError, match=message):
        step.fit(np.eye(6), y)


@pytest.mark.parametrize("fall", [0.8, 0.3], ids=["gently", "beyond float32"])
def test_pca_of_many_uncentred_sixteen_bit_bands(device, fall):
    random = np.random.default_rng(0)
    axes = np.linalg.qr(random.normal(size=(120, 120)))[0]
    X = (45_000 + (random.normal(size=(20_000, 120)) * 6000 * fall ** np.arange(120)) @ axes).astype(np.uint16)
    theirs = sklearn.decomposition.PCA(8, svd_solver="full").fit(X.astype(float))
    ours = PCA(8, device=device).fit(X)
    np.testing.assert_allclose(ours.mean_, theirs.mean_, rtol=0, atol=1e-4)
    np.testing.assert_allclose(ours.explained_variance_, theirs.explained_variance_, rtol=1e-6)
    np.testing.assert_allclose(ours.explained_variance_ratio_, theirs.explained_variance_ratio_, rtol=1e-6)
    np.testing.assert_allclose(ours.components_, theirs.components_, atol=1e-6)
    np.testing.assert_allclose(ours.transform(X), theirs.transform(X.astype(float)), atol=0.03)
