"""The SVM ops, at the sizes in use."""

import torch

from torchrs.ops import Kernel
from torchrs.ops.duel import duel
from torchrs.ops.kernel_sum import kernel_sum
from torchrs.ops.pairwise import pairwise
from torchrs.ops.smo import smo

for dtype, features, variables, kernel in (
    (torch.float32, 6, 32, Kernel()),
    (torch.float64, 200, 128, Kernel(False, 3, 1.0)),
    (torch.float32, 50, 1024, Kernel(precomputed=True)),
):
    table, index = torch.ones(50, features, dtype=dtype), torch.zeros(2, variables, dtype=torch.int32)
    reals, gamma = torch.ones(2, variables, dtype=torch.float64), torch.ones(2, dtype=torch.float64)
    pairwise(table, table, kernel.radial)
    weights = reals[:, None].repeat(1, 1 if kernel.precomputed else 4, 1)
    kernel_sum(table, table, index, weights, gamma, kernel, index if kernel.precomputed else None)
    smo(table, index, reals, reals, reals, reals, gamma, gamma, kernel, 100)
    duel(table, table, index[0], index, gamma, torch.zeros(2, 3, dtype=torch.int64), 1.0, 1e-3, 100)
