"""Training a model, and measuring it on samples that it has not seen."""

import logging
import os
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from torchrs.bayes.mrf import MRF
from torchrs.core.errors import TorchrsError, check_number
from torchrs.core.progress import job
from torchrs.model.automatic import Fitted, fit_automatic
from torchrs.model.bands import TrainingBands
from torchrs.model.calibration import Calibration
from torchrs.model.held_out import classified, in_windows, most_tests, opinion_of
from torchrs.model.model import Model
from torchrs.model.origin import Origin
from torchrs.model.pipeline import Pipeline
from torchrs.model.recipe import Recipe
from torchrs.model.sieved_validation import sieved_validation
from torchrs.model.trials import HeldOut, Trials, share_offsets
from torchrs.patches.sizes import MinArea
from torchrs.raster.legend import Legend
from torchrs.samples.drawing import draw_unlabelled
from torchrs.samples.holdout import Holdout
from torchrs.samples.samples import Samples

log = logging.getLogger("torchrs")
# Unlabelled pixels for each labelled one, where a single class is mapped.
_UNLABELLED_RATIO = 5
_USUAL_FOLDS = 5
# Enough to calibrate within a few points.
_SMOOTHED_TESTS = 400


def check_folds(folds: int) -> None:
    if folds != 0:
        check_number("folds (or 0, to skip validation)", folds, 2, 1000, whole=True)


def fit_model(
    recipe: Recipe, samples: Samples, folds: int, seed: int, min_area: MinArea | None = None, for_later: bool = False
) -> Model:
    """Train on all the samples, and validate the whole procedure on held-out ones.

    A model `for_later` is also calibrated for the smoothing that `predict` may be asked to add.
    """
    recipe = recipe.on(samples)
    counts = samples.counts()
    codes = samples.legend.codes
    labelled = None
    if recipe.estimator.TAGS.learns_from_positives:
        labelled = len(samples.y)
        samples, codes = _with_unlabelled(samples, seed, recipe.stack.halo)
    samples.require_two_classes()
    weights = None
    if labelled is None:
        weights = np.exp(share_offsets(Holdout(samples, 0), codes))[np.searchsorted(codes, samples.y)]
    bands = TrainingBands.of_samples(samples, weights)
    pipeline, context, smoother, trials, held, by_split = fit_and_try(recipe, samples, codes, bands, folds, labelled)

    validation = None
    calibration = None
    if trials is not None and held is not None:
        validation = trials.validation(held) if folds else None
        if folds and min_area is not None:
            opinion = opinion_of(by_split, samples, pipeline.estimator.classes_, smoother)
            validation = sieved_validation(trials, opinion, context, smoother, bands, min_area)
        if labelled is None and not pipeline.estimator.TAGS.fuzzy:
            # A context has the labels' shares in its pool already.
            offsets = np.zeros(len(codes)) if context else share_offsets(trials.holdout, codes)
            calibration = trials.calibration(held, offsets)
            if for_later and calibration is not None and smoother is None and context is None:
                calibration = _also_for_mrf(calibration, trials, [own for own, _ in by_split], bands, offsets)
    if folds and validation is None:
        log.warning("Accuracy is not measured: no class has a second polygon or block of pixels to hold out.")
    return Model(
        recipe.name,
        pipeline,
        codes,
        samples.legend,
        bands,
        counts,
        validation,
        sources=absolute(samples.files),
        context=context,
        smoother=smoother,
        calibration=calibration,
        origin=Origin.of(samples, smoother),
        min_area=min_area,
    )


def _also_for_mrf(
    calibration: Calibration, trials: Trials, pipelines: list[Pipeline], bands: TrainingBands, offsets: np.ndarray
) -> Calibration:
    few = trials.with_few_tests(_SMOOTHED_TESTS)
    smoothed = few.calibration(in_windows(pipelines, few, np.array(trials.codes), MRF(), bands), offsets)
    assert smoothed is not None
    return replace(smoothed, sharpness=calibration.sharpness)


def fit_and_try(
    recipe: Recipe, samples: Samples, codes: tuple[int, ...], bands: TrainingBands, folds: int, labelled: int | None,
    trials: Trials | None = None,
) -> Fitted:  # fmt: skip
    """Where only the first `labelled` samples have a class, the others are the unlabelled ones of a PU method.

    Without `trials`, it takes those that suit the recipe.
    """
    if recipe.is_automatic:
        # It makes its choices on held-out samples, whether or not a figure is wanted.
        return fit_automatic(recipe, samples, bands, folds or _USUAL_FOLDS, trials)
    # Estimators see the user's own codes, so parameters such as class weights can name them.
    y = samples.y if labelled is None else (samples.y == codes[1]).astype(np.int64)
    chips = samples.chips(recipe.stack.halo)
    holdout = Holdout(samples, recipe.stack.halo)
    # A block that cuts through a drawn patch would reward a tuner for learning that patch's copies by heart.
    groups = holdout.groups if recipe.pastes_edges else samples.groups
    whole = recipe.fit(chips, y, groups)
    pipeline = whole.pipeline
    smoother = recipe.smoothing.smoother
    if not folds:
        return Fitted(pipeline, None, smoother, None, None)
    most = None if smoother is None else most_tests(len(bands.names), len(codes))
    trials = trials or Trials.of(holdout, codes, folds, most, labelled)
    if not trials.has_folds:
        return Fitted(pipeline, None, smoother, None, None)

    classes = pipeline.estimator.classes_
    pipelines = []
    parts = []
    with job(f"Validating {recipe.name}", len(trials.splits)) as report:
        for done, (own, features) in enumerate(recipe.fit_splits(whole, chips, y, groups, trials.splits), 1):
            if smoother is None:
                parts.append(classified(own, features, classes, own.estimator.gives_probabilities))
            pipelines.append(own)
            report(done)
    held = HeldOut.join(parts) if smoother is None else in_windows(pipelines, trials, classes, smoother, bands)
    return Fitted(pipeline, None, smoother, trials, held, [(own, None) for own in pipelines])


def absolute(files: Sequence[str]) -> tuple[str, ...]:
    return tuple(map(os.path.abspath, files))


def _with_unlabelled(samples: Samples, seed: int, halo: int) -> tuple[Samples, tuple[int, int]]:
    """Add pixels from the whole scene as the class "other". Returns its code and the labelled class's."""
    if len(samples.legend.codes) != 1:
        raise TorchrsError(f"PU methods map one class, but the labels have {len(samples.legend.codes)}.")
    (code,) = samples.legend.codes
    other = 0 if code != 0 else 1
    unlabelled = draw_unlabelled(samples.scene, max(_UNLABELLED_RATIO * len(samples.y), 1000), other, seed, halo)
    joined = samples.joined(replace(unlabelled, legend=Legend.of({other: "other"}, {other: "#e6e6e6"})))
    return joined, (other, code)
