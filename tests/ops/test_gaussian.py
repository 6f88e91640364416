import numpy as np
import pytest
import torch
from scipy.special import logsumexp, softmax

from torchrs.ops.gaussian import Gaussians, log_densities, moments

DTYPES = [(torch.float32, 3e-5), (torch.float64, 1e-11)]


def assert_matches_numpy(device, dtype, tolerance, count, features, sizes, full_whiteners, full, seed=0):
    random, bounds = np.random.default_rng(seed), np.r_[0, np.cumsum(sizes)]
    X, means = (random.normal(size=(n, features)).astype(np.float32).astype(float) for n in (count, bounds[-1]))
    matrices = np.tril(random.normal(size=(bounds[-1], features, features))) / np.sqrt(features)
    matrices = matrices if full_whiteners else matrices * np.eye(features)
    offsets, spans = random.normal(size=bounds[-1]), np.sort(random.integers(0, count + 1, (len(sizes), 2)))
    spans[0] = 0, count
    weights = random.random((len(sizes), count)) if full == full_whiteners else None

    whiteners = matrices if full_whiteners else matrices.diagonal(axis1=1, axis2=2)
    gaussians = Gaussians(*(torch.tensor(part, device=device) for part in (bounds, means, whiteners, offsets)))
    samples = torch.tensor(X, dtype=dtype, device=device)
    densities = log_densities(samples, gaussians).cpu()
    given = None if weights is None else torch.tensor(weights, device=device)
    sums = [part.cpu() for part in moments(samples, torch.tensor(spans, device=device), gaussians, full, given)]

    for b, (first, last) in enumerate(spans):
        own = slice(bounds[b], bounds[b + 1])
        apart = X - means[own, None]
        scores = offsets[own, None] - np.square(apart @ matrices[own].mT).sum(2) / 2
        np.testing.assert_allclose(densities[:, b], logsumexp(scores, 0), rtol=tolerance, atol=tolerance)
        counted = (np.arange(count) >= first) * (np.arange(count) < last) * (1 if weights is None else weights[b])
        shares = softmax(scores, 0) * counted
        squares = (apart * shares[..., None]).mT @ apart
        expected = shares.sum(1), (apart * shares[..., None]).sum(1), squares if full else squares.diagonal(0, 1, 2)
        np.testing.assert_allclose(sums[0][b], counted @ logsumexp(scores, 0), atol=tolerance * count * features)
        for ours, theirs in zip(sums[1:], expected, strict=True):
            np.testing.assert_allclose(ours[own], theirs, atol=tolerance * count)


@pytest.mark.parametrize(("dtype", "tolerance"), DTYPES)
@pytest.mark.parametrize(
    ("features", "full_whiteners", "full"), [(1, True, True), (33, True, True), (16, False, False), (3, False, True)]
)
def test_densities_and_moments(body, dtype, tolerance, features, full_whiteners, full):
    assert_matches_numpy(body, dtype, tolerance, 75, features, [2, 1], full_whiteners, full)


@pytest.mark.parametrize("seed", range(24))
def test_any_shape(device, seed):
    random = np.random.default_rng(seed)
    count, features = int(np.exp(random.uniform(0, 8.3))), random.integers(1, 40)
    sizes, kinds = random.integers(1, 20, random.integers(1, 4)), random.random(2) < 0.6
    assert_matches_numpy(device, *DTYPES[seed % 2], count, features, sizes, *kinds.tolist(), seed)


def test_chunks_add_up(interpreter, monkeypatch):
    monkeypatch.setattr("torchrs.core.memory._CHUNK_BYTES", {"cpu": 4000})
    assert_matches_numpy("cpu", *DTYPES[1], 75, 2, [2, 1], True, True)


@pytest.mark.filterwarnings("ignore:overflow")
def test_distances_beyond_float32_stay_finite(body):
    samples = torch.tensor([[1e15, -1e15], [0, 0]], device=body)
    whiteners = torch.full((2, 2, 2), 1e10, device=body).tril()
    gaussians = Gaussians(torch.tensor([0, 2], device=body), 0 * samples, whiteners, samples[1])
    assert log_densities(samples, gaussians).isfinite().all()
    assert moments(samples, gaussians.bounds[None], gaussians, True).masses.tolist() == [1, 1]
