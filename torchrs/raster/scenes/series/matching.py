"""Finding the same bands on every date."""

import logging
from collections.abc import Sequence

from torchrs.core.errors import TorchrsError
from torchrs.raster.scenes.bands import are_named_alike, matching_numbers
from torchrs.raster.scenes.scene import Scene
from torchrs.raster.scenes.series.grouping import has_colours
from torchrs.raster.scenes.series.scene import Acquisition

log = logging.getLogger("torchrs")


def matched(acquisitions: Sequence[Acquisition], any_names: bool) -> tuple[list[Acquisition], tuple[int, ...]]:
    """The acquisitions with their `numbers`, and which of the first one's bands to use."""
    first = acquisitions[0]
    result = [one._replace(numbers=_numbers(first, one, any_names)) for one in acquisitions]
    shared = first.image.chosen
    for one in result:
        lacking = [number for number in shared if not one.numbers[number - 1]]
        if not lacking:
            continue
        names = ", ".join(first.image.select(lacking).band_names)
        shared = tuple(number for number in shared if number not in lacking)
        if first.image.selected or not shared:
            raise TorchrsError(
                f"{one.name} lacks {names}, which {first.name} has; its bands are {', '.join(one.image.band_names)}."
                " Give every date the same bands, or choose them by name or role with --bidx."
            )
        log.warning(f"{one.name} lacks {names}, so no date uses that.")
    return result, shared


def _numbers(first: Acquisition, other: Acquisition, any_names: bool) -> tuple[int, ...]:
    """For each band of the first date, the number of the same band of another, or 0."""
    ours, theirs = first.image, other.image
    own_numbers = range(1, len(ours.stack) + 1)
    if are_named_alike(ours.stack, theirs.stack):
        return tuple(own_numbers)
    if not any_names and _is_named(ours) and _is_named(theirs):
        by_name = matching_numbers(ours.stack, theirs.stack)
        # Names that all differ and tell no colour may be those of the images, and not of their bands.
        if by_name or (has_colours(ours) and has_colours(theirs)):
            return tuple(by_name.get(number, 0) for number in own_numbers)
    if len(ours.chosen) != len(theirs.chosen):
        raise TorchrsError(
            f"{first.name} has {len(ours.chosen)} band(s) and {other.name} has {len(theirs.chosen)}, and no names tell"
            " which are the same. Give every date the same bands."
        )
    by_position = dict(zip(ours.chosen, theirs.chosen, strict=True))
    return tuple(by_position.get(number, 0) for number in own_numbers)


def _is_named(image: Scene) -> bool:
    return all(band.name or band.role for band in image.bands)
