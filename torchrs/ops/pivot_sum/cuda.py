"""Pivot sums in Triton: a thread keeps a query, its sums and its least distance in registers while pivots stream by."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from torchrs.core.device import on_device
from torchrs.ops.kernel_sum.cuda import _MAX_OUTPUTS, _RUN, _add_each, _add_weighted
from torchrs.ops.pairwise.cuda import FEW_FEATURES, kernel_values, load_features, measure_held, measure_tile, zero_sums
from torchrs.ops.pivot_sum import Approximation, Verdicts

_ROWS = 32
_PIVOTS = 4
_ROOT_TWO = tl.constexpr(2**0.5)


@triton.jit(do_not_specialize=["length", "count", "outputs"])
def _pivot_sum(
    queries: tl.tensor, gammas: tl.tensor, pivots: tl.tensor, slopes: tl.tensor, weights: tl.tensor,
    intercepts: tl.tensor, residuals: tl.tensor, floors: tl.tensor, signs: tl.tensor, won: tl.tensor,
    length: tl.tensor, count: tl.tensor, outputs: tl.tensor, FEATURES: tl.constexpr, OUTPUTS: tl.constexpr,
    PIVOTS: tl.constexpr, ROWS: tl.constexpr,
) -> None:  # fmt: skip
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[None, :]
    first = tl.program_id(1).to(tl.int64) * OUTPUTS
    query = queries + tl.minimum(row, length - 1) * FEATURES
    held = load_features(query, 1, FEATURES if FEATURES <= FEW_FEATURES else 0)
    gamma = tl.load(gammas)
    weights += first * count

    least = tl.full((1, ROWS), float("inf"), gamma.dtype)
    slope = tl.zeros((1, ROWS), gamma.dtype)
    sums = zero_sums(OUTPUTS, (1, ROWS), tl.float64)
    start = count * 0  # a zero of the type that the loop carries
    while start < count:
        run = zero_sums(OUTPUTS, (1, ROWS), gamma.dtype)
        end = tl.minimum(start + _RUN, count)
        while start < end:
            # Past the end, the last pivot is measured again.
            number = tl.minimum(start + tl.arange(0, PIVOTS)[:, None], count - 1)
            pivot = pivots + number * FEATURES
            if FEATURES <= FEW_FEATURES:
                distances = measure_held(pivot, held, True)
            else:
                distances = measure_tile(pivot, query, 1, FEATURES, True)
            nearest = tl.min(distances, 0, keep_dims=True)
            its_slope = tl.max(tl.where(distances == nearest, tl.load(slopes + number), 0.0), 0, keep_dims=True)
            slope = tl.where(nearest < least, its_slope, slope)
            least = tl.minimum(least, nearest)
            values = kernel_values(distances, gamma, True, 1, 0.0)
            run = _add_weighted(run, values, weights + start, count, count - start, outputs - first, False)
            start += PIVOTS
        sums = _add_each(sums, run)

    radius = tl.sqrt(least * gamma)
    reach = tl.minimum(radius * (slope + radius) * _ROOT_TWO, 1.0)
    for part in tl.static_range(OUTPUTS):
        output = first + part + tl.arange(0, 1)[:, None]
        pair = tl.minimum(output, outputs - 1)
        estimates = sums[part] + tl.load(intercepts + pair)
        errors = reach * tl.load(residuals + pair) + tl.load(floors + pair)
        sure = tl.where(estimates > errors, 1, tl.where(estimates < -errors, -1, 0))
        inside = (row < length) & (output < outputs)
        tl.store(signs + pair * length + row, sure.to(tl.int8), inside)
        tl.store(won + pair * length + row, (estimates > 0).to(tl.int8), inside)


def pivot_sum(queries: Tensor, gamma: float, approximation: Approximation, classes: int, verdicts: Verdicts) -> None:
    count, features = approximation.pivots.shape
    signs = verdicts.signs
    pairs, length = signs.shape
    won = torch.empty_like(signs)
    groups = triton.cdiv(pairs, _MAX_OUTPUTS.value)
    with on_device(signs):
        _pivot_sum[(triton.cdiv(length, _ROWS), groups)](
            queries, queries.new_full((1,), gamma), *approximation, signs, won, length, count, pairs, features,
            triton.cdiv(pairs, groups), _PIVOTS, _ROWS, num_warps=1,
        )  # fmt: skip

    # The pairs of a query may be spread over several programs, so they are counted afterwards.
    lower, higher = torch.triu_indices(classes, classes, 1, device=signs.device)
    wins = signs.new_zeros(classes, length).index_add_(0, lower, won).index_add_(0, higher, 1 - won)
    leads = signs.new_zeros(classes, length).index_add_(0, lower, signs).index_add_(0, higher, -signs)
    torch.argmax(wins, 0, out=verdicts.leaders)
    torch.eq(leads.amax(0), classes - 1, out=verdicts.is_settled)
