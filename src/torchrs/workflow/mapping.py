"""Classifying a whole scene, tile by tile."""

import os
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchrs.core.arrays import to_numpy, to_tensor
from torchrs.core.device import Device, describe_device, resolve_device
from torchrs.core.errors import TorchrsError, check_number
from torchrs.core.files import PathLike, check_outputs
from torchrs.raster.grid import Tile
from torchrs.raster.pipeline import choose_tile_size, process_tiles
from torchrs.raster.scene import Scene, Source, open_scene
from torchrs.raster.writer import check_geotiff_names, map_type, raster_writer
from torchrs.workflow.areas import Areas
from torchrs.workflow.model import Model, load
from torchrs.workflow.registry import SMOOTHERS, Parameters, build, is_fuzzy, split_parameters

ALPHA = 0.25


@dataclass(frozen=True)
class MapResult:
    """What a map holds."""

    path: str
    device: str
    area_unit: str  # "ha", or "pixels" without a CRS
    classes: list[dict[str, Any]]  # code, name, pixels and area; for fuzzy methods lower_area and upper_area too
    nodata_pixels: int
    routes: dict[str, float]  # the share of pixels that got their label in each way, where a method has several

    def summary(self) -> dict[str, Any]:
        return asdict(self)


@dataclass(frozen=True)
class MapOptions:
    """How a map is made and written. Creating it checks what can be checked before any work.

    Attributes:
        proba, confidence: paths for a raster of every class's probability, and for one of the highest.
        smooth: "mrf" or "majority".
        alpha: the alpha-cut that brackets a fuzzy method's areas.
        creation_options: GDAL's, for the GeoTIFFs.
    """

    output: PathLike
    proba: PathLike | None = None
    confidence: PathLike | None = None
    smooth: str | None = None
    alpha: float = ALPHA
    tile_size: int | None = None
    creation_options: Mapping[str, Any] | None = None
    overwrite: bool = False

    def __post_init__(self) -> None:
        check_geotiff_names(*self.paths)
        check_number("alpha", self.alpha, 0, 0.5)
        choose_tile_size(1, self.tile_size)

    @property
    def paths(self) -> list[PathLike | None]:
        return [self.output, self.proba, self.confidence]

    def smoother(self, params: Parameters | None, device: torch.device, seed: int) -> tuple[Any, dict[str, Any]]:
        """The smoother, if any, with the parameters that name it; and the other parameters."""
        own = {key: value for key, value in (params or {}).items() if key.startswith(f"{self.smooth}.")}
        others = {key: value for key, value in (params or {}).items() if key not in own}
        if self.smooth is None:
            return None, others
        smoother = build(SMOOTHERS, self.smooth, split_parameters(own, [self.smooth])[self.smooth], device, seed)
        check_number("The smoother's halo", smoother.halo, 0)
        return smoother, others


def predict(
    model: Model | PathLike,
    scene: Source,
    output: PathLike,
    *,
    params: Parameters | None = None,
    device: Device = "auto",
    seed: int = 0,
    **options: Any,
) -> MapResult:
    """Write the map of a scene as a GeoTIFF. `options` are those of `MapOptions`, such as `overwrite` and `proba`.

    `params` sets the smoother's parameters, as "mrf.strength".
    """
    settings, place, scene = MapOptions(output, **options), resolve_device(device), open_scene(scene)
    check_outputs(settings.paths, settings.overwrite, [*scene.files, None if isinstance(model, Model) else model])
    smoother, others = settings.smoother(params, place, seed)
    for name in others:
        raise TorchrsError(f"The parameter {name} cannot change after training; only those of --smooth can be set.")
    model = model if isinstance(model, Model) else load(model)
    return write_map(model, model.inputs.match(scene), settings, smoother, place)


def write_map(model: Model, scene: Scene, options: MapOptions, smoother: Any, device: torch.device) -> MapResult:
    mapper = _Mapper(model, scene, options, smoother, device)
    planes = len(scene.bands) + 2 * len(model.learner.mean) + 3 * len(model.codes) * mapper.needs_probabilities
    titles = [model.legend.title(code) for code in model.codes]
    layers = zip(options.paths, (["class"], titles, ["confidence"]), (model.legend, None, None), strict=True)
    with ExitStack() as stack:
        writers = [
            stack.enter_context(
                raster_writer(path, scene.grid, names, legend, options.overwrite, options.creation_options)
            )
            for path, names, legend in layers
            if path is not None
        ]
        process_tiles(scene, choose_tile_size(planes, options.tile_size), mapper.halo, mapper, writers, "Mapping")
        if not mapper.valid_pixels:
            raise TorchrsError("The scene has no valid pixels: everywhere, at least one band is nodata.")
    return mapper.result()


