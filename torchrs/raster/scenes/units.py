"""Whether images that are read as one scene have the same units."""

import logging
from collections.abc import Sequence

import numpy as np

from torchrs.raster.scenes.scene import Scene

log = logging.getLogger("torchrs")


def warn_of_raw_numbers(images: Sequence[Scene], names: Sequence[str]) -> None:
    """An image whose scale is applied, and one with whole numbers and no scale, are hardly in the same units."""
    scaled = [at for at, image in enumerate(images) if image.declares_scale and image.scaled is not False]
    raw = [at for at, image in enumerate(images) if not image.declares_scale and _holds_whole_numbers(image)]
    if scaled and raw:
        log.warning(
            f"{names[scaled[0]]} declares a scale or an offset and {names[raw[0]]} does not, so their values may be in"
            " different units. --no-scale uses the stored numbers of both."
        )


def _holds_whole_numbers(image: Scene) -> bool:
    return np.dtype(image.bands[0].dtype).kind != "f"
