"""The one loop over a scene's tiles: plan, read, compute, write and journal."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass, replace
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np
import torch

from torchrs import __version__
from torchrs.core.device import Device, describe_device, resolve_device, split_devices
from torchrs.core.errors import TorchrsError, check_number
from torchrs.core.limits import MAX_TILE_SIZE
from torchrs.core.overlap import behind
from torchrs.core.progress import job
from torchrs.core.threads import busy, thread_count
from torchrs.raster.grid import Tile
from torchrs.raster.outputs.base import Output
from torchrs.raster.scenes.scene import NO_VALID_PIXELS, Scene
from torchrs.tiles.computing import TileResult, TileTask, compute_here
from torchrs.tiles.dead_bands import refuse_dead_bands
from torchrs.tiles.journal import Entry, Journal, open_journal
from torchrs.tiles.plan import plan_workers, usual_tile_size

log = logging.getLogger("torchrs")
# With smaller tiles, the workers of a cluster finish closer together.
_CLUSTER_SIDE = 512


@dataclass(frozen=True)
class Run:
    """Where and how tiles are computed. Creating it checks what can be checked before any work."""

    device: Device = "auto"  # one, or a list such as "cuda:0,cuda:1"
    tile_size: int | None = None
    resume: bool = False
    scheduler: Any = None  # the address or `Client` of a Dask cluster

    def __post_init__(self) -> None:
        if self.tile_size is not None:
            check_number("tile_size", self.tile_size, 16, MAX_TILE_SIZE, whole=True)
        if self.scheduler is not None:
            if len(split_devices(self.device)) > 1:
                raise TorchrsError("With --scheduler, give one device; each worker uses its own of that name.")
            if find_spec("distributed") is None:
                raise TorchrsError('A scheduler needs Dask. Install it with: pip install ".[dask]"')

    def devices(self, scene: Scene) -> list[torch.device]:
        """This process's devices. "auto" follows a scene that is on a GPU."""
        return [resolve_device(name, scene.given) for name in split_devices(self.device)]

    def describe(self, scene: Scene) -> str:
        if self.scheduler is not None:
            return f"Dask workers ({self.device})"
        return ", ".join(map(describe_device, self.devices(scene)))


class Totals(NamedTuple):
    """What the tiles add up to."""

    sums: dict[str, np.ndarray]
    valid_pixels: int
    dropped: dict[str, int]  # pixels that are not valid, by the cause that the scene gives


def process(
    scene: Scene, task: TileTask, outputs: Sequence[Output], run: Run, title: str, usual_size: int | None = None
) -> Totals:
    """Compute every tile of a scene and write it to the outputs, which the caller has claimed.

    `usual_size` is the side of a tile if the user gave none; by default it follows from the memory limit.
    """
    size = run.tile_size or usual_size or _tile_size(scene, task, run)
    with ExitStack() as stack:
        journal = stack.enter_context(_journal(scene, task, outputs, run, size))
        for output in outputs:
            stack.enter_context(output.open(journal.tile_size))
        writer = _Writer(outputs, journal)
        tiles = scene.grid.tiles(journal.tile_size)
        finished = {tile for tile in tiles if writer.can_restore(tile)}
        missing = [tile for tile in tiles if tile not in finished]
        to_host = not all(output.takes_tensors for output in outputs)
        with (
            _computing(scene, task, missing, journal.tile_size, run, to_host) as results,
            behind(writer.write, threaded=to_host and len(tiles) > 1) as write,
            job(title, len(tiles)) as report,
        ):
            for done, tile in enumerate(tiles, 1):
                write(tile, None if tile in finished else next(results))
                report(done)
        for cause, count in writer.dropped.items():
            share = count / (writer.valid_pixels + writer.dropped.total())
            log.info(f"{count:,} pixels ({share:.1%}) are nodata: {cause}.")
        if not writer.valid_pixels:
            refuse_dead_bands(scene)
            raise TorchrsError(NO_VALID_PIXELS)
        for output in outputs:
            output.finish()
    return Totals(writer.sums, writer.valid_pixels, dict(writer.dropped))


def _tile_size(scene: Scene, task: TileTask, run: Run) -> int:
    if run.scheduler is not None:
        return min(usual_tile_size(task.pixel_bytes + scene.pixel_bytes, task.halo, is_shared=False), _CLUSTER_SIDE)
    is_shared = run.devices(scene)[0].type == "cpu" and thread_count() > 1
    return usual_tile_size(task.pixel_bytes + scene.pixel_bytes, task.halo, is_shared)


def _journal(
    scene: Scene, task: TileTask, outputs: Sequence[Output], run: Run, size: int
) -> AbstractContextManager[Journal]:
    paths = [output.path for output in outputs if output.path is not None]
    if not paths:
        return nullcontext(Journal(None, size))
    fingerprint = task.fingerprint() | {"input": scene.fingerprint(), "version of torchrs": __version__}
    fingerprint["options"] += repr((run.tile_size, outputs))
    return open_journal(paths, fingerprint, size, run.resume)


def _computing(
    scene: Scene, task: TileTask, tiles: list[Tile], size: int, run: Run, to_host: bool
) -> AbstractContextManager[Iterator[TileResult]]:
    if run.scheduler is not None:
        from torchrs.tiles.scheduler import compute_on_cluster

        return compute_on_cluster(scene, task, tiles, run.scheduler, str(run.device))
    workers = plan_workers(run.devices(scene), scene.grid, size, task.pixel_bytes + scene.pixel_bytes)
    return compute_here(scene, task, tiles, workers, to_host)


class _Writer:
    """Hands tiles to the outputs and the journal, and adds up their totals."""

    def __init__(self, outputs: Sequence[Output], journal: Journal) -> None:
        self.sums: dict[str, Any] = {}
        self.valid_pixels = 0
        self.dropped: Counter[str] = Counter()
        self._outputs = outputs
        self._journal = journal
        self._journalled = {name for output in outputs if not output.is_resumable for name in output.layers}

    def can_restore(self, tile: Tile) -> bool:
        """Whether an earlier run finished a tile, and all that it wrote of it is whole."""
        entry = self._journal.fetch(tile)
        if entry is None:
            return False
        pairs = zip(self._outputs, entry.checksums, strict=True)
        return all(output.holds(tile, checksum) for output, checksum in pairs if output.is_resumable)

    def write(self, tile: Tile, result: TileResult | None) -> None:
        """Write a tile that was just computed; without a result, one that can be restored."""
        with busy():
            if result is None:
                result = self._restore(tile)
            else:
                checksums = [output.write(tile, result.layers) for output in self._outputs]
                kept = replace(result, layers={name: result.layers[name] for name in self._journalled})
                if result.valid_pixels:
                    self._journal.store(tile, Entry(kept, checksums))
        self.valid_pixels += result.valid_pixels
        self.dropped += Counter(result.dropped)
        for name, total in result.totals.items():
            self.sums[name] = self.sums.get(name, 0) + total

    def _restore(self, tile: Tile) -> TileResult:
        entry = self._journal.fetch(tile)
        if entry is None:
            raise TorchrsError("A finished tile has gone from the resume folder. Run the same command again.")
        for output in self._outputs:
            if not output.is_resumable:
                output.write(tile, entry.result.layers)
        return entry.result
