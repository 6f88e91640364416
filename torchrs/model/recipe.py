"""A method with its parameters and feature steps, ready to be fitted to all the samples or to a fold of them."""

import logging
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from sklearn.base import clone, is_classifier
from torch import Tensor

from torchrs.core.errors import TorchrsError, check_choice
from torchrs.core.estimator import Classifier
from torchrs.core.folds import Split
from torchrs.core.threads import thread_count
from torchrs.filters.chips import Chip, select
from torchrs.filters.stack import FeatureStack
from torchrs.model.indices import Index, named_formulas, with_indices
from torchrs.model.pipeline import Pipeline, build_stack, step_names
from torchrs.model.registry import (
    AUTOMATIC,
    AUTOMATIC_BANDS,
    FOREST,
    METHODS,
    Parameters,
    build,
    check_parameters,
    configure,
    split_parameters,
)
from torchrs.model.scikit_learn import ScikitLearn
from torchrs.model.smoothing import Smoothing, read_smoothing
from torchrs.raster.scenes.scene import Scene
from torchrs.samples.holdout import Holdout
from torchrs.samples.pasting import paste
from torchrs.samples.samples import Samples

log = logging.getLogger("torchrs")
# The parameters of estimators that give features by their positions.
_BY_POSITION = ("categorical", "groups")


class Fit(NamedTuple):
    pipeline: Pipeline
    features: Tensor  # (samples, features) of its stack


