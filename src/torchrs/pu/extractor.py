"""Building extraction with no labels: shadows give samples, a PU learner scores, and two thresholds decide."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from torchrs.core.arrays import Array, like, to_numpy, to_tensor
from torchrs.core.device import Device, resolve_device
from torchrs.core.errors import TorchrsError, check_choice, check_number
from torchrs.core.estimator import Estimator
from torchrs.pu import binarise, sun
from torchrs.pu.cues import Cues, Radiometry, find_cues, measure_radiometry, quantiles, rank, typical_edge
from torchrs.pu.evidence import WEIGHTS, Evidence, Terms, roof_terms, shadow_terms, usual_yellow, weigh
from torchrs.pu.features import piece_features
from torchrs.pu.images import Reduction, Window, enlarge, to_window
from torchrs.pu.learners import BaggingPU, BiasedSVM, ElkanNoto, PUClassifier
from torchrs.pu.pieces import SEGMENTERS, piece_width
from torchrs.pu.survey import Survey

log = logging.getLogger("torchrs")

LEARNERS = ("bagging", "elkan-noto", "biased")
# Pieces with more evidence than the first are samples, and the unlabelled are drawn from below the second.
_SAMPLE, _UNLABELLED = 0.8, 0.2
# The least share of a sample roof's far side that has shadow beyond it.
_SHADOWED = 0.2
# Every building has a piece with this much evidence. Likeness to the samples is not enough.
_SUPPORTED = 0.3
_SAMPLES_DRAWN, _UNLABELLED_DRAWN = 500, 2000
# A scene is open country if less than this share of it lies within this many pieces of a sample.
_OPEN_SHARE, _NEAR_PIECES = 0.05, 4
# A scene is mapped only if this much of it has this much evidence, and twice the shadow of a sample.
_CONVINCING, _LEAST_M2, _LEAST_SHARE = 0.9, 30, 0.001
# There must also be this many times more shadow behind the roofs than in front. Less than the second is faint.
_SHADOW_RATIO, _FAINT_SHADOW = 1.15, 0.02


class Buildings(NamedTuple):
    """(rows, cols) results, as the kind of array that the image was."""

    labels: Array  # 0 on the ground, and the buildings numbered from 1; no two touch
    confidence: Array  # from 0 to 1
    # If asked for: pieces, shadow, vegetation, evidence and samples.
    stages: dict[str, Array]

    @property
    def mask(self) -> Array:
        return self.labels > 0


class _Scored(NamedTuple):
    """A window, as far as it has been worked through."""

    survey: Survey
    evidence: Evidence
    features: Tensor  # (features, pieces)
    confidence: Tensor | None = None  # (pieces,) once the learner has spoken


class BuildingExtractor(Estimator):
    """Find the buildings in an image of (bands, rows, cols): red, green, blue and optionally near-infrared.

    `fit` learns a scene from itself, or from a list of windows of it. `extract` then maps any part of that scene.

    Args:
        pixel_size: in metres; the side of a square of a pixel's area.
        sun_azimuth: degrees clockwise from image-up. By default it is estimated.
        segmenter: "slic", "watershed" or "felzenszwalb".
        learner: "bagging", "elkan-noto" or "biased".
        thresholds: the low and the high threshold on confidence. By default they are chosen for the scene.
        min_area: the smallest building, in square metres.
        aspect: a pixel's height over its width on the ground. Angles are those on the ground.
        find_collar: whether a margin of pure white or black is taken as nodata.
        weights: replacements for some of `torchrs.pu.evidence.WEIGHTS`.

    Attributes:
        sun_azimuth_, thresholds_: the values in use.
        bands_used_: 4, or 3 if there is no fourth band or it is constant.
        convincing_area_: the square metres that look convincingly like roofs with shadows.
        refused_: whether the scene's evidence is too weak to map, in which case results are empty.
        warning_: why it was refused, or why its map is doubtful; or None.
    """

    def __init__(
        self,
        pixel_size: float = 0.3,
        sun_azimuth: float | None = None,
        segmenter: str = "slic",
        learner: str = "bagging",
        *,
        thresholds: Sequence[float] | None = None,
        min_area: float = 12.0,
        aspect: float = 1.0,
        find_collar: bool = True,
        weights: dict[str, float] | None = None,
        random_state: Any = 0,
        device: Device = "auto",
    ) -> None:
        self.pixel_size, self.sun_azimuth, self.segmenter, self.learner = pixel_size, sun_azimuth, segmenter, learner
        self.thresholds, self.min_area, self.weights = thresholds, min_area, weights
        self.aspect, self.find_collar, self.random_state, self.device = aspect, find_collar, random_state, device

    @property
    def grid_step(self) -> int:
        """Windows of a scene are cut into the same pieces if their corners lie a multiple of this apart."""
        return self.reduction.factor * piece_width(self._metres)

    @property
    def reduction(self) -> Reduction:
        """How the given pixels become the working ones."""
        return Reduction.of(self.pixel_size, self.aspect)

    @property
    def _metres(self) -> float:
        return self.reduction.metres

    def fit(self, image: Any, valid: Any = None) -> Self:
        """Learn from an image, or a list of windows of one scene. `valid` is False where there is no data."""
        several = isinstance(image, list | tuple)
        images, masks = (image, valid or [None] * len(image)) if several else ([image], [valid])
        self._fit([self._window(*pair) for pair in zip(images, masks, strict=True)])
        return self

    def extract(self, image: Any, valid: Any = None, stages: bool = False) -> Buildings:
        """Map a part of the scene that was fitted. With `stages`, also give the results along the way."""
        check_is_fitted(self)
        window = self._window(image, valid)
        if len(window.image) != self.n_features_in_:
            raise TorchrsError(f"The image has {len(window.image)} bands, but {self.n_features_in_} were fitted.")
        scored = None
        if window.valid.any() and (stages or not self.refused_):
            survey = self._survey(self._cues(window), window)
            scored = self._score(survey, roof_terms(survey, self.usual_yellow_))
        return self._results(image, window, scored, stages)

    def fit_extract(self, image: Any, valid: Any = None, stages: bool = False) -> Buildings:
        """`fit` and `extract` on one image, in about the time of either. It logs any `warning_`."""
        window = self._window(image, valid)
        scored = self._fit([window])[0]
        if self.warning_:
            log.warning(self.warning_)
        return self._results(image, window, scored, stages)

    def _window(self, image: Any, valid: Any) -> Window:
        return to_window(image, valid, self.reduction, self.find_collar, resolve_device(self.device, image))

    def _check(self) -> None:
        check_choice("segmenter", self.segmenter, SEGMENTERS)
        check_choice("learner", self.learner, LEARNERS)
        check_number("min_area", self.min_area, 0)
        if self.sun_azimuth is not None:
            check_number("sun_azimuth", self.sun_azimuth, -360, 360)
        if self.thresholds is not None:
            pair = self.thresholds.tolist() if isinstance(self.thresholds, np.ndarray | Tensor) else self.thresholds
            if not isinstance(pair, list | tuple) or len(pair) != 2:
                raise TorchrsError(f"thresholds must be a low and a high one, not {self.thresholds!r}.")
            check_number("The low threshold", pair[0], 0, 1)
            check_number("The high threshold", pair[1], pair[0], 1)
        if not isinstance(self.weights, Mapping | None):
            raise TorchrsError(f"weights must map the names of terms to numbers, not {self.weights!r}.")
        for name, weight in (self.weights or {}).items():
            check_choice("A weight's name", name, WEIGHTS)
            check_number(f"The weight {name}", weight, -1000, 1000)

    def _fit(self, windows: list[Window]) -> list[_Scored]:
        self._check()
        windows = [window for window in windows if window.valid.any()]
        if not windows:
            raise TorchrsError("The image has no valid pixels. Check its nodata value and mask.")
        if len({len(window.image) for window in windows}) > 1:
            raise TorchrsError("The windows must all have the same bands.")
        self._cache, self.n_features_in_ = {}, len(windows[0].image)
        pixels = torch.cat([_some(window.image, window.valid) for window in windows], 1)
        has_infrared = len(pixels) > 3 and pixels[3].max() - pixels[3].min() > 1e-5 * pixels[3].abs().max()
        self.bands_used_ = 4 if has_infrared else 3
        self.radiometry_ = measure_radiometry(pixels[: self.bands_used_])._asdict()
        cues = [self._cues(window) for window in windows]
        pairs = list(zip(cues, windows, strict=True))
        self.edge_unit_ = typical_edge(torch.cat([_some(own.edge[None], window.valid) for own, window in pairs], 1))
        surveys = [self._survey(*pair) for pair in pairs]
        self.usual_yellow_ = usual_yellow(surveys)
        terms = [roof_terms(survey, self.usual_yellow_) for survey in surveys]
        given = self.sun_azimuth
        self.sun_azimuth_ = sun.find_sun(surveys, terms, self._weights) if given is None else float(given) % 360
        scored = [self._score(*pair) for pair in zip(surveys, terms, strict=True)]

        evidence = to_numpy(torch.cat([own.evidence.pieces for own in scored]).sigmoid())
        area = to_numpy(torch.cat([survey.pieces.area for survey in surveys])).astype(np.float64) * self._metres**2
        samples = to_numpy(torch.cat([_is_sample(own) for own in scored]))
        roofs = [own.survey.pieces.area * (own.evidence.pieces.sigmoid() > _SAMPLE) for own in scored]
        shadowed = to_numpy(torch.cat([own.evidence.shadowed for own in scored]))
        self.convincing_area_ = float(area[samples & (evidence > _CONVINCING) & (shadowed > 2 * _SHADOWED)].sum())
        self._judge(area.sum(), *sun.shadow_sides(surveys, roofs, self.sun_azimuth_))
        self.learner_: PUClassifier | None = None
        self.thresholds_: tuple[float, ...] | None = None
        if not self.refused_:
            area = _favour(area, to_numpy(torch.cat([_is_near_sample(own) for own in scored])))
            self._train(torch.cat([own.features for own in scored], 1), samples, evidence, area)
            scored = [own._replace(confidence=self._confidence(own)) for own in scored]
            confidence = to_numpy(torch.cat([self._confidence(own) for own in scored]))
            chosen = binarise.choose_thresholds(confidence, area) if self.thresholds is None else self.thresholds
            self.thresholds_ = tuple(map(float, chosen))
        return scored

    @property
    def _weights(self) -> dict[str, float]:
        return WEIGHTS | (self.weights or {})

    def _cues(self, window: Window) -> Cues:
        return find_cues(window.image[: self.bands_used_], window.valid, Radiometry(**self.radiometry_))

    def _survey(self, cues: Cues, window: Window) -> Survey:
        return Survey(cues, window.valid, Radiometry(**self.radiometry_), self.edge_unit_, self._metres, self.segmenter)

    def _score(self, survey: Survey, terms: Terms) -> _Scored:
        terms = terms | shadow_terms(survey, self.sun_azimuth_)
        return _Scored(survey, weigh(survey, terms, self._weights), piece_features(survey, terms, self.sun_azimuth_))

    def _judge(self, area: float, shadow_behind: float, shadow_before: float) -> None:
        is_bare = self.convincing_area_ < max(_LEAST_M2, _LEAST_SHARE * area)
        self.refused_ = bool(is_bare or shadow_behind < _SHADOW_RATIO * shadow_before)
        self.warning_: str | None = None
        if self.refused_:
            cause = "almost nothing looks like a roof with a shadow" if is_bare else "shadows do not fall behind roofs"
            self.warning_ = (
                f"Too little shadow evidence, so no buildings are marked: {cause}. If the scene has buildings, check"
                " the pixel size, the band order and the sun's azimuth, or train a classifier on labels."
            )
        elif shadow_behind < _FAINT_SHADOW:
            self.warning_ = "Shadows are faint, so the map rests on shape and colour, and may take paving for roofs."

    def _train(self, features: Tensor, samples: np.ndarray, evidence: np.ndarray, area: np.ndarray) -> None:
        random = check_random_state(self.random_state)

        def draw(weights: np.ndarray, count: int) -> np.ndarray:
            among = np.flatnonzero(weights)
            return random.choice(among, count, p=weights[among] / weights[among].sum())

        ground = area * (evidence <= max(_UNLABELLED, np.quantile(evidence, 0.1)))
        rows = np.concatenate([draw(area * samples, _SAMPLES_DRAWN), draw(ground, _UNLABELLED_DRAWN)])
        self.levels_ = to_numpy(quantiles(features[:, :: 1 + features.shape[1] // 2000], 32))
        # Ranks have a variance of 1/12, so this is twice scikit-learn's "scale".
        options: dict[str, Any] = {"C": 0.5, "gamma": 24 / len(features), "device": str(features.device)}
        seeded: dict[str, Any] = options | {"random_state": int(random.randint(2**31))}
        learners = BaggingPU(16, **seeded), ElkanNoto(cv=3, **seeded), BiasedSVM(**options)
        X = self._ranked(features[:, to_tensor(rows, features.device)])
        self.learner_ = learners[LEARNERS.index(self.learner)].fit(X, np.arange(len(rows)) < _SAMPLES_DRAWN)

    def _ranked(self, features: Tensor) -> Tensor:
        """(pieces, features) places within the scene's own distribution, which suits any sensor."""
        return rank(features, to_tensor(self.levels_, features.device).contiguous()).T.contiguous()

    def _confidence(self, scored: _Scored) -> Tensor:
        """(pieces,) the learner's opinion and the evidence, pooled as log-odds and drawn towards the neighbours'."""
        if scored.confidence is not None:
            return scored.confidence
        assert self.learner_ is not None
        share = self.learner_._classify(self._ranked(scored.features), True).probabilities
        assert share is not None
        pooled = (0.6 * share[:, 1].logit(1e-3) + 0.5 * scored.evidence.pieces.clamp(-6, 6)).sigmoid()
        pieces = scored.survey.pieces
        return pooled.lerp(pieces.smooth(pooled, pieces.length), 0.3)

    def _outline(self, scored: _Scored, confidence: Tensor) -> Tensor:
        """(rows, cols) numbered buildings."""
        assert self.thresholds_ is not None
        pieces, metres = scored.survey.pieces, self._metres
        parts = pieces.area * metres**2, pieces.rim > 0, pieces.ends, pieces.normal.norm(dim=1) * metres
        graph = binarise.Graph(*map(to_numpy, parts))
        chosen = binarise.fill_holes(graph, binarise.two_thresholds(graph, to_numpy(confidence), *self.thresholds_))
        groups = binarise.separate(graph, chosen, to_numpy(scored.evidence.same_roof > 0.5))
        chosen &= binarise.holding(groups, to_numpy(scored.evidence.pieces.sigmoid() > _SUPPORTED))
        painted = to_numpy(pieces.paint(to_tensor((groups + 1) * chosen, confidence.device, torch.int32)))
        return to_tensor(binarise.number_buildings(painted, self.min_area / metres**2), confidence.device)

    def _results(self, image: Any, window: Window, scored: _Scored | None, stages: bool) -> Buildings:
        labels, confidence = (torch.zeros_like(window.valid, dtype=kind) for kind in (torch.int32, torch.float32))
        steps = {}
        if scored and not self.refused_:
            own = self._confidence(scored)
            labels, confidence = self._outline(scored, own), scored.survey.pieces.paint(own)
        if scored and stages:
            survey, pieces = scored.survey, scored.survey.pieces
            steps = {
                "pieces": pieces.labels,
                "shadow": pieces.paint(survey.shadow),
                "vegetation": pieces.paint(survey.vegetation),
                "evidence": pieces.paint(scored.evidence.pieces.sigmoid()),
                "samples": pieces.paint(_is_sample(scored)),
            }

        def returned(result: Tensor) -> Array:
            return like(enlarge(result, window, self.reduction), image)

        return Buildings(returned(labels), returned(confidence), {name: returned(step) for name, step in steps.items()})


