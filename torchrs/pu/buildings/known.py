"""Learning from some known footprints, which may lie a few pixels off and may be out of date."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from torchrs.core.arrays import to_numpy, to_tensor
from torchrs.pu.buildings.ranks import levels_of, rank
from torchrs.pu.buildings.scoring import ScoredWindow, joined
from torchrs.pu.buildings.training import Settings, draw, log_odds_of, make_learner
from torchrs.pu.learners import PUClassifier

# The largest offset that is looked for, in either unit.
_OFFSET_METRES, _OFFSET_PIXELS = 4, 8
_OFFSET_SAMPLES = 6000
# Ground within this distance of a known footprint is taken to be no building.
_RIM_METRES = 2
# The confidence without labels is also sampled this far above, below and beside a segment.
_AROUND_METRES = 2
# The first features of a segment are those of its appearance.
_APPEARANCE = 5
# How many samples are drawn from known roofs, from other sure roofs, from the rims, and from unlikely ground.
_DRAWN = np.array([1300, 150, 1300, 1200])
_SURE, _UNLIKELY = 0.7, 0.3
_SETTINGS = Settings(C=2, gamma=0.6, bags=4)
# The share that the learner has in the log-odds, beside the confidence without labels.
_TRUST = 0.85
# A known footprint with less mean confidence than this is gone.
_STANDING = 0.3
# If no more than this share of them stand, they do so by chance, and the layer is misplaced or of something else.
_LEAST_STANDING = 0.3
# Polygons that cover more than this share of the scene are an area of interest, or parcels.
_MOST_COVER = 0.9


class KnownLearner(NamedTuple):
    """What was learnt from known footprints."""

    learner: PUClassifier | None  # None if too few of the footprints look like buildings
    levels: np.ndarray  # (features, levels) the quantiles among which features are ranked


def shifted(known: np.ndarray, offset: Sequence[int]) -> np.ndarray:
    """(rows, cols) moved down and to the right."""
    down, right = offset
    margin = max(abs(down), abs(right))
    rows, cols = known.shape
    top, left = margin - down, margin - right
    return np.pad(known, margin)[top : top + rows, left : left + cols]


def find_offset(windows: Sequence[ScoredWindow], known: Sequence[np.ndarray]) -> tuple[int, int]:
    """The rows and columns to move footprints by, so that they cover likely roofs and their outlines lie on edges."""
    reach = max(round(_OFFSET_METRES / windows[0].measured.pixel_size), _OFFSET_PIXELS)
    on_roofs = np.zeros((2 * reach + 1, 2 * reach + 1))
    on_edges = np.zeros_like(on_roofs)
    for window, numbers in zip(windows, known, strict=True):
        assert window.confidence is not None
        inside = numbers > 0
        confidence = to_numpy(window.segments.paint(window.confidence))
        # What counts is to stand out from the surroundings. Otherwise footprints would drift into larger roofs.
        on_roofs += _shifted_sums(confidence - ndimage.uniform_filter(confidence, reach), inside, reach)
        # An outline counts only the change across it, and strong edges little more than clear ones.
        colour = to_numpy(window.measured.colour_image)
        for axis in (0, 1):
            change = np.sqrt(np.abs(np.diff(colour, axis=axis + 1)).sum(0))
            on_edges += _shifted_sums(change, np.diff(inside, axis=axis), reach)
    merit = sum((sums - sums.mean()) / (sums.std() + 1e-9) for sums in (on_roofs, on_edges))
    steps = np.arange(-reach, reach + 1) / reach
    # Of two offsets that fit about as well, the smaller wins.
    merit = merit - 0.5 * np.hypot(steps[:, None], steps)
    down, right = np.unravel_index(merit.argmax(), merit.shape)
    return int(down) - reach, int(right) - reach


def _shifted_sums(image: np.ndarray, chosen: np.ndarray, reach: int) -> np.ndarray:
    """For each shift within a reach, the sum of a (rows, cols) image over the chosen pixels, from a sample of them."""
    rows, cols = np.nonzero(chosen)
    sample = np.random.default_rng(0).permutation(len(rows))[:_OFFSET_SAMPLES]
    padded = np.pad(image, reach, mode="edge")
    patches = np.lib.stride_tricks.sliding_window_view(padded, (2 * reach + 1, 2 * reach + 1))
    return patches[rows[sample], cols[sample]].sum(0) * len(rows) / max(len(sample), 1)


def footprint_of_segments(window: ScoredWindow, known: np.ndarray) -> np.ndarray:
    """(segments,) the number of the footprint that each mostly lies in, or 0, from (rows, cols) numbers."""
    segments = window.segments
    is_inside = segments.mean(to_tensor(known > 0, segments.area.device, torch.float32)) > 0.5
    row, col = np.rint(to_numpy(segments.centre)).astype(int)
    return known[row, col] * to_numpy(is_inside)


def standing(footprint: np.ndarray, area: np.ndarray, confidence: np.ndarray) -> np.ndarray:
    """(segments,) whether each lies in a known footprint that still looks like a building."""
    _, numbers = np.unique(footprint, return_inverse=True)
    mean_confidence = np.bincount(numbers, area * confidence) / np.bincount(numbers, area)
    return (footprint > 0) & (mean_confidence[numbers] > _STANDING)


def _features(window: ScoredWindow) -> Tensor:
    """(features, segments): the usual ones, and the appearance of the roof that a segment may be part of."""
    segments = window.segments
    within_roofs = segments.chord * (window.evidence.same_roof + 0.05)
    return torch.cat([window.features, segments.smooth(window.features[:_APPEARANCE], within_roofs, rounds=4)])


def _table(window: ScoredWindow, features: Tensor, levels: np.ndarray) -> Tensor:
    """(segments, columns) the ranks of the features, and what is thought of each segment without labels."""
    segments = window.segments
    confidence = window.confidence
    assert confidence is not None
    step = _AROUND_METRES / window.measured.pixel_size
    around = confidence[segments.towards([(step, 0), (-step, 0), (0, step), (0, -step)])]
    opinions = torch.stack([confidence, window.chance, segments.smooth(confidence, segments.chord, rounds=3)])
    return torch.cat([rank(features, levels), opinions, 0.7 * around]).T.contiguous()


def _pooled(learner: PUClassifier, table: Tensor, confidence: Tensor) -> Tensor:
    return confidence.logit(0.01).lerp(log_odds_of(learner, table), _TRUST).sigmoid()


def informed(window: ScoredWindow, learnt: KnownLearner, known: np.ndarray | None) -> ScoredWindow:
    """A window with its confidence revised by the learner, and raised in those of its own footprints that stand."""
    assert window.confidence is not None
    assert learnt.learner is not None
    segments = window.segments
    pooled = _pooled(learnt.learner, _table(window, _features(window), learnt.levels), window.confidence)
    confidence = pooled.lerp(segments.smooth(pooled, segments.length), 0.3)
    footprint = np.zeros(segments.count, int) if known is None else footprint_of_segments(window, known)
    stands = standing(footprint, to_numpy(segments.area), to_numpy(confidence))
    confidence = confidence.lerp(torch.ones_like(confidence), 0.7 * to_tensor(stands, pooled.device, pooled.dtype))
    return window._replace(confidence=confidence, known=footprint * stands)


def _nearby_footprint(window: ScoredWindow, known: np.ndarray) -> np.ndarray:
    """(segments,) the number of a footprint that each lies in or beside, or 0."""
    segments = window.segments
    if not known.any():
        return np.zeros(segments.count, known.dtype)
    pixels, nearest = ndimage.distance_transform_edt(known == 0, return_indices=True)
    distance = to_numpy(segments.mean(to_tensor(pixels, segments.area.device, torch.float32)))
    row, col = np.rint(to_numpy(segments.centre)).astype(int)
    is_near = distance < max(_RIM_METRES / window.measured.pixel_size, 3)
    return known[*nearest[:, row, col]] * is_near


def learn_from_known(
    name: str, windows: Sequence[ScoredWindow], known: Sequence[np.ndarray], random: np.random.RandomState
) -> KnownLearner:
    """Train on known roofs against their rims and the unlikely ground, leaving out the footprints that are gone.

    To tell those, each half of the footprints is first judged by a learner that has seen only the other half.
    """
    features = [_features(window) for window in windows]
    levels = levels_of(torch.cat(features, 1))
    table = torch.cat([_table(window, own, levels) for window, own in zip(windows, features, strict=True)])
    area = joined(window.segments.area for window in windows).astype(np.float64)
    unaided = torch.cat([window.confidence for window in windows if window.confidence is not None])
    confidence = to_numpy(unaided)
    # Each window numbers its footprints from 1.
    starts = np.cumsum([0, *(numbers.max() for numbers in known[:-1])])
    apart = [np.where(numbers > 0, numbers + start, 0) for numbers, start in zip(known, starts, strict=True)]
    pairs = list(zip(windows, apart, strict=True))
    footprint = np.concatenate([footprint_of_segments(*pair) for pair in pairs])
    nearby = np.concatenate([_nearby_footprint(*pair) for pair in pairs])
    if area[footprint > 0].sum() > _MOST_COVER * area.sum():
        return KnownLearner(None, levels)
    is_rim = (nearby > 0) & (footprint == 0)
    is_elsewhere = (nearby == 0) & (footprint == 0)

    def train(numbers: np.ndarray, is_ground: np.ndarray, drawn: np.ndarray) -> PUClassifier | None:
        known_roofs = np.isin(footprint, numbers)
        sure_roofs = is_elsewhere & (confidence > _SURE)
        rims = is_rim & np.isin(nearby, numbers)
        pools = [known_roofs, sure_roofs, rims, is_elsewhere & is_ground]
        rows = [draw(area * pool, count, random) for pool, count in zip(pools, drawn, strict=True)]
        is_positive = np.repeat([True, True, False, False], [len(own) for own in rows])
        if is_positive.all() or not is_positive.any():
            return None
        learner = make_learner(name, _SETTINGS, table.shape[1], int(random.randint(2**31)), str(table.device))
        return learner.fit(table[to_tensor(np.concatenate(rows), table.device)], is_positive)

    numbers = random.permutation(np.unique(footprint[footprint > 0]))
    held_out = np.zeros_like(confidence)
    for judged, seen in ((numbers[::2], numbers[1::2]), (numbers[1::2], numbers[::2])):
        learner = train(seen, confidence < _UNLIKELY, _DRAWN // 3)
        rows = np.isin(footprint, judged) | is_elsewhere
        on_device = to_tensor(rows, table.device)
        scores = 1 if learner is None else to_numpy(_pooled(learner, table[on_device], unaided[on_device]))
        # Both learners judge the segments elsewhere, which get the mean.
        held_out[rows] += np.where(is_elsewhere[rows], 0.5, 1) * scores
    likeness = np.maximum(held_out, confidence)
    # A learner that cannot tell the footprints from the ground gives both an even chance.
    ground_level = np.median(held_out[is_elsewhere]) if is_elsewhere.any() else 0
    kept = np.unique(footprint[standing(footprint, area, likeness - ground_level)])
    if len(kept) <= _LEAST_STANDING * len(numbers):
        return KnownLearner(None, levels)
    is_ground = (confidence < _UNLIKELY) & (held_out < _SURE)
    return KnownLearner(train(kept, is_ground, _DRAWN), levels)
