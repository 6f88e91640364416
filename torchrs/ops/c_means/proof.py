"""The proof of `c_means_sums`, with a sample on a centre and a run that is left alone."""

from collections.abc import Iterator

import numpy as np
import torch

from torchrs.ops.c_means import c_means_sums
from torchrs.ops.proof.claims import TOLERANCE, Claim, measures, normal


def claims(device: torch.device) -> Iterator[Claim]:
    random = np.random.default_rng(0)
    samples = normal(random, 131, 3)
    centres = normal(random, 3, 5, 3)
    centres[0, 0] = samples[0]
    wanted = np.array([True, False, True])
    distances = measures(centres.reshape(-1, 3), samples, radial=True).reshape(3, 5, -1).clip(1e-60)
    table = torch.tensor(samples, dtype=torch.float32, device=device)
    for m in (2.0, 1.3):
        shares = distances ** (-1 / (m - 1))
        weights = (shares / shares.sum(1, keepdims=True)) ** m
        expected = np.dstack([weights @ samples, weights.sum(2), (weights * distances).sum(2)])
        expected[~wanted] = 7
        sums = table.new_full(expected.shape, 7, dtype=torch.float64)
        c_means_sums(table, table.new_tensor(centres), m, torch.tensor(wanted, device=device), sums)
        yield Claim(f"the sums with m = {m}", sums, expected, TOLERANCE[torch.float32])
