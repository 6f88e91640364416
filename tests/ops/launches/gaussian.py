"""The mixture ops, at the sizes in use, and at the largest that each kernel for few features takes."""

import torch

from torchrs.ops.gaussian import Gaussians, log_densities, moments

for dtype, features, full in (
    (torch.float32, 6, True),
    (torch.float32, 12, False),
    (torch.float32, 14, True),
    (torch.float32, 200, False),
    (torch.float32, 200, True),
    (torch.float64, 9, True),
    (torch.float64, 12, True),
    (torch.float64, 200, True),
):
    samples = torch.ones(100, features, dtype=dtype)
    whiteners = torch.ones(3, features, features) if full else torch.ones(3, features)
    gaussians = Gaussians(torch.tensor([0, 1, 3]), samples[:3], whiteners, torch.zeros(3))
    if features in (6, 200) and full:
        log_densities(samples, gaussians)
    moments(samples, torch.tensor([[0, 50], [50, 100]]), gaussians, full)
