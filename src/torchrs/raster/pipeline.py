"""Reading, computing and writing tiles at the same time."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from torchrs.core.errors import check_number
from torchrs.core.progress import job
from torchrs.raster.grid import Tile
from torchrs.raster.scene import Scene
from torchrs.raster.writer import BLOCK, Writer

_TILE_BYTES = 64 << 20

# Takes a tile, and the values and validity of it and its halo. Gives a (bands, rows, cols) array for each writer.
Compute = Callable[[Tile, np.ndarray, np.ndarray], Sequence[np.ndarray]]


def choose_tile_size(planes: int, requested: int | None = None) -> int:
    """The side of a tile on which so many float32 planes are held at once: whole blocks, at most 1,024 pixels."""
    if requested is not None:
        check_number("tile_size", requested, 16, 8192, whole=True)
        return requested
    return min(max(int((_TILE_BYTES / 4 / planes) ** 0.5) // BLOCK, 1) * BLOCK, 1024)


def process_tiles(scene: Scene, size: int, halo: int, compute: Compute, writers: Sequence[Writer], title: str) -> None:
    """While one tile is computed, the next is read and the last is written. No more are ever held."""
    tiles = scene.grid.tiles(size)

    def write(tile: Tile, results: Sequence[np.ndarray]) -> None:
        for writer, result in zip(writers, results, strict=True):
            writer(tile, result)

    with (
        scene.reader(size + 2 * halo) as read,
        ThreadPoolExecutor(1) as reading,
        ThreadPoolExecutor(1) as writing,
        job(title, len(tiles)) as report,
    ):
        upcoming, written = reading.submit(read, tiles[0].grown(halo)), writing.submit(int)
        for number, tile in enumerate(tiles, 1):
            values, valid = upcoming.result()
            if number < len(tiles):
                upcoming = reading.submit(read, tiles[number].grown(halo))
            results = compute(tile, values, valid)
            written.result()
            written = writing.submit(write, tile, results)  # type: ignore[arg-type]
            report(number)
        written.result()
