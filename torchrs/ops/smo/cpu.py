"""SMO on the CPU: a thread takes one problem at a time, and each step is two branch-free vector passes."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchrs.ops import Kernel
from torchrs.ops.jit import inline, scratch, threaded
from torchrs.ops.pairwise.cpu import kernel_values, locate, measure, place
from torchrs.ops.simd import (
    Pointer,
    Vector,
    fill,
    first,
    lane,
    largest,
    load,
    maximum,
    minimum,
    narrow,
    pointer,
    smallest,
    store,
    where,
    wide,
    width,
)
from torchrs.ops.smo import MIN_CURVATURE

MAX_VARIABLES = 2048


class Problem(NamedTuple):
    """A thread's working copy of one problem: an item a variable, padded to whole vectors."""

    beta: Pointer
    low: Pointer
    high: Pointer
    residual: Pointer
    rise: Pointer  # 0 where beta can rise, else -inf: adding it masks a residual without a branch
    fall: Pointer  # 0 where beta can fall, else +inf
    diagonal: Pointer
    tiles: Pointer
    cache: Pointer  # kernel rows, in order of first use
    member: Pointer  # the variable's row of the table
    slot: Pointer  # where its kernel row starts in the cache, or -1
    cached: Pointer  # one item: where the cache's free space starts


class Space(NamedTuple):
    """The scratch that `workspace` cuts up, with a row for each problem in work."""

    room: int  # the padded size of a problem
    doubles: Tensor
    reals: Tensor
    whole: Tensor


