"""Models without labels, or with only a few."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from torchrs.core.errors import TorchrsError, check_number
from torchrs.core.limits import MAX_CLASSES
from torchrs.model.bands import TrainingBands
from torchrs.model.indices import with_indices
from torchrs.model.model import Model
from torchrs.model.origin import Origin
from torchrs.model.pipeline import Pipeline, build_stack
from torchrs.model.registry import CLUSTERERS, Parameters, build, split_parameters
from torchrs.model.training import absolute
from torchrs.raster.legend import Legend
from torchrs.raster.scenes.scene import Scene
from torchrs.samples.drawing import LabelOptions, draw_labelled, draw_unlabelled

log = logging.getLogger("torchrs")
# Labels only guide the start, so few of their pixels are needed.
_GUIDES_PER_CLASS = 200


def fit_clusters(
    scene: Scene, labels: LabelOptions, method: str, params: Parameters, steps: list[str],
    formulas: Mapping[str, str], count: int, device: torch.device, seed: int,
) -> tuple[Model, Scene]:  # fmt: skip
    """Find clusters among `count` random pixels. Returns the model, and the scene with the bands that it uses."""
    owned = split_parameters(params, steps)
    stack = build_stack(steps, owned, device, seed)
    is_mixture = method == "gmm-uc"
    parameters = _mixture_parameters(owned[""], labels) if is_mixture else _c_means_parameters(owned[""])
    estimator = build(CLUSTERERS, method, parameters, device, seed)
    if labels.labels is not None and not estimator.TAGS.takes_guides:
        raise TorchrsError(f"{method} cannot use labels. Leave them out, or use --method gmm-uc.")

    # Indices that the scene has no bands for are refused before it is read.
    with_indices(stack, formulas, scene)

    samples = draw_unlabelled(scene, count, 0, seed, stack.halo)
    scene = samples.scene
    stack = with_indices(stack, formulas, scene)
    known = Legend()
    y = None
    if labels.labels is not None:
        guides = draw_labelled(
            scene, replace(labels, per_class=labels.per_class or _GUIDES_PER_CLASS), seed, stack.halo
        )
        known = guides.legend
        y = np.concatenate([np.searchsorted(known.codes, guides.y), np.full(len(samples.y), -1)])
        samples = guides.joined(samples)
    # The labels are too few to teach the feature steps, which here learn without classes.
    pipeline = Pipeline.fit(stack, estimator, samples.chips(stack.halo), y, supervised=False)

    fitted = pipeline.estimator
    if is_mixture:
        _tell_of_mixture(fitted, known)
        classes = fitted.cluster_classes_
    else:
        _tell_of_c_means(fitted)
        classes = np.full(len(fitted.cluster_centers_), -1)
    codes, legend = _name(classes, known)
    legend = replace(legend, numbered=known.numbered)
    bands = TrainingBands.of(scene, samples.X)
    origin = Origin.of(samples, None)
    return Model(method, pipeline, codes, legend, bands, {}, sources=absolute(samples.files), origin=origin), scene


def _c_means_parameters(params: Parameters) -> Parameters:
    """The number of clusters is chosen from the data unless it is given."""
    params = {"n_clusters": "auto", **params}
    is_chosen = params["n_clusters"] == "auto" and isinstance(params.get("init", ""), str)
    if "max_clusters" in params and not is_chosen:
        raise TorchrsError("n_clusters or init fixes the number of clusters, so leave out max_clusters.")
    return params


def _mixture_parameters(params: Parameters, labels: LabelOptions) -> Parameters:
    """The clusters of a labelled class are merged unless that is turned off."""
    is_guided = labels.labels is not None
    if "merge" in params and not is_guided:
        raise TorchrsError("merge joins the clusters of each labelled class, so give --labels or leave it out.")
    return _with_fixed_size({"merge": is_guided, **params})


def _with_fixed_size(params: Parameters) -> Parameters:
    """The parameters of a mixture, with `n_clusters` as both limits of its size."""
    if "n_clusters" not in params:
        return params
    others = dict(params)
    size = others.pop("n_clusters")
    check_number("n_clusters", size, 1, MAX_CLASSES, whole=True)
    limits = {"min_components": size, "max_components": size}
    if others.keys() & limits.keys():
        raise TorchrsError("n_clusters fixes the number of clusters, so leave out min_components and max_components.")
    return others | limits


def _tell_of_c_means(fitted: Any) -> None:
    """Say how many clusters were chosen, if there was a choice."""
    if not fitted.validity_:
        return
    count = len(fitted.cluster_centers_)
    most = max(fitted.validity_)
    log.info(f"fcm chose {count} cluster(s), after trying 2 to {most}.")
    if count == fitted.max_clusters:
        _warn_of_cap("fcm", count, "max_clusters")
    elif count == most:
        log.warning(
            f"fcm has too few pixels to try more than {count} clusters, and the scene may hold more. Raise --samples,"
            " or choose the number with -p n_clusters=N."
        )


def _tell_of_mixture(fitted: Any, known: Legend) -> None:
    """Say whether the size is at its cap, and what became of the labelled classes."""
    count = fitted.n_components_
    if fitted.min_components < fitted.max_components == count:
        _warn_of_cap("gmm-uc", count, "max_components")
    classes = fitted.component_classes_
    if fitted.merge:
        log.info(f"{np.sum(classes >= 0)} of the {count} clusters resemble a labelled class, and are mapped as it.")
    missing = [known.title(code) for position, code in enumerate(known.codes) if position not in classes]
    if missing:
        log.warning(
            f"No cluster resembles {', '.join(missing)}, which the map therefore lacks. Ask for more clusters with"
            " -p n_clusters=N, or use torchrs classify."
        )


def _warn_of_cap(method: str, cap: int, parameter: str) -> None:
    log.warning(
        f"{method} stopped at its cap of {cap} clusters, and the scene may hold more. Raise the cap with"
        f" -p {parameter}=N, or choose the number with -p n_clusters=N."
    )


def _name(classes: np.ndarray, known: Legend) -> tuple[tuple[int, ...], Legend]:
    """A code for each cluster, from the position in `known` of the class that names it, or -1."""
    codes: list[int] = []
    names = {}
    spare = max((0, *known.codes)) + 1
    for position in classes.tolist():
        if position >= 0 and known.codes[position] not in codes:
            codes.append(known.codes[position])
        else:
            likeness = f", like {known.title(known.codes[position])}" if position >= 0 else ""
            names[spare] = f"cluster {spare}{likeness}"
            codes.append(spare)
            spare += 1
    return tuple(codes), known.updated(Legend.of(names)).only(codes)
