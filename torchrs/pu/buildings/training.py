"""Training a PU learner on a scene's own samples, if they are good enough to learn from."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchrs.core.arrays import to_tensor
from torchrs.pu.buildings.ranks import levels_of, rank
from torchrs.pu.buildings.scoring import ScoredWindow, joined
from torchrs.pu.buildings.sun import shadow_sides
from torchrs.pu.learners import BaggingPU, BiasedSVM, ElkanNoto, PUClassifier

LEARNERS = ("bagging", "elkan-noto", "biased")
# The unlabelled are drawn from segments with less chance than this of lying on a roof.
_UNLABELLED_CHANCE = 0.2
_SAMPLES_DRAWN = 500
_UNLABELLED_DRAWN = 2000
# A scene is open country if less than this share of it lies near a sample.
_OPEN_SHARE = 0.05
# A scene is mapped only if this area and this share of it are convincing.
_LEAST_M2 = 30
_LEAST_SHARE = 0.001
# There must also be this many times more shadow behind the roofs than in front.
_SHADOW_RATIO = 1.15
# Less shadow than this behind the roofs earns a warning.
_FAINT_SHADOW = 0.02


class Settings(NamedTuple):
    """Of a learner."""

    C: float
    gamma: float  # as a multiple of scikit-learn's "scale"
    bags: int


_SETTINGS = Settings(C=0.5, gamma=2, bags=16)


class Verdict(NamedTuple):
    """Whether a scene can be mapped."""

    convincing_area: float  # square metres
    refused: bool
    warning: str | None


def _areas(windows: Sequence[ScoredWindow]) -> np.ndarray:
    """(segments,) in square metres."""
    pixels = joined(window.segments.area for window in windows)
    return pixels.astype(np.float64) * windows[0].measured.pixel_size ** 2


def judge(windows: Sequence[ScoredWindow], azimuth: float) -> Verdict:
    """Whether a scene's windows hold enough evidence for it to be mapped."""
    area = _areas(windows)
    is_convincing = joined(window.is_convincing for window in windows)
    convincing_area = float(area[is_convincing].sum())
    roofs = [window.segments.area * window.is_roof for window in windows]
    behind, in_front = shadow_sides([window.measured for window in windows], roofs, azimuth)
    is_bare = convincing_area < max(_LEAST_M2, _LEAST_SHARE * area.sum())
    if is_bare or behind < _SHADOW_RATIO * in_front:
        cause = "almost nothing looks like a roof with a shadow" if is_bare else "shadows do not fall behind roofs"
        refusal = (
            f"Too little shadow evidence, so no buildings are marked: {cause}. If the scene has buildings, check"
            " the pixel size, the band order and the sun's azimuth, or train a classifier on labels."
        )
        return Verdict(convincing_area, refused=True, warning=refusal)
    doubt = "Shadows are faint, so the map rests on shape and colour, and may take paving for roofs."
    return Verdict(convincing_area, refused=False, warning=doubt if behind < _FAINT_SHADOW else None)


def segment_weights(windows: Sequence[ScoredWindow]) -> np.ndarray:
    """(segments,) areas, except that in open country the segments near samples weigh as much as all the rest.

    The learner would otherwise see none of the ground beside the roofs, and the thresholds would sink.
    """
    area = _areas(windows)
    near = joined(window.is_near_sample for window in windows)
    share = area[near].sum() / area.sum()
    return area * np.where(near, 1 - share, share) if 0 < share < _OPEN_SHARE else area


def draw(weights: np.ndarray, count: int, random: np.random.RandomState) -> np.ndarray:
    """The positions of so many draws by (segments,) weights; none if all are 0."""
    among = np.flatnonzero(weights)
    return random.choice(among, count, p=weights[among] / weights.sum()) if len(among) else among


def train(
    name: str, windows: Sequence[ScoredWindow], weights: np.ndarray, random: np.random.RandomState
) -> tuple[PUClassifier, np.ndarray]:
    """A fitted learner, and the (features, levels) quantiles among which it expects features to be ranked."""
    chance = joined(window.chance for window in windows)
    is_sample = joined(window.is_sample for window in windows)
    is_unlabelled = chance <= max(_UNLABELLED_CHANCE, np.quantile(chance, 0.1))
    samples = draw(weights * is_sample, _SAMPLES_DRAWN, random)
    drawn = np.concatenate([samples, draw(weights * is_unlabelled, _UNLABELLED_DRAWN, random)])

    features = torch.cat([window.features for window in windows], 1)
    levels = levels_of(features)
    X = _ranked(features[:, to_tensor(drawn, features.device)], levels)
    y = np.arange(len(drawn)) < _SAMPLES_DRAWN
    learner = make_learner(name, _SETTINGS, len(features), int(random.randint(2**31)), str(features.device))
    return learner.fit(X, y), levels


def make_learner(name: str, settings: Settings, features: int, seed: int, device: str) -> PUClassifier:
    C = settings.C
    # Ranks have a variance of 1/12.
    gamma = settings.gamma * 12 / features
    if name == "bagging":
        return BaggingPU(settings.bags, C=C, gamma=gamma, random_state=seed, device=device)
    if name == "elkan-noto":
        return ElkanNoto(C=C, gamma=gamma, cv=3, random_state=seed, device=device)
    return BiasedSVM(C=C, gamma=gamma, device=device)


def log_odds_of(learner: PUClassifier, table: Tensor) -> Tensor:
    """(samples,) of being a roof. The learner runs on the table's device, whichever one it was trained on."""
    probabilities = learner._classify(table, probabilities=True).probabilities
    assert probabilities is not None
    return probabilities[:, 1].logit(1e-3)


def confidence_of(window: ScoredWindow, learner: PUClassifier, levels: np.ndarray) -> Tensor:
    """(segments,) the learner's probability and the evidence, pooled as log-odds and drawn towards the neighbours'."""
    learnt_log_odds = log_odds_of(learner, _ranked(window.features, levels))
    pooled = (0.6 * learnt_log_odds + 0.5 * window.evidence.log_odds.clamp(-6, 6)).sigmoid()
    # Confidence would otherwise spill over the edge of a roof.
    weights = window.segments.length / (1 + (window.measured.strength / 2) ** 2)
    neighbours = window.segments.smooth(pooled, weights)
    return pooled.lerp(neighbours, 0.3)


def _ranked(features: Tensor, levels: np.ndarray) -> Tensor:
    """(segments, features) places within the scene's own distribution, which suits any sensor."""
    return rank(features, levels).T.contiguous()
