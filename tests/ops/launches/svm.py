"""The SVM ops, at the sizes in use."""

import torch

from torchrs.ops import LAPLACIAN, Kernel
from torchrs.ops.duel import duel
from torchrs.ops.kernel_sum import kernel_sum
from torchrs.ops.pairwise import pairwise
from torchrs.ops.smo import smo

RBF, POLYNOMIAL, STORED = Kernel(), Kernel(False, 3, 1.0), Kernel(precomputed=True)
gamma = torch.ones(2, dtype=torch.float64)


def launch_sum(table, outputs, kernel, length, indexed=False, expanded=False):
    centres, weights = torch.zeros(2, 50, dtype=torch.int32), torch.ones(2, outputs, 50)
    queries, rows = table.new_empty(length, table.shape[1]), centres.new_zeros(2, length) if indexed else None
    kernel_sum(queries, table, centres, weights, gamma, kernel, rows, expanded)


def launch_smo(table, variables, kernel):
    reals = torch.ones(2, variables, dtype=torch.float64)
    smo(table, reals.int(), reals, reals, reals, reals, gamma, gamma, kernel, 100)


for dtype in (torch.float32, torch.float64):
    tables = {features: torch.ones(50, features, dtype=dtype) for features in (1, 4, 6, 12, 16, 103, 200, 202)}
    for features, radial in ((1, True), (6, True), (16, True), (200, True), (12, False), (202, False)):
        pairwise(tables[features], tables[features], radial)

    for features, classes in ((4, 2), (6, 5), (12, 9), (12, 30), (16, 17), (200, 5), (200, 16)):
        launch_sum(tables[features], classes - 1, RBF, 1 << 16)
    launch_sum(tables[202], 29, RBF, 100, expanded=True)
    launch_sum(tables[103], 6, LAPLACIAN, 100)
    launch_sum(tables[103], 6, LAPLACIAN, 100, expanded=True)
    for features, kernel in ((12, RBF), (200, RBF), (6, POLYNOMIAL), (200, POLYNOMIAL), (200, STORED)):
        launch_sum(tables[features], 1, kernel, 100, indexed=True)

    for features, variables, kernel in ((4, 32, RBF), (6, 1024, RBF), (200, 128, POLYNOMIAL), (200, 1024, STORED)):
        launch_smo(tables[features], variables, kernel)

    for features, k in ((6, 32), (6, 128), (12, 32), (16, 128), (103, 128), (200, 32), (200, 128), (200, 1024)):
        table, neighbours = tables[features], torch.zeros(2, k, dtype=torch.int32)
        pixels = torch.arange(2)
        duel(table, table, neighbours[0], neighbours, gamma, pixels, pixels, pixels[None], 1.0, 1e-3, 100)
