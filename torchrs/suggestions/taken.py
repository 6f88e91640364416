"""The ground that has labels already."""

import numpy as np
from scipy.ndimage import maximum_filter

from torchrs.raster.grid import Tile
from torchrs.raster.labels.pixels import TILE_SIZE, Labelled, Labels
from torchrs.tiles.reading import read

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

    def __init__(self, labels: Labels | None, random: np.random.Generator) -> None:
        self._bits: dict[Tile, np.ndarray] = {}
        self.examples: list[Labelled] = []
        if labels is None:
            return
        with read(labels, labels.tiles, title="Reading labels") as parts:
            for tile, part in zip(labels.tiles, parts, strict=True):
                if part.size:
                    self._add(tile, part, random)
        each = _EXAMPLES // max(len(self.examples), 1)
        self.examples = [part.select(np.arange(min(each, part.size))) for part in self.examples]
        self.examples.sort(key=lambda part: (part.rows[0] // TILE_SIZE, part.cols[0] // TILE_SIZE))

    def _add(self, tile: Tile, part: Labelled, random: np.random.Generator) -> None:
        plane = np.zeros((TILE_SIZE, TILE_SIZE), bool)
        plane[part.rows - tile.row, part.cols - tile.col] = True
        self._bits[Tile(tile.row, tile.col, TILE_SIZE, TILE_SIZE)] = np.packbits(plane, 1)
        # Every tile so far has the same chance of being among the examples.
        self.examples.append(part.select(random.choice(part.size, min(part.size, _EXAMPLES), replace=False)))
        if len(self.examples) > _EXAMPLE_TILES:
            drawn = int(random.integers(len(self._bits)))
            del self.examples[min(drawn, _EXAMPLE_TILES)]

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
