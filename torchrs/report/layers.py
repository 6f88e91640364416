"""The layers of the report's viewer, as pictures and outlines inside the page."""

import base64
import io
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import shapely
from matplotlib import colormaps
from matplotlib.colors import to_hex
from PIL import Image

from torchrs.raster.grid import Grid
from torchrs.raster.scenes.scene import Scene
from torchrs.report.pictures import palette_of, scene_preview

# Up to this size a map is shown pixel for pixel. Phones do not show larger pictures reliably.
MOST_PIXELS = 4096**2
LONGEST_SIDE = 16_384
# A larger image is a JPEG, which takes a fifth of the room.
_MOST_LOSSLESS_PIXELS = 1 << 21
# The viewer's background, which stands for nodata in a JPEG.
_BACKGROUND = (32, 40, 48)


class Layer(NamedTuple):
    """A picture in which each value has a colour of its own, so that the page can tell a pixel's value."""

    url: str
    colours: list[str]  # "#rrggbb"


def shown_side(grid: Grid) -> int:
    """The longer side of the pictures."""
    shrinking = min(1.0, math.sqrt(MOST_PIXELS / grid.extent.pixels))
    return min(int(max(grid.extent.shape) * shrinking), LONGEST_SIDE)


def image_url(picture: np.ndarray) -> str:
    """Of (rows, cols, 4) uint8."""
    image = Image.fromarray(picture)
    if image.width * image.height <= _MOST_LOSSLESS_PIXELS:
        return _encoded(image, "png", compress_level=3)
    opaque = Image.new("RGB", image.size, _BACKGROUND)
    opaque.paste(image, mask=image)
    return _encoded(opaque, "jpeg", quality=85, subsampling=0)


def indexed_layer(positions: np.ndarray, colours: Sequence[str], opacities: Sequence[int] | int = 255) -> Layer:
    """From (rows, cols) positions among some colours. The position after the last is transparent."""
    distinct = _distinct(colours)
    palette = palette_of(distinct)
    palette[:-1, 3] = opacities
    if len(palette) > 256:
        image = Image.fromarray(palette[positions])
    else:
        image = Image.fromarray(positions.astype(np.uint8, copy=False))
        image.putpalette(palette.tobytes(), "RGBA")
    return Layer(_encoded(image, "png", compress_level=3), distinct)


def _distinct(colours: Sequence[str]) -> list[str]:
    """A colour that is repeated is changed by too little to be seen."""
    taken: dict[int, None] = {}
    for colour in colours:
        number = int(colour[1:], 16)
        # The bits of a count are spread over the lowest bits of the three channels.
        changes = ((count & 7) | (count >> 3 & 7) << 8 | (count >> 6) << 16 for count in range(len(colours)))
        taken[next(number ^ change for change in changes if number ^ change not in taken)] = None
    return [f"#{number:06x}" for number in taken]


def confidence_layer(scene: Scene, side: int) -> Layer:
    """The highest of a scene's bands, in whole percent, at the pixels that the map's picture shows."""
    highest = scene_preview(scene.select(scene.chosen[:1]), side, overviews=False)[0]
    for number in scene.chosen[1:]:
        np.fmax(highest, scene_preview(scene.select([number]), side, overviews=False)[0], out=highest)
    colours = [to_hex(colour) for colour in colormaps["magma"](np.linspace(0, 1, 101))]
    highest *= 100
    percents = highest.clip(0, 100, out=highest).round(out=highest)
    return indexed_layer(np.nan_to_num(percents, copy=False, nan=len(colours)).astype(np.uint8), colours)


def svg_path(polygon: shapely.Polygon) -> str:
    rings = (shapely.get_coordinates(ring)[:-1].round(2).ravel() for ring in shapely.get_rings(polygon))
    return "".join("M" + " ".join(f"{number:.9g}" for number in ring.tolist()) + "Z" for ring in rings)


def _encoded(image: Image.Image, kind: str, **options: Any) -> str:
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return data_url(buffer.getvalue(), kind)


def data_url(picture: bytes, kind: str = "png") -> str:
    return f"data:image/{kind};base64,{base64.b64encode(picture).decode()}"
