"""The proof of `projection` and `project_planes`, on values far from 0."""

from collections.abc import Iterator

import numpy as np
import torch

from torchrs.ops.projection import project_planes, projection
from torchrs.ops.proof.claims import TOLERANCE, Claim, normal


def claims(device: torch.device) -> Iterator[Claim]:
    random = np.random.default_rng(0)
    samples = random.integers(60_000, 60_009, (131, 21))
    parts = samples, samples[0], normal(random, 21, 19), normal(random, 19)
    expected = (samples - samples[0]) @ parts[2] + parts[3]
    for dtype, tolerance in TOLERANCE.items():
        result = projection(*(torch.tensor(part, dtype=dtype, device=device) for part in parts))
        yield Claim(f"samples in {dtype}", result, expected, tolerance)
    planes = torch.from_numpy(samples.T.astype(np.uint16)).to(device)
    matrix = np.column_stack([parts[2].T, parts[3] - samples[0] @ parts[2]])
    result = project_planes(planes, torch.tensor(matrix, device=device))
    yield Claim("planes", result, expected.T, TOLERANCE[torch.float32])
