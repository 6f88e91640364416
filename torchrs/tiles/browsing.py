"""Reading a scene in any order and at any zoom, for someone who looks around it. This does not import PyTorch."""

import math
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from torchrs.core.budget import host_budget
from torchrs.core.cache import Cache
from torchrs.core.threads import Pool, thread_count
from torchrs.core.watching import check_cancelled
from torchrs.raster.blocks import Block, BlockWindow, Layout, Need, Window
from torchrs.raster.grid import Grid, Tile
from torchrs.raster.preview import DirectReader
from torchrs.raster.scenes.scene import Pixels, Scene
from torchrs.raster.scenes.series.scene import DatedScene
from torchrs.tiles.decoding import Decoder

# The side of the squares in which finished pixels are read and kept.
CELL = 256
_PIECE = 128
_BLOCK_BYTES = 384 << 20
_PIECE_BYTES = 384 << 20
_CELL_BYTES = 256 << 20
_MOST_LAYOUTS = 16


def extent_at(grid: Grid, level: int) -> Tile:
    """The pixels of a level, each of which stands for 2**level of the grid's a side."""
    return Tile(0, 0, math.ceil(grid.rows / 2**level), math.ceil(grid.cols / 2**level))


def finished_pixels(scene: Scene, pixels: Pixels) -> Pixels:
    """Only a scene of several dates has a last step, which needs PyTorch."""
    if not isinstance(scene, DatedScene):
        return pixels
    from torchrs.tiles.computing import finished_on_host

    return finished_on_host(scene, pixels)


class SceneBrowser:
    """Windows of one scene, in any choice of its bands and masks. What it decodes is kept. Any thread may use it."""

    def __init__(self) -> None:
        self._layouts: Cache[Any, Layout] = Cache(_MOST_LAYOUTS)
        self._blocks: Cache[Any, np.ndarray] = Cache(host_budget(_BLOCK_BYTES))
        self._pieces: Cache[Any, np.ndarray] = Cache(host_budget(_PIECE_BYTES))
        self._cells: Cache[Any, Pixels] = Cache(host_budget(_CELL_BYTES))
        # Two threads that want the same blocks would otherwise both decode them.
        self._decoding = threading.Lock()

    def assemble(self, scene: Scene, window: Tile) -> Pixels:
        """The same as the tile engine reads for a window, which may overhang the grid."""
        layout = self._layout(scene)
        return scene.assemble(BlockWindow(layout, window, self._decoded(layout, layout.blocks(window))))

    def assemble_often(self, scene: Scene, window: Tile) -> Pixels:
        """As `assemble`, for one of many small windows that are read again and again.

        Their whole blocks would not fit in memory, so the pieces that they need are kept apart.
        """
        layout = self._layout(scene)
        wholes = {piece: block for block in layout.blocks(window) for piece in _pieces(layout, block, window)}
        keys = {piece: _block_key(layout, piece) for piece in wholes}
        found = self._pieces.found(keys.values())
        missing = [piece for piece, key in keys.items() if key not in found]
        blocks = self._decoded(layout, list(dict.fromkeys(wholes[piece] for piece in missing)))
        for piece in missing:
            whole = wholes[piece]
            values = blocks[whole][:, *piece.tile.within(whole.tile)].copy()
            found[keys[piece]] = values
            self._pieces.keep(keys[piece], values, values.nbytes)
        return scene.assemble(BlockWindow(layout, window, {piece: found[key] for piece, key in keys.items()}))

    def read(self, scene: Scene, level: int, window: Tile) -> Pixels:
        """The finished pixels of a window within a level. Above level 0 they come from overviews, if there are any."""
        if level == 0:
            return finished_pixels(scene, self.assemble(scene, window))
        cells, parts = zip(*self.cells(scene, level, window), strict=True)
        values = np.empty((len(scene.bands), *window.shape), np.result_type(*(part.values for part in parts)))
        valid = np.empty(window.shape, bool)
        for cell, part in zip(cells, parts, strict=True):
            shared = cell.overlap(window)
            values[:, *shared.within(window)] = part.values[:, *shared.within(cell)]
            valid[shared.within(window)] = part.valid[shared.within(cell)]
        return Pixels(values, valid)

    def cells(self, scene: Scene, level: int, window: Tile) -> Iterator[tuple[Tile, Pixels]]:
        """Each square of a level that a window touches, with its finished pixels, which must not be changed."""
        for square in window.cut(CELL, CELL):
            cell = square.overlap(extent_at(scene.grid, level))
            yield cell, self._cell(scene, level, cell)

    def _decoded(self, layout: Layout, blocks: list[Block]) -> dict[Block, np.ndarray]:
        keys = {block: _block_key(layout, block) for block in blocks}
        found = self._blocks.found(keys.values())
        if len(found) < len(keys):
            with self._decoding:
                check_cancelled()
                found |= self._blocks.found(keys.values())
                missing = [block for block, key in keys.items() if key not in found]
                for block, values in zip(missing, _decode(layout, missing), strict=True):
                    found[keys[block]] = values
                    self._blocks.keep(keys[block], values, values.nbytes)
        return {block: found[key] for block, key in keys.items()}

    def _layout(self, scene: Scene) -> Layout:
        key = _choice(scene)
        layout = self._layouts.found([key]).get(key) or Layout(scene, sparse=True)
        self._layouts.keep(key, layout, 1)
        return layout

    def _cell(self, scene: Scene, level: int, cell: Tile) -> Pixels:
        key = _choice(scene), level, cell
        if found := self._cells.found([key]):
            return found[key]
        check_cancelled()
        covered = scene.grid.clip(Tile(*(number << level for number in cell)))
        if level == 0:
            assembled = self.assemble(scene, cell)
        else:
            with DirectReader(scene) as reader:
                assembled = reader.read(covered, cell.shape)
        values, valid, _ = finished_pixels(scene, assembled)
        pixels = Pixels(values, valid)
        self._cells.keep(key, pixels, values.nbytes + valid.nbytes)
        return pixels


