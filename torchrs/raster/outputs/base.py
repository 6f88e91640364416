"""What the tile engine needs of an output."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Self

from torchrs.core.files import PathLike
from torchrs.raster.grid import Tile

# The (bands, rows, cols) results of a tile, by name.
Layers = Mapping[str, Any]


class Output:
    """A file or an array that is filled tile by tile, row by row."""

    # The file that it writes, if any.
    path: PathLike | None = None
    # The names of the layers that it takes.
    layers: tuple[str, ...]
    # Whether it takes tensors on any device, and not only NumPy arrays.
    takes_tensors = False
    # Whether what is written outlasts an interrupted run. If not, the journal keeps its layers to write them again.
    is_resumable = False

    def open(self, tile_size: int) -> AbstractContextManager[Self]:
        """Make it ready to be written. A file gets its name when the block ends without an error."""
        raise NotImplementedError

    def write(self, tile: Tile, layers: Layers) -> int:
        """Write a tile. A resumable output gives a checksum for `holds`; any other gives 0."""
        raise NotImplementedError

    def holds(self, tile: Tile, checksum: int) -> bool:
        """For a resumable output, whether an interrupted run left this tile whole. It then counts as written."""
        raise NotImplementedError

    def finish(self) -> None:
        """Complete it, and check that it is whole. No output of a run gets its name before all have passed."""


class WrappedOutput(Output):
    """Has the engine open, finish and name another output, but passes no tile of the engine's on to it."""

    layers = ()

    def __init__(self, output: Output) -> None:
        self.path = output.path
        self._output = output

    def __repr__(self) -> str:
        return repr(self._output)

    @contextmanager
    def open(self, tile_size: int) -> Iterator[Self]:
        with self._output.open(tile_size):
            yield self

    def write(self, tile: Tile, layers: Layers) -> int:
        return 0

    def finish(self) -> None:
        self._output.finish()
