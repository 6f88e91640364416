"""Classifying one tile."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchrs.accuracy.areas import areas_inside, count_classes
from torchrs.core.arrays import to_numpy, to_tensor
from torchrs.core.state import fingerprint
from torchrs.model.calibration import Calibration
from torchrs.model.model import Model
from torchrs.model.smoothing import Finished, finish, guide, smoothing_halo
from torchrs.raster.grid import Grid, Tile
from torchrs.raster.outputs.arrays import tensor_type
from torchrs.raster.outputs.geotiff import map_type
from torchrs.tiles.computing import TileResult

# A scene is compared with the training data at every so many rows and columns.
_PROBE_STEP = 11
_TEXTURE_PLANES = 6


class Drift(NamedTuple):
    """Sums over some of the valid pixels, which show whether a scene is like the training data."""

    probed: np.ndarray  # how many they are
    outside: np.ndarray  # (bands,) how many lie well outside the training range
    scores: np.ndarray  # (bands,) their z-scores
    zeros: np.ndarray  # (bands,) how many are exactly 0


class Tally(NamedTuple):
    """What a map holds."""

    pixels: np.ndarray  # (classes,)
    areas: np.ndarray  # (1, classes); or with alpha-cuts (3, classes): the area, then its lower and upper bound
    routes: np.ndarray  # (routes,) pixels


class _Planes(NamedTuple):
    winners: Tensor  # (rows, cols) positions among the classes, -1 for none
    routes: Tensor | None  # (rows, cols), -1 for none
    shares: Tensor  # (classes, rows, cols), or no classes if probabilities are not needed


@dataclass(frozen=True)
class TileClassifier:
    """A `TileTask` with the layers "map", "proba" and "confidence". Its totals are a `Drift` and a `Tally`."""

    model: Model
    grid: Grid
    layers: tuple[str, ...] = ("map",)
    alpha: float | None = None  # of the alpha-cuts, for a fuzzy method
    tallies: bool = True

    @property
    def halo(self) -> int:
        context = self.model.context
        return self._smoothing_halo + max(self.model.pipeline.stack.halo, context.halo if context else 0)

    @property
    def _smoothing_halo(self) -> int:
        return smoothing_halo(self.model.smoother, self.model.context)

    @property
    def _looks_around(self) -> bool:
        return self.model.smoother is not None or self.model.context is not None

    @property
    def needs_probabilities(self) -> bool:
        return self._looks_around or self.layers != ("map",) or self.alpha is not None

    @property
    def pixel_bytes(self) -> int:
        planes = len(self.model.bands.names) + 2 * len(self.model.pipeline.mean)
        if self.needs_probabilities:
            planes += len(self.model.codes) * (4 if self._looks_around else 3)
        if self.model.context:
            # The context needs its scores and a few planes of texture, and the bands are copied only once.
            planes += len(self.model.codes) + _TEXTURE_PLANES - len(self.model.pipeline.mean)
        return 4 * planes

    def fingerprint(self) -> dict[str, str]:
        # To a user who gives --smooth, it is an option and not another model.
        options = self.layers, self.alpha, self.tallies, fingerprint(self.model.smoother)
        return {"model": replace(self.model, smoother=None).digest(), "options": repr(options)}

    def compute(self, tile: Tile, image: Tensor, valid: Tensor) -> TileResult:
        model = self.model
        given = _trimmed(tile, self.halo, valid)
        inside = given.within(tile.grown(self.halo))
        image = image[:, *inside]
        valid = valid[inside]
        around = tile.grown(self._smoothing_halo).overlap(given)
        in_given = around.within(given)
        scores = None if model.context is None else model.context.scores(image, valid, in_given, (given.row, given.col))
        winners, routes, shares = self._classify(image, valid, in_given, (given.row, given.col))
        edges = guide(model.smoother, model.bands, image[:, *in_given])
        finished = finish(winners, shares, model.context, scores, model.smoother, edges, (around.row, around.col))

        inner = tile.within(around)
        winners = finished.winners[inner]
        planes = _Planes(winners, None if routes is None else routes[inner], self._probabilities(finished, inner))
        own = tile.within(given)
        totals = self._drift(tile, image[:, *own], valid[own])._asdict()
        if self.tallies:
            totals |= self._tally(tile, planes)._asdict()
        return TileResult(self._layers(planes), totals, int(valid[own].count_nonzero()))

    def _probabilities(self, finished: Finished, inner: tuple[slice, slice]) -> Tensor:
        """(classes, rows, cols) as they are written: calibrated, unless they are a fuzzy method's memberships."""
        shares = finished.shares[:, *inner]
        smoothed = None if finished.smoothed is None else finished.smoothed[:, *inner]
        calibration = self.model.calibration
        if self.layers == ("map",) or self.model.estimator.TAGS.fuzzy or (calibration is None and smoothed is None):
            return shares if smoothed is None else smoothed
        return (calibration or Calibration()).apply(shares, smoothed, finished.winners[inner])

    def _classify(self, image: Tensor, mask: Tensor, crop: tuple[slice, slice], origin: tuple[int, int]) -> _Planes:
        """Classify the valid pixels of a crop of the image."""
        valid = mask[crop]
        classes = len(self.model.codes) if self.needs_probabilities else 0
        no_shares = torch.zeros((), device=image.device).expand(classes, *valid.shape)
        count = int(valid.count_nonzero())
        if not count:
            return _Planes(torch.full(valid.shape, -1, device=image.device), None, no_shares)
        pipeline = self.model.pipeline
        places = None if count == valid.numel() else valid.flatten().nonzero()[:, 0]
        # Bands that go straight to the estimator are converted there, a chunk at a time.
        if pipeline.stack.steps:
            planes = pipeline.stack.apply_part(image.float(), mask, crop, origin)
        else:
            planes = image[:, *crop]
        features = planes.flatten(1) if places is None else planes.float().flatten(1).index_select(1, places)
        found = pipeline.classify(features.T, self.needs_probabilities)

        def as_planes(values: Tensor, fill: int) -> Tensor:
            if places is not None:
                values = values.new_full((*values.shape[:-1], valid.numel()), fill).index_copy_(-1, places, values)
            return values.unflatten(-1, valid.shape)

        return _Planes(
            as_planes(pipeline.winners(found), -1),
            as_planes(found.routes, -1) if self.tallies and found.routes is not None else None,
            no_shares if found.probabilities is None else as_planes(found.probabilities.T.float().contiguous(), 0),
        )

    def _layers(self, planes: _Planes) -> dict[str, Tensor]:
        winners, _, shares = planes
        dtype, nodata = map_type(self.model.codes)
        # A winner of -1 takes the last of these.
        codes = to_tensor(np.array([*self.model.codes, nodata], tensor_type(dtype)), winners.device)
        layers = {"map": codes.take(winners)[None]}
        if "proba" in self.layers:
            layers["proba"] = shares.masked_fill(winners < 0, torch.nan)
        if "confidence" in self.layers:
            layers["confidence"] = shares.amax(0, keepdim=True).masked_fill(winners < 0, torch.nan)
        return layers

    def _drift(self, tile: Tile, image: Tensor, valid: Tensor) -> Drift:
        # The lattice is the scene's, so that the same pixels are probed at any tile size.
        rows = slice(-tile.row % _PROBE_STEP, None, _PROBE_STEP)
        cols = slice(-tile.col % _PROBE_STEP, None, _PROBE_STEP)
        lattice = to_numpy(image[:, rows, cols])
        probes = lattice[:, to_numpy(valid[rows, cols])].T
        bands = self.model.bands
        return Drift(np.array(len(probes)), bands.count_outside(probes), bands.sum_scores(probes), (probes == 0).sum(0))

    def _tally(self, tile: Tile, planes: _Planes) -> Tally:
        winners, routes, shares = planes
        pixels, areas = measure_classes(self.grid, tile, winners, len(self.model.codes), shares, self.alpha)
        by_route = np.zeros(len(self.model.estimator.ROUTES), np.int64)
        if routes is not None:
            by_route[:] = [int((routes == route).count_nonzero()) for route in range(len(by_route))]
        return Tally(pixels, areas, by_route)


