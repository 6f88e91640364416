"""Training chips: the crops of a scene from which feature steps learn."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchrs.core.arrays import to_tensor
from torchrs.filters.planes import Origin, with_halo

# The training pixels in one square of this side share a chip, unless their halo is wider than it.
CELL = 128


class Chip(NamedTuple):
    """A crop of a scene around some training pixels, with the halo of each or the scene's edge."""

    image: Tensor  # (features, rows, cols) float32, or uint8, int16 or uint16 to save memory
    valid: Tensor  # (rows, cols) bool; elsewhere the image is arbitrary but finite
    rows: Tensor  # (samples,) int64 positions of the training pixels, which are valid
    cols: Tensor
    samples: Tensor  # (samples,) int64, their numbers in y
    origin: Origin = (0, 0)

    def moved(self, device: torch.device) -> "Chip":
        """The chip on a device, with its image in the dtype that it has."""
        tensors = self.image, self.valid, self.rows, self.cols, self.samples
        image, valid, rows, cols, samples = (tensor.to(device) for tensor in tensors)
        return Chip(image, valid, rows, cols, samples, self.origin)

    def to(self, device: torch.device) -> "Chip":
        """The chip on a device, with a float32 image. That may be four times as large, so convert one at a time."""
        chip = self.moved(device)
        return chip._replace(image=chip.image.float())

    def pick(self, planes: Tensor) -> Tensor:
        """(samples, planes) float32 values at the training pixels, from (planes, rows, cols)."""
        # PyTorch has few kernels for uint16, so those are picked as the same bits in int16.
        bits = planes.view(torch.int16) if planes.dtype == torch.uint16 else planes
        picked = bits[:, self.rows, self.cols]
        return picked.view(planes.dtype).float().T


def narrowed(chip: Chip, halo: int) -> list[Chip]:
    """A chip as views of it, one for each cell that has training pixels, which reach only `halo` beyond them."""
    cells = torch.stack([(chip.rows + chip.origin[0]) // CELL, (chip.cols + chip.origin[1]) // CELL], 1)
    pieces = []
    for cell in cells.unique(dim=0):
        members = (cells == cell).all(1)
        rows = chip.rows[members]
        cols = chip.cols[members]
        extent = slice(int(rows.min()), int(rows.max()) + 1), slice(int(cols.min()), int(cols.max()) + 1)
        around, _ = with_halo(extent, halo, chip.valid.shape)
        top, left = (span.start for span in around)
        origin = chip.origin[0] + top, chip.origin[1] + left
        image = chip.image[:, *around]
        pieces.append(Chip(image, chip.valid[around], rows - top, cols - left, chip.samples[members], origin))
    return pieces or [chip]


def in_order(chips: Sequence[Chip], parts: Sequence[Tensor]) -> Tensor:
    """Join one (samples, ...) tensor a chip, in y's order."""
    order = torch.cat([chip.samples for chip in chips]).argsort()
    return torch.cat(list(parts))[order.to(parts[0].device)]


def spectra(chips: Sequence[Chip]) -> Tensor:
    """(samples, features) float32 of the training pixels, in y's order."""
    return in_order(chips, [chip.pick(chip.image) for chip in chips])


def select(chips: Sequence[Chip], samples: Any) -> list[Chip]:
    """The chips for `y[samples]`, where `samples` are distinct numbers. They share their images with `chips`."""
    device = chips[0].samples.device
    chosen = to_tensor(samples, device, torch.int64)
    total = sum(len(chip.samples) for chip in chips)
    new_numbers = chosen.new_full((total,), -1)
    new_numbers[chosen] = torch.arange(len(chosen), device=device)
    subset = []
    for chip in chips:
        numbers = new_numbers[chip.samples]
        kept = numbers >= 0
        if kept.any():
            subset.append(chip._replace(rows=chip.rows[kept], cols=chip.cols[kept], samples=numbers[kept]))
    return subset
