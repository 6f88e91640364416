"""The ops that find an SVM's winners from less work, at the sizes in use."""

import torch

from torchrs.ops.champion import Duels, champion
from torchrs.ops.pivot_sum import Approximation, pivot_sum
from torchrs.ops.playoff import BLOCK_SLOTS, PairMachines, playoff

for dtype in (torch.float32, torch.float64):
    for features in (4, 12, 36):
        table = torch.ones(64, features, dtype=dtype)
        for classes in (5, 10):
            pairs = classes * (classes - 1) // 2
            ones = torch.ones(pairs, dtype=torch.float64)
            approximation = Approximation(table, table[:, 0], table.new_ones(pairs, 64), ones, ones, ones)
            verdicts = pivot_sum(table, 1.0, approximation, classes)
        blocks = table.new_ones(pairs, features + 1, BLOCK_SLOTS)
        playoff(table, 1.0, PairMachines(torch.arange(pairs + 1).int(), blocks, ones, 0.1, 0.1, 0.1), classes, verdicts)

    for classes in (32, 100, 512):
        zeros = torch.zeros(classes, classes, dtype=torch.float64)
        weights = torch.ones(classes, 16 * classes, dtype=dtype)
        champion(weights[:2], 1.0, Duels(16 * torch.arange(classes + 1).int(), weights, zeros, zeros), 8)
