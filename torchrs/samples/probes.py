"""Pixels at which a model is tried, such as the windows around held-out samples, and reading them."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch

from torchrs.filters.chips import Chip
from torchrs.raster.labels.pixels import Labelled
from torchrs.samples.samples import Samples
from torchrs.samples.windows import SceneBlocks, read_around


class Probes(NamedTuple):
    """Pixels of the samples' scenes, which may be nodata. Each array is (probes,)."""

    scenes: np.ndarray
    rows: np.ndarray
    cols: np.ndarray

    @classmethod
    def at(cls, samples: Samples, chosen: np.ndarray) -> "Probes":
        return cls(samples.scene_numbers[chosen], samples.pixels.rows[chosen], samples.pixels.cols[chosen])

    @classmethod
    def near(cls, samples: Samples, count: int, distance: int) -> "Probes":
        """Random pixels within a distance of the samples."""
        random = np.random.default_rng(0)
        scenes, rows, cols = cls.at(samples, random.integers(len(samples.y), size=count))
        places = np.stack([rows, cols]) + random.integers(-distance, distance + 1, (2, count))
        is_inside = ((places >= 0) & (places < samples.scene_shapes[scenes].T)).all(0)
        return cls(scenes[is_inside], *places[:, is_inside])

    @classmethod
    def join(cls, *parts: "Probes") -> "Probes":
        return cls(*(np.concatenate(fields) for fields in zip(*parts, strict=True)))

    @property
    def size(self) -> int:
        return len(self.rows)

    def chips(self, samples: Samples, halo: int) -> Iterator[Chip]:
        """Read the valid probes with their halos, a window at a time. A chip's `samples` count among all probes."""
        for number, part in enumerate(samples.parts):
            own = np.flatnonzero(self.scenes == number)
            # The probes' numbers travel in the place of class codes.
            pixels = Labelled(self.rows[own], self.cols[own], own, own)
            for found, window, (values, valid, _) in read_around(SceneBlocks(part.scene.on_host()), pixels, halo):
                usable = found.select(found.pick(valid, window))
                if usable.size:
                    arrays = values, valid, usable.rows - window.row, usable.cols - window.col, usable.codes
                    image, mask, rows, cols, numbers = map(torch.from_numpy, arrays)
                    yield Chip(image, mask, rows, cols, numbers, (window.row, window.col))


class Windows(NamedTuple):
    """The square window around each held-out sample of some splits, as probes. The splits follow each other."""

    probes: Probes  # no pixel is repeated within a split
    numbers: list[np.ndarray]  # for each split (tests, side, side) counted among its own probes; -1 beyond the scene
    starts: np.ndarray  # (splits + 1,) where each split's probes begin

    @classmethod
    def around(cls, samples: Samples, tests: Sequence[np.ndarray], radius: int) -> "Windows":
        shapes = samples.scene_shapes
        limits = (len(shapes), *shapes.max(0))
        steps = np.arange(-radius, radius + 1)
        parts = []
        numbers = []
        for test in tests:
            scenes, rows, cols = (field[:, None, None] for field in Probes.at(samples, test))
            rows = rows + steps[:, None]
            cols = cols + steps
            is_inside = (rows >= 0) & (rows < shapes[scenes, 0]) & (cols >= 0) & (cols < shapes[scenes, 1])
            keys = np.ravel_multi_index((scenes, rows, cols), limits, mode="clip")
            distinct, inverse = np.unique(keys[is_inside], return_inverse=True)
            numbers.append(np.full(keys.shape, -1))
            numbers[-1][is_inside] = inverse
            parts.append(Probes(*np.unravel_index(distinct, limits)))
        none = Probes(*np.empty((3, 0), np.int64))
        return cls(Probes.join(none, *parts), numbers, np.cumsum([0, *(part.size for part in parts)]))

    def own(self, split: int) -> slice:
        """The probes of one split."""
        return slice(int(self.starts[split]), int(self.starts[split + 1]))