def _trimmed(tile: Tile, halo: int, valid: Tensor) -> Tile:
    """A tile with as much of its halo as holds data. Around a small scene, the rest would be most of the work."""
    if not halo:
        return tile
    # One transfer, as the host waits for each.
    has_data = to_numpy(torch.cat([valid.byte().amax(1), valid.byte().amax(0)]))
    needs_row, needs_col = np.split(has_data, [len(valid)])
    needs_row[halo:-halo] = 1
    needs_col[halo:-halo] = 1
    whole = tile.grown(halo)
    return Tile.holding(whole.row + np.flatnonzero(needs_row), whole.col + np.flatnonzero(needs_col))


def measure_classes(
    grid: Grid, tile: Tile, winners: Tensor, classes: int, shares: Tensor, alpha: float | None
) -> tuple[np.ndarray, np.ndarray]:
    """A tile's pixels and areas, as in a `Tally`. Its (classes, rows, cols) `shares` matter only with `alpha`."""
    counted = count_classes(grid, tile, winners, classes, torch)
    areas = [counted.areas]
    if alpha is not None:
        from torchrs.fuzzy import alpha_cuts

        for cut in alpha_cuts(shares.contiguous().flatten(1).T, alpha):
            inside = cut.T.unflatten(1, winners.shape) & (winners >= 0)
            areas.append(areas_inside(grid, tile, inside, torch))
    return counted.pixels, np.stack(areas)
