"""The league's cases: each shared scene with training labels as users make them, and an independent test."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from datasets import path, raster
from scipy import ndimage

_NORTH_CAROLINA = [f"landsat7_nc/lsat7_2000_{band}0.tif" for band in (1, 2, 3, 4, 5, 7)]


class Case(NamedTuple):
    """Labels are (rows, cols) codes, in which 0 is unlabelled."""

    scene: Any  # what `torchrs.classify` takes
    labels: Any  # such an array, or the path of polygons or points
    test: np.ndarray
    keywords: dict[str, Any] = {}  # noqa: RUF012 (it is never changed)


def drawn(truth: np.ndarray, count: int, radius: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Discs of each class well inside its regions, as an analyst draws them; and the truth away from the discs."""
    random = np.random.default_rng(seed)
    rows, cols = np.indices(truth.shape)
    labels = np.zeros_like(truth)
    for code in np.unique(truth[truth > 0]):
        depth = ndimage.distance_transform_edt(np.pad(truth == code, 1))[1:-1, 1:-1]
        is_inside = depth >= min(1.5 * radius, np.percentile(depth[depth > 0], 90))
        for row, col in random.permutation(np.argwhere(is_inside))[:count]:
            labels[(np.hypot(rows - row, cols - col) <= radius) & (truth == code)] = code
    is_far = ndimage.distance_transform_edt(labels == 0) > 2 * radius
    return labels, truth * is_far


def scattered(truth: np.ndarray, count: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Random pixels of each class in alternate blocks of 128; and the truth in the other blocks, beyond a gap."""
    random = np.random.default_rng(seed)
    is_training = (np.indices(truth.shape) // 128).sum(0) % 2 == 0
    depth = ndimage.distance_transform_cdt(is_training, "chessboard")
    labels = np.zeros_like(truth)
    for code in np.unique(truth[truth > 0]):
        labels.flat[random.permutation(np.flatnonzero((truth == code) & (depth > 16)))[:count]] = code
    return labels, truth * (ndimage.distance_transform_cdt(~is_training, "chessboard") > 16)


def _band(name: str) -> np.ndarray:
    return raster(name)[0].clip(0).astype(np.uint8)


def _fixed(scene: str, train: str, test: str, **keywords: Any) -> Case:
    return Case(path(scene), _band(train), _band(test), keywords)


def _drawn(scene: str, truth: str, count: int, radius: int) -> Case:
    return Case(path(scene), *drawn(_band(truth), count, radius))


def _north_carolina(labels: str, bands: int = 6) -> Case:
    files = [path(name) for name in _NORTH_CAROLINA[:bands]]
    truth = _band("landsat7_nc/strata.tif")
    if labels == "drawn":
        is_valid = (raster(*_NORTH_CAROLINA) > 0).all(0)
        return Case(files, *drawn(truth * is_valid, 6, 3))
    return Case(files, path(f"landsat7_nc/landsat96_{labels}.shp"), truth, {"field": "id"})


def _slovenia_drawn() -> Case:
    truth = _band("slovenia_series/train.tif") + _band("slovenia_series/test.tif")
    return Case(path("slovenia_series/ndvi.tif"), *drawn(truth, 4, 2), {"series": True})


def _dubai_part(row: int, col: int, labeller: Callable[[np.ndarray], Any]) -> Case:
    """A ninth of the mosaic, which is not tile b."""
    part = np.s_[..., row * 846 : (row + 1) * 846, col * 1099 : (col + 1) * 1099]
    return Case(raster("dubai/mosaic.tif")[part].copy(), *labeller(_band("dubai/mosaic_labels.tif")[part]))


def _buildings(name: str, labeller: Callable[[np.ndarray], Any]) -> Case:
    truth = 1 + (_band(f"buildings/{name.partition('.')[0]}_mask.png") > 0).astype(np.uint8)
    return Case(path(f"buildings/{name}"), *labeller(truth))


def _halved(scene: Any, labels: str, **keywords: Any) -> Case:
    """Every other polygon of each class, against the rest. Such a test shows no edges."""
    codes = _band(labels)
    train = np.zeros_like(codes)
    for code in np.unique(codes[codes > 0]):
        polygons, _ = ndimage.label(codes == code, np.ones((3, 3)))
        train[polygons % 2 == 1] = code
    return Case(scene, train, codes - train, keywords)


def _landsat5_amazon() -> Case:
    files = [path(f"landsat5_amazon/LT52240631988227CUB02_B{band}.TIF") for band in (1, 2, 3, 4, 5, 7)]
    return _halved(files, "landsat5_amazon/training_labels.tif")


def _chiapas() -> Case:
    scene = path("landsat7_chiapas/LE70220491999322EDC01_stack.gtif")
    return _halved(scene, "landsat7_chiapas/training_data.gtif", bands=[1, 2, 3, 4, 5, 6])


_DISCS = partial(drawn, count=8, radius=7)
_ROOFS = partial(drawn, count=20, radius=7)
_POINTS = partial(scattered, count=400)
_PINES = "indian_pines/indian_pines.tif"

CASES: dict[str, Callable[[], Case]] = {
    "North Carolina, polygons": partial(_north_carolina, "polygons"),
    "North Carolina, polygons, 5 bands": partial(_north_carolina, "polygons", 5),
    "North Carolina, points": partial(_north_carolina, "points"),
    "North Carolina, drawn": partial(_north_carolina, "drawn"),
    "Dubai a": partial(_fixed, "dubai/a.jpg", "dubai/a_train.tif", "dubai/a_test.tif"),
    "Dubai b": partial(_fixed, "dubai/b.jpg", "dubai/b_train.tif", "dubai/b_test.tif"),
    "Dubai a, drawn": partial(_drawn, "dubai/a.jpg", "dubai/a_labels.tif", 8, 7),
    "Dubai b, drawn": partial(_drawn, "dubai/b.jpg", "dubai/b_labels.tif", 8, 7),
    "Dubai, a third part": partial(_dubai_part, 2, 0, _POINTS),
    "Dubai, a fourth part, drawn": partial(_dubai_part, 0, 2, _DISCS),
    "Indian Pines": partial(_fixed, _PINES, "indian_pines/train_0.tif", "indian_pines/test_0.tif"),
    "Indian Pines, drawn": partial(_drawn, _PINES, "indian_pines/indian_pines_labels.tif", 3, 2),
    "Slovenia": partial(
        _fixed, "slovenia_series/ndvi.tif", "slovenia_series/train.tif", "slovenia_series/test.tif", series=True
    ),
    "Slovenia, drawn": _slovenia_drawn,
    "Austin roofs": partial(_buildings, "inria_austin.png", _POINTS),
    "Khartoum roofs": partial(_buildings, "spacenet_khartoum_5.png", _POINTS),
    "Cairo roofs, drawn": partial(_buildings, "whu_cairo.png", _ROOFS),
    "Christchurch roofs, drawn": partial(_buildings, "whu_aerial_38.png", _ROOFS),
    "Shanghai roofs, drawn": partial(_buildings, "spacenet_shanghai_945.png", _ROOFS),
    "Amazon, Landsat 5": _landsat5_amazon,
    "Amazon, Sentinel-2": lambda: _halved(
        path("sentinel2_amazon/sentinel2_l2a.tif"), "sentinel2_amazon/training_labels.tif"
    ),
    "Chiapas": _chiapas,
}
