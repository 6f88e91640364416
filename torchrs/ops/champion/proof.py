"""The proof of `champion`: random machines, whose votes are full of cycles and ties."""

from collections.abc import Iterator

import numpy as np
import torch

from torchrs.ops.champion import SLOT_MULTIPLE, Duels, champion
from torchrs.ops.proof.claims import Claim, normal

_GAMMA = 0.5
_PIXELS = 9


def claims(device: torch.device) -> Iterator[Claim]:
    for dtype, classes in ((torch.float32, 4), (torch.float64, 11)):
        random = np.random.default_rng(classes)
        counts = SLOT_MULTIPLE * (1 + np.arange(classes) % 2)
        members = np.arange(classes).repeat(counts) == np.arange(classes)[:, None]
        weights = normal(random, *members.shape) * ~members
        distances = normal(random, _PIXELS, counts.sum()) ** 2 * 8
        offsets = normal(random, classes, classes)
        intercepts = offsets - offsets.T
        sums = np.einsum("cs,js,ps->pcj", members, weights, np.exp(-_GAMMA * distances))
        votes = (sums - sums.transpose(0, 2, 1) + intercepts > 0).sum(2)

        duels = Duels(
            torch.tensor([0, *counts.cumsum()], dtype=torch.int32, device=device),
            torch.tensor(weights, dtype=dtype, device=device),
            torch.tensor(intercepts, device=device),
            torch.zeros(classes, classes, dtype=torch.float64, device=device),
        )
        measured = duels.weights.new_tensor(distances)
        winners, unbeaten = champion(measured, _GAMMA, duels, classes)
        case = f"{classes} classes in {dtype}"
        yield Claim(f"the winners among {case}", winners, votes.argmax(1))
        yield Claim(f"the unbeaten among {case}", unbeaten, votes.max(1) == classes - 1)
        doubtful = duels._replace(errors=duels.errors + 1e3)
        yield Claim(f"the doubts among {case}", champion(measured[:1], _GAMMA, doubtful, classes)[0], [-1])
