"""The proof of `kernel_sum`: each way to measure, chosen rows, and the wide tiles that a map takes."""

from collections.abc import Iterator

import numpy as np
import torch

from torchrs.ops import LAPLACIAN, Kernel
from torchrs.ops.kernel_sum import kernel_sum
from torchrs.ops.pairwise import expand_centres, expand_queries
from torchrs.ops.proof.claims import TOLERANCE, Claim, kernel_matrix, measures, normal

# Two sums over so many queries make each thread of a GPU take several.
MANY_QUERIES = 65_539
_GAMMAS = (0.03125, 0.125)


def claims(device: torch.device) -> Iterator[Claim]:
    yield _claim(device, torch.float32, Kernel(), features=3, length=MANY_QUERIES, centres=7)
    yield _claim(device, torch.float32, Kernel(), features=19, centres=11, indexed=True)
    yield _claim(device, torch.float32, Kernel(), features=19, expanded=True)
    yield _claim(device, torch.float32, LAPLACIAN, features=19, expanded=True)
    yield _claim(device, torch.float64, Kernel(radial=False, degree=3, coef0=0.5), features=3, centres=11)
    yield _claim(device, torch.float64, Kernel(precomputed=True), features=3, indexed=True)


def _claim(
    device: torch.device,
    dtype: torch.dtype,
    kernel: Kernel,
    features: int,
    length: int = 37,
    centres: int = 71,
    indexed: bool = False,
    expanded: bool = False,
) -> Claim:
    random = np.random.default_rng(features)
    queries = normal(random, length, features)
    samples = normal(random, centres + 2, features)
    chosen = random.integers(0, len(samples), (2, centres))
    weights = normal(random, 2, 3, centres)
    weights[1, :, 2:5] = 0
    values = [kernel_matrix(samples[own], queries, kernel, gamma) for own, gamma in zip(chosen, _GAMMAS, strict=True)]
    expected = weights @ np.stack(values)

    rows = None
    if indexed:
        order = random.integers(0, length, (2, length))
        order[1, 5:] = -1
        expected = np.where(order[:, None] < 0, 0, np.take_along_axis(expected, order[:, None], 2))
        rows = torch.tensor(order, device=device)

    points = torch.tensor(queries, dtype=dtype, device=device)
    table = torch.tensor(
        measures(samples, queries, True) if kernel.precomputed else samples, dtype=dtype, device=device
    )
    if expanded:
        points = expand_queries(points)
        table = expand_centres(table)
    sums = kernel_sum(
        points,
        table,
        torch.tensor(chosen, device=device),
        torch.tensor(weights, device=device),
        table.new_tensor(_GAMMAS),
        kernel,
        rows,
        expanded,
    )
    case = f"{length} queries of {points.shape[1]} features in {dtype} with {kernel}"
    return Claim(case, sums, expected, TOLERANCE[dtype])
