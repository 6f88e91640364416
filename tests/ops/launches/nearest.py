"""The neighbour search, from one sample to the largest selection that registers hold."""

import torch

from torchrs.ops.nearest import Nearest

for samples, features, k in (
    (1, 1, 1),
    (5000, 4, 128),
    (5000, 6, 32),
    (5000, 12, 32),
    (5000, 16, 1024),
    (3000, 200, 128),
    (1_000_000, 6, 32),
):
    Nearest(torch.empty(samples, features)).search(torch.empty(10, features), k)
