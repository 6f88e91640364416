"""The finished footprints as polygons, and as a mask that agrees with them."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Self

import numpy as np
import shapely

from torchrs.core.files import PathLike
from torchrs.mapping.buildings.outlining import Outliner
from torchrs.raster.grid import Grid, Tile
from torchrs.raster.outputs.base import Layers, Output, WrappedOutput
from torchrs.raster.outputs.geopackage import RaggedPolygons, polygon_layer

_LAYER = "buildings"


class Footprints(Output):
    """Feeds the layers "mask" and "confidence" to an outliner. With a path, it writes the footprints to a GeoPackage.

    Args:
        tags: kept in the layer's metadata.
        are_new: says which of some outlines are new, for a field of that name.

    Attributes:
        count, new, pixels, area: of the footprints so far, the last in square metres.
    """

    layers = ("mask", "confidence")

    def __init__(
        self,
        path: PathLike | None,
        grid: Grid,
        outliner: Outliner,
        overwrite: bool,
        tags: Mapping[str, str],
        are_new: Callable[[np.ndarray], np.ndarray] | None = None,
    ) -> None:
        self.path = path
        self.count = 0
        self.new = 0
        self.pixels = 0.0
        self.area = 0.0
        self._grid = grid
        self._outliner = outliner
        self._overwrite = overwrite
        self._tags = tags
        self._are_new = are_new

    def __repr__(self) -> str:
        return f"footprints {self._outliner!r}"

    @contextmanager
    def open(self, tile_size: int) -> Iterator[Self]:
        if self.path is None:
            yield self
            return
        fields: dict[str, type] = {"area_m2": np.float64, "confidence": np.float64}
        if self._are_new is not None:
            fields["new"] = bool
        with polygon_layer(
            self.path, _LAYER, fields, self._grid, self._overwrite, self.path, self._tags
        ) as self._layer:
            yield self

    def write(self, tile: Tile, layers: Layers) -> int:
        footprints = self._outliner.add(tile, layers["mask"][0], layers["confidence"][0])
        if not footprints:
            return 0
        outlines, areas, confidences = map(np.array, zip(*footprints, strict=True))
        columns = [areas, confidences]
        if self._are_new is not None:
            is_new = self._are_new(outlines)
            columns.append(is_new)
            self.new += int(is_new.sum())
        self.count += len(footprints)
        self.pixels += float(shapely.area(outlines).sum())
        self.area += float(areas.sum())
        if self.path is not None:
            _, points, starts = shapely.to_ragged_array(outlines)
            ring_starts, polygon_starts = (own.astype(np.int64) for own in starts)
            self._layer.add(RaggedPolygons(points, ring_starts, polygon_starts), *columns)
        return 0

    def finish(self) -> None:
        if self.path is not None:
            self._layer.finish()


class OutlinedMask(WrappedOutput):
    """Writes the layer "mask" to another output, as the finished footprints have it. That may be some rows later.

    It must come after the output that feeds the outliner.

    Attributes:
        pixels, area: of the buildings so far, the second in square metres.
    """

    def __init__(self, output: Output, outliner: Outliner, nodata: int) -> None:
        super().__init__(output)
        self.pixels = 0
        self.area = 0.0
        self._outliner = outliner
        self._nodata = nodata
        self._waiting: deque[Tile] = deque()

    def write(self, tile: Tile, layers: Layers) -> int:
        self._waiting.append(tile)
        while self._waiting and self._waiting[0].bottom <= self._outliner.settled_row:
            ready = self._waiting.popleft()
            mask = self._outliner.draw(ready, self._nodata)
            self._output.write(ready, {"mask": mask[None]})
            is_building = mask == 1
            self.pixels += int(np.count_nonzero(is_building))
            self.area += float(np.sum(self._outliner.pixel_areas(ready).reshape(ready.rows, -1) * is_building))
        return 0
