"""Fitting the building extractor to a scene of any size, from the windows that show most."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from torchrs.core.errors import TorchrsError
from torchrs.pu import BuildingExtractor, Buildings
from torchrs.pu.buildings.collar import collar_values, without_collar
from torchrs.raster.grid import Tile
from torchrs.raster.scenes.scene import NO_VALID_PIXELS, Pixels, Scene
from torchrs.tiles.computing import finished_on_host
from torchrs.tiles.plan import tile_side
from torchrs.tiles.reading import read, read_window

if TYPE_CHECKING:
    from torchrs.mapping.buildings.known import KnownFootprints

log = logging.getLogger("torchrs")

# About the memory that the extractor takes for a pixel.
PIXEL_BYTES = 400
# The side of a block in working pixels. A larger scene is learnt from a few windows of half that side.
_TILE = 1024
_TRAINING_WINDOWS = 8
# So many of them are those with most known footprints.
_KNOWN_WINDOWS = 6
# Square metres of convincing roofs that are enough to learn from. With less, the scene is searched for more.
_ENOUGH_M2 = 5000
# In the file's own pixels, which bounds the memory for very fine imagery.
_LARGEST_TILE = 2048


class Window(NamedTuple):
    """A part of the scene to learn from."""

    place: Tile
    values: np.ndarray  # (bands, rows, cols)
    valid: np.ndarray  # (rows, cols)
    known: np.ndarray | None  # (rows, cols) the numbers of known footprints


class Learnt(NamedTuple):
    example: Window  # one of the windows that were learnt from
    whole: Buildings | None  # the result, for a scene that is small enough to be that one window


def find_collar(scene: Scene) -> list[float]:
    """The values of any undeclared collar. The scene's own sides tell, as a tile's may cut through a white roof."""
    rows, cols = scene.grid.extent.shape
    sides = [Tile(0, 0, 1, cols), Tile(0, 0, rows, 1), Tile(0, cols - 1, rows, 1), Tile(rows - 1, 0, 1, cols)]
    with read(scene, sides, enumerate(sides)) as results:
        edges = (finished_on_host(scene, pixels) for pixels in results)
        return collar_values([(values.reshape(len(values), -1), valid.ravel()) for values, valid, _ in edges])


def _full_side(extractor: BuildingExtractor) -> int:
    return min(_TILE * extractor.reduction.factor, _LARGEST_TILE)


def usual_side(extractor: BuildingExtractor) -> int:
    """The side of a block, in the file's pixels. It shrinks with the memory limit."""
    side = _full_side(extractor)
    return tile_side(PIXEL_BYTES, budget=PIXEL_BYTES * side**2, most=side)


def _window(scene: Scene, place: Tile, pixels: Pixels, collar: list[float], known: "KnownFootprints | None") -> Window:
    values, valid, _ = finished_on_host(scene, pixels)
    numbers = None if known is None else known.draw(place)
    return Window(place, values, without_collar(values, valid, collar), numbers)


@contextmanager
def _training_windows(
    scene: Scene, collar: list[float], known: "KnownFootprints | None", side: int, seed: int
) -> Iterator[Iterator[Window]]:
    """Yield every window that holds data. The first have most known footprints, and the others are in random order."""
    grid = scene.grid
    tiles = grid.tiles(side)
    order = np.random.default_rng(seed).permutation(len(tiles))
    if known is not None:
        counts = np.array([known.count_in(tiles[at]) for at in order])
        fullest = np.argsort(-counts, kind="stable")[: min(_KNOWN_WINDOWS, np.count_nonzero(counts))]
        order = np.concatenate([order[fullest], np.delete(order, fullest)])
    plan = []
    for at in order:
        # A window at the far edges moves inwards, so that it is whole.
        row = max(min(tiles[at].row, grid.rows - side), 0)
        col = max(min(tiles[at].col, grid.cols - side), 0)
        plan.append(grid.clip(Tile(row, col, side, side)))
    with read(scene, plan) as results:
        windows = (_window(scene, place, pixels, collar, known) for place, pixels in zip(plan, results, strict=True))
        yield (window for window in windows if window.valid.any())


def _fit(extractor: BuildingExtractor, windows: list[Window]) -> float:
    """Learn from some windows, and give the square metres of convincing roofs in them; 0 if they are refused."""
    _, values, valid, known = zip(*windows, strict=True)
    extractor.fit(values, valid, known)
    return 0 if extractor.refused_ else extractor.convincing_area_


def _richest(extractor: BuildingExtractor, windows: Iterable[Window]) -> list[Window]:
    """The few windows with most evidence, each judged alone, the richest first. It stops once they hold enough."""
    best: list[tuple[float, Window]] = []
    for seen, window in enumerate(windows, 1):
        if area := _fit(extractor, [window]):
            best = sorted([*best, (area, window)], key=lambda pair: -pair[0])[:_TRAINING_WINDOWS]
        if seen >= _TRAINING_WINDOWS and sum(area for area, _ in best) >= _ENOUGH_M2:
            break
    return [window for _, window in best]


def learn(
    scene: Scene,
    collar: list[float],
    known: "KnownFootprints | None",
    extractor: BuildingExtractor,
    stages: bool,
    seed: int,
) -> Learnt:
    """Fit the extractor once for all tiles. A scene small enough to be learnt whole is mapped in passing."""
    # What is learnt depends far more on these windows than the map does on its blocks, so the memory limit spares them.
    side = _full_side(extractor)
    if max(scene.grid.rows, scene.grid.cols) <= side:
        whole = _window(scene, scene.grid.extent, read_window(scene, scene.grid.extent), collar, known)
        return Learnt(whole, extractor.fit_extract(whole.values, whole.valid, stages, whole.known))
    with _training_windows(scene, collar, known, side // 2, seed) as windows:
        batch = list(islice(windows, _TRAINING_WINDOWS))
        if not batch:
            raise TorchrsError(NO_VALID_PIXELS)
        # In open country, random windows hold too few roofs to tell the sun or to outweigh the trees.
        if _fit(extractor, batch) < _ENOUGH_M2 and extractor.known_learner_ is None:
            batch = _richest(extractor, chain(batch, windows)) or batch
            _fit(extractor, batch)
    if extractor.warning_:
        log.warning(extractor.warning_)
    return Learnt(max(batch, key=lambda window: window.valid.sum()), None)