def _is_sample(scored: _Scored) -> Tensor:
    """(pieces,) whether each is surely on a roof, which has a shadow and is no plant."""
    evidence = scored.evidence
    return (evidence.pieces.sigmoid() > _SAMPLE) & (evidence.shadowed > _SHADOWED) & (scored.survey.vegetation < 0.9)


def _is_near_sample(scored: _Scored) -> Tensor:
    """(pieces,) whether each is within a few pieces of a sample."""
    pieces = scored.survey.pieces
    return pieces.smooth(_is_sample(scored).float(), pieces.length, _NEAR_PIECES) > 0


def _favour(area: np.ndarray, near: np.ndarray) -> np.ndarray:
    """(pieces,) weights in place of areas. In open country, the pieces near samples weigh as much as all the rest.

    The learner would otherwise see none of the ground beside the roofs, and the thresholds would sink.
    """
    share = area[near].sum() / area.sum()
    return area * np.where(near, 1 - share, share) if share < _OPEN_SHARE else area


def _some(image: Tensor, valid: Tensor) -> Tensor:
    """(bands, about 20,000) of an image's valid pixels."""
    places = valid.flatten().nonzero()[:, 0]
    # Steps of the golden ratio never fall in with the image's width.
    steps = torch.arange(min(len(places), 20_000), dtype=torch.float64, device=image.device) * 0.6180339887498949
    return image.flatten(1)[:, places[(steps.frac() * len(places)).long()]]
