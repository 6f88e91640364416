"""The proof of the mixture ops: few and many features, with full and with diagonal covariances."""

from collections.abc import Iterator

import numpy as np
import torch

from torchrs.ops.gaussian import Gaussians, log_densities, moments, try_whiten
from torchrs.ops.proof.claims import TOLERANCE, Claim, normal

_SAMPLES = 131
# Two mixtures: the first has two components, and the second has one and only some of the samples.
_BOUNDS = (0, 2, 3)
_OWNERS = [0, 0, 1]
_SPANS = ((0, _SAMPLES), (70, 107))


def claims(device: torch.device) -> Iterator[Claim]:
    yield from _claims(device, torch.float32, features=3, full=True)
    yield from _claims(device, torch.float64, features=3, full=False)
    yield from _claims(device, torch.float32, features=35, full=True)
    yield from _claims(device, torch.float64, features=35, full=False)
    yield from _whitening_claims(device)


def _whitening_claims(device: torch.device) -> Iterator[Claim]:
    factors = np.tril(normal(np.random.default_rng(0), 3, 11, 11)) + 5 * np.eye(11)
    covariances = factors @ factors.mT
    covariances[1, -1, -1] = -1
    whiteners, failed = try_whiten(torch.tensor(covariances, device=device))
    yield Claim("the indefinite covariances", failed, [False, True, False])
    yield Claim("the whiteners", whiteners[::2], np.linalg.inv(factors[::2]), TOLERANCE[torch.float64])


def _claims(device: torch.device, dtype: torch.dtype, features: int, full: bool) -> Iterator[Claim]:
    random = np.random.default_rng(features)
    samples = normal(random, _SAMPLES, features)
    means = normal(random, 3, features)
    offsets = normal(random, 3)
    weights = np.abs(normal(random, 2, _SAMPLES))
    # Small whiteners make the components overlap, so that they share the samples.
    matrices = np.tril(normal(random, 3, features, features)) / features
    if not full:
        matrices *= np.eye(features)
    whiteners = matrices if full else matrices.diagonal(axis1=1, axis2=2)

    centred = samples - means[:, None]
    scores = offsets[:, None] - np.square(centred @ matrices.mT).sum(2) / 2
    densities = np.stack([np.logaddexp(scores[0], scores[1]), scores[2]])
    rows = np.arange(_SAMPLES)
    counted = weights * np.stack([(first <= rows) & (rows < end) for first, end in _SPANS])
    shares = np.exp(scores - densities[_OWNERS]) * counted[_OWNERS]
    squares = np.einsum("cs,csi,csj->cij", shares, centred, centred)
    if not full:
        squares = squares.diagonal(axis1=1, axis2=2)

    table = torch.tensor(samples, dtype=dtype, device=device)
    bounds = torch.tensor(_BOUNDS, device=device)
    gaussians = Gaussians(bounds, table.new_tensor(means), table.new_tensor(whiteners), table.new_tensor(offsets))
    case = f"{features} features in {dtype} with {'full' if full else 'diagonal'} covariances"
    tolerance = TOLERANCE[dtype]
    yield Claim(f"the densities of {case}", log_densities(table, gaussians), densities.T, tolerance)
    sums = moments(table, bounds.new_tensor(_SPANS), gaussians, full, table.new_tensor(weights))
    yield Claim(f"the likelihoods of {case}", sums.likelihoods, (counted * densities).sum(1), tolerance)
    yield Claim(f"the masses of {case}", sums.masses, shares.sum(1), tolerance)
    yield Claim(f"the shifts of {case}", sums.shifts, np.einsum("cs,csi->ci", shares, centred), tolerance)
    yield Claim(f"the squares of {case}", sums.squares, squares, tolerance)
