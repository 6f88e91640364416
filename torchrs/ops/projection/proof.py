"""The proof of `projection`, on values far from 0."""

from collections.abc import Iterator

import numpy as np
import torch

from torchrs.ops.projection import projection
from torchrs.ops.proof.claims import TOLERANCE, Claim, normal


def claims(device: torch.device) -> Iterator[Claim]:
    random = np.random.default_rng(0)
    samples = random.integers(60_000, 60_009, (131, 21))
    parts = samples, samples[0], normal(random, 21, 19), normal(random, 19)
    expected = (samples - samples[0]) @ parts[2] + parts[3]
    for dtype, tolerance in TOLERANCE.items():
        result = projection(*(torch.tensor(part, dtype=dtype, device=device) for part in parts))
        yield Claim(f"samples in {dtype}", result, expected, tolerance)
