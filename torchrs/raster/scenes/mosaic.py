"""Neighbouring scenes as one, in which the first that is valid at a pixel gives its values."""

import hashlib
import logging
import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from torchrs.core.errors import TorchrsError
from torchrs.raster.blocks import Footprints, Need, Window
from torchrs.raster.files import RasterFile
from torchrs.raster.grid import Grid, Tile, finest_grid
from torchrs.raster.scenes.bands import are_named_alike, matching_numbers
from torchrs.raster.scenes.scene import Pixels, Scene
from torchrs.raster.scenes.units import warn_of_raw_numbers

log = logging.getLogger("torchrs")

# A mosaic is refused if it has over so many pixels, and is also so many times the size of its scenes.
_LARGE_PIXELS = 1 << 28
_MOST_SPREAD = 50
# A scene's edges bend in another CRS, so its outline is taken from a lattice of so many points a side.
_OUTLINE_POINTS = 17


class Neighbour(NamedTuple):
    """One scene of a mosaic."""

    scene: Scene  # on its own grid
    numbers: dict[int, int]  # its own number for each of the mosaic's bands that it has


class _Placed(NamedTuple):
    scene: Scene  # on the mosaic's grid, with the mosaic's bands in use
    footprint: Tile


@dataclass(frozen=True)
class Mosaic(Scene):
    """Its `stack` is that of the first scene. Its `masks` apply to the whole, after each scene's own."""

    neighbours: tuple[Neighbour, ...] = ()

    def __post_init__(self) -> None:
        for scene, numbers in self.neighbours:
            lacking = [name for name, number in zip(self.band_names, self.chosen, strict=True) if number not in numbers]
            if lacking:
                raise TorchrsError(f"{scene_name(scene)} has no match for {', '.join(lacking)} of the mosaic.")

    @cached_property
    def _placed(self) -> list[_Placed]:
        """The scenes that lie in the grid, which may have been cut since they were joined."""
        placed = []
        for scene, numbers in self.neighbours:
            outline = _outline(scene.grid, self.grid)
            if outline is not None and not self.grid.clip(outline).is_empty:
                chosen = tuple(numbers[number] for number in self.chosen)
                moved = replace(scene, grid=self.grid, chosen=chosen, scaled=self.scaled)
                placed.append(_Placed(moved, self.grid.clip(outline.grown(1))))
        return placed

    @cached_property
    def _footprints(self) -> Footprints:
        return Footprints([footprint for _, footprint in self._placed])

    @property
    def declares_scale(self) -> bool:
        return any(
            scene.stack[numbers[number] - 1].is_scaled for scene, numbers in self.neighbours for number in self.chosen
        )

    @property
    def spare_bands(self) -> list[int]:
        return [number for number in super().spare_bands if all(number in numbers for _, numbers in self.neighbours)]

    @property
    def needs(self) -> list[Need]:
        own = [need for scene, _ in self._placed for need in scene.needs]
        return own + [need for mask in self.masks for need in mask.needs]

    @property
    def file_footprints(self) -> dict[RasterFile, Tile]:
        footprints: defaultdict[RasterFile, set[Tile]] = defaultdict(set)
        for scene, footprint in self._placed:
            for file, _ in scene.needs:
                footprints[file].add(footprint)
        masks = {file for mask in self.masks for file, _ in mask.needs}
        return {file: _around(tiles) for file, tiles in footprints.items() if file not in masks}

    @property
    def pixel_bytes(self) -> int:
        """One scene's window is held beside the mosaic's."""
        return 4 * len(self.chosen)

    def assemble(self, window: Window) -> Pixels:
        values, valid, causes = self._merged(window)
        if self.masks:
            kept = np.ones_like(valid)
            masked = {cause: where & valid for cause, where in self.apply_masks(window, kept).items()}
            causes = {cause: where & kept for cause, where in causes.items()}
            causes |= {cause: where | causes.get(cause, False) for cause, where in masked.items()}
            valid &= kept
            np.copyto(values, 0, where=~valid)
        return Pixels(values, valid, causes)

    def _merged(self, window: Window) -> Pixels:
        """The scenes under a window. A pixel that none of them fills has the first cause that was given for it."""
        values = np.zeros((len(self.chosen), *window.shape), np.uint8)
        valid = np.zeros(window.shape, bool)
        explained = np.zeros(window.shape, bool)
        causes: dict[str, np.ndarray] = {}
        for position in self._footprints.under(window.tile):
            scene, footprint = self._placed[position]
            with window.part(footprint) as (part, place):
                if valid[place].all():
                    continue
                found = scene.assemble(part)
            if found.valid.shape == valid.shape and found.valid.all() and not valid.any():
                return Pixels(found.values, found.valid)
            values = values.astype(_common_type(values, found.values), copy=False)
            np.copyto(values[:, *place], found.values, where=~valid[place])
            valid[place] |= found.valid
            for cause, where in found.causes.items():
                causes.setdefault(cause, np.zeros_like(valid))[place] |= where & ~explained[place]
                explained[place] |= where
        return Pixels(values, valid, {cause: where & ~valid for cause, where in causes.items()})

    def fingerprint(self) -> str:
        texts = [super().fingerprint(), *(scene.fingerprint() for scene, _ in self._placed)]
        return hashlib.sha256(repr(texts).encode()).hexdigest()

    def for_workers(self) -> Scene:
        neighbours = tuple(Neighbour(scene.for_workers(), numbers) for scene, numbers in self.neighbours)
        return Scene.for_workers(replace(self, neighbours=neighbours))