class _Mapper:
    """Turns tiles into the arrays to write, and keeps the totals."""

    def __init__(self, model: Model, scene: Scene, options: MapOptions, smoother: Any, device: torch.device) -> None:
        self._model, self._scene, self._options, self._smoother, self._device = model, scene, options, smoother, device
        self._routes = getattr(model.estimator.set_params(device=str(device)), "ROUTES", ())
        self._context = smoother.halo if smoother else 0
        self.halo = self._context + model.learner.stack.halo
        self.needs_probabilities = any((smoother, options.proba, options.confidence, is_fuzzy(model.method)))
        dtype, nodata = map_type(model.codes)
        self._codes = np.array([*model.codes, nodata], dtype)
        self._areas = Areas(scene.grid, len(model.codes), options.alpha if is_fuzzy(model.method) else None)
        self._route_counts = np.zeros(len(self._routes), np.int64)
        self._strays, self._probed, self.valid_pixels = np.zeros(len(scene.bands)), 0, 0

    def __call__(self, tile: Tile, values: np.ndarray, valid: np.ndarray) -> list[np.ndarray]:
        wider = tile.grown(self._context)
        crop, inner = wider.within(tile.grown(self.halo)), tile.within(wider)
        self._probe(values[:, *crop][:, *inner], valid[crop][inner])
        image, mask = to_tensor(values, self._device), to_tensor(valid, self._device)
        winners, routes, shares = self._classify(image, mask, crop)
        if self._smoother:
            inputs = self._model.inputs
            mean, deviation = (
                to_tensor(a, self._device, torch.float32)[:, None, None] for a in (inputs.mean, inputs.deviation)
            )
            guide = (
                (image[:, *crop] - mean) / deviation.where(deviation > 0, 1)
                if getattr(self._smoother, "edges", 0)
                else None
            )
            shares = self._smoother.smooth(shares, winners >= 0, guide, wider[:2])
            winners = shares.max(0).indices.where(winners >= 0, -1)

        winners, shares = winners[inner], None if shares is None else shares[:, *inner]
        self._areas.add(tile, winners, shares)
        if routes is not None:
            self._route_counts += to_numpy((routes[inner].flatten() + 1).bincount(minlength=len(self._routes) + 1)[1:])
        results = [self._codes[to_numpy(winners)][None]]
        if shares is not None:
            shares = shares.masked_fill(winners < 0, torch.nan)
            results += [to_numpy(shares)] if self._options.proba else []
            results += [to_numpy(shares.amax(0, keepdim=True))] if self._options.confidence else []
        return results

    def _classify(self, image: Tensor, mask: Tensor, crop: tuple[slice, slice]) -> tuple[Tensor, Any, Any]:
        """(rows, cols) winners and routes, -1 for none, and (classes, rows, cols) probabilities of the crop."""
        valid = mask[crop]
        if not valid.any():
            zeros = image.new_zeros(len(self._model.codes), *valid.shape) if self.needs_probabilities else None
            return torch.full_like(valid, -1, dtype=torch.int64), None, zeros
        features = self._model.learner.stack.apply(image, mask)[:, *crop].flatten(1)
        where = None if valid.all() else valid.flatten().nonzero()[:, 0]
        winners, shares, routes = self._model.learner.classify(
            (features if where is None else features.index_select(1, where)).T, self.needs_probabilities
        )
        if routes is not None and "rejected" in self._routes:
            winners = winners.where(routes != self._routes.index("rejected"), -1)

        def spread(values: Tensor, fill: int) -> Tensor:
            if where is not None:
                values = values.new_full((*values.shape[:-1], valid.numel()), fill).index_copy_(-1, where, values)
            return values.unflatten(-1, valid.shape)

        return (
            spread(winners, -1),
            routes if routes is None else spread(routes, -1),
            shares if shares is None else spread(shares.T.float(), 0),
        )

    def _probe(self, values: np.ndarray, valid: np.ndarray) -> None:
        """Compare a sprinkling of the tile's pixels with the training data."""
        pixels = values[:, ::11, ::11][:, valid[::11, ::11]].T
        self._strays += self._model.inputs.strays(pixels)
        self._probed += len(pixels)
        self.valid_pixels += int(np.count_nonzero(valid))

    def result(self) -> MapResult:
        self._model.inputs.warn_of_drift(self._strays / max(self._probed, 1), self._scene.band_names)
        classes, grid = self._areas.by_class(self._model.codes, self._model.legend), self._scene.grid
        nodata = grid.rows * grid.cols - sum(row["pixels"] for row in classes)
        routes = dict(zip(self._routes, (self._route_counts / self.valid_pixels).tolist(), strict=True))
        path, device = os.fspath(self._options.output), describe_device(self._device)
        return MapResult(path, device, self._areas.unit, classes, nodata, routes)
