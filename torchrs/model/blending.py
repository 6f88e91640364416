"""Probabilities from a weighted sum of several scores, and the weights that fit held-out samples best."""

from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import minimize
from scipy.special import log_softmax
from torch import Tensor

# It bounds the evidence of one classifier, some of which give probabilities of exactly 0.
_LEAST_PROBABILITY = 1e-4


class Weight(NamedTuple):
    """What is known of a weight before any sample is seen."""

    usual: float
    deviation: float
    least: float = 0.0
    most: float = np.inf


def evidence(probabilities: Tensor) -> Tensor:
    return probabilities.add(_LEAST_PROBABILITY).log_()


def normalised(scores: Tensor) -> Tensor:
    """The softmax over the first axis, in place."""
    scores.sub_(scores.amax(0)).exp_()
    return scores.div_(scores.sum(0))


def fit_weights(
    terms: list[Tensor], priors: list[Weight], truth: np.ndarray, importance: np.ndarray
) -> tuple[float, ...]:
    """The most probable weight of each (classes, samples) term, given each sample's true class.

    `importance` (samples,) adds up to the number of independent observations that the samples are worth.
    """
    scores = torch.stack([term.expand_as(terms[0]) for term in terms]).numpy(force=True).astype(np.float64)
    is_true = np.arange(scores.shape[1])[:, None] == truth
    usual, deviation, least, most = np.array(priors).T

    def loss(steps: np.ndarray) -> tuple[float, np.ndarray]:
        log_shares = log_softmax(np.tensordot(usual + deviation * steps, scores, 1), 0)
        errors = (np.exp(log_shares) - is_true) * importance
        value = steps @ steps / 2 - (log_shares * is_true).sum(0) @ importance
        return value, steps + deviation * np.tensordot(scores, errors, 2)

    bounds = list(zip((least - usual) / deviation, (most - usual) / deviation, strict=True))
    best = minimize(loss, np.zeros(len(priors)), jac=True, bounds=bounds, method="L-BFGS-B").x
    # Rounding keeps the last digits of one machine's arithmetic out of the model.
    return tuple((usual + deviation * best).round(3).tolist())