def _common_type(first: np.ndarray, second: np.ndarray) -> np.dtype:
    dtype = np.result_type(first, second)
    return dtype if dtype.itemsize <= 2 else np.dtype(np.float32)


def scene_name(scene: Scene) -> str:
    """What messages call a scene: its product, or its first file."""
    return scene.products[0].name if scene.products else str(scene.bands[0].file)


def join_neighbours(scenes: Sequence[Scene]) -> Scene:
    """The mosaic of some scenes, with those bands of the first that all of them have."""
    if len(scenes) == 1:
        return scenes[0]
    scenes = [scene.on_host() for scene in scenes]
    first = scenes[0]
    grid = _covering_grid(scenes)
    neighbours = tuple(Neighbour(scene, _matching_bands(first, scene)) for scene in scenes)
    chosen = first.chosen if first.selected else _shared_bands(first, neighbours)
    files = tuple(dict.fromkeys(file for scene in scenes for file in scene.files))
    products = tuple(product for scene in scenes for product in scene.products)
    mosaic = Mosaic(
        grid, first.stack, chosen, files, selected=first.selected, scaled=first.scaled, products=products,
        neighbours=neighbours,
    )  # fmt: skip
    log.info(f"The mosaic of {len(scenes):,} scenes is {grid.describe()}.")
    warn_of_raw_numbers(scenes, [scene_name(scene) for scene in scenes])
    return mosaic


def _covering_grid(scenes: Sequence[Scene]) -> Grid:
    """The grid of the finest scene in the first one's CRS, extended over all of them."""
    for scene in scenes:
        if not scene.grid.georeferenced:
            raise TorchrsError(f"{scene_name(scene)} is not on a map grid, so it has no place in a mosaic.")
    finest = finest_grid([scene.grid for scene in scenes])
    outlines = []
    for scene in scenes:
        outline = _outline(scene.grid, finest)
        if outline is None:
            raise _too_far(scenes[0], scene)
        outlines.append(outline)
    extent = _around(outlines)
    if extent.pixels > max(_LARGE_PIXELS, _MOST_SPREAD * sum(tile.pixels for tile in outlines)):
        distances = [math.dist((tile.row, tile.col), (outlines[0].row, outlines[0].col)) for tile in outlines]
        raise _too_far(scenes[0], scenes[distances.index(max(distances))])
    return Grid(extent.rows, extent.cols, finest.part(extent).transform, finest.crs)


def _around(tiles: Collection[Tile]) -> Tile:
    top, left = min(tile.row for tile in tiles), min(tile.col for tile in tiles)
    bottom, right = max(tile.bottom for tile in tiles), max(tile.right for tile in tiles)
    return Tile(top, left, bottom - top, right - left)


def _too_far(first: Scene, other: Scene) -> TorchrsError:
    return TorchrsError(
        f"{scene_name(first)} ({first.grid.describe()}) and {scene_name(other)} ({other.grid.describe()}) lie too far"
        " apart for one mosaic. Check their CRS, or map each by itself: predict takes a folder as its output."
    )


def _outline(own: Grid, grid: Grid) -> Tile | None:
    """The pixels of `grid`, continued beyond its edges, around all of `own`. None if its CRS cannot show them."""
    points = own.to_ground(own.lattice(_OUTLINE_POINTS))
    # Rounding in a file's coordinates must not add a row or a column.
    pixels = grid.to_pixels(points, own.crs).round(3)
    if not np.isfinite(pixels).all():
        return None
    left, top = map(math.floor, pixels.min(0))
    right, bottom = map(math.ceil, pixels.max(0))
    return Tile(top, left, bottom - top, right - left)


def _matching_bands(first: Scene, other: Scene) -> dict[int, int]:
    """For each band of the first scene that another has too, its number there.

    Bands are matched by role or name. Where those tell nothing, they are matched by their order.
    """
    if are_named_alike(first.stack, other.stack):
        return {number: number for number in range(1, len(first.stack) + 1)}
    numbers = matching_numbers(first.stack, other.stack)
    if len(first.chosen) != len(other.chosen):
        return numbers
    in_order = dict(zip(first.chosen, other.chosen, strict=True))
    if not numbers:
        if first.bands[0].name and other.bands[0].name:
            log.warning(
                f"The bands of {scene_name(other)} are named differently than those of {scene_name(first)}, and are"
                " taken in their order."
            )
        return in_order
    unnamed = {
        ours: theirs
        for ours, theirs in in_order.items()
        if not (first.stack[ours - 1].name or other.stack[theirs - 1].name or theirs in numbers.values())
    }
    return unnamed | numbers


def _shared_bands(first: Scene, neighbours: Sequence[Neighbour]) -> tuple[int, ...]:
    """Those of the first scene's bands in use that every scene has."""
    shared = dict(zip(first.chosen, first.band_names, strict=True))
    for scene, numbers in neighbours:
        lacking = [name for number, name in shared.items() if number not in numbers]
        shared = {number: name for number, name in shared.items() if number in numbers}
        if not shared:
            raise TorchrsError(
                f"The bands of {scene_name(scene)} ({', '.join(scene.band_names[:12])}) do not match those of"
                f" {scene_name(first)} ({', '.join(first.band_names[:12])}). Choose the same ones of each with --bidx."
            )
        if lacking:
            log.warning(f"The mosaic leaves out {', '.join(lacking)}, which {scene_name(scene)} lacks.")
    return tuple(shared)
