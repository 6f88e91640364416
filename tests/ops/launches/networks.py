"""The table sum, as naive Bayes, a BAN with many classes and a multinet launch it."""

import torch

from torchrs.ops.table_sum import TableSum

for graphs, terms, slots, width in ((1, 4, 1, 2), (1, 6, 1, 5), (1, 200, 3, 30), (6, 12, 3, 1)):
    members = torch.zeros(graphs, terms, slots, dtype=torch.int64)
    cuts = torch.zeros(terms, 9, dtype=torch.float64)
    TableSum(cuts, members, members, members[:, :, 0], torch.ones(10, width))(torch.ones(50, terms))
