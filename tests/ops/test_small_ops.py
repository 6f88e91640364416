"""Whitening, family scores, c-means sums and projection on shapes drawn at random."""

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist
from scipy.special import gammaln, softmax

from torchrs.ops.c_means import c_means_sums
from torchrs.ops.families import States, log_evidence, sums_of_n_log_n
from torchrs.ops.gaussian import try_whiten
from torchrs.ops.projection import project_planes, projection


@pytest.mark.parametrize("features", [1, 2, 7, 8, 9, 16, 33, 130, 385])
def test_whiteners_invert_the_cholesky_factors(body, features):
    random = np.random.default_rng(features)
    samples = random.normal(size=(6, features, features + 3)) * np.geomspace(1e-8, 1e8, features)[:, None]
    covariances = samples @ samples.mT
    covariances[1, -1, -1] = 0
    covariances[2, 0, 0] = np.nan
    whiteners, failed = (part.cpu().numpy() for part in try_whiten(torch.tensor(covariances, device=body)))
    assert np.flatnonzero(failed).tolist() == [1, 2]
    products = whiteners[~failed] @ np.linalg.cholesky(covariances[~failed])
    np.testing.assert_allclose(products, np.tile(np.eye(features), (4, 1, 1)), atol=1e-8)
    assert not np.triu(whiteners[~failed], 1).any()


@pytest.mark.parametrize("seed", range(6))
def test_family_scores_are_those_of_whole_tables(body, seed):
    random = np.random.default_rng(seed)
    sizes = random.integers(1, 9, 6)
    bounds = np.r_[0, np.cumsum([1, 30, 900])]
    values = random.integers(0, sizes, (bounds[-1], 6), np.int32).T.copy()
    marginals = random.random((3, 6, 8)) ** 9 + 1e-17
    marginals *= np.arange(8) < sizes[:, None]
    marginals /= marginals.sum(2, keepdims=True)
    families = random.random((1 + seed % 2 * 2, 140, 6)).argsort()[:, :, :4]
    pairs = families[0, :, :2].copy()
    families[np.arange(4) >= random.integers(0, 5, (*families.shape[:2], 1))] = -1
    states = States(*(torch.tensor(part, device=body) for part in (values, bounds, sizes)))
    sums = sums_of_n_log_n(states, torch.tensor(pairs, device=body), 64).cpu()
    given = (torch.tensor(part, device=body) for part in (families, marginals))
    evidence = log_evidence(states, *given, 150, 8**4).cpu()

    def filled_cells(label, members):
        return np.unique(values[members, bounds[label] : bounds[label + 1]], axis=1, return_counts=True)

    def log_rising(label, members):
        cells, counts = filled_cells(label, members)
        priors = 150 * marginals[label, members[:, None], cells].prod(0)
        return np.sum(gammaln(priors + counts) - gammaln(priors))

    for label, number in zip(random.integers(3, size=28), range(4, 140, 5), strict=True):
        _, counts = filled_cells(label, pairs[number])
        assert sums[label, number] == pytest.approx(counts @ np.log(counts))
        family = families[label % len(families), number]
        family = family[family >= 0]
        expected = log_rising(label, family) - log_rising(label, family[1:]) if len(family) else -np.inf
        assert evidence[label, number] == pytest.approx(expected, abs=1e-8)


@pytest.mark.parametrize("seed", range(16))
def test_c_means_sums(device, seed):
    random = np.random.default_rng(seed)
    count, features, clusters = (int(np.exp(random.uniform(0, top))) for top in (10, 4, 4))
    m = (2, 1.01, 1.5, 10)[seed % 4]
    samples, centres = (
        random.normal(size=shape).astype(np.float32) for shape in ((count, features), (3, clusters, features))
    )
    sums = torch.full((3, clusters, features + 2), 7, dtype=torch.float64, device=device)
    samples_there, centres_there, wanted = (
        torch.tensor(part, device=device) for part in (samples, centres, [True, False, True])
    )
    c_means_sums(samples_there, centres_there, m, wanted, sums)
    assert (sums[1] == 7).all()
    assert (sums[:, :, -2] > 0).all()
    for run in (0, 2):
        distances = cdist(centres[run], samples, "sqeuclidean")
        weights = softmax(-np.log(distances) / (m - 1), 0) ** m
        expected = np.c_[weights @ samples, weights.sum(1), (weights * distances).sum(1)]
        np.testing.assert_allclose(sums[run].cpu(), expected, rtol=1e-4, atol=1e-4 * weights.sum(1).max())


@pytest.mark.parametrize("seed", range(16))
def test_projection_keeps_the_digits_of_uncentred_values(body, seed):
    random = np.random.default_rng(seed)
    count, features, outputs = (int(np.exp(random.uniform(0, top))) for top in (9, 6.5, 4.5))
    samples = random.integers(65_000, 65_010, (count, features))
    parts = samples, samples[0], random.normal(size=(features, outputs)), random.normal(size=outputs)
    dtype, tolerance = [(torch.float32, 1e-6), (torch.float64, 1e-14)][seed % 2]
    result = projection(*(torch.tensor(part, dtype=dtype, device=body) for part in parts))
    expected = (samples - samples[0]) @ parts[2] + parts[3]
    np.testing.assert_allclose(result.cpu(), expected, rtol=0, atol=10 * tolerance * features)


@pytest.mark.parametrize("seed", range(8))
def test_projected_planes_keep_their_digits_and_do_not_depend_on_their_neighbours(body, seed):
    random = np.random.default_rng(seed)
    pixels, features, outputs = (int(np.exp(random.uniform(0, top))) for top in (10, 5, 3))
    planes = random.integers(65_000, 65_010, (features, pixels)).astype([np.uint16, np.float32][seed % 2])
    weights = random.normal(size=(outputs, features))
    matrix = torch.tensor(np.column_stack([weights, -65_000 * weights.sum(1)]), device=body)
    result = project_planes(torch.tensor(planes, device=body), matrix).cpu()
    np.testing.assert_allclose(result, weights @ (planes - 65_000.0), rtol=1e-6, atol=1e-6)
    part = project_planes(torch.tensor(planes[:, pixels // 3 :], device=body), matrix).cpu()
    np.testing.assert_allclose(part, result[:, pixels // 3 :], rtol=0, atol=1e-12)
