"""The proof of `pivot_sum`."""

from collections.abc import Iterator

import numpy as np
import torch

from torchrs.ops.pivot_sum import Approximation, pivot_sum
from torchrs.ops.proof.claims import TOLERANCE, Claim, measures, normal

_GAMMA = 0.125
_QUERIES = 37


def claims(device: torch.device) -> Iterator[Claim]:
    # The first has more pivots than one run of additions, and the second more pairs than one program takes.
    for dtype, features, count, classes in ((torch.float32, 3, 71, 3), (torch.float64, 19, 7, 7)):
        random = np.random.default_rng(features)
        lower, higher = np.triu_indices(classes, 1)
        pivots = normal(random, count, features)
        queries = (pivots[np.arange(_QUERIES) % count] + normal(random, _QUERIES, features) / 4).astype(np.float32)
        slopes = np.abs(normal(random, count))
        weights = normal(random, len(lower), count)
        intercepts = normal(random, len(lower))
        residuals = np.abs(normal(random, len(lower)))

        distances = _GAMMA * measures(pivots, queries, True)
        estimates = weights @ np.exp(-distances) + intercepts[:, None]
        radii = np.sqrt(distances.min(0))
        reaches = np.minimum(np.sqrt(2) * radii * (slopes[distances.argmin(0)] + radii), 1)
        room = np.abs(estimates) - residuals[:, None] * reaches
        # Each floor misses one query's estimate by a hair, on alternate sides, so that a sign shows a small error.
        hair = TOLERANCE[dtype] * np.abs(estimates).max() * (-1) ** np.arange(len(lower))
        floors = np.abs(np.median(room, 1)) + hair
        signs = np.sign(estimates) * (room > floors[:, None])
        sides = np.eye(classes)[:, lower] - np.eye(classes)[:, higher]

        approximation = Approximation(
            *(torch.tensor(part, dtype=dtype, device=device) for part in (pivots, slopes, weights)),
            *(torch.tensor(part, device=device) for part in (intercepts, residuals, floors)),
        )
        verdicts = pivot_sum(torch.tensor(queries, dtype=dtype, device=device), _GAMMA, approximation, classes)
        case = f"{features} features in {dtype}"
        yield Claim(f"the signs of {case}", verdicts.signs, signs)
        yield Claim(f"the leaders of {case}", verdicts.leaders, (sides @ np.sign(estimates)).argmax(0))
        yield Claim(f"the settled of {case}", verdicts.is_settled, (sides @ signs).max(0) == classes - 1)
