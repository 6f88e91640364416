"""Potts updates in Triton: a program holds every class of a block of pixels in registers."""

from collections.abc import Sequence

import triton
import triton.language as tl
from torch import Tensor

from torchrs.core.device import on_device
from torchrs.ops.potts import Update

_VALUES = 2048


@triton.jit(do_not_specialize=["row_parity", "col_parity"])
def _potts_update(
    beliefs: tl.tensor, evidence: tl.tensor, weights: tl.tensor, present: tl.tensor, row_parity: tl.tensor,
    col_parity: tl.tensor, scale: tl.tensor, classes: tl.tensor, pixels: tl.tensor, cells: tl.tensor, line: tl.tensor,
    VARYING: tl.constexpr, CLASSES: tl.constexpr, PIXELS: tl.constexpr,
) -> None:  # fmt: skip
    pixel = tl.program_id(0).to(tl.int64) * PIXELS + tl.arange(0, PIXELS)[None, :]
    c = tl.arange(0, CLASSES)[:, None].to(tl.int64)
    inside = pixel < pixels
    real = (c < classes) & inside
    cell = pixel % cells
    number = 2 * (2 * (pixel // cells) + row_parity + 1) + col_parity
    half = classes * line
    here = number * half + c * line + cell
    # The neighbours on the left and right are in the row's other half.
    left = tl.where(col_parity == 1, -half, half - 1)

    field = tl.load(evidence + here, real, 0.0)
    for n in tl.static_range(8):
        # Its place in the window of 3 x 3, whose middle is the pixel itself.
        place = n + n // 4
        offset = (place // 3 - 1) * 2 * half
        if place % 3 != 1:
            offset += left + place % 3 // 2
        weight = tl.load(weights + (8 * number + n) * line + cell, inside, 0.0) if VARYING else tl.load(weights + n)
        field += weight * tl.load(beliefs + here + offset, real, 0.0)
    field = tl.where(c < classes, field, -float("inf"))
    odds = tl.exp((field - tl.max(field, 0)[None, :]) * scale)
    factor = tl.load(present + number * line + cell, inside, 0.0) / tl.sum(odds, 0)[None, :]
    tl.store(beliefs + here, odds * factor, real)


def potts_updates(
    beliefs: Tensor, evidence: Tensor, weights: Tensor, present: Tensor, cells: int, updates: Sequence[Update]
) -> None:
    padded_rows, _, classes, line = beliefs.shape
    height = triton.next_power_of_2(classes)
    block = max(_VALUES // height, 8)
    warps = min(4 * height * block // _VALUES, 16)
    with on_device(beliefs):
        for row_parity, col_parity, temperature in updates:
            pixels = len(range(row_parity, padded_rows - 2, 2)) * cells
            if pixels:
                _potts_update[(triton.cdiv(pixels, block),)](
                    beliefs, evidence, weights, present, row_parity, col_parity, 1 / temperature, classes, pixels,
                    cells, line, weights.ndim > 1, height, block, num_warps=warps,
                )  # fmt: skip
