"""Finding the few samples whose values are wild, and which would spoil the scaling and the fit of any method."""

import logging
from collections.abc import Iterator

import numpy as np

from torchrs.filters.wild import ABSURD, LEAST_GAP, PATCH, margin_of
from torchrs.raster.labels.pixels import Labelled
from torchrs.raster.scenes.scene import Scene
from torchrs.samples.links import linked_groups

log = logging.getLogger("torchrs")
# The most samples that can be wild in a band, as a share; though in a small set so many can always be.
_MOST_SHARE = 0.05
_ALWAYS_FEW = 10
# Beyond so many margins a patch is a fault of the sensor, if it is flat or lies that far from several classes.
_FARTHEST_OBJECT = 10
_NEIGHBOURS = 8
_LISTED = 5


def find_wild(pixels: Labelled, X: np.ndarray) -> np.ndarray:
    """Which of (samples, bands) values are wild.

    They are few, and a wide gap parts them from the band's other values. Those that make up most of their class, or
    that lie together as an object does and not too far out, are real.
    """
    wild = np.zeros(X.shape, bool)
    most = min(max(_ALWAYS_FEW, int(_MOST_SHARE * len(X))), len(X) // 4)
    has_classes = len(np.unique(pixels.codes)) > 1
    for band, values in enumerate(X.T):
        for excess in _beyond_gaps(values, most):
            far = excess > 1
            is_flat = len(np.unique(values[far])) == 1
            farthest = _FARTHEST_OBJECT if has_classes or is_flat else ABSURD
            is_object = _in_patches(pixels, far) & (excess <= farthest)
            wild[:, band] |= far & ~is_object & ~_typical_of_class(pixels.codes, far)
    return wild


def report_wild(scene: Scene, pixels: Labelled, X: np.ndarray, wild: np.ndarray) -> None:
    """Point out the samples that have wild values, by place."""
    samples = np.flatnonzero(wild.any(1))
    places = []
    for sample in samples[:_LISTED]:
        band = int(wild[sample].argmax())
        row, col = int(pixels.rows[sample]), int(pixels.cols[sample])
        place = f"row {row}, column {col}"
        if scene.grid.georeferenced:
            x, y = scene.grid.to_ground(np.array([[col + 0.5, row + 0.5]]))[0]
            place += f" (x {x:.9g}, y {y:.9g})"
        places.append(f"{place} is {X[sample, band]:g} in {scene.band_names[band]}")
    if len(samples) > _LISTED:
        places.append(f"and {len(samples) - _LISTED:,} more")
    subject = (
        "1 pixel has a wild value, and is"
        if len(samples) == 1
        else f"{len(samples):,} pixels have wild values, and are"
    )
    log.warning(f"{subject} not learnt from: {'; '.join(places)}.")


def _beyond_gaps(values: np.ndarray, most: int) -> Iterator[np.ndarray]:
    """For each wide gap with at most so many values beyond it, how many margins each value lies outside the rest."""
    if not most:
        return
    ordered = np.sort(values).astype(np.float64)
    core_low, core_high = ordered[most], ordered[-1 - most]
    if max(core_low - ordered[0], ordered[-1] - core_high) <= LEAST_GAP * (core_high - core_low):
        return
    median = ordered[len(ordered) // 2]
    outwards = ordered[np.argsort(np.abs(ordered - median), kind="stable")]
    lows = np.minimum.accumulate(outwards)
    highs = np.maximum.accumulate(outwards)
    widths = highs - lows
    is_before_gap = np.diff(widths) > LEAST_GAP * widths[:-1]
    for last in np.flatnonzero(is_before_gap):
        if len(values) - 1 - last <= most:
            margin = margin_of(outwards[: last + 1])
            if widths[last + 1] - widths[last] > margin:
                yield np.maximum(lows[last] - values, values - highs[last]) / margin


def _typical_of_class(codes: np.ndarray, far: np.ndarray) -> np.ndarray:
    """(samples,) whether most of a sample's class is far out."""
    _, classes, sizes = np.unique(codes, return_inverse=True, return_counts=True)
    return (2 * np.bincount(classes, far) > sizes)[classes]


def _in_patches(pixels: Labelled, far: np.ndarray) -> np.ndarray:
    """(samples,) whether a far sample is one of `PATCH` or more that are each other's nearest on the ground."""
    members = np.flatnonzero(far)
    if len(members) < PATCH:
        return np.zeros_like(far)
    from scipy.spatial import KDTree

    places = np.column_stack([pixels.rows, pixels.cols])
    _, nearest = KDTree(places).query(places[members], _NEIGHBOURS + 1)
    starts = np.broadcast_to(members[:, None], nearest.shape)
    is_link = far[nearest]
    patches = linked_groups(len(far), starts[is_link], nearest[is_link])
    return np.bincount(patches)[patches] >= PATCH
