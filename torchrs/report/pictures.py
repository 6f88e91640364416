"""Scenes and maps as RGBA arrays."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from torchrs.raster.grid import Grid
from torchrs.raster.legend import Legend, colour_bytes
from torchrs.raster.preview import preview, preview_shape
from torchrs.raster.scenes.display import display_bands
from torchrs.raster.scenes.scene import Scene
from torchrs.tiles.computing import finished_on_host
from torchrs.tiles.plan import tile_side

SIDE = 2048
# The stretch is found from about so many pixels.
_STRETCH_PIXELS = 1 << 18


def scene_preview(scene: Scene, side: int, overviews: bool = True) -> np.ndarray:
    """(bands, rows, cols) float32, NaN where a pixel is not valid. Masks are not applied."""
    scene = replace(scene.on_host(), masks=())
    # Hundreds of dates fit in memory only at a smaller size, which is then enlarged.
    fitting = tile_side(scene.pixel_bytes, most=side) if scene.pixel_bytes else side
    values, valid, _ = finished_on_host(scene, preview(scene, fitting, overviews))
    picture = np.where(valid, values, np.float32(np.nan))
    for axis, size in enumerate(preview_shape(scene.grid, side), 1):
        if size != picture.shape[axis]:
            picture = picture.take(np.arange(size) * picture.shape[axis] // size, axis)
    return picture


def image_picture(
    scene: Scene, rgb: Sequence[int] | None = None, side: int = SIDE, mapped: np.ndarray | None = None
) -> np.ndarray:
    """(rows, cols, 4) uint8, each band stretched between its 2nd and 98th percentiles.

    The percentiles are those of the (rows, cols) `mapped` pixels, since masked clouds would leave the land black.
    """
    values = scene_preview(scene.select(display_bands(scene, rgb)), side)
    valid = np.isfinite(values[0])
    counted = valid & mapped if mapped is not None and (valid & mapped).any() else valid
    picture = np.zeros((*valid.shape, 4), np.uint8)
    if not valid.any():
        return picture
    step = math.ceil(np.count_nonzero(counted) / _STRETCH_PIXELS)
    for channel, band in enumerate(values):
        low, high = np.percentile(band[counted][::step], [2, 98])
        band[~valid] = low
        band -= low
        band *= 255 / (high - low if high > low else 1)
        picture[..., channel] = band.clip(0, 255, out=band).round(out=band)
    picture[..., 3] = valid * np.uint8(255)
    return picture


def map_picture(codes: np.ndarray, has_code: np.ndarray, legend: Legend) -> np.ndarray:
    """(rows, cols, 4) uint8 in the legend's colours."""
    return palette_of(legend.colours)[class_positions(codes, has_code, legend)]


def palette_of(colours: Sequence[str]) -> np.ndarray:
    """(colours + 1, 4) uint8. The last entry is transparent, for nodata."""
    opaque = [(*colour_bytes(colour), 255) for colour in colours]
    return np.array([*opaque, (0, 0, 0, 0)], np.uint8)


def class_positions(codes: np.ndarray, has_code: np.ndarray, legend: Legend) -> np.ndarray:
    """(rows, cols) each pixel's position among the legend's classes. Nodata comes after the last of them."""
    known = np.array(legend.codes)
    positions = np.empty(codes.shape, np.uint16)
    # Row by row, the 64-bit positions take no memory to speak of.
    for row, line in enumerate(codes):
        found = known.searchsorted(line)
        positions[row] = np.where(has_code[row] & (known.take(found, mode="clip") == line), found, len(known))
    return positions


def on_grid(scene: Scene, grid: Grid) -> Scene:
    """The scene as seen on a map's grid, so that the two line up pixel for pixel."""
    return scene if scene.grid.coincides(grid) else replace(scene.on_host(), grid=grid)
