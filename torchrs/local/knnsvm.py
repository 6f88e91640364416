"""Local SVMs: the mechanism that the other local methods vary."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor

from torchrs.core.arrays import sorted_rows
from torchrs.core.device import Device
from torchrs.core.errors import check_positive
from torchrs.core.estimator import Prediction, favour_winners
from torchrs.local.base import NeighbourClassifier, Neighbourhoods
from torchrs.local.tournament import among_neighbours, vote
from torchrs.ops.duel import NO_RIVAL, duel
from torchrs.ops.softmax import first_highest
from torchrs.svm.dual import MAX_STEPS, warn_unconverged
from torchrs.svm.kernels import choose_precision, resolve_gamma

# Its position in `ROUTES`.
LOCAL_SVM = 1
# With more classes than this for each neighbour, it pays to leave the absent ones out of a tournament.
_MANY_CLASSES = 2
# Weights of the probability model; see `_probabilities`.
_DEFEAT_WEIGHT = 2.5
_COUNT_WEIGHT = 0.5


@dataclass(eq=False, repr=False)
class KNNSVM(NeighbourClassifier):
    """Each pixel is classified by an RBF SVM trained on its k nearest samples, unless they all agree.

    Args:
        n_neighbors: k, up to 1,024.
        C, tol: as in `sklearn.svm.SVC`.
        gamma: a number; "scale" or "auto", from the whole training set; or "adaptive", for 1 / the median
            squared distance from each pixel to its neighbours.
        gamma_factor: multiplies gamma.
        search: "builtin", "faiss", or "auto" for the faster.
        device: "auto", "cpu", "cuda" or "cuda:N".
    """

    ROUTES: ClassVar[tuple[str, ...]] = ("unanimous", "local SVM")
    _tournament = staticmethod(vote)

    n_neighbors: int = 32
    C: float = 1.0
    gamma: float | str = "scale"
    _: KW_ONLY
    gamma_factor: float = 1.0
    tol: float = 1e-3
    search: str = "auto"
    device: Device = "auto"

    def _fit(self, features: Tensor, labels: Tensor) -> None:
        for name in ("C", "gamma_factor", "tol"):
            check_positive(name, getattr(self, name))
        check_positive("gamma", self.gamma, ("scale", "auto", "adaptive"))
        super()._fit(features, labels)
        self.gamma_ = resolve_gamma("scale" if self.gamma == "adaptive" else self.gamma, features)

    @property
    def _precision(self) -> torch.dtype:
        return choose_precision(self.C, self._k, self.tol)

    def _gammas(self, distances: Tensor) -> Tensor:
        if self.gamma != "adaptive":
            return distances.new_full((len(distances),), self.gamma_ * self.gamma_factor, dtype=torch.float64)
        # Where most neighbours repeat the pixel the median is 0, and the farthest sets the scale instead.
        ordered = sorted_rows(distances)
        median = ordered[:, (distances.shape[1] - 1) // 2]
        scale = median.where(median > 0, ordered[:, -1]).clamp(min=1e-12 / self.gamma_)
        return (self.gamma_factor / scale).clamp(max=1e30)

    def _train_locally(self, near: Neighbourhoods, counts: Tensor) -> tuple[Tensor, Tensor]:
        """The winners and defeats of the tournament, for neighbourhoods that are all mixed."""
        device = counts.device
        dtype = near.pixels.dtype
        gammas = self._gammas(near.distances).to(dtype)
        table = self._table(device, dtype)
        labels = self._labels(device)
        rounds = []

        def play(pixels: Tensor, leaders: Tensor, rivals: Tensor) -> Tensor:
            decisions, converged = duel(
                near.pixels, table, labels, near.rows, gammas, pixels, leaders, rivals, self.C, self.tol, MAX_STEPS
            )
            rounds.append((converged, rivals))
            return decisions

        if len(counts) > _MANY_CLASSES * self._k:
            outcome = among_neighbours(self._tournament, play, counts, self._labels_of(near))
        else:
            outcome = self._tournament(play, counts)
        if rounds and not torch.stack([converged.all() for converged, _ in rounds]).all():
            warn_unconverged(torch.cat([converged[rivals != NO_RIVAL] for converged, rivals in rounds]))
        return outcome

    def _triage(self, near: Neighbourhoods, counts: Tensor) -> tuple[Tensor, Tensor]:
        """Each pixel's route, and its winner unless that route is `LOCAL_SVM`."""
        is_mixed = counts.amax(0) < near.rows.shape[1]
        # False and true are the positions of "unanimous" and "local SVM".
        return is_mixed.long(), first_highest(counts)

    def _decide(self, near: Neighbourhoods, probabilities: bool) -> Prediction:
        counts = self._count(near)
        routes, winners = self._triage(near, counts)
        hard = (routes == LOCAL_SVM).nonzero()[:, 0]
        local_winners, defeats = self._train_locally(near.select(hard), counts[:, hard])
        winners.index_copy_(0, hard, local_winners)
        shares = _probabilities(counts, winners, hard, defeats) if probabilities else None
        return Prediction(winners, shares, routes)

    def route_shares(self, X: Any) -> dict[str, float]:
        """The share of the samples that get their label by each route."""
        routes = self.classify(X).routes
        assert routes is not None
        shares = routes.bincount(minlength=len(self.ROUTES)).double() / len(routes)
        return dict(zip(self.ROUTES, shares.tolist(), strict=True))


def _probabilities(counts: Tensor, winners: Tensor, hard: Tensor, defeats: Tensor) -> Tensor:
    """(pixels, classes), where p(class) is proportional to (count + 1 / (4 classes)) ** 0.5 exp(-2.5 worst defeat).

    A loser that met no local SVM is taken to lie on the margin: a defeat by 1.
    """
    worst = torch.ones_like(counts).scatter_(0, winners[None], 0)
    worst[:, hard] = defeats.where(counts[:, hard] > 0, 1)
    logits = _COUNT_WEIGHT * (counts + 0.25 / len(counts)).log() - _DEFEAT_WEIGHT * worst
    # Only along the last axis does softmax round a pixel in the same way wherever it lies in the chunk.
    return favour_winners(logits.T.contiguous().softmax(1), winners)
