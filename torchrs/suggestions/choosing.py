"""Choosing the places whose labels would teach a model the most.

A label is taken to settle the doubt about every place that looks like it. So each place in turn is the one that is
most like the doubtful places which no training pixel and no earlier choice resembles: a greedy maximum of coverage.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from torchrs.suggestions.candidates import Candidates
from torchrs.suggestions.taken import GAP

_POOL = 1500
_POOL_PER_PLACE = 4
# Candidates enter the pool in proportion to this power of their doubt.
_FOCUS = 2.0
# Even a model that is sure of everything gets suggestions.
_LEAST_DOUBT = 0.02
# The doubt that is added where a band is outside the training range, since a model is often sure and wrong there.
_STRANGE_DOUBT = 0.5
# Likeness falls to 1/e at this share of the usual squared distance between two places of the pool.
_WIDTH = 0.25
# How much a place's position counts, beside its looks.
_POSITION_WEIGHT = 0.5
# Places repel each other within this share of the distance that an even spread would give them.
_SPREAD = 0.4


class Known(NamedTuple):
    """Some pixels that have labels."""

    looks: np.ndarray  # (pixels, features)
    places: np.ndarray  # (pixels, 2) rows and columns


def choose(candidates: Candidates, known: Sequence[Known], count: int, random: np.random.Generator) -> Candidates:
    """Up to `count` candidates, the most useful first."""
    needs = candidates.doubts + _STRANGE_DOUBT * candidates.strangeness + _LEAST_DOUBT
    # The highest of these keys are a sample without replacement, in proportion to the weights.
    keys = _FOCUS * np.log(needs) + random.gumbel(size=len(needs))
    drawn = np.argsort(-keys)[: max(_POOL, _POOL_PER_PLACE * count)]
    pool = candidates.select(drawn)
    places = np.column_stack([pool.rows, pool.cols])

    all_looks = np.concatenate([pool.looks, *(part.looks for part in known)])
    all_places = np.concatenate([places, *(part.places for part in known)])
    points = _in_one_space(all_looks, all_places, len(drawn))
    likeness = _likeness(points[: len(drawn)], points)
    covered = likeness[:, len(drawn) :].max(1, initial=0)
    likeness = likeness[:, : len(drawn)]
    # How much the coverage of the pool would grow with each of its places.
    gains = np.maximum(likeness - covered[:, None], 0).sum(0, np.float64)

    reach = max(_SPREAD * math.sqrt((np.ptp(places, axis=0) + 1).prod() / count), GAP)
    appeal = needs[drawn].astype(np.float64)
    chosen: list[int] = []
    while len(chosen) < count and appeal.any():
        best = int(np.argmax(appeal * (gains.clip(0) + 1e-3)))
        chosen.append(best)
        offsets = np.abs(places - places[best])
        appeal *= -np.expm1(-np.square(offsets / reach).sum(1))
        appeal[offsets.max(1) <= GAP] = 0

        helped = np.flatnonzero(likeness[:, best] > covered)
        low, high = covered[helped, None], likeness[helped, best, None]
        gains -= (likeness[helped].clip(low, high) - low).sum(0)
        covered[helped] = high[:, 0]
    return pool.select(np.array(chosen))


def _in_one_space(looks: np.ndarray, places: np.ndarray, pool: int) -> np.ndarray:
    """(points, features + 2) in which the first `pool` points have a total variance of about 1."""
    looks = looks - looks[:pool].mean(0)
    looks = looks / (looks[:pool].std(0) + 1e-3) / math.sqrt(looks.shape[1])
    places = places - places[:pool].mean(0)
    places = places / (math.sqrt(places[:pool].var(0).sum()) + 1)
    return np.hstack([looks, _POSITION_WEIGHT * places]).astype(np.float32) / math.hypot(1, _POSITION_WEIGHT)


def _likeness(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """(first, second) a Gaussian kernel. Two points of unit variance are usually a squared distance of 2 apart."""
    squares = np.square(first).sum(1)[:, None] + np.square(second).sum(1) - 2 * first @ second.T
    return np.exp(np.maximum(squares / (-2 * _WIDTH), -30))
