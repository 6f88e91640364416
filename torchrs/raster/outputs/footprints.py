"""Footprints: polygons traced tile by tile and joined across seams."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from itertools import chain, pairwise
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
import shapely
from rasterio.features import rasterize, shapes
from rasterio.transform import Affine
from scipy.ndimage import label

from torchrs.core.errors import TorchrsError
from torchrs.core.files import PathLike, replacing
from torchrs.raster.datasets import ignoring
from torchrs.raster.grid import Grid, Tile
from torchrs.raster.outputs.base import Layers, Output
from torchrs.raster.outputs.geopackage import JOURNALS

_LAYER = "buildings"


class Footprint(NamedTuple):
    outline: shapely.Polygon  # in pixels
    area: float  # square metres
    confidence: float  # as traced, its pixels' mean score; once finished, its chance of being right


def polygons_of(numbers: np.ndarray, tile: Tile) -> tuple[np.ndarray, np.ndarray]:
    """The valid polygons of a tile's patches of equal (rows, cols) numbers other than 0, and the number of each."""
    with ignoring():
        traced = list(shapes(numbers, numbers > 0, transform=Affine.translation(tile.col, tile.row)))
    if not traced:
        return np.empty(0, object), np.empty(0, int)
    rings = [ring for geometry, _ in traced for ring in geometry["coordinates"]]
    points = np.fromiter(chain.from_iterable(chain.from_iterable(rings)), np.float64).reshape(-1, 2)
    ring_starts = np.cumsum([0, *map(len, rings)])
    polygon_starts = np.cumsum([0, *(len(geometry["coordinates"]) for geometry, _ in traced)])
    outlines = shapely.from_ragged_array(shapely.GeometryType.POLYGON, points, (ring_starts, polygon_starts))
    # An outline may touch itself at a corner, which a zero buffer turns into a valid hole.
    is_invalid = ~shapely.is_valid(outlines)
    outlines[is_invalid] = shapely.buffer(outlines[is_invalid], 0)
    return outlines, np.array([value for _, value in traced], int)


def burn(polygons: np.ndarray, tile: Tile, image: np.ndarray, value: int) -> None:
    """The reverse of `polygons_of`: set the pixels of a tile's (rows, cols) image whose centres the polygons hold."""
    if not len(polygons):
        return
    # This is many times quicker than rasterio's own reading of shapely's objects.
    _, points, (ring_starts, polygon_starts) = shapely.to_ragged_array(polygons)
    rings = [points[start:stop].tolist() for start, stop in pairwise(ring_starts)]
    geometries = [{"type": "Polygon", "coordinates": rings[start:stop]} for start, stop in pairwise(polygon_starts)]
    with ignoring():
        rasterize(geometries, out=image, transform=Affine.translation(tile.col, tile.row), default_value=value)


class Tracer:
    """Turns the tiles of a mask, given row by row, into whole footprints. Only those still open are held."""

    def __init__(self, grid: Grid) -> None:
        self._grid = grid
        self._open: list[Footprint] = []

    @property
    def first_open_row(self) -> float:
        """The top of the highest footprint that may yet grow."""
        return min((part.outline.bounds[1] for part in self._open), default=np.inf)

    def add(self, tile: Tile, mask: np.ndarray, confidence: np.ndarray, pixel_areas: np.ndarray) -> list[Footprint]:
        """Take (rows, cols) images and `Grid.pixel_areas`, and return the footprints that are now complete."""
        parts, count = label(mask)
        ground = np.broadcast_to(pixel_areas.reshape(tile.rows, -1), mask.shape)[mask]
        area = np.bincount(parts[mask], ground, count + 1)
        total = np.bincount(parts[mask], ground * confidence[mask], count + 1)
        outlines, numbers = polygons_of(parts, tile)
        left, top, right, bottom = shapely.bounds(outlines).T
        is_inside = (left > tile.col) & (top > tile.row) & (right < tile.right) & (bottom < tile.bottom)
        complete: list[Footprint] = []
        for outline, number, is_complete in zip(outlines, numbers, is_inside, strict=True):
            part = Footprint(outline, area[number], total[number] / area[number])
            (complete if is_complete else self._open).append(part)
        if tile.right == self._grid.cols:
            joined = _join(self._open)
            self._open = []
            for part in joined:
                _, _, _, bottom = part.outline.bounds
                may_grow = bottom == tile.bottom and bottom < self._grid.rows
                if may_grow:
                    self._open.append(part)
                else:
                    complete.append(part)
        return complete