def allocate(tasks: int, variables: int, table: Tensor, kernel: Kernel, problems: int = 1) -> Space:
    """Space for so many problems a thread, in consecutive rows."""
    room = -(-variables // 64) * 64
    features = 0 if kernel.precomputed else table.shape[1]

    def rows(items: int, dtype: torch.dtype) -> Tensor:
        return scratch(tasks, problems * items, dtype).view(-1, items)

    return Space(
        room,
        rows(3 * room, torch.float64),
        rows((4 + features + room) * room, table.dtype),
        rows(3 * room, torch.int32),
    )


@inline
def workspace(row: int, room: int, doubles: np.ndarray, reals: np.ndarray, whole: np.ndarray) -> Problem:
    d = pointer(doubles, row * doubles.shape[1])
    r = pointer(reals, row * reals.shape[1])
    w = pointer(whole, row * whole.shape[1])
    return Problem(
        beta=d,
        low=pointer(d, room),
        high=pointer(d, 2 * room),
        residual=r,
        rise=pointer(r, room),
        fall=pointer(r, 2 * room),
        diagonal=pointer(r, 3 * room),
        tiles=pointer(r, 4 * room),
        cache=pointer(r, reals.shape[1] - room * room),
        member=w,
        slot=pointer(w, room),
        cached=pointer(w, 2 * room),
    )


@inline
def _assign(p: Problem, v: int, beta: float) -> None:
    p.beta[v] = beta
    p.rise[v] = 0.0 if beta < p.high[v] else -np.inf
    p.fall[v] = 0.0 if beta > p.low[v] else np.inf


@inline
def _define(p: Problem, v: int, member: int, low: float, high: float, beta: float, residual: float) -> None:
    """Set variable `v`; the caller places its features."""
    p.member[v] = member
    p.slot[v] = -1
    p.low[v], p.high[v] = low, high
    p.residual[v] = residual
    _assign(p, v, beta)


@inline
def _pad(p: Problem, size: int, features: int) -> int:
    """Before defining `size` variables, make the last vector inert. Returns the padded size."""
    zero = narrow(p.residual)
    padded = (size + width(zero) - 1) & -width(zero)
    last = max(padded - width(zero), 0)
    store(p.residual, last, zero)
    store(p.diagonal, last, zero)
    store(p.rise, last, fill(zero, -np.inf))
    store(p.fall, last, fill(zero, np.inf))
    for v in range(last, padded):
        p.member[v] = 0
    for feature in range(features):
        store(locate(p.tiles, last, features), feature * width(wide(p.tiles)), zero)
    p.cached[0] = 0
    return padded


@inline
def _row(p: Problem, v: int, size: int, table: np.ndarray, kernel: Kernel, gamma: float) -> Pointer:
    """The kernel row of a variable, computed on first use."""
    if p.slot[v] >= 0:
        return pointer(p.cache, p.slot[v])
    p.slot[v] = p.cached[0]
    p.cached[0] += size
    row = pointer(p.cache, p.slot[v])
    features = table.shape[1]
    point = pointer(table, p.member[v] * features)
    zero = narrow(table)
    many = wide(table)
    if kernel.precomputed:
        for at in range(size):
            row[at] = point[p.member[at]]
        for at in range(0, size, width(zero)):
            store(row, at, kernel_values(load(row, at, zero), kernel, gamma))
        return row
    whole_tiles = size & -width(many)
    for at in range(0, whole_tiles, width(many)):
        measures = measure(locate(p.tiles, at, features), point, features, kernel.radial, many)
        store(row, at, kernel_values(measures, kernel, gamma))
    for at in range(whole_tiles, size, width(zero)):
        rest = measure(locate(p.tiles, at, features), point, features, kernel.radial, zero)
        store(row, at, kernel_values(rest, kernel, gamma))
    return row


@inline
def _position(best: Vector, starts: Vector, value: float) -> int:
    """Where a running lane-wise maximum met `value`, given the start of the vector that each lane came from."""
    found = first(best == value)
    return int(lane(starts, found)) + found


@inline
def find_gap(p: Problem, size: int, row_i: Pointer, row_j: Pointer, delta: float) -> tuple[int, float, float]:
    """Bring the residuals up to date with a step. Returns the variable at the gap's top, the top and the bottom."""
    starts = start = zero = narrow(p.residual)
    tops = fill(zero, -np.inf)
    bottoms = fill(zero, np.inf)
    for at in range(0, size, width(zero)):
        residual = load(p.residual, at, zero) - (load(row_i, at, zero) - load(row_j, at, zero)) * delta
        store(p.residual, at, residual)
        rising = residual + load(p.rise, at, zero)
        starts = where(tops < rising, start, starts)
        tops = maximum(tops, rising)
        bottoms = minimum(bottoms, residual + load(p.fall, at, zero))
        start = start + width(zero)
    top = largest(tops)
    return _position(tops, starts, top), top, smallest(bottoms)


@inline
def find_partner(p: Problem, size: int, i: int, row_i: Pointer) -> int:
    """The variable that gains most by falling as `i` rises."""
    gains = starts = start = zero = narrow(p.residual)
    for at in range(0, size, width(zero)):
        slope = maximum(p.residual[i] - (load(p.residual, at, zero) + load(p.fall, at, zero)), 0)
        curvature = load(p.diagonal, at, zero) + p.diagonal[i] - load(row_i, at, zero) * 2
        gain = slope * slope / maximum(curvature, MIN_CURVATURE)
        starts = where(gains < gain, start, starts)
        gains = maximum(gains, gain)
        start = start + width(zero)
    return _position(gains, starts, largest(gains))


@inline
def step(p: Problem, i: int, j: int, row_i: Pointer) -> float:
    """Raise `i` and lower `j` by the best amount within their bounds, and return it."""
    curvature = max(p.diagonal[i] + p.diagonal[j] - row_i[j] - row_i[j], MIN_CURVATURE)
    room_i = p.high[i] - p.beta[i]
    room_j = p.beta[j] - p.low[j]
    delta = min((p.residual[i] - p.residual[j]) / curvature, min(room_i, room_j))
    _assign(p, i, p.high[i] if delta == room_i else p.beta[i] + delta)
    _assign(p, j, p.low[j] if delta == room_j else p.beta[j] - delta)
    return delta


@inline
def _optimise(
    p: Problem, size: int, table: np.ndarray, kernel: Kernel, gamma: float, tol: float, max_steps: int
) -> int:
    """Step until the gap is below `tol`. Returns the steps."""
    # The first pass applies a step of 0 along any two finite rows.
    row_i = row_j = p.diagonal
    delta = 0.0
    steps = 0
    while True:
        i, top, bottom = find_gap(p, size, row_i, row_j, delta)
        if not top - bottom >= tol or steps >= max_steps:
            return steps
        row_i = _row(p, i, size, table, kernel, gamma)
        j = find_partner(p, size, i, row_i)
        row_j = _row(p, j, size, table, kernel, gamma)
        delta = step(p, i, j, row_i)
        steps += 1


@threaded
def _run(
    thread: int, b: int, table: Any, own: Any, index: Any, low: Any, high: Any, beta: Any, residual: Any,
    gamma: Any, tol: Any, radial: bool, degree: int, coef0: float, precomputed: bool, max_steps: int,
    steps: Any, room: int, doubles: Any, reals: Any, whole: Any,
) -> None:  # fmt: skip
    kernel = Kernel(radial, degree, coef0, precomputed)
    p = workspace(thread, room, doubles, reals, whole)
    features = 0 if kernel.precomputed else table.shape[1]
    zero = narrow(table)
    size = 0
    for at in range(index.shape[1]):
        size += low[b, at] < high[b, at]
    padded = _pad(p, size, features)
    v = 0
    for at in range(index.shape[1]):
        if low[b, at] < high[b, at]:
            _define(p, v, index[b, at], low[b, at], high[b, at], beta[b, at], residual[b, at])
            place(p.tiles, v, pointer(table, index[b, at] * features), features)
            p.diagonal[v] = own[index[b, at]]
            v += 1
    for at in range(0, padded, width(zero)):
        store(p.diagonal, at, kernel_values(load(p.diagonal, at, zero), kernel, gamma[b]))
    steps[b] = _optimise(p, padded, table, kernel, gamma[b], tol[b], max_steps)
    v = 0
    for at in range(index.shape[1]):
        if low[b, at] < high[b, at]:
            beta[b, at], residual[b, at] = p.beta[v], p.residual[v]
            v += 1


def smo(
    table: Tensor, own: Tensor, index: Tensor, low: Tensor, high: Tensor, beta: Tensor, residual: Tensor,
    gamma: Tensor, tol: Tensor, kernel: Kernel, max_steps: int, steps: Tensor,
) -> None:  # fmt: skip
    space = allocate(len(index), index.shape[1], table, kernel)
    _run(len(index), table, own, index, low, high, beta, residual, gamma, tol, *kernel, max_steps, steps, *space)
