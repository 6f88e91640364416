"""Footprints: polygons traced tile by tile and joined across seams."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import shapely
from rasterio.features import shapes
from rasterio.transform import Affine
from scipy.ndimage import label

from torchrs.core.errors import TorchrsError
from torchrs.core.files import PathLike, replacing
from torchrs.raster.datasets import ignoring
from torchrs.raster.grid import Grid, Tile
from torchrs.raster.outputs.base import Layers, Output

_LAYER = "buildings"
_JOURNALS = ("-wal", "-shm", "-journal")


class Footprint(NamedTuple):
    outline: shapely.Polygon  # in pixels
    area: float  # square metres
    confidence: float  # the mean over its area


class Tracer:
    """Turns the tiles of a mask, given row by row, into whole footprints. Only those still open are held."""

    def __init__(self, grid: Grid) -> None:
        self._grid = grid
        self._open: list[Footprint] = []

    def add(self, tile: Tile, mask: np.ndarray, confidence: np.ndarray, pixel_areas: np.ndarray) -> list[Footprint]:
        """Take (rows, cols) images and `Grid.pixel_areas`, and return the footprints that are now complete."""
        parts, count = label(mask)
        ground = np.broadcast_to(pixel_areas.reshape(tile.rows, -1), mask.shape)[mask]
        area = np.bincount(parts[mask], ground, count + 1)
        total = np.bincount(parts[mask], ground * confidence[mask], count + 1)
        with ignoring():
            traced = list(shapes(parts, mask, transform=Affine.translation(tile.col, tile.row)))
        complete: list[Footprint] = []
        inside = shapely.box(tile.col, tile.row, tile.right, tile.bottom)
        for geometry, value in traced:
            # An outline may touch itself at a corner, which a zero buffer turns into a valid hole.
            outline = shapely.geometry.shape(geometry).buffer(0)
            number = int(value)
            part = Footprint(outline, area[number], total[number] / area[number])
            if inside.contains_properly(outline):
                complete.append(part)
            else:
                self._open.append(part)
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


def is_geopackage(path: PathLike) -> bool:
    return Path(path).suffix.lower() == ".gpkg"


class Footprints(Output):
    """Traces the layers "mask", in which buildings are 1, and "confidence". With a path, it writes a GeoPackage.

    Attributes:
        count, area: of the footprints so far, in square metres.
    """

    layers = ("mask", "confidence")
    tags: Mapping[str, str] = {}  # kept in the layer's metadata

    def __init__(
        self, path: PathLike | None, grid: Grid, pixel_areas: Callable[[Tile], np.ndarray], overwrite: bool
    ) -> None:
        self.path = path
        self.count = 0
        self.area = 0.0
        self._grid = grid
        self._pixel_areas = pixel_areas
        self._overwrite = overwrite
        self._tracer = Tracer(grid)

    def __repr__(self) -> str:
        return "footprints"

    @contextmanager
    def open(self, tile_size: int) -> Iterator[Self]:
        if self.path is None:
            yield self
            return
        with replacing(self.path, self._overwrite, _JOURNALS) as self._partial:
            self._append([])
            yield self

    def write(self, tile: Tile, layers: Layers) -> int:
        footprints = self._tracer.add(tile, layers["mask"][0] == 1, layers["confidence"][0], self._pixel_areas(tile))
        self.count += len(footprints)
        self.area += float(sum(footprint.area for footprint in footprints))
        if footprints and self.path is not None:
            self._append(footprints)
        return 0

    def _append(self, footprints: list[Footprint]) -> None:
        outlines = shapely.transform(np.array([one.outline for one in footprints], object), self._grid.to_ground)
        fields = {
            "area_m2": np.array([one.area for one in footprints], np.float64),
            "confidence": np.array([one.confidence for one in footprints], np.float64),
        }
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
