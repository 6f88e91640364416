"""Duels on the CPU. A pixel's neighbours are gathered once, and each duel packs those of its classes into a problem.

A step of so small a problem is one long chain of operations that wait for each other. So a thread works on several
pixels, each in a seat, and takes a third of a step in every seat in turn, which lets the processor overlap the chains.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchrs.ops import Kernel
from torchrs.ops.duel import FIRST_GAP, NO_RIVAL, SETTLED
from torchrs.ops.jit import inline, scratch, threaded
from torchrs.ops.pairwise.cpu import kernel_values
from torchrs.ops.simd import (
    Pointer,
    count,
    fill,
    load,
    narrow,
    pointer,
    store,
    store_packed,
    total,
    where,
    widen,
    width,
)
from torchrs.ops.smo.cpu import Problem, allocate, find_gap, find_partner, step, workspace

# Neighbours in all the seats of a thread. More crowd each other out of the cache.
_SEATED_NEIGHBOURS = 192
_SEAT_ENTRIES = 16
# A problem is padded to a pair of vectors, so that its loops nearly always run equally long.
_PADDING = 32
# The float32 values in a cache line.
_LINE = 16
# Which duel a seat plays, and how far it is. `gathered` is the entry whose neighbours its problem holds.
_SEAT = np.dtype(
    [(name, np.int64) for name in ("entry", "stop", "turn", "gathered", "size", "steps", "i", "j")]
    + [(name, np.float64) for name in ("gamma", "delta", "top", "bottom", "target")]
)


class _Round(NamedTuple):
    """The arguments of `duel` as pointers, and their sizes."""

    queries: Pointer
    table: Pointer
    labels: Pointer
    neighbours: Pointer
    gamma: Pointer
    pixels: Pointer
    leaders: Pointer
    rivals: Pointer
    decisions: Pointer
    converged: Pointer
    C: float
    tol: float
    max_steps: int
    turns: int
    entries: int
    features: int
    k: int
    span: int  # the length of a row of features


class _Neighbours(NamedTuple):
    """Those of a seat's pixel."""

    classes: Pointer
    features: Pointer  # (features, span), as are the problem's `tiles`


@inline
def _neighbours(r: _Round, gathered: np.ndarray, row: int) -> _Neighbours:
    classes = pointer(gathered, row * gathered.shape[1])
    return _Neighbours(classes, pointer(classes, r.span))


@inline
def _gather(r: _Round, pixel: int, near: _Neighbours) -> None:
    members = pointer(r.neighbours, pixel * r.k)
    zero = narrow(near.classes)
    store(near.classes, r.k & -width(zero), fill(zero, NO_RIVAL))
    for v in range(r.k):
        near.classes[v] = r.labels[members[v]]
    for feature in range(r.features):
        for v in range(r.k):
            near.features[feature * r.span + v] = r.table[members[v] * r.features + feature]


@inline
def _fill_row(r: _Round, seat: Any, p: Problem, point: Pointer, stride: int, row: Pointer) -> None:
    """Write the kernel values between the variables and a point, whose features lie `stride` apart."""
    rbf = Kernel(True, 1, 0.0, False)
    zero = narrow(row)
    for at in range(0, seat.size, 2 * width(zero)):
        first = second = zero
        for feature in range(r.features):
            values = pointer(p.tiles, feature * r.span + at)
            a = load(values, 0, zero) - point[feature * stride]
            b = load(values, width(zero), zero) - point[feature * stride]
            first = first + a * a
            second = second + b * b
        store(row, at, kernel_values(first, rbf, seat.gamma))
        store(row, at + width(zero), kernel_values(second, rbf, seat.gamma))


@inline
def _row(r: _Round, seat: Any, p: Problem, v: int) -> Pointer:
    """The kernel row of a variable, computed on first use. Here a slot only says whether the row is filled."""
    row = pointer(p.cache, v * seat.size)
    if not p.slot[v]:
        p.slot[v] = 1
        _fill_row(r, seat, p, pointer(p.tiles, v), r.span, row)
    return row


