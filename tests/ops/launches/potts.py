"""The Potts update, for few and many classes, with and without edges."""

import torch

from torchrs.bayes.mrf import MRF

for classes, edges in ((2, 0.0), (5, 0.0), (30, 1.0), (512, 0.0)):
    MRF(edges=edges, sweeps=1, device="cpu").smooth(torch.ones(classes, 4, 4), image=torch.ones(1, 4, 4))
