"""A pixel grid on the ground, and its tiles."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from rasterio.crs import CRS
from rasterio.transform import Affine
from rasterio.windows import Window

from torchrs.core.errors import TorchrsError
from torchrs.raster.areas import PixelAreas
from torchrs.raster.datasets import Dataset
from torchrs.raster.lattice import mesh
from torchrs.raster.projection import full_turn, project, turns_towards, unbroken
from torchrs.raster.scenes.options import Bounds
from torchrs.raster.unrectified import Placement, Unrectified, cut_at, placement_of, read_unrectified


class Tile(NamedTuple):
    """A rectangle of pixels, which may overhang the grid."""

    row: int
    col: int
    rows: int
    cols: int

    @classmethod
    def holding(cls, rows: np.ndarray, cols: np.ndarray) -> "Tile":
        """The smallest tile that holds some rows and columns."""
        top, left = int(rows.min()), int(cols.min())
        return cls(top, left, int(rows.max()) - top + 1, int(cols.max()) - left + 1)

    def grown(self, halo: int) -> "Tile":
        return Tile(self.row - halo, self.col - halo, self.rows + 2 * halo, self.cols + 2 * halo)

    def within(self, outer: "Tile") -> tuple[slice, slice]:
        """Where this tile lies in an array of a tile that contains it."""
        row, col = self.row - outer.row, self.col - outer.col
        return slice(row, row + self.rows), slice(col, col + self.cols)

    def overlap(self, other: "Tile") -> "Tile":
        """The pixels that lie in both."""
        row, col = max(self.row, other.row), max(self.col, other.col)
        bottom, right = min(self.bottom, other.bottom), min(self.right, other.right)
        return Tile(row, col, max(bottom - row, 0), max(right - col, 0))

    def cut(self, rows: int, cols: int) -> list["Tile"]:
        """The cells of a lattice that this tile touches, whole and row by row."""
        if self.is_empty:
            return []
        tops = range(self.row - self.row % rows, self.bottom, rows)
        lefts = range(self.col - self.col % cols, self.right, cols)
        return [Tile(top, left, rows, cols) for top in tops for left in lefts]

    @property
    def bottom(self) -> int:
        return self.row + self.rows

    @property
    def right(self) -> int:
        return self.col + self.cols

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows, self.cols

    @property
    def pixels(self) -> int:
        return self.rows * self.cols

    @property
    def is_empty(self) -> bool:
        return self.pixels == 0

    @property
    def window(self) -> Window:
        return Window(self.col, self.row, self.cols, self.rows)


@dataclass(frozen=True)
class Grid:
    rows: int
    cols: int
    transform: Affine = field(default_factory=Affine.identity)
    crs: CRS | None = None  # of `to_ground`, also where that follows control points or RPCs
    # Ground control points and RPCs, which georeference some unrectified images instead of a transform.
    unrectified: Unrectified = field(default_factory=dict, compare=False)
    # For a grid that was cut from a larger one: that grid, and this one's place in it.
    parent: "tuple[Grid, Tile] | None" = None

    @classmethod
    def of(cls, dataset: Dataset) -> Self:
        grid = cls(dataset.height, dataset.width, dataset.transform, dataset.crs or None, read_unrectified(dataset))
        return replace(grid, crs=grid.placement.crs) if grid.placement else grid

    @cached_property
    def placement(self) -> Placement | None:
        """What places the pixels if control points or RPCs do."""
        if not (self.unrectified and self.transform.is_identity):
            return None
        return placement_of(self.unrectified, self.rows, self.cols)

    @property
    def georeferenced(self) -> bool:
        """Whether the transform places the pixels."""
        return not self.placement and (not self.transform.is_identity or self.crs is not None)

    @property
    def is_located(self) -> bool:
        """Whether anything places the pixels: the transform, control points or RPCs."""
        return self.georeferenced or self.placement is not None

    @cached_property
    def bounds(self) -> Bounds:
        """Left, bottom, right, top."""
        ground = self.to_ground(self.lattice(9))
        left, bottom = np.nanmin(ground, 0).tolist()
        right, top = np.nanmax(ground, 0).tolist()
        return left, bottom, right, top

    def lattice(self, side: int) -> np.ndarray:
        """(side * side, 2) of col and row, evenly spaced from edge to edge."""
        return mesh(np.linspace(0, self.cols, side), np.linspace(0, self.rows, side))

    def describe(self) -> str:
        return f"{self.cols:,} x {self.rows:,} pixels, {describe_extent(self.bounds, self.crs)}"

    @property
    def extent(self) -> Tile:
        """All of the grid as one tile."""
        return Tile(0, 0, self.rows, self.cols)

    def clip(self, tile: Tile) -> Tile:
        return tile.overlap(self.extent)

    def tiles(self, size: int) -> list[Tile]:
        """Square tiles that cover the grid, row by row."""
        return [self.clip(tile) for tile in self.extent.cut(size, size)]

    def to_pixels(self, points: np.ndarray, crs: CRS | None = None) -> np.ndarray:
        """(points, 2) of col and row, from x and y in `crs`. Points that cannot be projected give NaN."""
        ground = project(points, crs, self.crs)
        if turn := full_turn(self.crs):
            # A meridian has many longitudes, and the one that counts is the nearest to the grid's own.
            west, _, east, _ = self.bounds
            shifts = turns_towards(ground[:, 0], (west + east) / 2, turn)
            shifts[(ground[:, 0] >= west) & (ground[:, 0] <= east)] = 0
            ground = np.column_stack([ground[:, 0] + shifts, ground[:, 1]])
        return self.from_ground(ground)

    def from_ground(self, ground: np.ndarray) -> np.ndarray:
        """The inverse of `to_ground`. It takes longitudes as they are written."""
        if self.placement:
            return self.placement.to_pixels(ground)
        matrix = np.reshape(~self.transform, (3, 3))
        return ground @ matrix[:2, :2].T + matrix[:2, 2]

    def to_ground(self, pixels: np.ndarray) -> np.ndarray:
        """(points, 2) of x and y, from col and row."""
        if self.placement:
            return self.placement.to_ground(pixels)
        matrix = np.reshape(self.transform, (3, 3))
        return pixels @ matrix[:2, :2].T + matrix[:2, 2]

    def cover(self, bounds: Bounds, crs: CRS | None = None) -> Tile:
        """The pixels that a box touches; none if it misses the grid."""
        left, bottom, right, top = bounds
        own_turn = full_turn(crs or self.crs)
        if own_turn and left - right > own_turn / 2:
            # This is how a box across the antimeridian is written.
            right += own_turn
        ground = project(mesh(np.linspace(left, right, 9), np.linspace(bottom, top, 9)), crs, self.crs)
        ground = ground[np.isfinite(ground).all(1)]
        if not len(ground):
            return Tile(0, 0, 0, 0)
        turn = full_turn(self.crs)
        if not own_turn or right - left < own_turn / 2:
            ground = unbroken(ground, turn)
        copies = [self.from_ground(ground + np.array([shift, 0])) for shift in {0, -turn, turn}]
        touching = [pixels for pixels in copies if not self._around(pixels).is_empty]
        return self._around(np.concatenate(touching)) if touching else Tile(0, 0, 0, 0)

    def _around(self, pixels: np.ndarray) -> Tile:
        """The pixels of the grid in the box around (points, 2) of col and row."""
        col, row = map(math.floor, pixels.min(0).round(6))
        right, bottom = map(math.ceil, pixels.max(0).round(6))
        return self.clip(Tile(row, col, bottom - row, right - col))

    def part(self, tile: Tile) -> Self:
        """The grid of a tile."""
        moved = cut_at(self.unrectified, tile.row, tile.col)
        transform = self.transform
        if self.georeferenced or not moved:
            a, b, _, d, e, _ = transform[:6]
            x, y = self.to_ground(np.array([[tile.col, tile.row]]))[0]
            transform = Affine(a, b, x, d, e, y)
        return type(self)(tile.rows, tile.cols, transform, self.crs, moved, (self, tile))

    @property
    def whole(self) -> "Grid":
        """The grid that this one was cut from, or itself."""
        return self.parent[0].whole if self.parent else self

    def in_whole(self, tile: Tile) -> Tile:
        """Where a tile lies in `whole`."""
        if self.parent is None:
            return tile
        grid, place = self.parent
        return grid.in_whole(tile._replace(row=tile.row + place.row, col=tile.col + place.col))

    def coincides(self, other: "Grid") -> bool:
        """Whether two grids have the same pixels, to a hundredth of one. Plain pictures need only the same size."""
        if (self.rows, self.cols) != (other.rows, other.cols):
            return False
        if not (self.is_located and other.is_located):
            return True
        corners = np.array([[0, 0], [self.cols, 0], [0, self.rows], [self.cols, self.rows]])
        return bool((np.abs(self.to_pixels(other.to_ground(corners), other.crs) - corners) < 0.01).all())

    def check_overlap(self, other: "Grid", name: str) -> None:
        """Refuse a raster on the `other` grid that cannot be resampled to this one."""
        # A map of part of a plain picture is placed in that picture's pixels.
        has_unit_pixels = self.transform[:2] + self.transform[3:5] == (1, 0, 0, 1)
        is_cut_out = self.georeferenced and self.crs is None and has_unit_pixels
        if not (self.is_located and (other.is_located or is_cut_out)):
            raise TorchrsError(
                f"{name} is {other.cols} x {other.rows} pixels and the scene is {self.cols} x {self.rows}."
                " Without georeferencing on both they must be the same size."
            )
        if self.cover(other.bounds, other.crs).is_empty and other.cover(self.bounds, self.crs).is_empty:
            raise TorchrsError(f"{name} ({other.describe()}) does not overlap the scene ({self.describe()}).")

    @property
    def has_areas(self) -> bool:
        """Whether a CRS says how large the pixels are."""
        return self._areas.are_known

    def pixel_areas(self, tile: Tile) -> np.ndarray | None:
        """Square metres of ground under a tile's pixels, or None without a CRS.

        They are (rows,) if they are the same along each row, and otherwise (rows, cols).
        """
        return self._areas.of(tile) if self.has_areas else None

    @cached_property
    def _areas(self) -> PixelAreas:
        return PixelAreas(self)


def describe_extent(bounds: Bounds, crs: CRS | None) -> str:
    left, bottom, right, top = bounds
    name = "no CRS" if crs is None else ":".join(crs.to_authority() or ["a custom CRS"])
    return f"x {left:.8g} to {right:.8g}, y {bottom:.8g} to {top:.8g}, {name}"


def finest_grid(grids: list[Grid]) -> Grid:
    """The grid with the smallest pixels, among those in the first CRS; the earliest among equals."""
    located = [grid for grid in grids if grid.georeferenced] or grids
    comparable = [grid for grid in located if grid.crs == located[0].crs]
    return min(comparable, key=lambda grid: float(f"{abs(grid.transform.determinant):.4g}"))
