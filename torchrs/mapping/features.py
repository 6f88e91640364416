"""The features of one tile."""

from dataclasses import dataclass

from torch import Tensor

from torchrs.core.state import fingerprint
from torchrs.filters.planes import blanked
from torchrs.filters.stack import FeatureStack
from torchrs.raster.grid import Tile
from torchrs.tiles.computing import TileResult


@dataclass(frozen=True)
class TileFeatures:
    """A `TileTask` with the layer "features", which is NaN at nodata."""

    stack: FeatureStack

    @property
    def halo(self) -> int:
        return self.stack.halo

    @property
    def pixel_bytes(self) -> int:
        return 4 * (self.stack.n_features_in_ + 2 * self.stack.outputs)

    def fingerprint(self) -> dict[str, str]:
        return {"feature steps": fingerprint(self.stack), "options": ""}

    def compute(self, tile: Tile, image: Tensor, valid: Tensor) -> TileResult:
        given = tile.grown(self.halo)
        own = tile.within(given)
        features = self.stack.apply_part(image.float(), valid, own, (given.row, given.col))
        return TileResult({"features": blanked(features, valid[own])}, {}, int(valid[own].count_nonzero()))
