"""What the map would say at held-out samples. Where it is smoothed, that takes a small map around each."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchrs.core.arrays import to_tensor
from torchrs.core.device import resolve_device
from torchrs.core.memory import chunks
from torchrs.filters.chips import Chip, select
from torchrs.model.bands import TrainingBands
from torchrs.model.context import Context
from torchrs.model.pipeline import Pipeline
from torchrs.model.smoothing import Finished, finish, guide
from torchrs.model.survey import Survey
from torchrs.model.trials import HeldOut, Trials
from torchrs.samples.probes import Probes, Windows
from torchrs.samples.samples import Samples

# Beyond this distance, other pixels seldom change what a smoother makes of one.
RADIUS = 8
_MOST_TESTS = 6000
_MOST_VALUES = 50_000_000
_BATCH_PROBES = 1 << 17
# The score of a class that a split's context has never seen.
_UNKNOWN = -30.0


def most_tests(bands: int, classes: int) -> int:
    """How many held-out samples get a window, so that all their bands or probabilities fit in 200 MB."""
    return min(_MOST_TESTS, _MOST_VALUES // ((2 * RADIUS + 1) ** 2 * max(bands, classes)))


class Opinions(NamedTuple):
    """What one split's model says of each of its probes, before pooling and smoothing."""

    winners: Tensor  # (probes,) -1 at nodata and where the method rejects
    shares: Tensor  # (classes, probes)
    bands: Tensor | None = None  # (bands, probes), for a smoother that looks at edges
    scores: Tensor | None = None  # (classes, probes) of a context

    def part(self, probes: slice) -> "Opinions":
        bands, scores = (None if values is None else values[:, probes] for values in (self.bands, self.scores))
        return Opinions(self.winners[probes], self.shares[:, probes], bands, scores)


# What the model of a split, given by its number, says of some probes.
Opinion = Callable[[int, Probes], Opinions]


def classified(pipeline: Pipeline, features: Tensor, classes: np.ndarray, probabilities: bool = True) -> HeldOut:
    """A pipeline's prediction for (samples, features) among all the `classes`, of which it may know only some."""
    found = pipeline.classify(features, probabilities)
    places = to_tensor(np.searchsorted(classes, pipeline.estimator.classes_), features.device)
    winners = pipeline.winners(found)
    shares = None
    if found.probabilities is not None:
        shares = features.new_zeros(len(classes), len(features), dtype=torch.float32)
        shares[places] = found.probabilities.T.float()
    return HeldOut(places[winners].where(winners >= 0, -1), shares, None)


def surveyed_opinions(pipeline: Pipeline, context: Context, survey: Survey, classes: np.ndarray) -> Opinions:
    """Those of the default model's two classifiers, on its device."""
    device = resolve_device(pipeline.estimator.device)
    valid = survey.valid.to(device)
    bands = survey.bands.to(device)
    found = classified(pipeline, pipeline.stack.of_table(bands), classes)
    assert found.shares is not None
    at_nodes = survey.nodes.new_full((len(survey.nodes), len(classes)), _UNKNOWN)
    known = np.searchsorted(classes, context.estimator.classes_)
    at_nodes[:, known] = context.node_scores(survey.nodes.to(device)).cpu()
    scores = survey.corners.blend(at_nodes).T.contiguous().to(device)
    return Opinions(found.winners.where(valid, -1), found.shares, bands.T, scores)


def in_windows(
    pipelines: Sequence[Pipeline], trials: Trials, classes: np.ndarray, smoother: Any, bands: TrainingBands
) -> HeldOut:
    """The smoothed prediction of each split's pipeline at its tests. It reads the scenes around them."""
    windows = Windows.around(trials.samples, [test for _, test in trials.splits], min(smoother.halo, RADIUS))
    opinions = _read_opinions(pipelines, windows.starts, windows.probes, trials.samples, classes, smoother)
    parts = []
    for split, numbers in enumerate(windows.numbers):
        parts.append(at_centres(opinions.part(windows.own(split)), numbers, None, smoother, bands))
    return HeldOut.join(parts)


def opinion_of(
    by_split: Sequence[tuple[Pipeline, Context | None]], samples: Samples, classes: np.ndarray, smoother: Any
) -> Opinion:
    """Of a model for each split. It reads the scenes, and gives probabilities only if they are pooled or smoothed."""

    def opinion(split: int, probes: Probes) -> Opinions:
        pipeline, context = by_split[split]
        if context is None:
            return _read_opinions([pipeline], np.array([0, probes.size]), probes, samples, classes, smoother)
        survey = Survey.of(samples, probes, context.pyramid, resolve_device(pipeline.estimator.device))
        pooled = surveyed_opinions(pipeline, context, survey, classes)
        return pooled if getattr(smoother, "edges", 0) else pooled._replace(bands=None)

    return opinion


