"""Spatial features and smoothing, on arrays."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
import torch
from scipy import ndimage, special

from benchmarks import scenes
from benchmarks.harness import Case, Run, same_labels, same_values
from torchrs.bayes import MRF, Majority
from torchrs.filters import MatchedFilters, Morphology, Texture

SCIPY = "SciPy, a plane a core"


def _channels(step: Any, image: np.ndarray) -> np.ndarray:
    matrix = step.projection_.astype(np.float32)
    return np.tensordot(matrix[:, :-1], image.astype(np.float32), 1) + matrix[:, -1, None, None]


def _each(function: Callable[..., Any], jobs: Sequence[tuple[Any, ...]]) -> np.ndarray:
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        return np.array(list(pool.map(lambda job: function(*job), jobs)), np.float32)


def _statistics(step: Texture, image: np.ndarray) -> np.ndarray:
    def both(channel: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
        mean, squares = (ndimage.uniform_filter(plane, size) for plane in (channel, channel**2))
        return mean, np.sqrt((squares - mean**2).clip(0))

    channels = _channels(step, image)
    return _each(both, [(channel, size) for size in step.windows for channel in channels]).reshape(-1, *image.shape[1:])


def _profiles(step: Morphology, image: np.ndarray) -> np.ndarray:
    channels, operations = _channels(step, image), (ndimage.grey_opening, ndimage.grey_closing)
    jobs = [(operation, channel, size) for size in step.windows for operation in operations for channel in channels]
    return _each(lambda operation, channel, size: operation(channel, size), jobs)


def _responses(step: MatchedFilters, image: np.ndarray) -> np.ndarray:
    """The channels' responses alone, which are about half of the features."""

    def separably(channel: np.ndarray, profile: np.ndarray) -> np.ndarray:
        return ndimage.correlate1d(ndimage.correlate1d(channel, profile, 0), profile, 1)

    channels = _channels(step, image)
    return _each(separably, [(channel, kernel.sum(0)) for kernel in step.kernels_ for channel in channels])


def _transforming(
    name: str, step: Any, scene: scenes.Scene, peer: Callable[..., np.ndarray] | None, kept: str = ""
) -> Case:
    """SciPy mirrors the image beyond its edges, so only the inside is compared, in the features named `kept`."""

    def ours() -> Run:
        # No feature's speed depends on the classes, so two halves serve.
        labels = np.zeros(scene.image.shape[1:], int)
        labels.flat[:: labels.size // 500] = 1
        labels[len(labels) // 2 :] *= 2
        return partial(step.fit(scene.image, labels).transform, scene.image)

    def agreement(stack: np.ndarray, theirs: np.ndarray) -> float:
        wanted = [at for at, own in enumerate(step.feature_names([]), len(scene.image)) if kept in own]
        inside = (slice(step.halo, -step.halo),) * 2
        return same_values(stack[wanted, *inside], theirs[:, *inside])

    peers = {SCIPY: lambda: partial(peer, step, scene.image)} if peer else {}
    return Case(f"{name} transform", ours, peers, agreement, 0.99, scene.name)


def _shares(scene: scenes.Scene) -> np.ndarray:
    shape = len(np.unique(scene.data.y)), *scene.image.shape[1:]
    return special.softmax(np.random.default_rng(0).standard_normal(shape, np.float32), 0)


def _vote(shares: np.ndarray) -> np.ndarray:
    winners = shares.argmax(0)
    masks = [((winners == label).astype(np.float32),) for label in range(len(shares))]
    return _each(partial(ndimage.uniform_filter, size=5, mode="constant"), masks) + shares / 50


def _smoothing(name: str, smoother: Any, scene: scenes.Scene, peer: Callable[..., np.ndarray] | None) -> Case:
    peers = {SCIPY: lambda: partial(peer, _shares(scene))} if peer else {}
    return Case(
        f"{name} smooth", lambda: partial(smoother.smooth, _shares(scene)), peers,
        lambda ours, theirs: same_labels(ours.argmax(0), theirs.argmax(0)), scene=scene.name,
    )  # fmt: skip


def cases(device: str, own: Sequence[scenes.Scene] = ()) -> Iterator[Case]:
    for scene in own or scenes.synthetic():
        yield _transforming("`Texture`, statistics alone,", Texture(measures=(), device=device), scene, _statistics)
        yield _transforming("`Texture`", Texture(device=device), scene, None)
        yield _transforming("`Morphology`", Morphology(device=device), scene, _profiles)
        yield _transforming(
            "`MatchedFilters`", MatchedFilters(iterations=0, device=device), scene, _responses, "response"
        )
        yield _smoothing("`Majority`", Majority(device=device), scene, _vote)
        yield _smoothing("`MRF`", MRF(device=device), scene, None)
