"""The ops that find an SVM's winners from less work, at the sizes in use."""

import torch

from torchrs.ops.champion import Duels, champion
from torchrs.ops.pivot_sum import pivot_sum

for dtype in (torch.float32, torch.float64):
    for features in (4, 12, 36):
        table = torch.ones(64, features, dtype=dtype)
        for pairs in (10, 45):
            pivot_sum(table, table, table.new_ones(pairs, 64), 1.0)

    for classes in (32, 100, 512):
        zeros = torch.zeros(classes, classes, dtype=torch.float64)
        weights = torch.ones(classes, 16 * classes, dtype=dtype)
        champion(weights[:2], 1.0, Duels(16 * torch.arange(classes + 1).int(), weights, zeros, zeros), 8)
