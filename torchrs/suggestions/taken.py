"""The ground that has labels already."""

import logging
from collections.abc import Sequence

import numpy as np
from scipy.ndimage import maximum_filter

from torchrs.raster.grid import Tile
from torchrs.raster.labels.pixels import TILE_SIZE, Labelled, Labels
from torchrs.tiles.reading import read

log = logging.getLogger("torchrs")
# No place is suggested within so many rows and columns of a label, or of another place.
GAP = 5
# The labels are represented by so many pixels, from so many of their tiles.
_EXAMPLES = 1500
_EXAMPLE_TILES = 12


class Taken:
    """Where labels lie, at a bit a pixel of the tiles that have any.

    Attributes:
        examples: a sample of the labelled pixels, tile by tile.
    """

    def __init__(self, sets: Sequence[Labels], random: np.random.Generator) -> None:
        self._bits: dict[Tile, np.ndarray] = {}
        self.examples: list[Labelled] = []
        for labels in sets:
            self.examples += self._read(labels, random)
        each = max(_EXAMPLES // max(len(self.examples), 1), 1)
        self.examples = [part.select(np.arange(min(each, part.size))) for part in self.examples]
        self.examples.sort(key=lambda part: (part.rows[0] // TILE_SIZE, part.cols[0] // TILE_SIZE))

    def _read(self, labels: Labels, random: np.random.Generator) -> list[Labelled]:
        """Mark where some labels lie, and give examples of them."""
        examples: list[Labelled] = []
        seen = 0
        with read(labels, labels.tiles, title="Reading labels") as parts:
            for tile, part in zip(labels.tiles, parts, strict=True):
                if not part.size:
                    continue
                self._mark(tile, part)
                seen += 1
                examples.append(part.select(random.choice(part.size, min(part.size, _EXAMPLES), replace=False)))
                if len(examples) > _EXAMPLE_TILES:
                    # Every tile so far has the same chance of being among the examples.
                    del examples[min(int(random.integers(seen)), _EXAMPLE_TILES)]
        if not examples:
            log.warning(f"The labels of {labels} cover no pixel of the scene, so there are none to keep away from.")
        return examples

    def _mark(self, tile: Tile, part: Labelled) -> None:
        plane = np.zeros((TILE_SIZE, TILE_SIZE), bool)
        plane[part.rows - tile.row, part.cols - tile.col] = True
        cell = Tile(tile.row, tile.col, TILE_SIZE, TILE_SIZE)
        self._bits[cell] = np.packbits(plane, 1) | self._bits.get(cell, 0)

    def near(self, tile: Tile) -> np.ndarray:
        """(rows, cols) which pixels of a tile are labelled, or within `GAP` of one that is."""
        wider = tile.grown(GAP)
        cells = [cell for cell in wider.cut(TILE_SIZE, TILE_SIZE) if cell in self._bits]
        if not cells:
            return np.zeros(tile.shape, bool)
        is_labelled = np.zeros(wider.shape, bool)
        for cell in cells:
            shared = cell.overlap(wider)
            is_labelled[shared.within(wider)] = np.unpackbits(self._bits[cell], 1)[shared.within(cell)]
        return maximum_filter(is_labelled, 2 * GAP + 1)[tile.within(wider)]