@inline
def _begin(r: _Round, seat: Any, p: Problem, near: _Neighbours, lower: int, higher: int) -> None:
    """Set the problem up for two classes, with every beta at 0."""
    zero = narrow(near.classes)
    lanes = width(zero)
    size = 0
    for at in range(0, r.k, lanes):
        classes = load(near.classes, at, zero)
        signs = where(classes == lower, 1, where(classes == higher, -1, zero))
        is_playing = signs * signs == 1
        store_packed(p.residual, size, is_playing, signs)
        for feature in range(r.features):
            store_packed(p.tiles, feature * r.span + size, is_playing, load(near.features, feature * r.span + at, zero))
        size += count(is_playing)
    # The padding has a sign of 0, and so takes no part.
    for at in (size, size + lanes):
        store(p.residual, at, zero)
        for feature in range(r.features):
            store(p.tiles, feature * r.span + at, zero)
    seat.size = (size + 2 * lanes - 1) & -(2 * lanes)

    doubles = widen(zero)
    for at in range(0, seat.size, lanes):
        signs = load(p.residual, at, zero)
        store(p.beta, at, doubles)
        store(p.low, at, where(signs == -1, -r.C, doubles))
        store(p.high, at, where(signs == 1, r.C, doubles))
        store(p.rise, at, where(signs == 1, zero, -np.inf))
        store(p.fall, at, where(signs == -1, zero, np.inf))
        store(p.diagonal, at, fill(zero, 1))
        store(p.slot, at, narrow(p.slot))
    seat.i, seat.top, seat.bottom = find_gap(p, seat.size, p.diagonal, p.diagonal, 0.0)
    seat.target = max(r.tol, FIRST_GAP)
    seat.steps = 0
    query = pointer(r.queries, r.pixels[seat.entry] * r.features)
    _fill_row(r, seat, p, query, 1, _to_pixel(seat, p))


@inline
def _to_pixel(seat: Any, p: Problem) -> Pointer:
    """The pixel's kernel row, which follows those of the variables."""
    return pointer(p.cache, seat.size * seat.size)


@inline
def _next_duel(r: _Round, seat: Any, p: Problem, near: _Neighbours) -> None:
    """Begin the seat's next duel, if it has one."""
    while seat.entry < seat.stop:
        for turn in range(seat.turn + 1, r.turns):
            rival = r.rivals[turn * r.entries + seat.entry]
            if rival != NO_RIVAL:
                seat.turn = turn
                if seat.gathered != seat.entry:
                    seat.gathered = seat.entry
                    seat.gamma = r.gamma[r.pixels[seat.entry]]
                    _gather(r, r.pixels[seat.entry], near)
                leader = r.leaders[seat.entry]
                _begin(r, seat, p, near, min(leader, rival), max(leader, rival))
                return
        seat.entry += 1
        seat.turn = -1


@inline
def _decision(seat: Any, p: Problem) -> float:
    """By LIBSVM's rule, the bias is the mean residual of the free variables, or without any the middle of the gap."""
    to_pixel = _to_pixel(seat, p)
    residuals = zero = narrow(to_pixel)
    terms = widen(zero)
    free = 0
    for at in range(0, seat.size, width(zero)):
        is_free = load(p.rise, at, zero) == load(p.fall, at, zero)
        residuals = residuals + where(is_free, load(p.residual, at, zero), zero)
        free += count(is_free)
        terms = terms + load(p.beta, at, zero) * widen(load(to_pixel, at, zero))
    bias = total(residuals) / free if free else (seat.top + seat.bottom) / 2
    return total(terms) + bias


@inline
def _review(r: _Round, seat: Any, p: Problem) -> bool:
    """Write the decision value, and say whether the duel is over. If not, it gets a smaller gap to aim for."""
    decision = _decision(seat, p)
    gap = seat.top - seat.bottom
    enough = max(r.tol, abs(decision) / SETTLED)
    at = seat.turn * r.entries + seat.entry
    r.decisions[at] = decision
    r.converged[at] = gap < enough
    seat.target = max(enough, gap / 8)
    return not gap >= enough or seat.steps >= r.max_steps


@inline
def _choose_pair(r: _Round, seat: Any, p: Problem, near: _Neighbours) -> None:
    """Begin a step, in the seat's next duel if this one is over."""
    while not seat.top - seat.bottom >= seat.target or seat.steps >= r.max_steps:
        if seat.turn < 0 or _review(r, seat, p):
            _next_duel(r, seat, p, near)
            if seat.entry == seat.stop:
                return
    row_i = _row(r, seat, p, seat.i)
    seat.j = find_partner(p, seat.size, seat.i, row_i)


