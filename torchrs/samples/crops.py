"""The surroundings of training pixels, kept while a scene is sampled so that it need not be read again."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch

from torchrs.core.budget import host_budget
from torchrs.filters.chips import CELL, Chip
from torchrs.raster.grid import Tile
from torchrs.raster.labels.pixels import TILE_SIZE, Labelled
from torchrs.raster.scenes.scene import Pixels, Scene
from torchrs.samples.spill import Spill
from torchrs.samples.windows import SceneBlocks, read_around

# Crops beyond this go to temporary files.
_MEMORY_BYTES = 256 << 20


class _Crop(NamedTuple):
    tile: Tile
    pixels: Pixels


class Crops:
    """One crop of a scene for each cell that has training pixels, reaching `halo` pixels beyond them.

    `side` is that of the squares in which the pixels arrive. A cell is never larger, so it arrives all at once.
    """

    def __init__(self, halo: int, side: int = TILE_SIZE) -> None:
        self.halo = halo
        # With a halo wider than a cell, crops would mostly repeat each other.
        self._cell = side if halo > CELL else min(side, CELL)
        self._spill = Spill()
        self._crops: dict[tuple[int, int], _Crop] = {}
        self._bytes = 0
        self._next_trim = host_budget(64 << 20)

    @classmethod
    def read(cls, scene: Scene, pixels: Labelled, halo: int) -> "Crops":
        """The crops of pixels that were drawn without them."""
        blocks = SceneBlocks(scene.on_host())
        crops = cls(halo, blocks.side)
        for arrivals, window, found in read_around(blocks, pixels, halo):
            crops.add(arrivals, window, found)
        return crops

    def add(self, arrivals: Labelled, window: Tile, pixels: Pixels) -> None:
        """Keep the surroundings of some pixels, from a window that holds them."""
        for cell, members in arrivals.by_tile(self._cell).items():
            self._keep(cell, _Crop(window, pixels), arrivals.select(members))

    def _keep(self, cell: tuple[int, int], crop: _Crop, members: Labelled) -> None:
        """Keep a copy of only the part of a crop that a cell's pixels need."""
        tile = members.extent.grown(self.halo).overlap(crop.tile)
        place = tile.within(crop.tile)
        values = crop.pixels.values[:, *place]
        self._bytes += values.nbytes
        copy = self._spill.copy if self._bytes > host_budget(_MEMORY_BYTES) else np.ndarray.copy
        self._crops[cell] = _Crop(tile, Pixels(copy(values), copy(crop.pixels.valid[place])))

    def trim(self, kept: Labelled, now: bool = False) -> None:
        """Let go of what only pixels that are no longer kept needed: now, or whenever the crops have grown by half."""
        if now or self._bytes > self._next_trim:
            cells = kept.by_tile(self._cell)
            self._crops = {cell: self._crops[cell] for cell in cells}
            self._bytes = 0
            for cell, members in cells.items():
                self._keep(cell, self._crops[cell], kept.select(members))
            self._next_trim = max(self._next_trim, self._bytes * 3 // 2)

    def chips(self, pixels: Labelled, first_number: int) -> Iterator[Chip]:
        """The crops as chips, in which the pixels are numbered from `first_number`."""
        for cell, members in pixels.by_tile(self._cell).items():
            tile, (values, valid, _) = self._crops[cell]
            rows = torch.from_numpy(pixels.rows[members] - tile.row)
            cols = torch.from_numpy(pixels.cols[members] - tile.col)
            numbers = torch.from_numpy(first_number + members)
            yield Chip(torch.from_numpy(values), torch.from_numpy(valid), rows, cols, numbers, (tile.row, tile.col))
