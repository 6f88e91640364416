"""Local SVMs only where the neighbours' vote is uncertain."""

from dataclasses import KW_ONLY, dataclass

import numpy as np
import torch
from scipy.special import betainc
from torch import Tensor

from torchrs.core.arrays import to_tensor
from torchrs.core.errors import check_number
from torchrs.local.base import Neighbourhoods
from torchrs.local.knnsvm import KNNSVM, LOCAL_SVM
from torchrs.ops.softmax import first_highest

# The votes that a neighbourhood has, however large it is.
_VOTES = 8
# Votes are counted in parts, so that the uncertainty can be looked up.
_PARTS = 16
# Its position in `ROUTES`.
_CONFIDENT = len(KNNSVM.ROUTES)


@dataclass(eq=False, repr=False)
class BKNNSVM(KNNSVM):
    """A pixel gets a local SVM only if the Beta posterior of its neighbours' votes is uncertain.

    The neighbours share eight votes, most of which go to the nearest. With a and b the votes of the two leading
    classes, the uncertainty is I_0.5(a + 1, b + 1): the probability that the leader is in truth the rarer. It runs
    from 0.002 to 0.5. Other pixels take the leading class.

    Args:
        uncertainty: pixels above this get a local SVM.

    The other parameters are `KNNSVM`'s, with other defaults for C and gamma.
    """

    ROUTES = (*KNNSVM.ROUTES, "confident")
    # Model files that lack this attribute gave each neighbour one vote, and they keep their maps.
    weighted_ = False

    C: float = 2.0
    gamma: float | str = "adaptive"
    _: KW_ONLY
    uncertainty: float = 0.05

    def _fit(self, features: Tensor, labels: Tensor) -> None:
        check_number("uncertainty", self.uncertainty, 0, 1)
        super()._fit(features, labels)
        self.weighted_ = True

    def _triage(self, near: Neighbourhoods, counts: Tensor) -> tuple[Tensor, Tensor]:
        routes, winners = super()._triage(near, counts)
        mixed = (routes == LOCAL_SVM).nonzero()[:, 0]
        vote = self._weighted_vote if self.weighted_ else self._equal_vote
        leaders, is_confident = vote(near.select(mixed))
        routes[mixed] = torch.where(is_confident, _CONFIDENT, routes[mixed])
        winners[mixed] = leaders
        return routes, winners

    def _weighted_vote(self, near: Neighbourhoods) -> tuple[Tensor, Tensor]:
        """Each pixel's leading class, and whether its lead is safe."""
        weights = self._count(near, _closeness(near.distances))
        parts = (weights / weights.sum(0)).mul_(_VOTES * _PARTS).round_()
        return first_highest(weights), self._is_confident(parts, _VOTES, _PARTS)

    def _equal_vote(self, near: Neighbourhoods) -> tuple[Tensor, Tensor]:
        """The same with one vote a neighbour. The nearest three choose, and a tie goes to the commoner class."""
        k = near.rows.shape[1]
        counts = self._count(near)
        ranks = self._count(near.nearest(3)) * (k + 1) + counts
        return first_highest(ranks), self._is_confident(counts, k, 1)

    def _is_confident(self, tallies: Tensor, votes: int, parts: int) -> Tensor:
        """(pixels,) from (classes, pixels) whole numbers, which count `votes` votes of `parts` parts each."""
        device = tallies.device
        safe = self._derived(
            (device, votes, parts, self.uncertainty),
            lambda: to_tensor(_safe_rivals(votes, parts, self.uncertainty), device),
        )
        runner_up = tallies.scatter(0, first_highest(tallies)[None], 0).amax(0)
        return runner_up < safe[tallies.amax(0).long()]


def _safe_rivals(votes: int, parts: int, uncertainty: float) -> np.ndarray:
    """For each tally of the leader, how many tallies of the runner-up, counting from 0, leave the pixel confident."""
    shapes = 1 + np.arange(votes * parts + 1) / parts
    uncertainties = betainc(shapes[:, None], shapes, 0.5).clip(min=np.finfo(float).tiny)
    return (uncertainties <= uncertainty).sum(1)


def _closeness(distances: Tensor) -> Tensor:
    """(pixels, k) weights in proportion to t^4, where t falls from 1 at the least squared distance to 0 at the largest.

    Neighbours that are all equally far have equal weights.
    """
    nearest = distances.amin(1, keepdim=True)
    span = (distances.amax(1, keepdim=True) - nearest).clamp_(min=torch.finfo(distances.dtype).tiny)
    t = (nearest - distances).div_(span).add_(1)
    # A GPU adds them up in any order, and only a sum of whole numbers below 2^24 does not depend on that.
    return t.square_().square_().mul_(2**13).round_()
