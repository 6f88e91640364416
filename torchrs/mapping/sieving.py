"""Merging the small patches of a map that is being made. Its tiles wait as a draft until the last one is there."""

import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby, islice
from pathlib import Path
from typing import Self

import numpy as np
import torch

from torchrs.core.errors import TorchrsError
from torchrs.core.estimator import favour_winners
from torchrs.core.files import PathLike, hidden_beside
from torchrs.core.progress import job
from torchrs.mapping.classes import measure_classes
from torchrs.model.model import Model
from torchrs.patches.runs import NO_CODE, Runs, runs_in, strips_of
from torchrs.patches.sieve import sieved
from torchrs.patches.sizes import MinArea
from torchrs.raster.grid import Grid, Tile
from torchrs.raster.maps import Codes
from torchrs.raster.outputs.base import Layers, Output, WrappedOutput
from torchrs.raster.outputs.geotiff import map_type


class Sieving(Output):
    """Takes the tiles of the layer "map", and of "proba" if that is among its `layers`.

    When it finishes, it writes the sieved "map", "proba" and "confidence" to the final outputs. The draft lies in the
    run's resume folder, so a run that is killed while it sieves computes no tile again.

    Attributes:
        pixels, areas: of the sieved map, as in a `Tally`.
    """

    def __init__(
        self, model: Model, grid: Grid, min_area: MinArea, layers: tuple[str, ...], alpha: float | None,
        finals: Sequence[Output],
    ) -> None:  # fmt: skip
        self.layers = layers
        self.pixels = np.zeros(len(model.codes), np.int64)
        self.areas = np.zeros((1 if alpha is None else 3, len(model.codes)))
        self._codes = np.array(model.codes)
        self._dtype, self._nodata = map_type(model.codes)
        self._grid = grid
        self._min_area = min_area
        self._alpha = alpha
        self._finals = finals
        paths = [final.path for final in finals if final.path is not None]
        self._draft = _DraftOnDisk(paths[0]) if paths else _DraftInMemory()
        self.is_resumable = bool(paths)

    def __repr__(self) -> str:
        return repr((self.layers, self._min_area, self._alpha))

    @property
    def outputs(self) -> list[Output]:
        """What the tile engine is given. Only `finish` writes to the final outputs."""
        return [self, *map(WrappedOutput, self._finals)]

    @contextmanager
    def open(self, tile_size: int) -> Iterator[Self]:
        self._tiles = self._grid.tiles(tile_size)
        yield self

    def write(self, tile: Tile, layers: Layers) -> int:
        checksum = 0
        for name in self.layers:
            values = np.ascontiguousarray(layers[name], self._dtype if name == "map" else np.float32)
            self._draft.store(name, tile, values)
            checksum = zlib.crc32(values.data, checksum)
        return checksum

    def holds(self, tile: Tile, checksum: int) -> bool:
        found = 0
        try:
            for name in self.layers:
                found = zlib.crc32(self._draft.fetch(name, tile).data, found)
        except (OSError, EOFError, ValueError):
            return False
        return found == checksum

    def finish(self) -> None:
        rows_of_tiles = [list(tiles) for _, tiles in groupby(self._tiles, lambda tile: tile.row)]
        with (
            job("Merging small patches", len(rows_of_tiles)) as report,
            sieved(self._strips(rows_of_tiles), self._grid, self._min_area, folder=self._draft.folder) as merged,
        ):
            for done, tiles in enumerate(rows_of_tiles, 1):
                band = self._band(tiles)
                strips = islice(merged, len(strips_of(band)))
                positions = np.concatenate([self._positions(runs) for runs in strips])
                for tile in tiles:
                    self._write_final(tile, np.ascontiguousarray(positions[tile.within(band)]))
                report(done)

    def _band(self, tiles: list[Tile]) -> Tile:
        return tiles[0]._replace(cols=self._grid.cols)

    def _strips(self, rows_of_tiles: list[list[Tile]]) -> Iterator[Runs]:
        for tiles in rows_of_tiles:
            codes = np.hstack([self._draft.fetch("map", tile)[0] for tile in tiles])
            yield from runs_in(self._band(tiles), Codes(codes, codes != self._nodata))

    def _positions(self, runs: Runs) -> np.ndarray:
        """(rows, cols) positions among the model's classes, -1 for none."""
        order = self._codes.argsort()
        found = order[self._codes.searchsorted(runs.codes, sorter=order)]
        return runs._replace(codes=np.where(runs.codes == NO_CODE, NO_CODE, found)).painted("int16", -1)

    def _write_final(self, tile: Tile, positions: np.ndarray) -> None:
        winners = torch.from_numpy(positions)
        # A position of -1 takes the last of these.
        codes = np.array([*self._codes, self._nodata], self._dtype).take(positions)
        layers = {"map": codes[None]}
        shares = torch.empty(0)
        if "proba" in self.layers:
            shares = torch.from_numpy(self._draft.fetch("proba", tile))
            is_merged = torch.from_numpy(codes != self._draft.fetch("map", tile)[0])
            merged = favour_winners(shares[:, is_merged].T, winners[is_merged].long())
            shares[:, is_merged] = merged.T
            layers |= {"proba": shares.numpy(), "confidence": shares.amax(0, keepdim=True).numpy()}
        for final in self._finals:
            final.write(tile, layers)
        pixels, areas = measure_classes(self._grid, tile, winners, len(self._codes), shares, self._alpha)
        self.pixels += pixels
        self.areas += areas


class _DraftOnDisk:
    """A file for each layer of each tile, in the resume folder of an output."""

    def __init__(self, output: PathLike) -> None:
        self.folder = hidden_beside(output, "resume")
        self._output = output

    def _file(self, name: str, tile: Tile) -> Path:
        return self.folder / f"{name}_{tile.row}_{tile.col}.npy"

    def store(self, name: str, tile: Tile, values: np.ndarray) -> None:
        try:
            np.save(self._file(name, tile), values)
        except OSError as error:
            raise TorchrsError(f"Cannot write the draft of {self._output}. Is the disk full? {error}") from error

    def fetch(self, name: str, tile: Tile) -> np.ndarray:
        return np.load(self._file(name, tile))


class _DraftInMemory:
    folder = None

    def __init__(self) -> None:
        self._arrays: dict[tuple[str, Tile], np.ndarray] = {}

    def store(self, name: str, tile: Tile, values: np.ndarray) -> None:
        self._arrays[name, tile] = values.copy()

    def fetch(self, name: str, tile: Tile) -> np.ndarray:
        return self._arrays[name, tile]
