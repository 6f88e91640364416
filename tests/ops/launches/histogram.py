"""The sliding histogram, as the GLCM uses it."""

import torch

from torchrs.filters.glcm import Cooccurrence

for offsets, levels, size in ((1, 8, 5), (2, 16, 45)):
    grey = torch.zeros(offsets, 70, 40, dtype=torch.int32)
    _ = Cooccurrence(grey, grey, grey == 0, levels, size).entropy
