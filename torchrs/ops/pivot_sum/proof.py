"""The proof of `pivot_sum`."""

from collections.abc import Iterator

import numpy as np
import torch

from torchrs.ops import Kernel
from torchrs.ops.pivot_sum import pivot_sum
from torchrs.ops.proof.claims import TOLERANCE, Claim, kernel_matrix, measures, normal

_GAMMA = 0.125


def claims(device: torch.device) -> Iterator[Claim]:
    # The first has more pivots than one run of additions, and the second more outputs than one program takes.
    for dtype, features, count, outputs in ((torch.float32, 3, 71, 3), (torch.float64, 19, 7, 17)):
        random = np.random.default_rng(features)
        queries = normal(random, 37, features)
        pivots = normal(random, count, features)
        weights = normal(random, outputs, count)
        given = [torch.tensor(part, dtype=dtype, device=device) for part in (queries, pivots, weights)]
        sums, nearest = pivot_sum(given[0], given[1], given[2], _GAMMA)
        case = f"{features} features in {dtype}"
        expected = weights @ kernel_matrix(pivots, queries, Kernel(), _GAMMA)
        yield Claim(f"the sums of {case}", sums, expected, TOLERANCE[dtype])
        yield Claim(f"the least distances of {case}", nearest, measures(pivots, queries, True).min(0), TOLERANCE[dtype])