@dataclass(frozen=True)
class Recipe:
    name: str
    stack: FeatureStack
    estimator: Any
    tuner: str | None
    fixed: Collection[str]
    formulas: Mapping[str, str] = field(default_factory=dict)  # the user's indices, until `on` puts them in the stack
    smoothing: Smoothing = field(default_factory=Smoothing)
    seed: int = 0
    pastes_edges: bool = False  # whether the estimator also learns from samples pasted into new surroundings

    @classmethod
    def of(
        cls,
        method: Any,
        params: Parameters | None,
        features: str | Sequence[str],
        device: torch.device,
        seed: int | None,
        index: Index = None,
        smooth: str | None = None,
    ) -> "Recipe":
        """`method` is a name, or an unfitted classifier of torchrs or scikit-learn, which is then not tuned.

        Without a method it is the automatic one; or the SVM, if there are feature steps or parameters for a method.
        Without a seed, a classifier keeps any `random_state` of its own, and everything else gets 0.
        """
        check_parameters(params)
        steps = step_names(features)
        if method is None:
            method = "svm" if steps or any("." not in key for key in params or {}) else AUTOMATIC
        if method == AUTOMATIC and smooth is None and any(key.startswith("mrf.") for key in params or {}):
            smooth = "mrf"
        smoothing, others = read_smoothing(smooth, params, seed or 0)
        recipe = cls._of_method(method, split_parameters(others, steps), steps, device, seed)
        return replace(recipe, formulas=named_formulas(index), smoothing=smoothing, seed=seed or 0)

    @classmethod
    def _of_method(
        cls, method: Any, owned: dict[str, dict[str, Any]], steps: list[str], device: torch.device, seed: int | None
    ) -> "Recipe":
        stack = build_stack(steps, owned, device, seed or 0)
        if method == AUTOMATIC and stack.halo:
            raise TorchrsError(
                "The method auto chooses its own spatial features, so it takes only indices, pca and select. Leave out"
                " --method, or name another."
            )
        if isinstance(method, str):
            check_choice("method", method, [AUTOMATIC, *METHODS, FOREST])
            if method != FOREST:
                table = METHODS | AUTOMATIC_BANDS
                estimator = build(table, method, owned[""], device, seed or 0)
                return cls(method, stack, estimator, table[method].tuner, list(owned[""]))
            from sklearn.ensemble import RandomForestClassifier

            name = FOREST
            estimator = RandomForestClassifier(n_jobs=thread_count())
        elif hasattr(method, "__sklearn_tags__") and not isinstance(method, type) and is_classifier(method):
            name = type(method).__name__
            estimator = clone(method)
        else:
            raise TorchrsError(f"method must be a name or a scikit-learn classifier, not {method!r}.")
        estimator = configure(_seeded(estimator, seed), name, owned[""])
        estimator = estimator if isinstance(estimator, Classifier) else ScikitLearn(estimator)
        return cls(name, stack, estimator.set_params(device=str(device)), None, ())

    @property
    def is_automatic(self) -> bool:
        return self.name == AUTOMATIC

    def check_bands(self, scene: Scene) -> None:
        """Refuse, before any pixel is read, a scene that lacks the bands of the indices."""
        with_indices(self.stack, self.formulas, scene)

    def on(self, samples: Samples) -> "Recipe":
        """The recipe to fit, now that it is known which bands the samples have, and whether they show edges."""
        parameters = self.estimator.get_params()
        for name in _BY_POSITION:
            if samples.lost_bands and isinstance(parameters.get(name), Sequence | np.ndarray) and len(parameters[name]):
                raise TorchrsError(
                    f"The parameter {name} counts bands, and some were left out. Choose the others with --bidx, and"
                    " count among those."
                )
        stack = with_indices(self.stack, self.formulas, samples.scene)
        pastes_edges = stack.halo > 0 and self._lacks_edges(Holdout(samples, stack.halo))
        if pastes_edges:
            log.info(f"The labels show no edges between classes, so {self.name} also learns from pasted ones.")
        return replace(self, stack=stack, formulas={}, pastes_edges=pastes_edges)

    def _lacks_edges(self, holdout: Holdout) -> bool:
        """Whether the labels lie inside regions. Pasting makes up for only a little of that in a PU method."""
        if not self.estimator.TAGS.learns_from_positives:
            return not holdout.shows_edges
        if holdout.is_drawn:
            log.warning(
                f"With spatial features, {self.name} maps only what has surroundings like those of the labels. If they"
                " lie inside regions, it misses far more than its recall says. Label up to the edges, or leave out"
                " the spatial features."
            )
        return holdout.is_drawn

    def fit(self, chips: Sequence[Chip], y: np.ndarray, groups: np.ndarray) -> Fit:
        stack = clone(self.stack).fit_chips(chips, y, groups)
        features = stack.at(chips)
        return Fit(self._fit_estimator(stack, features, chips, y, groups), features)

    def _fit_estimator(
        self, stack: FeatureStack, features: Tensor, chips: Sequence[Chip], y: np.ndarray, groups: np.ndarray
    ) -> Pipeline:
        """The pipeline of a fitted stack, whose (samples, features) at the chips' training pixels are given."""
        if not self.pastes_edges:
            return Pipeline.fit_features(stack, self.estimator, features, y, groups, self.tuner, self.fixed)
        pasted = paste(chips, y, self.seed)
        features = torch.cat([features, stack.at(pasted.chips)])
        sources = np.concatenate([np.arange(len(y)), pasted.sources])
        data = features, y[sources], groups[sources]
        # Tuning is most of the work, so it gets no more samples than it would without the copies.
        return Pipeline.fit_features(stack, self.estimator, *data, self.tuner, self.fixed, most_tuned=len(y))

    def fit_splits(
        self, whole: Fit, chips: Sequence[Chip], y: np.ndarray, groups: np.ndarray, splits: list[Split]
    ) -> Iterator[Fit]:
        """For each split, a pipeline that is fitted and tuned without its tests, and the features of those.

        Feature steps that never look at the classes are those of `whole`, which was fitted to all the samples.
        """
        for train, test in splits:
            data = select(chips, train), y[train], groups[train]
            if self.stack.learns_classes:
                pipeline = self.fit(*data).pipeline
                yield Fit(pipeline, pipeline.stack.at(select(chips, test)))
            else:
                yield Fit(self._fit_estimator(whole.pipeline.stack, whole.features[train], *data), whole.features[test])


def _seeded(estimator: Any, seed: int | None) -> Any:
    """Give the seed to an estimator and to those nested in it."""
    states = {name: value for name, value in estimator.get_params().items() if name.split("__")[-1] == "random_state"}
    names = [name for name, value in states.items() if seed is not None or value is None]
    return estimator.set_params(**dict.fromkeys(names, seed or 0))
