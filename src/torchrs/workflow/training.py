"""Training a model, and measuring it on samples that it has not seen."""

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from torchrs.core.arrays import to_numpy
from torchrs.core.device import Device, resolve_device
from torchrs.core.errors import TorchrsError, check_choice, check_number
from torchrs.core.files import PathLike
from torchrs.core.folds import grouped_splits
from torchrs.core.progress import job
from torchrs.filters.base import Chip, select
from torchrs.raster.datasets import own_files
from torchrs.raster.legend import Legend, read_legend
from torchrs.raster.scene import Scene, Source, open_scene
from torchrs.workflow.accuracy import Accuracy, count_pairs
from torchrs.workflow.inputs import Inputs
from torchrs.workflow.learner import Learner, build_stack, step_names
from torchrs.workflow.model import Model
from torchrs.workflow.registry import METHODS, Parameters, build, is_positive_only, split_parameters
from torchrs.workflow.sampling import Samples, sample, sample_unlabelled

log = logging.getLogger("torchrs")
# Unlabelled pixels for each labelled one, where a single class is mapped.
_UNLABELLED_RATIO = 5


def train(
    source: Samples | Source,
    labels: PathLike | None = None,
    field: str | None = None,
    *,
    also: Sequence[tuple[Source, PathLike]] = (),
    method: str = "svm",
    params: Parameters | None = None,
    features: str | Sequence[str] = (),
    folds: int = 5,
    device: Device = "auto",
    seed: int = 0,
    **sampling: Any,
) -> Model:
    """Train on all the samples, and validate the whole procedure on held-out polygons or blocks.

    Args:
        source: `Samples`; or a scene, which is sampled with `labels`, `field` and the options of `sample`.
        also: further scenes with the same bands, each with its labels.
        method: a name that `--method` accepts.
        params: the estimator's parameters, and those of feature steps as "step.name". What is given is not tuned.
        features: names of feature steps.
        folds: of the validation; 0 skips it.
    """
    check_choice("method", method, METHODS)
    if folds != 0:
        check_number("folds (or 0, to skip validation)", folds, 2, 1000, whole=True)
    place, steps = resolve_device(device), step_names(features)
    owned = split_parameters(params, steps)
    stack, estimator = build_stack(steps, owned, place, seed), build(METHODS, method, owned[""], place, seed)
    samples = gather(source, labels, field, also, seed, sampling)

    labelled, codes = len(samples.y), samples.legend.codes
    counts = samples.counts()
    if is_positive_only(method):
        samples, codes = _with_unlabelled(samples, seed)
    elif len(codes) < 2:
        raise TorchrsError(
            f"The labels have only one class here, {samples.legend.title(codes[0])}. Label a second one, or map a"
            " single class with --method pu-bagging."
        )
    # Estimators see the user's own codes, so parameters such as class weights can name them.
    y = (samples.y == codes[1]).astype(np.int64) if is_positive_only(method) else samples.y
    fit = partial(Learner.fit, stack, estimator, tuner=METHODS[method].tuner, fixed=owned[""].keys())
    chips, groups = samples.chips(stack.halo), samples.groups
    learner = fit(chips, y, groups)
    validation = _validate(fit, chips, y, samples, np.array(codes), labelled, folds) if folds else None
    return Model(method, learner, codes, samples.legend, Inputs.of(samples.scene, samples.X), counts, validation)


def gather(
    source: Samples | Source,
    labels: PathLike | None,
    field: str | None,
    also: Sequence[tuple[Source, PathLike]],
    seed: int,
    sampling: dict[str, Any],
) -> Samples:
    """The samples of all the scenes."""
    if isinstance(source, Samples) != (labels is None) or (labels is None and (field or sampling) and not also):
        raise TorchrsError("Give either samples alone, or a scene and its labels.")
    samples = source if isinstance(source, Samples) else sample(source, labels or "", field, seed=seed, **sampling)
    inputs, files = Inputs.of(samples.scene, samples.X), [labels and Path(labels).resolve()]
    for scene, path in also:
        legend = read_legend(sampling.get("legend")).updated(samples.legend)
        options: dict[str, Any] = sampling | {"legend": legend}
        more = sample(inputs.match(open_scene(scene)), path, field, seed=seed, **options)
        # A polygon that labels two dates is still one group, or validation would leak.
        files.append(Path(path).resolve())
        samples = samples.joined(replace(more, groups=more.groups + (files.index(files[-1]) << 44)))
    blank = replace(samples.legend, colours=("",) * len(samples.legend.codes))
    return (
        replace(samples, legend=blank.updated(read_legend(sampling.get("legend"))).only(blank.codes))
        if also
        else samples
    )


def input_files(scene: Scene, labels: PathLike | None, also: Sequence[tuple[Source, PathLike]] = ()) -> list[str]:
    """Everything that training reads, which no output may replace."""
    pairs = [(scene, labels), *((open_scene(other), path) for other, path in also)]
    return [file for each, path in pairs for file in (*each.files, *(own_files(path) if path else ()))]


def _with_unlabelled(samples: Samples, seed: int) -> tuple[Samples, tuple[int, int]]:
    """Add pixels from the whole scene as the class "other". Returns its code and the labelled class's."""
    if len(samples.legend.codes) != 1:
        raise TorchrsError(f"PU methods map one class, but the labels have {len(samples.legend.codes)}.")
    (code,) = samples.legend.codes
    other = 0 if code != 0 else 1
    unlabelled = sample_unlabelled(samples.scene, max(_UNLABELLED_RATIO * len(samples.y), 1000), other, seed)
    joined = samples.joined(replace(unlabelled, legend=Legend.of({other: "other"}, {other: "#e6e6e6"})))
    return joined, (other, code)


def _validate(
    fit: Callable[..., Learner],
    chips: list[Chip],
    y: np.ndarray,
    samples: Samples,
    codes: np.ndarray,
    labelled: int,
    folds: int,
) -> Accuracy | None:
    """Pool the folds' predictions. Only the first `labelled` samples have a class to be scored against."""
    pairs: Counter[tuple[int, int]] = Counter()
    groups = samples.groups
    splits = grouped_splits(y, groups, folds)
    with job("Validating", len(splits)) as report:
        for number, (training, test) in enumerate(splits, 1):
            if len(test := test[test < labelled]):
                learner = fit(select(chips, training), y[training], groups[training])
                winners = learner.classify(learner.stack.at(select(chips, test))).winners
                pairs += count_pairs(samples.y[test], codes[to_numpy(winners)])
            report(number)
    if not pairs:
        log.warning("Accuracy is not measured: no class has a second polygon or block of pixels to hold out.")
        return None
    return Accuracy.of(pairs, samples.legend)
