"""Reading, computing and writing tiles at the same time."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from typing import TypeVar

import numpy as np

from torchrs.core.errors import check_number
from torchrs.core.memory import host_budget
from torchrs.core.progress import job
from torchrs.raster.grid import Tile
from torchrs.raster.scene import Scene
from torchrs.raster.writer import BLOCK, Writer

T = TypeVar("T")
_TILE_BYTES = 128 << 20

# Takes a tile, and the values and validity of it and its halo. Gives a (bands, rows, cols) array for each writer.
Compute = Callable[[Tile, np.ndarray, np.ndarray], Sequence[np.ndarray]]


def choose_tile_size(planes: int, requested: int | None = None) -> int:
    """The side of a tile on which so many float32 planes are held at once: at most 1,024, and aligned to blocks."""
    if requested is not None:
        check_number("tile_size", requested, 16, 8192, whole=True)
        return requested
    side = min(int((host_budget(_TILE_BYTES) / 4 / planes) ** 0.5), 1024)
    return side // BLOCK * BLOCK or max(1 << side.bit_length() >> 1, 32)


def read_ahead(
    scene: Scene, tiles: Sequence[Tile], halo: int, compute: Callable[[Tile, np.ndarray, np.ndarray], T]
) -> Iterator[tuple[Tile, T]]:
    """Compute each tile while the next is read."""
    with scene.reader(tiles[0].rows + 2 * halo) as read, ThreadPoolExecutor(1) as reading:
        upcoming = reading.submit(read, tiles[0].grown(halo))
        for number, tile in enumerate(tiles, 1):
            values, valid = upcoming.result()
            if number < len(tiles):
                upcoming = reading.submit(read, tiles[number].grown(halo))
            yield tile, compute(tile, values, valid)


def write_behind(results: Iterable[tuple[Tile, T]], write: Callable[[Tile, T], None], total: int, title: str) -> None:
    """Write each result while the next is computed."""
    with ThreadPoolExecutor(1) as writing, job(title, total) as report:
        written: Future[None] = writing.submit(lambda: None)
        for number, (tile, result) in enumerate(results, 1):
            written.result()
            written = writing.submit(write, tile, result)
            report(number)
        written.result()


def process_tiles(scene: Scene, size: int, halo: int, compute: Compute, writers: Sequence[Writer], title: str) -> None:
    """Read, compute and write a whole scene. No more than three tiles are ever held."""

    def write(tile: Tile, results: Sequence[np.ndarray]) -> None:
        for writer, result in zip(writers, results, strict=True):
            writer(tile, result)

    tiles = scene.grid.tiles(size)
    with closing(read_ahead(scene, tiles, halo, compute)) as results:  # type: ignore[type-var]
        write_behind(results, write, len(tiles), title)
