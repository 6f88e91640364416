"""Window sums and extremes."""

import torch

from torchrs.ops.windows import MAXIMUM, MINIMUM, SUM, window_reduce

for dtype, how in ((torch.float32, SUM), (torch.float64, SUM), (torch.float32, MINIMUM), (torch.float32, MAXIMUM)):
    window_reduce(torch.ones(2, 40, 50, dtype=dtype), 15, how)
