"""Models that are good enough for a first look, and need no pixel's neighbours."""

from dataclasses import replace

import numpy as np
import torch

from torchrs.filters.chips import Chip
from torchrs.model.bands import TrainingBands
from torchrs.model.model import Model
from torchrs.model.recipe import Recipe
from torchrs.model.registry import AUTOMATIC
from torchrs.raster.legend import Legend
from torchrs.raster.scenes.scene import Scene

_CENTRES = 48


def fit_draft(scene: Scene, X: np.ndarray, y: np.ndarray, device: torch.device) -> Model:
    """The default model's classifier of (samples, bands), with few centres and no validation."""
    recipe = Recipe.of(AUTOMATIC, {"n_centres": _CENTRES}, (), device, 0)
    numbers = torch.arange(len(X))
    valid = torch.ones(1, len(X), dtype=torch.bool)
    chip = Chip(torch.from_numpy(X).T[:, None], valid, torch.zeros_like(numbers), numbers, numbers)
    pipeline = recipe.fit([chip], y, numbers.numpy()).pipeline
    codes, counts = (values.tolist() for values in np.unique(y, return_counts=True))
    samples = dict(zip(codes, counts, strict=True))
    return Model(AUTOMATIC, pipeline, tuple(codes), Legend().only(codes), TrainingBands.of(scene, X), samples)


def without_surroundings(model: Model) -> Model | None:
    """What is left of a model for reduced pixels, whose neighbours are not those that it knows; None if nothing is."""
    if model.pipeline.stack.halo:
        return None
    return replace(model, context=None, smoother=None, calibration=None)
