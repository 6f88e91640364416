"""Laying planes of pixels out as the fields that `potts_updates` takes, and back."""

from torch import Tensor

from torchrs.core.memory import large_empty
from torchrs.ops.potts import ALIGNMENT


def to_field(planes: Tensor) -> Tensor:
    """The field of float32 (planes, rows, cols)."""
    count, rows, cols = planes.shape
    cells = -(-cols // 2)
    width = (cells // ALIGNMENT + 1) * ALIGNMENT
    field = large_empty((rows + 2, 2, count, width), planes.dtype, planes.device)
    field[0] = 0
    field[-1] = 0
    field[..., cols // 2 :] = 0
    for parity in (0, 1):
        given = planes[:, :, parity::2]
        field[1:-1, parity, :, : given.shape[2]] = given.transpose(0, 1)
    return field


def write_planes(field: Tensor, planes: Tensor) -> Tensor:
    """Overwrite (planes, rows, cols) with the values of its field."""
    for parity in (0, 1):
        target = planes[:, :, parity::2]
        target.copy_(field[1:-1, parity, :, : target.shape[2]].transpose(0, 1))
    return planes


def colour_class(field: Tensor, row_parity: int, col_parity: int) -> Tensor:
    """A (planes, rows, width) view of the pixels with these parities."""
    return field[1 + row_parity : -1 : 2, col_parity].transpose(0, 1)
