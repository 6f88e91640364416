"""North, and the size and shape of a pixel on the ground."""

import math

import numpy as np
from rasterio.crs import CRS

from torchrs.core.errors import TorchrsError
from torchrs.raster.grid import Grid, Tile
from torchrs.raster.projection import Ellipsoid, project

_MOST_SKEW = math.sin(math.radians(15))


class Compass:
    """How the ground lies in the pixels at the centre of a grid. Without georeferencing, north is up.

    Attributes:
        pixel_size: the side in metres of a square of a pixel's area, or None without a CRS.
        aspect: a pixel's height over its width on the ground.
    """

    def __init__(self, grid: Grid) -> None:
        # Its columns are the (col, row) of a step east and of a step north.
        self._steps = np.reshape(~grid.transform, (3, 3))[:2, :2]
        if grid.transform.is_identity:
            self._steps = np.diag([1.0, -1.0])
        self.pixel_size: float | None = None
        self._grid = grid
        # A projection in metres that is true to shape around the grid.
        self._local: CRS | None = None
        self._locate(grid)
        ground = np.linalg.inv(self._steps)
        width, height = np.linalg.norm(ground, axis=0)
        skew = abs(ground[:, 0] @ ground[:, 1]) / (width * height)
        if skew > _MOST_SKEW:
            raise TorchrsError("The pixels are skewed on the ground, and so are roofs. Reproject the scene, as to UTM.")
        self.aspect = float(height / width)
        # Angles in the image are measured as if its pixels had been made square.
        self._steps = np.diag([width, height]) @ self._steps

    def _locate(self, grid: Grid) -> None:
        """Where the grid has a CRS, find the pixel size, and the steps towards true east and north."""
        centre = Tile(grid.rows // 2, grid.cols // 2, 1, 1)
        areas = grid.pixel_areas(centre)
        ellipsoid = Ellipsoid.of(grid.crs)
        if (grid.transform.is_identity and not grid.placement) or areas is None or ellipsoid is None:
            return
        if not areas.item() > 0:
            return
        self.pixel_size = math.sqrt(areas.item())
        ground = grid.to_ground(np.array([[centre.col, centre.row]]))
        longitude, latitude = project(ground, grid.crs, ellipsoid.crs())[0]
        if math.isnan(longitude):
            raise TorchrsError("The scene lies outside its CRS, so north is unknown. Correct the CRS.")
        local = CRS.from_proj4(ellipsoid.crs(f"+proj=aeqd +lat_0={latitude} +lon_0={longitude}"))
        self._local = local
        origin, *ends = grid.to_pixels(np.array([[0.0, 0.0], [10.0, 0.0], [0.0, 10.0]]), local)
        self._steps = (np.array(ends) - origin).T

    def frames(self, places: np.ndarray, pixel_size: float | None = None) -> np.ndarray:
        """(places, 2, 2) the metres east and north in a step of one column and of one row, at (places, 2) of col, row.

        A `pixel_size` overrules the grid's own, and leaves the pixels' shape as it is.
        """
        stepped = (places[:, None] + [[0, 0], [10, 0], [0, 10]]).reshape(-1, 2)
        ground = self._grid.to_ground(stepped)
        if self._local is not None:
            ground = project(ground, self._grid.crs, self._local)
        elif self._grid.transform.is_identity:
            ground = ground * [1, -1]
        ground = ground.reshape(-1, 3, 2)
        frames = (ground[:, 1:] - ground[:, :1]) / 10
        if pixel_size is not None:
            frames *= pixel_size / np.sqrt(np.abs(np.linalg.det(frames)))[:, None, None]
        return frames

    def to_image(self, azimuth: float) -> float:
        """Degrees clockwise from image-up, from degrees clockwise from true north."""
        angle = math.radians(azimuth)
        right, down = self._steps @ [math.sin(angle), math.cos(angle)]
        return math.degrees(math.atan2(right, -down)) % 360

    def to_ground(self, azimuth: float) -> float:
        """The reverse of `to_image`."""
        angle = math.radians(azimuth)
        east, north = np.linalg.solve(self._steps, [math.sin(angle), -math.cos(angle)])
        return math.degrees(math.atan2(east, north)) % 360
