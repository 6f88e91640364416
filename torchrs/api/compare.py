"""Comparing methods on the same held-out polygons or blocks."""

from collections.abc import Sequence
from typing import Any

import torch

from torchrs.api.keywords import MEANINGS, documented
from torchrs.api.running import announce_device, limits
from torchrs.api.sources import Also, TrainingData
from torchrs.core.device import Device, describe_device, resolve_device
from torchrs.core.errors import TorchrsError, check_choice, check_number
from torchrs.mapping.comparison import Contender, rank
from torchrs.model.indices import Index
from torchrs.model.pipeline import step_names
from torchrs.model.recipe import Recipe
from torchrs.model.registry import (
    AUTOMATIC,
    FEATURES,
    FOREST,
    NO_SMOOTHER,
    SMOOTHERS,
    Parameters,
    check_parameters,
    resolve,
)
from torchrs.raster.legend import LegendSource
from torchrs.raster.objects import Data
from torchrs.raster.scenes.opening import Image
from torchrs.raster.scenes.options import Bounds, SceneOptions
from torchrs.samples.samples import Samples

DEFAULT_METHODS = (AUTOMATIC, "svm", "knnsvm", "mlc", "gmm-nbc", "tan")
_SMOOTHING = (*SMOOTHERS, NO_SMOOTHER)


@documented(
    source=f"`Samples`; or with `labels`, a scene: {MEANINGS['scene']}",
    methods='names, names with feature steps or a smoother such as "svm+texture+mrf", or classifiers.',
    params="parameters by name. Each goes to every method that has it.",
    features='the names of feature steps that every method gets. "auto" gets no spatial ones.',
    smooth='"mrf", "majority" or "none", for every method that names no smoother of its own.',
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
    smooth: str | None = None,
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
        recipes = _recipes(methods, params or {}, step_names(features), smooth, index, place, seed)
        for _, recipe in recipes:
            recipe.check_bands(data.scene)
        announce_device(describe_device(place))
        halo = max(recipe.stack.halo for _, recipe in recipes)
        samples = data.draw(seed or 0, halo)
        samples.require_two_classes()
        return rank([(title, recipe.on(samples)) for title, recipe in recipes], samples, folds, place)


def _recipes(
    methods: list[Any], params: Parameters, features: list[str], smooth: str | None, index: Index,
    device: torch.device, seed: int | None,
) -> list[tuple[str, Recipe]]:  # fmt: skip
    """Each method with its title."""
    check_parameters(params)
    recipes = []
    unused = dict.fromkeys(params)
    for method in methods:
        base, steps, smoother = _parts(method, features, smooth)
        plain = Recipe.of(base, None, steps, device, seed)
        if plain.estimator.TAGS.learns_from_positives:
            raise TorchrsError(f"{plain.name} maps a single class, so it cannot be compared with the others.")
        # Only the automatic method smooths unless it is told not to.
        is_named = smoother in SMOOTHERS or (smoother is not None and plain.is_automatic)
        owners = [*steps, str(smoother)] if is_named else steps
        known = getattr(plain.estimator, "estimator", plain.estimator).get_params()
        taken = {key: value for key, value in params.items() if key in known or key.partition(".")[0] in owners}
        unused = {key: None for key in unused if key not in taken}
        recipe = Recipe.of(base, taken, steps, device, seed, index, smoother)
        recipes.append(("+".join([plain.name, *owners]), recipe))
    if unused:
        raise TorchrsError(f"None of the methods has a parameter {next(iter(unused))!r}.")
    return recipes


def _parts(method: Any, features: list[str], smooth: str | None) -> tuple[Any, list[str], str | None]:
    """A method's classifier, feature steps and smoother, with those that all the methods share."""
    base, *own = method.split("+") if isinstance(method, str) else [method]
    smoothers = [name for name in own if name in _SMOOTHING]
    if len(smoothers) > 1:
        raise TorchrsError(f"{method} names {len(smoothers)} kinds of smoothing, and a method takes one.")
    for name in own:
        check_choice(f"A step of {method}", name, [*FEATURES, *_SMOOTHING])
    if base == AUTOMATIC:
        # It chooses its own spatial features.
        features = [name for name in features if name not in FEATURES or not resolve(FEATURES[name].path).SPATIAL]
    steps = step_names([*features, *(name for name in own if name in FEATURES)])
    return base, steps, smoothers[0] if smoothers else smooth
