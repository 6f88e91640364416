"""Playoffs in Triton: a program a pixel, and a lane for each support vector of a block."""

from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from torchrs.core.device import on_device
from torchrs.ops.pairwise.cuda import add_term, kernel_values
from torchrs.ops.pivot_sum import Verdicts
from torchrs.ops.playoff import BLOCK_SLOTS, PairMachines


@triton.jit
def _play(
    query: tl.tensor, gamma: tl.tensor, blocks: tl.tensor, block: tl.tensor, stop: tl.tensor, relative: tl.tensor,
    growth: tl.tensor, FEATURES: tl.constexpr, SLOTS: tl.constexpr,
) -> Any:  # fmt: skip
    """The sum over some blocks, and its error."""
    sums = tl.zeros((SLOTS,), tl.float64)
    errors = tl.zeros((SLOTS,), gamma.dtype)
    while block < stop:
        row = blocks + block.to(tl.int64) * (FEATURES + 1) * SLOTS + tl.arange(0, SLOTS)
        distances = tl.zeros((SLOTS,), gamma.dtype)
        for feature in tl.static_range(FEATURES):
            distances = add_term(distances, tl.load(row + feature * SLOTS), tl.load(query + feature), True)
        terms = kernel_values(distances, gamma, True, 1, 0.0) * tl.load(row + FEATURES * SLOTS)
        sums += terms.to(tl.float64)
        errors += tl.abs(terms) * (distances * gamma * growth + relative)
        block += 1
    return tl.sum(sums), tl.sum(errors)


@triton.jit(do_not_specialize=["classes", "pixels"])
def _playoff(
    queries: tl.tensor, gammas: tl.tensor, starts: tl.tensor, blocks: tl.tensor, intercepts: tl.tensor,
    least_error: tl.tensor, relative: tl.tensor, growth: tl.tensor, classes: tl.tensor, signs: tl.tensor,
    leaders: tl.tensor, is_settled: tl.tensor, winners: tl.tensor, pixels: tl.tensor, FEATURES: tl.constexpr,
    SLOTS: tl.constexpr,
) -> None:  # fmt: skip
    pixel = tl.program_id(0).to(tl.int64)
    query = queries + pixel * FEATURES
    gamma = tl.load(gammas)
    contender = tl.load(leaders + pixel).to(tl.int32)
    beaten = tl.where(tl.load(is_settled + pixel) != 0, classes - 1, 0)
    changes = classes * 0  # a zero of the type that the loop carries
    while (beaten < classes - 1) & (changes < classes):
        is_first = contender <= beaten
        rival = beaten + is_first.to(tl.int32)
        lower = tl.minimum(contender, rival)
        pair = lower * (2 * classes - lower - 3) // 2 + tl.maximum(contender, rival) - 1
        place = signs + pair.to(tl.int64) * pixels + pixel
        sign = tl.load(place).to(tl.int32)
        if sign == 0:
            start = tl.load(starts + pair)
            stop = tl.load(starts + pair + 1)
            value, error = _play(query, gamma, blocks, start, stop, relative, growth, FEATURES, SLOTS)
            value += tl.load(intercepts + pair)
            sign = tl.where(tl.abs(value) > error + least_error, tl.where(value > 0, 1, -1), 0)
            tl.store(place, sign.to(tl.int8))
            # Every lane must see the sign if the duel comes up again.
            tl.debug_barrier()
        has_won = tl.where(is_first, sign, -sign) > 0
        contender = tl.where(has_won, contender, rival)
        beaten = tl.where(has_won, beaten + 1, 0)
        changes = tl.where(sign == 0, classes, tl.where(has_won, changes, changes + 1))
    tl.store(winners + pixel, tl.where(beaten == classes - 1, contender, -1))


def playoff(
    queries: Tensor, gamma: float, machines: PairMachines, classes: int, verdicts: Verdicts, winners: Tensor
) -> None:
    pixels, features = queries.shape
    with on_device(queries):
        _playoff[(pixels,)](
            queries, queries.new_full((1,), gamma), *machines, classes, *verdicts, winners, pixels, features,
            BLOCK_SLOTS, num_warps=1,
        )  # fmt: skip
