"""The proof of `duel`: its decision values are LIBSVM's."""

from collections.abc import Iterator

import numpy as np
import torch
from sklearn.svm import SVC

from torchrs.ops.duel import NO_RIVAL, SETTLED, duel
from torchrs.ops.proof.claims import TOLERANCE, Claim, normal

_PER_CLASS = 4
# Each pixel has one rival, at a turn of its own.
_PIXELS = (1, 0)
_LEADERS = (0, 1)
_RIVALS = ((1, NO_RIVAL), (NO_RIVAL, 0))
# At this C every variable ends at a bound, so the solution is exact.
_SMALL_C = 0.0625


def claims(device: torch.device) -> Iterator[Claim]:
    # The last has features that do not stay in registers, and neighbours that are spread over several warps.
    for dtype, features, k in ((torch.float32, 3, 13), (torch.float64, 9, 13), (torch.float32, 18, 261)):
        # LIBSVM keeps its kernel values in float32.
        yield from _claims(device, dtype, features, k, _SMALL_C, TOLERANCE[torch.float32])
        # Otherwise a duel stops once its sign is settled.
        yield from _claims(device, dtype, features, k, 4.0, 1 / SETTLED)


def _claims(
    device: torch.device, dtype: torch.dtype, features: int, k: int, C: float, tolerance: float
) -> Iterator[Claim]:
    random = np.random.default_rng(features)
    samples = normal(random, k, features)
    # Most neighbours are of a third class, which takes no part.
    labels = np.minimum(np.arange(k) // _PER_CLASS, 2)
    queries = samples[:2] + 0.125
    neighbours = np.stack([random.permutation(k) for _ in queries])
    gammas = np.array([0.5, 1.0]) / features

    expected = []
    for pixel in _PIXELS:
        # Without a seed, scikit-learn would draw one from the user's global generator.
        svm = SVC(C=C, gamma=gammas[pixel], tol=1e-6, random_state=0)
        svm.fit(samples[labels < 2], labels[labels < 2] == 0)
        expected.append(svm.decision_function(queries)[pixel])

    table = torch.tensor(samples, dtype=dtype, device=device)
    decisions, converged = duel(
        table.new_tensor(queries),
        table,
        torch.tensor(labels, dtype=torch.int32, device=device),
        torch.tensor(neighbours, dtype=torch.int32, device=device),
        table.new_tensor(gammas),
        torch.tensor(_PIXELS, device=device),
        torch.tensor(_LEADERS, device=device),
        torch.tensor(_RIVALS, device=device),
        C,
        tol=1e-3,
        max_steps=1000,
    )
    case = f"{k} neighbours of {features} features in {dtype} at C = {C:g}"
    yield Claim(f"the decisions of {case}", decisions, np.diag(expected), tolerance)
    yield Claim(f"the convergence of {case}", converged, np.ones((2, 2), bool))
