"""Duels in Triton: a program a pixel, a lane a neighbour. Neighbours of other classes are masked."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from torchrs.core.device import on_device
from torchrs.ops.duel import FIRST_GAP, NO_RIVAL, SETTLED
from torchrs.ops.smo.cuda import gap_ends, kernel_row, launch_shape, load_resident, optimise


@triton.jit
def _decide(
    table: tl.tensor, stride: tl.tensor, members: tl.tensor, held: tl.tuple, to_pixel: tl.tensor, low: tl.tensor,
    high: tl.tensor, gamma: tl.tensor, tol: tl.tensor, max_steps: tl.tensor, FEATURES: tl.constexpr,
    FIRST_GAP: tl.constexpr, SETTLED: tl.constexpr,
) -> Any:  # fmt: skip
    """One duel's decision value, and whether it converged."""
    beta = tl.zeros(members.shape, tl.float64)
    residual = tl.where(high > 0, 1.0, -1.0).to(table.dtype.element_ty)
    diagonal = tl.full(members.shape, 1.0, table.dtype.element_ty)
    left = max_steps.to(tl.int64)
    decision = tl.zeros((), tl.float64)
    target = tl.maximum(tol, FIRST_GAP)
    gap = target
    while (gap >= target) & (left > 0):
        beta, residual, steps = optimise(
            table, stride, members, held, diagonal, low, high, beta, residual, gamma,
            tl.maximum(target, gap / 8), left, FEATURES, True, 1, 0.0, False,
        )  # fmt: skip
        left -= steps
        top, _, bottom = gap_ends(low, high, beta, residual)
        free = (low < beta) & (beta < high)
        count = tl.sum(free.to(tl.int32))
        bias = tl.where(count > 0, tl.sum(tl.where(free, residual, 0.0)) / tl.maximum(count, 1), (top + bottom) / 2)
        decision = tl.sum(beta * to_pixel) + bias
        gap = (top - bottom).to(tl.float64)
        target = tl.maximum(tol, tl.abs(decision) / SETTLED)
    return decision, gap < target


@triton.jit(do_not_specialize=["max_steps", "k", "stride", "turns", "entries"])
def _duel(
    queries: tl.tensor, table: tl.tensor, labels: tl.tensor, neighbours: tl.tensor, gammas: tl.tensor,
    pixels: tl.tensor, leaders: tl.tensor, rivals: tl.tensor, cost: tl.tensor, tolerance: tl.tensor,
    max_steps: tl.tensor, decisions: tl.tensor, converged: tl.tensor, k: tl.tensor, stride: tl.tensor,
    turns: tl.tensor, entries: tl.tensor, FEATURES: tl.constexpr, FIRST_GAP: tl.constexpr, SETTLED: tl.constexpr,
    NO_RIVAL: tl.constexpr, LANES: tl.constexpr,
) -> None:  # fmt: skip
    at = tl.program_id(0).to(tl.int64)
    lanes = tl.arange(0, LANES)
    pixel = tl.load(pixels + at)
    leader = tl.load(leaders + at)
    C = tl.load(cost)
    tol = tl.load(tolerance)
    gamma = tl.load(gammas + pixel)
    members = tl.load(neighbours + pixel * k + lanes, lanes < k, 0).to(tl.int64)
    label = tl.load(labels + members, lanes < k, -1)
    held = load_resident(table, members, FEATURES)
    to_pixel = kernel_row(
        queries + pixel * FEATURES, table, stride, members, held, gamma, FEATURES, True, 1, 0.0, False
    )
    while turns > 0:
        rival = tl.load(rivals + at)
        if rival != NO_RIVAL:
            low = tl.where(label == tl.maximum(leader, rival), -C, 0.0)
            high = tl.where(label == tl.minimum(leader, rival), C, 0.0)
            decision, is_settled = _decide(
                table, stride, members, held, to_pixel, low, high, gamma, tol, max_steps, FEATURES, FIRST_GAP, SETTLED
            )
            tl.store(decisions + at, decision.to(table.dtype.element_ty))
            tl.store(converged + at, is_settled)
        at += entries
        turns -= 1


def duel(
    queries: Tensor, table: Tensor, labels: Tensor, neighbours: Tensor, gamma: Tensor, pixels: Tensor,
    leaders: Tensor, rivals: Tensor, C: float, tol: float, max_steps: int, decisions: Tensor, converged: Tensor,
) -> None:  # fmt: skip
    # Triton would round plain floats to float32, and copying them to the GPU would make the host wait for it.
    cost = table.new_full((1,), C, dtype=torch.float64)
    tolerance = table.new_full((1,), tol, dtype=torch.float64)
    k = neighbours.shape[1]
    stride = features = table.shape[1]
    with on_device(table):
        _duel[(len(pixels),)](
            queries, table, labels, neighbours, gamma, pixels, leaders, rivals, cost, tolerance, max_steps,
            decisions, converged, k, stride, *rivals.shape, features, FIRST_GAP, SETTLED, NO_RIVAL, **launch_shape(k),
        )  # fmt: skip
