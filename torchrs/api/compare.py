"""Comparing methods on the same held-out polygons or blocks."""

import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from torchrs.api.keywords import MEANINGS, documented
from torchrs.api.running import announce_device, limits
from torchrs.api.sources import Also, TrainingData
from torchrs.core.device import Device, describe_device, resolve_device
from torchrs.core.errors import TorchrsError, check_number
from torchrs.mapping.classes import TileClassifier
from torchrs.model.bands import TrainingBands
from torchrs.model.indices import Index
from torchrs.model.model import Model
from torchrs.model.pipeline import Pipeline, step_names
from torchrs.model.recipe import Recipe
from torchrs.model.registry import FOREST, Parameters
from torchrs.model.training import fit_model
from torchrs.raster.grid import Tile
from torchrs.raster.legend import LegendSource
from torchrs.raster.objects import Data
from torchrs.raster.scenes.opening import Image
from torchrs.raster.scenes.options import Bounds, SceneOptions
from torchrs.samples.samples import Samples
from torchrs.tiles.computing import compute_tile
from torchrs.tiles.reading import read_window

DEFAULT_METHODS = ("svm", "knnsvm", "mlc", "gmm-nbc", "tan")
_PROBE = 192


class Contender(NamedTuple):
    method: str
    accuracy: float  # over all held-out pixels
    spread: float  # the standard deviation of the folds' accuracies
    kappa: float
    macro_f1: float
    fit_seconds: float  # on all the samples, tuning included
    scene_seconds: float  # to classify the whole scene, scaled up from one tile
    p_value: float | None  # McNemar's exact test against the best


@documented(
    source=f"`Samples`; or with `labels`, a scene: {MEANINGS['scene']}",
    methods='names, names with feature steps such as "svm+texture+pca", or classifiers.',
    params="parameters by name. Each goes to every method that has it.",
    features="the names of feature steps that every method gets.",
    folds="the folds of the cross-validation.",
)
def compare(
    source: Samples | Image,
    labels: Data = None,
    field: str | Sequence[str | None] | None = None,
    *,
    layer: str | Sequence[str | None] | None = None,
    legend: LegendSource = None,
    per_class: int | None = None,
    also: Also = (),
    methods: Sequence[Any] = (),
    params: Parameters | None = None,
    features: str | Sequence[str] = (),
    index: Index = None,
    folds: int = 5,
    bands: Sequence[int | str] | None = None,
    bounds: Bounds | None = None,
    mask: Data = None,
    mask_band: int | None = None,
    mask_values: Sequence[int] | None = None,
    mask_bits: Sequence[int] | None = None,
    invert_mask: bool = False,
    keep_clouds: bool = False,
    nodata: float | None = None,
    scale: bool | None = None,
    offset: float | None = None,
    resolution: float | None = None,
    mosaic: bool = False,
    series: bool = False,
    composite: str | None = None,
    any_names: bool = False,
    device: Device = "auto",
    seed: int | None = None,
    threads: int | None = None,
    memory: int | str | None = None,
) -> list[Contender]:
    """Cross-validate methods on the same folds, beside a random forest. The most accurate comes first."""
    reading = SceneOptions(
        bands=bands, bounds=bounds, mask=mask, mask_band=mask_band, mask_values=mask_values, mask_bits=mask_bits,
        invert_mask=invert_mask, keep_clouds=keep_clouds, nodata=nodata, scale=scale, offset=offset,
        resolution=resolution, mosaic=mosaic, series=series, composite=composite, any_names=any_names,
    )  # fmt: skip
    labelling = {"labels": labels, "field": field, "layer": layer, "legend": legend, "per_class": per_class}
    check_number("folds", folds, 2, 1000, whole=True)
    methods = [methods] if isinstance(methods, str) else list(methods or DEFAULT_METHODS)
    if FOREST not in methods:
        methods.append(FOREST)
    with limits(threads, memory):
        data = TrainingData(source, reading, labelling, also)
        place = resolve_device(device, data.scene.given)
        recipes = _recipes(methods, params or {}, step_names(features), index, place, seed)
        for _, recipe in recipes:
            recipe.check_bands(data.scene)
        announce_device(describe_device(place))
        halo = max(recipe.stack.halo for _, recipe in recipes)
        samples = data.draw(seed or 0, halo)
        samples.require_two_classes()
        trials = [_try(title, recipe, samples, folds, place) for title, recipe in recipes]
    return sorted(trials, key=lambda trial: -trial.accuracy)


def _try(title: str, recipe: Recipe, samples: Samples, folds: int, device: torch.device) -> Contender:
    start = time.perf_counter()
    model = fit_model(recipe, samples, folds, 0)
    fit_seconds = time.perf_counter() - start
    accuracy = model.validation
    if accuracy is None:
        raise TorchrsError("There is nothing to hold out: no class has a second polygon or block of pixels.")
    scene_seconds = _scene_seconds(recipe.name, model.pipeline, samples, device)
    return Contender(title, accuracy.overall, 0, accuracy.kappa, accuracy.macro_f1, fit_seconds, scene_seconds, None)


def _recipes(
    methods: list[Any], params: Parameters, shared: list[str], index: Index, device: torch.device, seed: int | None
) -> list[tuple[str, Recipe]]:
    """Each method with its title."""
    recipes = []
    unused = dict.fromkeys(params)
    for method in methods:
        base, *own = method.split("+") if isinstance(method, str) else [method]
        steps = step_names([*shared, *own])
        plain = Recipe.of(base, None, steps, device, seed)
        if plain.estimator.TAGS.learns_from_positives:
            raise TorchrsError(f"{plain.name} maps a single class, so it cannot be compared with the others.")
        known = getattr(plain.estimator, "estimator", plain.estimator).get_params()
        taken = {key: value for key, value in params.items() if key in known or key.partition(".")[0] in steps}
        unused = {key: None for key in unused if key not in taken}
        recipes.append(("+".join([plain.name, *steps]), Recipe.of(base, taken, steps, device, seed, index)))
    if unused:
        raise TorchrsError(f"None of the methods has a parameter {next(iter(unused))!r}.")
    return recipes


def _scene_seconds(name: str, pipeline: Pipeline, samples: Samples, device: torch.device) -> float:
    """Time a tile around a training pixel, which is sure to hold data. The first run only warms up."""
    scene = samples.scene
    model = Model(name, pipeline, samples.legend.codes, samples.legend, TrainingBands.of(scene, samples.X), {})
    task = TileClassifier(model, scene.grid)
    pixel = Tile(int(samples.pixels.rows[0]), int(samples.pixels.cols[0]), 1, 1)
    tile = scene.grid.clip(pixel.grown(_PROBE // 2))
    pixels = read_window(scene, tile.grown(task.halo))
    for _ in range(2):
        start = time.perf_counter()
        result = compute_tile(scene, task, tile, pixels, device)
    return (time.perf_counter() - start) / result.valid_pixels * scene.grid.extent.pixels
