"""What building extraction found."""

from dataclasses import asdict, dataclass
from typing import Any


@dataclass(frozen=True)
class BuildingsResult:
    """What `extract_buildings` wrote."""

    path: str
    buildings: int
    area_m2: float
    share: float  # of the valid pixels
    bands: tuple[int, ...]  # the numbers of red, green, blue and any near-infrared, from 1
    pixel_size: float
    sun_azimuth: float  # clockwise from north, or from image-up without georeferencing
    sun_estimated: bool
    refused: bool  # whether the evidence was too weak to mark anything
    warning: str | None
    thresholds: tuple[float, ...] | None  # the low and the high one on confidence; None if refused
    outline: str = "pixels"
    # These are None without labels.
    known: int | None = None  # the footprints in the scene that were given
    new: int | None = None  # the buildings that none of them matches
    label_offset: tuple[float, float] | None = None  # the metres east and north by which they were moved

    def summary(self) -> dict[str, Any]:
        return asdict(self)
