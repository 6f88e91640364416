"""The buildings of one tile."""

import logging
from copy import deepcopy
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from torchrs.core.arrays import to_numpy, to_tensor
from torchrs.core.state import fingerprint
from torchrs.mapping.buildings.training import PIXEL_BYTES
from torchrs.pu import BuildingExtractor, Buildings
from torchrs.pu.buildings.collar import without_collar
from torchrs.raster.grid import Grid, Tile
from torchrs.raster.legend import Legend
from torchrs.raster.outputs.geotiff import map_type
from torchrs.tiles.computing import TileResult

if TYPE_CHECKING:
    from torchrs.mapping.buildings.known import KnownFootprints

log = logging.getLogger("torchrs")
LEGEND = Legend((0, 1), ("other", "building"), ("#e8e4da", "#d1392f"))
_, NODATA = map_type(LEGEND.codes)
_HALO_METRES = 50
# In the file's own pixels, which bounds the memory for very fine imagery.
_LARGEST_HALO = 768


@dataclass(frozen=True)
class TileBuildings:
    """A `TileTask` with the layers "mask" and "confidence".

    Regions are not strictly local, so buildings are found in fixed blocks of the scene, whatever the tiles are.
    """

    extractor: BuildingExtractor
    grid: Grid
    collar: list[float]
    known: "KnownFootprints | None"
    block_side: int
    whole: dict[str, np.ndarray] | None  # the layers of a scene that was mapped as it was learnt
    _copies: dict[torch.device, BuildingExtractor] = field(default_factory=dict)

    pixel_bytes = PIXEL_BYTES

    @property
    def halo(self) -> int:
        if self.whole is not None:
            return 0
        finest = self.extractor.pixel_size / max(self.extractor.reduction.squeeze) ** 0.5
        return min(round(_HALO_METRES / finest), _LARGEST_HALO) + self.extractor.grid_step

    def tile_size(self, asked: int) -> int:
        """The side of the tiles, which hold whole blocks."""
        if self.whole is not None:
            return asked
        side = max(asked // self.block_side, 1) * self.block_side
        if side != asked:
            log.info(f"Tiles are {side:,} pixels a side, to hold whole blocks. A lower --memory makes those smaller.")
        return side

    def fingerprint(self) -> dict[str, str]:
        options = self.collar, self.block_side, self.known and self.known.fingerprint()
        return {"model": fingerprint(self.extractor), "options": repr(options)}

    def compute(self, tile: Tile, image: Tensor, valid: Tensor) -> TileResult:
        if self.whole is not None:
            layers = {name: values[:, *tile.within(self.grid.extent)] for name, values in self.whole.items()}
        else:
            shape = 1, *tile.shape
            layers = {"mask": np.empty(shape, np.uint8), "confidence": np.empty(shape, np.float32)}
            for cell in tile.cut(self.block_side, self.block_side):
                block = cell.overlap(tile)
                place = block.grown(self.halo).within(tile.grown(self.halo))
                for name, values in self._block(block, image[:, *place].float(), valid[place]).items():
                    layers[name][:, *block.within(tile)] = values
        valid_pixels = int(np.count_nonzero(layers["mask"] != NODATA))
        return TileResult({name: torch.from_numpy(values) for name, values in layers.items()}, {}, valid_pixels)

    def _block(self, block: Tile, image: Tensor, valid: Tensor) -> dict[str, np.ndarray]:
        """The layers of a block, from the pixels of it and its halo."""
        given = block.grown(self.halo)
        if self.collar:
            valid = to_tensor(without_collar(to_numpy(image), to_numpy(valid), self.collar), image.device)
        window = _aligned(self.grid.clip(given), self.extractor.grid_step)
        place = window.within(given)
        known = None if self.known is None else self.known.draw(window)
        found = self._extractor_on(image.device).extract(image[:, *place], valid[place], known=known)
        layers = as_layers(found, to_numpy(valid[place]))
        return {name: values[:, *block.within(window)] for name, values in layers.items()}

    def _extractor_on(self, device: torch.device) -> BuildingExtractor:
        if device not in self._copies:
            self._copies[device] = deepcopy(self.extractor).set_params(device=str(device))
        return self._copies[device]


def as_layers(found: Buildings, valid: np.ndarray) -> dict[str, np.ndarray]:
    """The (1, rows, cols) mask and confidence, with their nodata."""
    return {
        "mask": np.where(valid, to_numpy(found.mask), np.uint8(NODATA))[None],
        "confidence": np.where(valid, to_numpy(found.confidence), np.float32(np.nan))[None],
    }


def _aligned(window: Tile, step: int) -> Tile:
    """A window with its corner moved inwards to a multiple of `step`."""
    down, right = -window.row % step, -window.col % step
    return Tile(window.row + down, window.col + right, window.rows - down, window.cols - right)
