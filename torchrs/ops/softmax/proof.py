"""The proof of `softmax`, with a tie, a NaN and a sample that only the offsets can rank."""

from collections.abc import Iterator

import numpy as np
import torch
from scipy import special

from torchrs.ops.proof.claims import TOLERANCE, Claim
from torchrs.ops.softmax import softmax

_OFFSETS = (0.0, 0.5, 0.5, -1.0, 0.0)
_LEAD = 1e-3


def claims(device: torch.device) -> Iterator[Claim]:
    # Whole scores either tie or differ by much more than the lead.
    scores = np.random.default_rng(0).integers(-2, 3, (67, len(_OFFSETS))).astype(np.float64)
    scores[0] = -np.inf
    scores[1, 2] = np.nan
    sums = scores + _OFFSETS
    sums[0] = _OFFSETS
    sums[1, 2] = -np.inf
    tied = (sums == sums.max(1, keepdims=True)).sum(1) > 1

    for dtype in (torch.float32, torch.float64):
        given = torch.tensor(scores, dtype=dtype, device=device)
        # Each precision tries one of the layouts.
        given = given.T.contiguous().T if dtype == torch.float32 else given
        winners, shares, doubtful = softmax(given, given.new_tensor(_OFFSETS), _LEAD)
        yield Claim(f"the winners in {dtype}", winners, sums.argmax(1))
        yield Claim(f"the shares in {dtype}", shares, special.softmax(sums, 1), TOLERANCE[torch.float32])
        yield Claim(f"the ties in {dtype}", doubtful, tied)
