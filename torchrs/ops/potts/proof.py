"""The proof of `potts_updates`, which must also leave the zeros around the pixels as they were."""

from collections.abc import Iterator

import numpy as np
import torch
from scipy.special import softmax

from torchrs.ops.potts import ALIGNMENT, NEIGHBOURS, Update, potts_updates
from torchrs.ops.potts.fields import to_field
from torchrs.ops.proof.claims import TOLERANCE, Claim

_ROWS = 13
_COLS = 4 * ALIGNMENT + 5
_UPDATES = (Update(1, 0, 1.7), Update(1, 1, 1.7), Update(0, 1, 1.2), Update(0, 0, 1.2), Update(1, 1, 1.0))


def claims(device: torch.device) -> Iterator[Claim]:
    yield _claim(device, classes=5, varying=True)
    yield _claim(device, classes=37, varying=False)


def _claim(device: torch.device, classes: int, varying: bool) -> Claim:
    random = np.random.default_rng(classes)
    start = random.random((classes, _ROWS, _COLS))
    weights = random.random((8, _ROWS, _COLS) if varying else (8, 1, 1))
    evidence = -10 * random.random((classes, _ROWS, _COLS))
    present = random.random((1, _ROWS, _COLS)) > 0.2

    expected = start.copy()
    for row_parity, col_parity, temperature in _UPDATES:
        padded = np.pad(expected, [(0, 0), (1, 1), (1, 1)])
        around = np.array([padded[:, 1 + down :, 1 + right :][:, :_ROWS, :_COLS] for down, right in NEIGHBOURS])
        shares = present * softmax((evidence + (weights[:, None] * around).sum(0)) / temperature, 0)
        own = np.s_[:, row_parity::2, col_parity::2]
        expected[own] = shares[own]

    def field(planes: np.ndarray) -> torch.Tensor:
        return to_field(torch.tensor(planes, dtype=torch.float32, device=device))

    beliefs = field(start)
    bonds = field(weights) if varying else beliefs.new_tensor(weights.ravel())
    potts_updates(beliefs, field(evidence), bonds, field(present), _COLS, _UPDATES)
    expected_field = to_field(torch.tensor(expected, device="cpu")).numpy()
    return Claim(f"{classes} classes", beliefs, expected_field, TOLERANCE[torch.float32])
