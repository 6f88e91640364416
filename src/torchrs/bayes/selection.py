"""Choosing the features of a naive Bayes classifier by leave-one-out validation."""

import math

import numpy as np
import torch
from torch import Tensor

from torchrs.bayes.counts import Counter
from torchrs.core.arrays import to_numpy, to_tensor
from torchrs.core.folds import thin
from torchrs.core.memory import chunks, table_budget

_MOST_SAMPLES = 5000
# The search ends after this many additions in a row that find no better subset.
_PATIENCE = 12
# A feature is a copy of another if knowing that one leaves at most this share of the errors in guessing its state.
_COPY = 0.1


def select_features(counter: Counter, log_priors: Tensor) -> np.ndarray:
    """Add the best feature again and again, and keep the best subset on the way. Returns them in that order."""
    features, device = len(counter.sizes), counter.states.device
    most = min(_MOST_SAMPLES, table_budget(device) // (4 * features * counter.classes))
    rows = to_tensor(thin(to_numpy(counter.labels), most), device)
    labels = counter.labels[rows]
    terms = _left_out_terms(counter, rows)
    # Each class weighs as much as its prior.
    weights = (log_priors.exp() / labels.bincount())[labels].float()
    totals = log_priors.float()[:, None].repeat(1, len(rows))
    chosen: list[int] = []
    remaining, best, size = np.arange(features), -math.inf, 1
    while len(remaining) and len(chosen) < size + _PATIENCE:
        parts = chunks(len(remaining), 16 * totals.numel(), device)
        gains = torch.cat([_hits(terms[to_tensor(remaining[p], device)] + totals, labels) @ weights for p in parts])
        chosen.append(remaining[int(gains.argmax())])
        totals += terms[chosen[-1]]
        if gains.max() > best + 1e-6:
            best, size = float(gains.max()), len(chosen)
        remaining = remaining[~_copies(counter, chosen[-1], remaining)]
    return np.array(chosen[:size])


def _left_out_terms(counter: Counter, rows: Tensor) -> Tensor:
    """(features, classes, rows) log P(state | class), with each sample taken out of the counts."""
    counts = counter.marginal_counts
    own = torch.arange(counter.classes, device=rows.device)[:, None] == counter.labels[rows]
    terms = counts.new_empty(len(counts), *own.shape, dtype=torch.float32)
    for feature, table in enumerate(counts):
        above = table[counter.states[feature, rows]].T + counter.alpha - own.double()
        below = table.sum(0)[:, None] + counter.alpha * counter.seen[feature] - own.double()
        terms[feature] = (above / below).log()
    return terms


def _hits(scores: Tensor, labels: Tensor) -> Tensor:
    """(subsets, samples) the true class's share of the squared posteriors: an accuracy that small gains still move."""
    return scores.mul_(2).softmax(1).gather(1, labels.expand(len(scores), 1, -1))[:, 0]


def _copies(counter: Counter, feature: int, others: np.ndarray) -> np.ndarray:
    """(others,) whether the feature's state all but fixes each one's."""
    copies = np.zeros(len(others), bool)
    for positions, counts in counter.count(np.stack([others, np.full_like(others, feature)], 1)):
        joint = counts.sum(3)
        knowing, blind = (len(counter.labels) - hits for hits in (joint.amax(2).sum(1), joint.sum(1).amax(1)))
        copies[positions] = to_numpy(knowing <= _COPY * blind)
    return copies