@inline
def _move_pair(r: _Round, seat: Any, p: Problem) -> None:
    """Continue the step, and prepare the row that its end needs."""
    _row(r, seat, p, seat.j)
    seat.delta = step(p, seat.i, seat.j, pointer(p.cache, seat.i * seat.size))
    seat.steps += 1


@inline
def _update_gap(seat: Any, p: Problem) -> None:
    """End the step. Right after `_move_pair`, its vector loads would have to wait for that one's scalar stores."""
    row_i = pointer(p.cache, seat.i * seat.size)
    row_j = pointer(p.cache, seat.j * seat.size)
    seat.i, seat.top, seat.bottom = find_gap(p, seat.size, row_i, row_j, seat.delta)


@threaded
def _run(
    thread: int, task: int, queries: Any, table: Any, labels: Any, neighbours: Any, gamma: Any, pixels: Any,
    leaders: Any, rivals: Any, C: float, tol: float, max_steps: int, decisions: Any, converged: Any,
    span: int, seat_count: int, seats: Any, gathered: Any, room: int, doubles: Any, reals: Any, whole: Any,
) -> None:  # fmt: skip
    turns, entries = rivals.shape
    k = neighbours.shape[1]
    r = _Round(
        pointer(queries, 0), pointer(table, 0), pointer(labels, 0), pointer(neighbours, 0), pointer(gamma, 0),
        pointer(pixels, 0), pointer(leaders, 0), pointer(rivals, 0), pointer(decisions, 0), pointer(converged, 0),
        C, tol, max_steps, turns, entries, table.shape[1], k, span,
    )  # fmt: skip
    own = thread * seat_count
    for number in range(seat_count):
        seat = seats[thread, number]
        seat.entry = min((task * seat_count + number) * _SEAT_ENTRIES, entries)
        seat.stop = min(seat.entry + _SEAT_ENTRIES, entries)
        seat.turn = seat.gathered = -1
        # A seat starts as if a duel had just ended.
        seat.steps = max_steps

    is_playing = True
    while is_playing:
        for number in range(seat_count):
            seat = seats[thread, number]
            if seat.entry < seat.stop:
                problem = workspace(own + number, room, doubles, reals, whole)
                _choose_pair(r, seat, problem, _neighbours(r, gathered, own + number))
        is_playing = False
        for number in range(seat_count):
            seat = seats[thread, number]
            if seat.entry < seat.stop:
                _move_pair(r, seat, workspace(own + number, room, doubles, reals, whole))
                is_playing = True
        for number in range(seat_count):
            seat = seats[thread, number]
            if seat.entry < seat.stop:
                _update_gap(seat, workspace(own + number, room, doubles, reals, whole))


def duel(
    queries: Tensor, table: Tensor, labels: Tensor, neighbours: Tensor, gamma: Tensor, pixels: Tensor,
    leaders: Tensor, rivals: Tensor, C: float, tol: float, max_steps: int, decisions: Tensor, converged: Tensor,
) -> None:  # fmt: skip
    k = neighbours.shape[1]
    seat_count = max(1, _SEATED_NEIGHBOURS // max(k, 16))
    tasks = -(-len(pixels) // (seat_count * _SEAT_ENTRIES))
    # Rows that lie an odd number of cache lines apart spread over the whole cache.
    lines = -(-(k + _PADDING) // _LINE)
    span = (lines | 1) * _LINE
    space = allocate(tasks, span, table, Kernel(), seat_count)
    items = (1 + table.shape[1]) * span
    gathered = scratch(tasks, seat_count * items, table.dtype)
    # A spare seat keeps threads off each other's cache lines.
    seats = np.zeros((len(gathered), seat_count + 1), _SEAT)
    _run(
        tasks, queries, table, labels, neighbours, gamma, pixels, leaders, rivals, C, tol, max_steps, decisions,
        converged.view(torch.uint8), span, seat_count, seats, gathered.view(-1, items), *space,
    )  # fmt: skip