def _choice(scene: Scene) -> tuple[tuple[int, ...], int]:
    return scene.chosen, len(scene.masks)


def _block_key(layout: Layout, block: Block) -> Any:
    layer = layout.layers[block.layer]
    return layer.aligned.file, layer.numbers, block.tile


def _pieces(layout: Layout, block: Block, window: Tile) -> list[Block]:
    """The parts of a block that a window needs."""
    layer = layout.layers[block.layer]
    needed = layer.aligned.own_window(window.overlap(layer.footprint)).overlap(block.tile)
    return [Block(block.layer, piece.overlap(block.tile)) for piece in needed.cut(_PIECE, _PIECE)]


def _decode(layout: Layout, blocks: list[Block]) -> list[np.ndarray]:
    with Decoder(layout, thread_count()) as decoder:
        # A stream that is read out of order starts again from its beginning.
        is_sequential = any(layout.layers[block.layer].is_sequential for block in blocks)
        with Pool(1 if is_sequential else thread_count()) as pool:
            return list(pool.map(decoder.decode, blocks))


@dataclass(frozen=True)
class BrowsedScene(Scene):
    """A scene whose windows come from a browser, so that a job which is run again and again decodes them once."""

    source: Any = None
    browser: Any = None

    @classmethod
    def of(cls, scene: Scene, browser: SceneBrowser) -> Self:
        shared = {field.name: getattr(scene, field.name) for field in fields(Scene)}
        return cls(**shared, source=scene, browser=browser)

    @cached_property
    def original(self) -> Scene:
        """The scene that it stands for, with the bands that it has in use."""
        if self.chosen == self.source.chosen:
            return self.source
        return replace(self.source, chosen=self.chosen, selected=self.selected)

    @property
    def needs(self) -> list[Need]:
        return []

    def assemble(self, window: Window) -> Pixels:
        check_cancelled()
        return self.browser.assemble_often(self.original, window.tile)

    def finish(self, pixels: Pixels) -> Pixels:
        return self.original.finish(pixels)

    def fingerprint(self) -> str:
        return self.original.fingerprint()

    def on_days(self, days: Sequence[float]) -> Scene:
        return self if tuple(days) == self.days else self.original.on_days(days)

    @property
    def days(self) -> tuple[float, ...]:
        return self.source.days

    @property
    def declares_scale(self) -> bool:
        return self.original.declares_scale

    @property
    def spare_bands(self) -> list[int]:
        return self.original.spare_bands

    @property
    def pixel_bytes(self) -> int:
        return self.original.pixel_bytes
