"""Finding red, green, blue and near-infrared among a scene's bands."""

from torchrs.core.errors import TorchrsError
from torchrs.raster.scenes.scene import Scene

# The place of each role among the extractor's bands.
_PLACES = {"red": 0, "green": 1, "blue": 2, "nir": 3, "nir08": 3}
_COLOURS = {0, 1, 2}


def in_band_order(scene: Scene) -> Scene:
    """Red, green, blue and any near-infrared: as the user chose, else by names, else by tags, else as they come."""
    if not scene.selected:
        scene = scene.select([scene.chosen[at] for at in _order_of(scene)])
    if len(scene.bands) not in (3, 4):
        raise _wrong_bands(f"{len(scene.bands)} band(s) are in use")
    return scene


def _order_of(scene: Scene) -> list[int]:
    """The positions of red, green, blue and any near-infrared among the bands in use."""
    bands = scene.bands
    named = [_PLACES.get(band.role) for band in bands]
    tagged = [_PLACES.get(band.tag) for band in bands]
    is_by_name = set(named) >= _COLOURS
    places = named if is_by_name else tagged
    if set(places) >= _COLOURS:
        order = [places.index(place) for place in range(4) if place in places]
    else:
        order = list(range(len(bands)))
    if len(bands) == 4 and len(order) == 3:
        # The band that is left over is near-infrared, unless it is named as something else.
        (spare,) = set(range(4)) - set(order)
        if not (is_by_name and bands[spare].name):
            order.append(spare)
    if any(named[at] not in (None, place) for place, at in enumerate(order)):
        raise _wrong_bands(f"the bands are {', '.join(scene.band_names[:12])}")
    return order


def _wrong_bands(found: str) -> TorchrsError:
    return TorchrsError(
        f"Finding buildings takes red, green, blue and optionally near-infrared, but {found}. Pick them in that order"
        " with --bidx, such as --bidx 3,2,1,4."
    )
