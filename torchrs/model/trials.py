"""The splits that validate a model, and what its held-out predictions add up to."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchrs.accuracy.confusion import Accuracy, count_pairs
from torchrs.accuracy.significance import accuracy_interval
from torchrs.accuracy.validation import Validation
from torchrs.core.folds import Split, thin
from torchrs.model.calibration import Calibration
from torchrs.samples.holdout import Holdout
from torchrs.samples.samples import Samples

# A group of samples is worth at most so many independent ones.
_GROUP_WORTH = 3


class HeldOut(NamedTuple):
    """What the map would say at the tests of all the splits, which follow each other. It is on the host."""

    winners: Tensor  # (tests,) positions among the classes, -1 for none
    shares: Tensor | None  # (classes, tests) probabilities before smoothing
    smoothed: Tensor | None

    @classmethod
    def join(cls, parts: "list[HeldOut]") -> "HeldOut":
        fields = zip(*parts, strict=True)
        winners, shares, smoothed = (None if one[0] is None else torch.cat(one, -1).cpu() for one in fields)
        assert winners is not None
        return cls(winners, shares, smoothed)


@dataclass(frozen=True)
class Trials:
    """The folds of a holdout, and after them the splits that hold out whole scenes."""

    holdout: Holdout
    codes: tuple[int, ...]  # of the estimator's classes
    splits: list[Split]
    held_scenes: list[int]  # for each split the scene that it holds out, or -1 for a fold

    @classmethod
    def of(
        cls, holdout: Holdout, codes: tuple[int, ...], folds: int, most: int | None = None, labelled: int | None = None
    ) -> "Trials":
        """Only the first `labelled` samples are tested; and about `most` of them, in the folds and in the scenes."""
        samples = holdout.samples
        splits = holdout.splits(folds)
        held_scenes = [-1] * len(splits)
        if len(samples.parts) > 1 and labelled is None:
            scene_splits = [holdout.scene_splits(scene, splits) for scene in range(len(samples.parts))]
            for scene, own in enumerate(scene_splits):
                splits += own
                held_scenes += [scene] * len(own)
        is_tested = np.zeros(len(samples.y), bool)
        is_tested[thin(samples.y[:labelled], most or len(samples.y))] = True
        splits = [(train, test[is_tested[test]]) for train, test in splits]
        kept = [at for at, (_, test) in enumerate(splits) if len(test)]
        return cls(holdout, codes, [splits[at] for at in kept], [held_scenes[at] for at in kept])

    def with_few_tests(self, most: int) -> "Trials":
        """The same splits, with about `most` tests in all."""
        each = most // len(self.splits) + 1
        return replace(self, splits=[(train, test[thin(self.samples.y[test], each)]) for train, test in self.splits])

    @property
    def samples(self) -> Samples:
        return self.holdout.samples

    @property
    def has_folds(self) -> bool:
        return -1 in self.held_scenes

    @cached_property
    def tests(self) -> np.ndarray:
        """(tests,) the samples' rows."""
        return np.concatenate([test for _, test in self.splits])

    @cached_property
    def _held_scene(self) -> np.ndarray:
        return np.repeat(self.held_scenes, [len(test) for _, test in self.splits])

    @cached_property
    def in_folds(self) -> np.ndarray:
        """The positions among the tests of those of the folds."""
        return np.flatnonzero(self._held_scene < 0)

    @cached_property
    def truth(self) -> np.ndarray:
        """(tests,) positions among the classes."""
        order = np.argsort(self.codes)
        return order[np.searchsorted(self.codes, self.samples.y[self.tests], sorter=order)]

    @cached_property
    def groups(self) -> np.ndarray:
        """(tests,)"""
        return self.holdout.groups[self.tests]

    @cached_property
    def class_weights(self) -> np.ndarray:
        """(classes,) how many labelled pixels one test of the folds stands for."""
        tested = np.bincount(self.truth[self.in_folds], minlength=len(self.codes))
        return _labelled_pixels(self.samples, self.codes) / np.maximum(tested, 1)

    def importance(self) -> np.ndarray:
        """For fitting to the folds' tests: weights that add up to the independent samples that they are worth."""
        groups = self.groups[self.in_folds]
        weights = np.ones(len(groups))
        if self.holdout.shows_edges:
            weights = self.class_weights[self.truth[self.in_folds]]
        worth = min(
            np.unique_counts(groups).counts.clip(max=_GROUP_WORTH).sum(), weights.sum() ** 2 / (weights @ weights)
        )
        return weights * worth / weights.sum()

    def calibration(self, held: HeldOut, offsets: np.ndarray) -> Calibration | None:
        if held.shares is None:
            return None
        has_class = held.winners.numpy()[self.in_folds] >= 0
        own = self.in_folds[has_class]
        smoothed = None if held.smoothed is None else held.smoothed[:, own]
        given = torch.from_numpy(offsets).float()
        importance = self.importance()[has_class]
        return Calibration.fit(
            held.shares[:, own], smoothed, given, self.truth[own], importance, self.holdout.shows_edges
        )

    def validation(self, held: HeldOut) -> Validation | None:
        """As in `assess`, a sample that the map leaves without a class does not count."""
        winners = held.winners.numpy()
        own = self.in_folds[winners[self.in_folds] >= 0]
        if not len(own):
            return None
        codes = np.array(self.codes)
        counted = Accuracy.of(count_pairs(codes[self.truth[own]], codes[winners[own]]), self.samples.legend)
        hits = winners == self.truth
        weights = self.class_weights[self.truth]
        scenes = []
        if max(self.held_scenes) >= 0:
            for scene in range(len(self.samples.parts)):
                members = (self._held_scene == scene) & (winners >= 0)
                scenes.append(float(np.average(hits[members], weights=weights[members])) if members.any() else None)
        return Validation(
            counted.legend,
            counted.matrix,
            self.class_weights[np.argsort(codes)],
            accuracy_interval(hits[own], weights[own], self.groups[own]),
            len(np.unique(self.groups[own])),
            self.holdout.least_distance(self.splits),
            tuple(scenes),
            self.holdout.shows_edges,
        )


def _labelled_pixels(samples: Samples, codes: tuple[int, ...]) -> np.ndarray:
    counts = samples.counts()
    return np.array([max(samples.census.pixels[code], counts[code]) for code in codes], float)


def share_offsets(holdout: Holdout, codes: tuple[int, ...]) -> np.ndarray:
    """(classes,) the logarithm of each class's share of the labels over its share of the samples.

    Drawn labels get zeros, as the sizes of their polygons say nothing of the scene.
    """
    if not holdout.shows_edges:
        return np.zeros(len(codes))
    counts = holdout.samples.counts()
    offsets = np.log(_labelled_pixels(holdout.samples, codes) / [counts[code] for code in codes])
    return offsets - offsets.mean()
