"""Held-out samples where regions meet, for labels that were drawn inside regions and so show no edges.

The ground around the samples is cut into squares, which are shuffled. A sample keeps its own square and gets other
neighbours, as a pixel of the map does near the edge of its region.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchrs.samples.probes import Probes
from torchrs.samples.samples import Samples

# A square's side in pixels, and the most squares in one patchwork.
_SIDE = 12
_MOST_SQUARES = 400


class Patchwork(NamedTuple):
    """Squares side by side, with the places of the tests in them. It is on the host."""

    image: Tensor  # (bands, rows, cols) float32
    valid: Tensor  # (rows, cols)
    tests: np.ndarray  # positions among the tests that were asked for
    rows: np.ndarray
    cols: np.ndarray

    def wrapped(self, halo: int) -> tuple[Tensor, Tensor]:
        """The image and its mask with a halo, in which each edge meets the opposite one."""
        rows, cols = (torch.arange(-halo, size + halo, device="cpu") % size for size in self.valid.shape)
        return self.image[:, rows[:, None], cols], self.valid[rows[:, None], cols]


def patchworks(samples: Samples, tests: np.ndarray, random: np.random.Generator) -> Iterator[Patchwork]:
    """Patchworks that together hold each of the samples `tests` once."""
    scenes, rows, cols = Probes.at(samples, tests)
    shift = random.integers(_SIDE, size=2)
    within = (np.column_stack([rows, cols]) + shift) % _SIDE
    corners = np.column_stack([scenes, rows - within[:, 0], cols - within[:, 1]])
    squares, numbers = np.unique(corners, axis=0, return_inverse=True)
    sheets = math.ceil(len(squares) / _MOST_SQUARES)
    for chosen in np.array_split(random.permutation(len(squares)), sheets):
        across = math.isqrt(len(chosen) - 1) + 1
        # The last row is filled up with repeats.
        layout = np.resize(chosen, (math.ceil(len(chosen) / across), across))
        places = np.full(len(squares), -1)
        places[chosen] = np.arange(len(chosen))
        own = np.flatnonzero(places[numbers] >= 0)
        down, along = np.divmod(places[numbers[own]], across)
        image, valid = _read(samples, squares[layout])
        yield Patchwork(image, valid, own, down * _SIDE + within[own, 0], along * _SIDE + within[own, 1])


def _read(samples: Samples, squares: np.ndarray) -> tuple[Tensor, Tensor]:
    """The image and the mask of (down, across, 3) squares, each given by its scene, first row and first column."""
    scenes, rows, cols = np.moveaxis(squares.repeat(_SIDE, 0).repeat(_SIDE, 1), 2, 0)
    down, along = np.indices(scenes.shape) % _SIDE
    probes = Probes(scenes.ravel(), (rows + down).ravel(), (cols + along).ravel())
    places = np.column_stack([probes.rows, probes.cols])
    inside = np.flatnonzero(((places >= 0) & (places < samples.scene_shapes[probes.scenes])).all(1))
    image = torch.zeros(samples.X.shape[1], probes.size, device="cpu")
    valid = torch.zeros(probes.size, dtype=torch.bool, device="cpu")
    for chip in Probes(*(field[inside] for field in probes)).chips(samples, 0):
        found = torch.from_numpy(inside)[chip.samples]
        image[:, found] = chip.pick(chip.image).T
        valid[found] = True
    return image.unflatten(1, scenes.shape), valid.view(scenes.shape)
