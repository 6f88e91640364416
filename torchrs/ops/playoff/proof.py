"""The proof of `playoff`: random machines, whose votes are full of circles."""

from collections.abc import Iterator

import numpy as np
import torch

from torchrs.ops.pivot_sum import Verdicts
from torchrs.ops.playoff import BLOCK_SLOTS, PairMachines, playoff
from torchrs.ops.proof.claims import TOLERANCE, Claim, normal

_GAMMA = 0.125
_CLASSES = 3
_PIXELS = 11


def claims(device: torch.device) -> Iterator[Claim]:
    starts = [0, 1, 3, 4]
    for dtype, features in ((torch.float32, 3), (torch.float64, 5)):
        random = np.random.default_rng(features)
        queries = normal(random, _PIXELS, features)
        blocks = normal(random, starts[-1], features + 1, BLOCK_SLOTS)
        exponents = _GAMMA * np.square(blocks[:, :-1] - queries[:, None, :, None]).sum(2)
        terms = blocks[:, -1] * np.exp(-exponents)
        sums = np.add.reduceat(terms.sum(2), starts[:-1], 1).T
        # Each machine's value is a hair above 0 at one pixel, so that a sign shows a small error.
        intercepts = TOLERANCE[dtype] * np.abs(sums).max() - np.median(sums, 1)
        values = sums + intercepts[:, None]
        errors = np.add.reduceat((np.abs(terms) * (0.01 + 0.02 * exponents)).sum(2), starts[:-1], 1).T + 0.03

        machines = PairMachines(
            torch.tensor(starts, dtype=torch.int32, device=device),
            torch.tensor(blocks, dtype=dtype, device=device),
            torch.tensor(intercepts, device=device),
            0.0,
            0.0,
            0.0,
        )
        cautious = machines._replace(least_error=0.03, relative_error=0.01, error_growth=0.02)
        for name, own, allowed in (("exact", machines, 0), ("cautious", cautious, errors)):
            signs = np.sign(values) * (np.abs(values) > allowed)
            leaders = np.arange(_PIXELS) % _CLASSES
            verdicts = Verdicts(
                torch.zeros(signs.shape, dtype=torch.int8, device=device),
                torch.tensor(leaders, device=device),
                torch.zeros(_PIXELS, dtype=torch.int8, device=device),
            )
            winners = playoff(own.blocks.new_tensor(queries), _GAMMA, own, _CLASSES, verdicts)
            expected = [_winner(signs[:, pixel], int(leaders[pixel])) for pixel in range(_PIXELS)]
            yield Claim(f"the {name} winners of {features} features in {dtype}", winners, expected)


def _winner(signs: np.ndarray, contender: int) -> int:
    results = np.zeros((_CLASSES, _CLASSES))
    results[np.triu_indices(_CLASSES, 1)] = signs
    results += np.eye(_CLASSES) - results.T
    for _ in range(_CLASSES):
        if (results[contender] > 0).all():
            return contender
        rival = int(np.argmax(results[contender] <= 0))
        if results[contender, rival] == 0:
            break
        contender = rival
    return -1