def _read_opinions(
    pipelines: Sequence[Pipeline], starts: np.ndarray, probes: Probes, samples: Samples, classes: np.ndarray,
    smoother: Any,
) -> Opinions:  # fmt: skip
    """On the host, and with probabilities only for a smoother. Each pipeline has the probes from its start on."""
    is_smoothed = smoother is not None
    winners = torch.full((probes.size,), -1, device="cpu")
    shares = torch.zeros(len(classes) if is_smoothed else 0, probes.size, device="cpu")
    spectra = torch.zeros(samples.X.shape[1], probes.size, device="cpu") if getattr(smoother, "edges", 0) else None
    for batch in _batches(probes.chips(samples, pipelines[0].stack.halo)):
        numbers = torch.cat([chip.samples for chip in batch])
        if spectra is not None:
            spectra[:, numbers] = torch.cat([chip.pick(chip.image) for chip in batch]).T
        splits = torch.from_numpy(np.searchsorted(starts, numbers.numpy(), side="right") - 1)
        for split, rows, features in _features_by_split(pipelines, _renumbered(batch), splits):
            found = classified(pipelines[split], features, classes, is_smoothed)
            winners[numbers[rows]] = found.winners.cpu()
            if is_smoothed and found.shares is not None:
                shares[:, numbers[rows]] = found.shares.cpu()
    return Opinions(winners, shares, spectra)


def _batches(chips: Iterator[Chip]) -> Iterator[list[Chip]]:
    """A few chips at a time, so that neither they nor their probes' features take much memory."""
    batch: list[Chip] = []
    for chip in chips:
        batch.append(chip)
        probes = sum(len(one.samples) for one in batch)
        if probes > _BATCH_PROBES or sum(one.image.numel() for one in batch) > _MOST_VALUES // 4:
            yield batch
            batch = []
    if batch:
        yield batch


def _renumbered(chips: list[Chip]) -> list[Chip]:
    sizes = [len(chip.samples) for chip in chips]
    numbers = torch.arange(sum(sizes), device="cpu").split(sizes)
    return [chip._replace(samples=own) for chip, own in zip(chips, numbers, strict=True)]


def _features_by_split(
    pipelines: Sequence[Pipeline], chips: list[Chip], splits: Tensor
) -> Iterator[tuple[int, Tensor, Tensor]]:
    """Each split with its rows among the probes' `splits`, and their features. Those of one stack share that work."""
    stack = pipelines[0].stack
    shared = stack.at(chips) if all(pipeline.stack is stack for pipeline in pipelines) else None
    for split in splits.unique().tolist():
        rows = (splits == split).nonzero()[:, 0]
        own = pipelines[split].stack.at(select(chips, rows)) if shared is None else shared[rows.to(shared.device)]
        yield split, rows, own


def at_centres(
    opinions: Opinions, numbers: np.ndarray, context: Context | None, smoother: Any, bands: TrainingBands
) -> HeldOut:
    """Finish (tests, side, side) windows of probes as a map is finished, and take the middle pixel of each."""
    device = opinions.shares.device
    side = numbers.shape[1]
    parts = []
    for some in chunks(len(numbers), 4 * len(opinions.shares) * side**2, device, 16 << 20):
        sheet, rows, cols = (to_tensor(array, device) for array in _laid_out(numbers[some]))
        winners, shares, smoothed = finish_sheet(opinions, sheet, context, smoother, bands)
        parts.append(
            HeldOut(winners[rows, cols], shares[:, rows, cols], None if smoothed is None else smoothed[:, rows, cols])
        )
    return HeldOut.join(parts)


def finish_sheet(
    opinions: Opinions, sheet: Tensor, context: Context | None, smoother: Any, bands: TrainingBands
) -> Finished:
    """Pool and smooth (rows, cols) of probes' numbers, in which -1 is nodata."""
    winners = opinions.winners[sheet].where(sheet >= 0, -1)
    scores = None if opinions.scores is None else opinions.scores[:, sheet]
    edges = None if opinions.bands is None else guide(smoother, bands, opinions.bands[:, sheet])
    return finish(winners, opinions.shares[:, sheet], context, scores, smoother, edges, (0, 0))


def _laid_out(numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Windows side by side on one sheet, with -1 between them; and the row and column of each one's middle."""
    count, side, _ = numbers.shape
    across = math.isqrt(count - 1) + 1
    pitch = side + 1
    cells = np.pad(numbers, [(0, -count % across), (0, 1), (0, 1)], constant_values=-1)
    sheet = cells.reshape(-1, across, pitch, pitch).transpose(0, 2, 1, 3).reshape(-1, across * pitch)
    rows, cols = np.divmod(np.arange(count), across)
    return sheet, rows * pitch + side // 2, cols * pitch + side // 2
