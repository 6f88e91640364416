"""The finished pixels of a scene around its labels, in parts that fit in memory."""

from collections.abc import Iterator
from contextlib import contextmanager

from torchrs.core.threads import busy
from torchrs.raster.blocks import Window
from torchrs.raster.grid import Tile
from torchrs.raster.labels.pixels import TILE_SIZE, Labelled, Labels
from torchrs.raster.scenes.scene import Pixels, Scene
from torchrs.samples.streams import read_under
from torchrs.tiles.computing import finished_on_host
from torchrs.tiles.plan import aligned_side, tile_side
from torchrs.tiles.reading import read


class SceneBlocks:
    """A `Source` of a scene's decoded blocks, so that a window can be assembled in parts that fit in memory.

    Attributes:
        side: of the squares that the parts lie in. It divides the side of the tiles that labels are read in.
    """

    def __init__(self, scene: Scene) -> None:
        self.grid = scene.grid
        self.needs = scene.needs
        self.side = TILE_SIZE
        if scene.pixel_bytes:
            self.side = aligned_side(tile_side(scene.pixel_bytes + 4 * len(scene.bands), most=TILE_SIZE))
        self._scene = scene

    def assemble(self, window: Window) -> Window:
        return window

    def around(self, pixels: Labelled, window: Window, halo: int) -> Iterator[tuple[Labelled, Tile, Pixels]]:
        """Some pixels square by square, each time with the finished part of a window that holds them and their halo."""
        parts = [pixels] if self.side == TILE_SIZE else map(pixels.select, pixels.by_tile(self.side).values())
        for part in parts:
            with window.part(self.grid.clip(part.extent.grown(halo))) as (narrowed, _), busy():
                found = finished_on_host(self._scene, self._scene.assemble(narrowed))
            yield part, narrowed.tile, found


def read_around(blocks: SceneBlocks, pixels: Labelled, halo: int) -> Iterator[tuple[Labelled, Tile, Pixels]]:
    """Known pixels square by square, each time with a finished window that holds them and their halo."""
    parts = [pixels.select(members) for members in pixels.by_tile(TILE_SIZE).values()]
    windows = [blocks.grid.clip(part.extent.grown(halo)) for part in parts]
    with read(blocks, windows, enumerate(windows), "Reading around the samples") as results:
        for part, decoded in zip(parts, results, strict=True):
            yield from blocks.around(part, decoded, halo)


@contextmanager
def read_pixels_under(
    labels: Labels, blocks: SceneBlocks, halo: int, title: str
) -> Iterator[Iterator[tuple[Labelled, Tile, Pixels]]]:
    """As `read_under`, for a scene: its windows are finished, on the host and within the memory limit."""
    with read_under(labels, blocks, halo, title) as tiles:
        yield (found for pixels, _, window in tiles for found in blocks.around(pixels, window, halo))