def _join(parts: list[Footprint]) -> list[Footprint]:
    """Unite the parts that share a stretch of seam. Their corners are whole numbers, so they meet exactly."""
    if not parts:
        return []
    outlines = np.array([part.outline for part in parts])
    part_areas = np.array([part.area for part in parts])
    part_totals = np.array([part.area * part.confidence for part in parts])
    wholes = shapely.get_parts(shapely.union_all(outlines))
    part, whole = shapely.STRtree(wholes).query(shapely.point_on_surface(outlines), "within")
    areas = np.bincount(whole, part_areas[part])
    totals = np.bincount(whole, part_totals[part])
    return [Footprint(*row) for row in zip(shapely.simplify(wholes, 0), areas, totals / areas, strict=True)]


class Finisher(Protocol):
    def add(self, tile: Tile, mask: np.ndarray, confidence: np.ndarray) -> list[Footprint]:
        """Take the (rows, cols) layers of the next tile, and give the footprints that are now finished."""


class Footprints(Output):
    """The footprints of the layers "mask" and "confidence". With a path, it writes a GeoPackage.

    Args:
        are_new: says which of some outlines are new, for a field of that name.

    Attributes:
        count, new, pixels, area: of the footprints so far, the last in square metres.
    """

    layers = ("mask", "confidence")
    tags: Mapping[str, str] = {}  # kept in the layer's metadata

    def __init__(
        self,
        path: PathLike | None,
        grid: Grid,
        finisher: Finisher,
        overwrite: bool,
        are_new: Callable[[np.ndarray], np.ndarray] | None = None,
    ) -> None:
        self.path = path
        self.count = 0
        self.new = 0
        self.pixels = 0.0
        self.area = 0.0
        self._grid = grid
        self._finisher = finisher
        self._overwrite = overwrite
        self._are_new = are_new

    def __repr__(self) -> str:
        return f"footprints {self._finisher!r}"

    @contextmanager
    def open(self, tile_size: int) -> Iterator[Self]:
        if self.path is None:
            yield self
            return
        with replacing(self.path, self._overwrite, JOURNALS) as self._partial:
            self._append([])
            yield self

    def write(self, tile: Tile, layers: Layers) -> int:
        footprints = self._finisher.add(tile, layers["mask"][0], layers["confidence"][0])
        if footprints:
            self._append(footprints)
        return 0

    def _append(self, footprints: list[Footprint]) -> None:
        outlines = np.array([one.outline for one in footprints], object)
        fields: dict[str, np.ndarray] = {
            "area_m2": np.array([one.area for one in footprints], np.float64),
            "confidence": np.array([one.confidence for one in footprints], np.float64),
        }
        if self._are_new is not None:
            fields["new"] = self._are_new(outlines)
            self.new += int(fields["new"].sum())
        self.count += len(footprints)
        self.pixels += float(shapely.area(outlines).sum())
        self.area += float(fields["area_m2"].sum())
        if self.path is None:
            return
        outlines = shapely.transform(outlines, self._grid.to_ground)
        crs = self._grid.crs.to_wkt() if self._grid.crs else None
        # Plain pictures have no CRS, and pyogrio warns of it.
        with self._writing() as pyogrio, ignoring(UserWarning):
            pyogrio.raw.write(
                self._partial, shapely.to_wkb(outlines), list(fields.values()), list(fields), layer=_LAYER,
                driver="GPKG", geometry_type="Polygon", crs=crs, append=self._partial.exists(),
                layer_metadata=dict(self.tags) or None,
            )  # fmt: skip

    def finish(self) -> None:
        if self.path is None:
            return
        with self._writing() as pyogrio:
            if pyogrio.read_info(self._partial, force_feature_count=True)["features"] != self.count:
                raise TorchrsError(f"{self.path} did not read back as written. Is the disk full?")

    @contextmanager
    def _writing(self) -> Iterator[Any]:
        """Yield pyogrio, which only a run that writes polygons imports, and explain its errors."""
        import pyogrio

        try:
            yield pyogrio
        except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError) as error:
            raise TorchrsError(f"Cannot write {self.path}. Is the disk full? {error}") from error
