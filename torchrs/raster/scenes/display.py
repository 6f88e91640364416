"""Which bands of a scene to show. Importing this does not import PyTorch."""

from collections.abc import Sequence

from torchrs.core.errors import TorchrsError
from torchrs.raster.scenes.scene import Scene


def display_bands(scene: Scene, rgb: Sequence[int] | None = None) -> list[int]:
    """Three band numbers to show: true colour where bands are known as such, and otherwise false colour."""
    if rgb:
        if len(rgb) != 3:
            raise TorchrsError(f"Give three bands to show as red, green and blue, not {len(rgb)}.")
        return list(rgb)
    # A product has its true colours whichever of its bands are in use.
    numbers = [*scene.chosen, *scene.spare_bands] if scene.products else scene.chosen
    roles = [scene.stack[number - 1].role for number in numbers]
    # A time series shows its middle day.
    day = f" day {scene.days[len(scene.days) // 2]:g}" if scene.days else ""
    for names in (("red", "green", "blue"), ("nir", "red", "green")):
        colours = [name + day for name in names]
        if set(colours) <= set(roles):
            return [numbers[roles.index(colour)] for colour in colours]
    count = len(scene.bands)
    if count <= 3 or all(band.is_colour for band in scene.bands[:3]):
        places = [min(at, count - 1) for at in range(3)]
    else:
        # Near-infrared, red and green of Landsat and of most 4-band sensors; about the same in a hyperspectral cube.
        places = [3, 2, 1] if count <= 30 else [count // 4, count // 7, count // 12]
    return [scene.chosen[at] for at in places]
