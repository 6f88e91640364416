"""Areas and distances as users write them, such as 0.5ha, 500m2, 9px and 20m."""

import math
import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Real

import numpy as np

from torchrs.core.errors import TorchrsError, refuse_unused
from torchrs.raster.grid import Grid, Tile
from torchrs.raster.lattice import mesh
from torchrs.raster.projection import Ellipsoid, project

_DIAGONAL = " (8-connected)"
_PIXELS = "px|pix|pixels?|cells?"
_METRE = "m|metres?|meters?"
_KILOMETRE = "km|kilometres?|kilometers?"
_FOOT = "ft|foot|feet"
_METRES = {_METRE: 1.0, _KILOMETRE: 1000.0, _FOOT: 0.3048}
_SQUARE_METRES = {
    "ha|hectares?": 10_000.0,
    "ac|acres?": 4046.8564224,
    **{rf"({unit})(\^|\*\*)?2|(sq|square)({unit})": metres**2 for unit, metres in _METRES.items()},
}


@dataclass(frozen=True)
class MinArea:
    """The area of the smallest patch that a map may have."""

    amount: float  # pixels or square metres
    in_pixels: bool
    diagonal: bool = False  # whether pixels that touch only at a corner are of one patch

    @classmethod
    def parse(cls, text: "str | MinArea", connectivity: int | None = None) -> "MinArea":
        if connectivity not in (None, 4, 8):
            raise TorchrsError(f"`connectivity` must be 4 or 8, not {connectivity!r}.")
        if connectivity is not None:
            return replace(cls.parse(text), diagonal=connectivity == 8)
        if isinstance(text, MinArea):
            return text
        size = _parse(str(text).removesuffix(_DIAGONAL), _SQUARE_METRES)
        if size is None:
            raise TorchrsError(
                f"`min_area` must be an area above 0 with its unit, such as 0.5ha, 500m2 or 9px; not {text!r}."
            )
        return cls(*size, str(text).endswith(_DIAGONAL))

    @classmethod
    def optional(cls, text: "str | MinArea | None", connectivity: int | None = None) -> "MinArea | None":
        """As `parse`; but None and "none" ask for no smallest patch."""
        if text is None or str(text).lower() == "none":
            refuse_unused("without `min_area`", connectivity=connectivity)
            return None
        return cls.parse(text, connectivity)

    def __str__(self) -> str:
        """Text that `parse` reads as exactly this area."""
        size = f"{self.amount!r}".removesuffix(".0") + ("px" if self.in_pixels else "m2")
        return size + _DIAGONAL if self.diagonal else size

    def check(self, grid: Grid) -> None:
        """Refuse a grid on which this area cannot be measured."""
        if not self.in_pixels and not grid.has_areas:
            raise TorchrsError(
                "The map has no CRS that says how large its pixels are, so give `min_area` in pixels, such as 9px."
            )

    def shares(self, grid: Grid, tile: Tile) -> np.ndarray:
        """The share of this area that each pixel of a tile covers, in a shape of `Grid.pixel_areas`."""
        self.check(grid)
        areas = None if self.in_pixels else grid.pixel_areas(tile)
        return (np.ones(tile.rows) if areas is None else areas) / self.amount


@dataclass(frozen=True)
class Tolerance:
    """How far a simplified outline may lie from the pixels' edges."""

    amount: float  # pixels or metres
    in_pixels: bool

    @classmethod
    def parse(cls, text: float | str) -> "Tolerance":
        """A bare number is metres."""
        size = _parse(text, _METRES | {"": 1.0}) if isinstance(text, Real | str) else None
        if size is None:
            raise TorchrsError(f"`simplify` must be a distance above 0, such as 20, 20m or 2px; not {text!r}.")
        return cls(*size)

    def check(self, grid: Grid) -> None:
        """Refuse a grid on which this distance cannot be measured."""
        if not self.in_pixels and not grid.has_areas:
            raise TorchrsError(
                "The map has no CRS that says how large its pixels are, so give `simplify` in pixels, such as 2px."
            )

    def pixel_sides(self, grid: Grid, tile: Tile) -> tuple[float, float]:
        """The width and height of a tile's largest pixels, as multiples of this distance."""
        ellipsoid = Ellipsoid.of(grid.crs)
        if self.in_pixels or ellipsoid is None:
            return 1 / self.amount, 1 / self.amount
        corners = mesh(np.linspace(tile.col, tile.right - 1, 9), np.linspace(tile.row, tile.bottom - 1, 3))
        ground = grid.to_ground(np.concatenate([corners, corners + np.array([1, 0]), corners + np.array([0, 1])]))
        corner, right, below = ellipsoid.in_space(project(ground, grid.crs, ellipsoid.crs())).reshape(3, -1, 3)
        sides = np.linalg.norm([right - corner, below - corner], axis=2)
        sides = sides[:, np.isfinite(sides).all(0)]
        if not sides.size:
            # Pixels off the globe have no size, and stay as they are.
            return 2.0, 2.0
        width, height = (sides.max(1) / self.amount).tolist()
        return width, height


def _parse(text: object, units: Mapping[str, float]) -> tuple[float, bool] | None:
    """The amount, and whether it is in pixels. `units` gives the factor for each pattern of a unit's name."""
    # Normalising turns a raised 2 into a plain one.
    plain = unicodedata.normalize("NFKC", str(text)).lower().strip()
    match = re.fullmatch(r"(?P<number>(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?)(?P<unit>.*)", plain)
    if match is None:
        return None
    if re.fullmatch(r"[1-9]\d{0,2},\d{3}", match["number"]):
        raise TorchrsError(f"The comma in {text!r} may mark thousands or decimals. Leave it out, or write a point.")
    number = float(match["number"].replace(",", "."))
    unit = re.sub(r"[\s.]", "", match["unit"])
    for pattern, factor in {_PIXELS: 1.0, **units}.items():
        if re.fullmatch(pattern, unit) and 0 < number * factor < math.inf:
            return number * factor, pattern == _PIXELS
    return None
