"""How a scene is read. Importing this does not import GDAL."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

# Left, bottom, right and top.
Bounds = tuple[float, float, float, float]


@dataclass(frozen=True)
class SceneOptions:
    """How a scene is read. The fields are keywords of `torchrs.open_scene`."""

    bands: Sequence[int | str] | None = None
    bounds: Bounds | None = None
    mask: Any = None
    mask_band: int | None = None
    mask_values: Sequence[int] | None = None
    mask_bits: Sequence[int] | None = None
    invert_mask: bool = False
    keep_clouds: bool = False
    nodata: float | None = None
    scale: bool | None = None
    offset: float | None = None
    resolution: float | None = None
    mosaic: bool = False
    series: bool = False
    composite: str | None = None
    any_names: bool = False

    @property
    def listed_bands(self) -> list[int | str]:
        """`bands` as a list, which is empty if none were chosen."""
        return [] if self.bands is None else np.ravel(np.array(self.bands, object)).tolist()

    @property
    def masks(self) -> list[Any]:
        if isinstance(self.mask, list | tuple):
            return list(self.mask)
        return [] if self.mask is None else [self.mask]

    def given(self) -> dict[str, bool]:
        """Whether each option was set."""
        return {option.name: getattr(self, option.name) is not option.default for option in fields(self)}
