"""Adding up, tile by tile, what a map holds."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchrs.core.arrays import to_numpy
from torchrs.raster.grid import Grid, Tile
from torchrs.raster.legend import Legend

_HECTARE = 10_000


class Areas:
    """Pixels and true ground area of each class, and with `alpha` the bounds that alpha-cuts put on the area."""

    def __init__(self, grid: Grid, classes: int, alpha: float | None) -> None:
        self._grid, self._alpha = grid, alpha
        self.unit = "pixels" if grid.pixel_areas(Tile(0, 0, 1, 1)) is None else "ha"
        self._totals = np.zeros((4, classes))

    def add(self, tile: Tile, winners: Tensor, memberships: Tensor | None) -> None:
        """Count (rows, cols) winners, -1 where there is none, with their (classes, rows, cols) memberships."""
        classes, areas = self._totals.shape[1], self._grid.pixel_areas(tile)
        weights = np.ones(tile.rows) if areas is None else areas / _HECTARE
        slots = winners + 1 + (classes + 1) * torch.arange(tile.rows, device=winners.device)[:, None]
        counts = to_numpy(slots.flatten().bincount(minlength=tile.rows * (classes + 1))).reshape(tile.rows, -1)[:, 1:]
        self._totals[:2] += counts.sum(0), weights @ counts
        if self._alpha is not None and memberships is not None:
            from torchrs.fuzzy import alpha_cuts

            for bound, cut in enumerate(alpha_cuts(memberships.flatten(1).T, self._alpha), 2):
                inside = cut.unflatten(0, winners.shape) & (winners >= 0)[..., None]
                self._totals[bound] += weights @ to_numpy(inside.sum(1))

    def by_class(self, codes: tuple[int, ...], legend: Legend) -> list[dict[str, Any]]:
        rows = []
        for code, (pixels, area, lower, upper) in sorted(zip(codes, self._totals.T.tolist(), strict=True)):
            rows.append({"code": code, "name": legend.names_by_code.get(code, ""), "pixels": int(pixels), "area": area})
            if self._alpha is not None:
                rows[-1] |= {"lower_area": lower, "upper_area": upper}
        return rows
