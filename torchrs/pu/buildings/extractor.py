"""Building extraction with no labels: shadows give samples, a PU learner scores, and two thresholds decide."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from torchrs.core.arrays import Array, like
from torchrs.core.device import Device, resolve_device
from torchrs.core.errors import TorchrsError, check_choice, check_number
from torchrs.core.estimator import Estimator
from torchrs.pu.buildings import sun
from torchrs.pu.buildings.evidence import WEIGHTS, Terms, roof_terms, shadow_terms, usual_yellow, weigh
from torchrs.pu.buildings.footprints import choose_thresholds
from torchrs.pu.buildings.known import KnownLearner, find_offset, informed, learn_from_known, shifted
from torchrs.pu.buildings.measurements import Measurements
from torchrs.pu.buildings.pixel_features import PixelFeatures, pixel_features, typical_edge
from torchrs.pu.buildings.radiometry import Radiometry, measure_radiometry
from torchrs.pu.buildings.scoring import ScoredWindow, joined
from torchrs.pu.buildings.segment_features import segment_features
from torchrs.pu.buildings.segments import SEGMENTERS, segment_width
from torchrs.pu.buildings.training import LEARNERS, confidence_of, judge, segment_weights, train
from torchrs.pu.buildings.windows import Reduction, Window, enlarge, sample_pixels, to_window, with_known
from torchrs.pu.learners import PUClassifier

log = logging.getLogger("torchrs")
_UNUSED_KNOWN = "Too few of the known footprints look like buildings in the image, so they taught nothing."


class Buildings(NamedTuple):
    """(rows, cols) results, as the kind of array that the image was."""

    labels: Array  # 0 on the ground, and the buildings numbered from 1; no two touch
    confidence: Array  # from 0 to 1
    # If asked for: pieces (the number of each pixel's segment), shadow, vegetation, evidence and samples.
    stages: dict[str, Array]

    @property
    def mask(self) -> Array:
        return self.labels > 0


class BuildingExtractor(Estimator):
    """Find the buildings in an image of (bands, rows, cols): red, green, blue and optionally near-infrared.

    `fit` learns a scene from itself, or from a list of windows of it. `extract` then maps any part of that scene.
    It changes nothing, so several threads may call it at once, and all of it runs on the current `device`.

    Args:
        pixel_size: in metres; the side of a square of a pixel's area.
        sun_azimuth: degrees clockwise from image-up. By default it is estimated.
        segmenter: "slic", "watershed" or "felzenszwalb".
        learner: "bagging", "elkan-noto" or "biased".
        thresholds: the low and the high threshold on confidence. By default they are chosen for the scene.
        min_area: the smallest building, in square metres.
        aspect: a pixel's height over its width on the ground. Angles are those on the ground.
        find_collar: whether a margin of pure white or black is taken as nodata.
        weights: replacements for some of `torchrs.pu.buildings.evidence.WEIGHTS`.

    Attributes:
        sun_azimuth_, thresholds_: the values in use.
        bands_used_: 4, or 3 if there is no fourth band or it is constant.
        convincing_area_: the square metres that look convincingly like roofs with shadows.
        usual_area_: the median area of the scene's buildings, by the ground that they cover.
        known_offset_: the working pixels down and to the right by which known footprints are moved, or None.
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
        self.pixel_size = pixel_size
        self.sun_azimuth = sun_azimuth
        self.segmenter = segmenter
        self.learner = learner
        self.thresholds = thresholds
        self.min_area = min_area
        self.aspect = aspect
        self.find_collar = find_collar
        self.weights = weights
        self.random_state = random_state
        self.device = device

    @property
    def grid_step(self) -> int:
        """Windows of a scene are cut into the same segments if their corners lie a multiple of this apart."""
        return self.reduction.factor * segment_width(self._metres)

    @property
    def reduction(self) -> Reduction:
        """How the given pixels become the working ones."""
        return Reduction.of(self.pixel_size, self.aspect)

    @property
    def _metres(self) -> float:
        return self.reduction.metres

    def fit(self, image: Any, valid: Any = None, known: Any = None) -> Self:
        """Learn from an image, or a list of windows of one scene. `valid` is False where there is no data.

        `known` is (rows, cols), and marks some of the buildings: as a mask, or with a number above 0 for each.
        """
        if isinstance(image, list | tuple):
            absent = [None] * len(image)
            self._fit([self._window(*parts) for parts in zip(image, valid or absent, known or absent, strict=True)])
        else:
            self._fit([self._window(image, valid, known)])
        return self

    def extract(self, image: Any, valid: Any = None, stages: bool = False, known: Any = None) -> Buildings:
        """Map a part of the scene that was fitted. With `stages`, also give the results along the way."""
        check_is_fitted(self)
        if known is not None and self.known_offset_ is None:
            raise TorchrsError("`known` can be given to `extract` only if `fit` had known footprints too.")
        window = self._window(image, valid, known)
        if len(window.image) != self.n_features_in_:
            raise TorchrsError(f"The image has {len(window.image)} bands, but {self.n_features_in_} were fitted.")
        scored = None
        if window.valid.any() and (stages or not self.refused_):
            measured = self._measure(self._pixel_features(window), window)
            scored = self._score(measured, roof_terms(measured, self.usual_yellow_))
            scored = self._with_known(self._with_confidence(scored), window)
        return self._results(image, window, scored, stages)

    def fit_extract(self, image: Any, valid: Any = None, stages: bool = False, known: Any = None) -> Buildings:
        """`fit` and `extract` on one image, in about the time of either. It logs any `warning_`."""
        window = self._window(image, valid, known)
        (scored,) = self._fit([window])
        if self.warning_:
            log.warning(self.warning_)
        return self._results(image, window, scored, stages)

    def _window(self, image: Any, valid: Any, known: Any = None) -> Window:
        window = to_window(image, valid, self.reduction, self.find_collar, resolve_device(self.device, image))
        return window if known is None else with_known(window, known, self.reduction)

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

    def _fit(self, windows: list[Window]) -> list[ScoredWindow]:
        self._check()
        windows = [window for window in windows if window.valid.any()]
        if not windows:
            raise TorchrsError("The image has no valid pixels. Check its nodata value and mask.")
        if len({len(window.image) for window in windows}) > 1:
            raise TorchrsError("The windows must all have the same bands.")
        measurements = self._calibrate(windows)
        terms = [roof_terms(measured, self.usual_yellow_) for measured in measurements]
        if self.sun_azimuth is None:
            self.sun_azimuth_ = sun.find_sun(measurements, terms, self._weights)
        else:
            self.sun_azimuth_ = float(self.sun_azimuth) % 360
        scored = [self._score(measured, own) for measured, own in zip(measurements, terms, strict=True)]

        verdict = judge(scored, self.sun_azimuth_)
        self.convincing_area_ = verdict.convincing_area
        self.refused_ = verdict.refused
        self.warning_ = verdict.warning
        self.learner_: PUClassifier | None = None
        self.known_learner_: PUClassifier | None = None
        self.known_offset_: tuple[int, int] | None = None
        self.thresholds_: tuple[float, ...] | None = None

        random = check_random_state(self.random_state)
        if not self.refused_:
            self.learner_, self.levels_ = train(self.learner, scored, segment_weights(scored), random)
        scored = [self._with_confidence(own) for own in scored]
        if any(window.known is not None for window in windows):
            self._learn_known(scored, windows, random)
            scored = [self._with_known(own, window) for own, window in zip(scored, windows, strict=True)]
        if not self.refused_:
            self._choose_thresholds(scored)
        return scored

    def _learn_known(self, scored: list[ScoredWindow], windows: list[Window], random: np.random.RandomState) -> None:
        given = [np.zeros(window.valid.shape, int) if window.known is None else window.known for window in windows]
        self.known_offset_ = find_offset(scored, given)
        aligned = [shifted(numbers, self.known_offset_) for numbers in given]
        self.known_learner_, self.known_levels_ = learn_from_known(self.learner, scored, aligned, random)
        if self.known_learner_ is not None:
            # Footprints that look like buildings stand in for the evidence of shadows.
            self.refused_ = False
            self.warning_ = None
        else:
            self.known_offset_ = 0, 0
            self.warning_ = " ".join(filter(None, [_UNUSED_KNOWN, self.warning_]))

    def _choose_thresholds(self, scored: list[ScoredWindow]) -> None:
        """Choose them, and find the usual area of the buildings that they give."""
        confidence = joined(window.confidence for window in scored if window.confidence is not None)
        thresholds = self.thresholds
        if thresholds is None:
            thresholds = choose_thresholds(confidence, segment_weights(scored))
        self.thresholds_ = tuple(map(float, thresholds))
        clusters = [window.clusters(self.thresholds_) for window in scored]
        areas = np.concatenate([own.area[own.chosen] for own in clusters])
        self.usual_area_ = float(np.median(areas)) if len(areas) else 1.0

    def _calibrate(self, windows: list[Window]) -> list[Measurements]:
        """Find the scene's own scales of brightness, edges and colour, and measure its windows by them."""
        self._cache = {}
        self.n_features_in_ = len(windows[0].image)
        sample = torch.cat([sample_pixels(window.image, window.valid) for window in windows], 1)
        self.bands_used_ = 4 if _has_infrared(sample) else 3
        self.radiometry_ = measure_radiometry(sample[: self.bands_used_])._asdict()
        features = [self._pixel_features(window) for window in windows]
        edges = [sample_pixels(own.edge[None], window.valid) for own, window in zip(features, windows, strict=True)]
        self.edge_unit_ = typical_edge(torch.cat(edges, 1))
        # Each window's features are let go as soon as it is measured, which lowers the peak of memory.
        measurements = [self._measure(features.pop(0), window) for window in windows]
        self.usual_yellow_ = usual_yellow(measurements)
        return measurements

    @property
    def _weights(self) -> dict[str, float]:
        return WEIGHTS | (self.weights or {})

    @property
    def _radiometry(self) -> Radiometry:
        return Radiometry(**self.radiometry_)

    def _pixel_features(self, window: Window) -> PixelFeatures:
        return pixel_features(window.image[: self.bands_used_], window.valid, self._radiometry)

    def _measure(self, pixels: PixelFeatures, window: Window) -> Measurements:
        return Measurements(pixels, window.valid, self._radiometry, self.edge_unit_, self._metres, self.segmenter)

    def _score(self, measured: Measurements, terms: Terms) -> ScoredWindow:
        terms = terms | shadow_terms(measured, self.sun_azimuth_)
        evidence = weigh(measured, terms, self._weights)
        return ScoredWindow(measured, terms, evidence, segment_features(measured, terms, self.sun_azimuth_))

    def _with_confidence(self, scored: ScoredWindow) -> ScoredWindow:
        """A window with the confidence that it has without known footprints."""
        confidence = scored.chance if self.learner_ is None else confidence_of(scored, self.learner_, self.levels_)
        return scored._replace(confidence=confidence)

    def _with_known(self, scored: ScoredWindow, window: Window) -> ScoredWindow:
        """A window as revised by what known footprints taught, and by its own."""
        if self.known_learner_ is None or self.known_offset_ is None:
            return scored
        known = None if window.known is None else shifted(window.known, self.known_offset_)
        return informed(scored, KnownLearner(self.known_learner_, self.known_levels_), known)

    def _results(self, image: Any, window: Window, scored: ScoredWindow | None, stages: bool) -> Buildings:
        if scored is None or self.thresholds_ is None:
            labels = torch.zeros_like(window.valid, dtype=torch.int32)
            confidence = torch.zeros_like(window.valid, dtype=torch.float32)
        else:
            assert scored.confidence is not None
            labels = scored.buildings(scored.clusters(self.thresholds_), self.usual_area_, self.min_area)
            confidence = scored.segments.paint(scored.confidence)
        steps = scored.stages() if stages and scored is not None else {}

        def as_given(result: Tensor) -> Array:
            return like(enlarge(result, window, self.reduction), image)

        return Buildings(as_given(labels), as_given(confidence), {name: as_given(step) for name, step in steps.items()})


def _has_infrared(pixels: Tensor) -> bool:
    """Whether (bands, samples) have a fourth band that varies. A constant one is taken for alpha."""
    if len(pixels) < 4:
        return False
    infrared = pixels[3]
    return bool(infrared.max() - infrared.min() > 1e-5 * infrared.abs().max())
