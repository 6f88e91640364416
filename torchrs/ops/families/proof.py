"""The proof of the family scores, on classes with more and with fewer samples than a table has cells."""

from collections.abc import Iterator

import numpy as np
import torch

from torchrs.ops.families import States, log_evidence, sums_of_n_log_n
from torchrs.ops.proof.claims import TOLERANCE, Claim

_SIZES = (3, 1, 5, 4)
_BOUNDS = (0, 7, 68)
_PAIRS = ((0, 1), (0, 2), (3, 2))
_FAMILIES = (((2, 0, 3), (1, 2, -1), (0, -1, -1)), ((3, -1, -1), (0, 1, 2), (2, 3, -1)))
_STRENGTH = 7.0


def claims(device: torch.device) -> Iterator[Claim]:
    random = np.random.default_rng(0)
    values = random.integers(0, _SIZES, (_BOUNDS[-1], len(_SIZES)), np.int32).T.copy()
    marginals = random.uniform(0.1, 0.5, (2, len(_SIZES), max(_SIZES)))
    classes = np.split(values, _BOUNDS[1:-1], axis=1)
    states = States(*(torch.tensor(part, device=device) for part in (values, _BOUNDS, _SIZES)))
    tolerance = TOLERANCE[torch.float64]

    expected = [[_sum_of_n_log_n(own[list(pair)]) for pair in _PAIRS] for own in classes]
    sums = sums_of_n_log_n(states, torch.tensor(_PAIRS, device=device), 20)
    yield Claim("the sums of n log n", sums, expected, tolerance)

    for graphs in (1, 2):
        families = np.array(_FAMILIES[:graphs])
        expected = [
            [_log_chance(own, family[family >= 0], marginals[label]) for family in families[label % graphs]]
            for label, own in enumerate(classes)
        ]
        evidence = log_evidence(
            states, torch.tensor(families, device=device), torch.tensor(marginals, device=device), _STRENGTH, 60
        )
        yield Claim(f"the evidence of {graphs} graph(s)", evidence, expected, tolerance)


def _sum_of_n_log_n(values: np.ndarray) -> float:
    _, counts = np.unique(values, axis=1, return_counts=True)
    return float(counts @ np.log(counts))


def _log_chance(values: np.ndarray, family: np.ndarray, marginals: np.ndarray) -> float:
    """Of the child's states one after another."""

    def log_weights(members: np.ndarray) -> float:
        own = values[members]
        earlier_alike = np.tril((own[:, :, None] == own[:, None]).all(0), -1).sum(1)
        return float(np.log(earlier_alike + _STRENGTH * marginals[members[:, None], own].prod(0)).sum())

    return log_weights(family) - log_weights(family[1:])
