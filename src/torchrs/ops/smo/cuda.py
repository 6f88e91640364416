"""SMO in Triton: a program holds one problem's beta and residuals in registers, and runs it to the end."""

from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from torchrs.core.device import on_device
from torchrs.ops import Kernel
from torchrs.ops.pairwise.cuda import kernel_values
from torchrs.ops.smo import MIN_CURVATURE

MAX_VARIABLES = 1024
_MIN_CURVATURE = tl.constexpr(MIN_CURVATURE)
# So many features of every variable stay in registers; the rest are read for each kernel row.
_RESIDENT = tl.constexpr(8)


def launch_shape(variables: int) -> dict[str, int]:
    """Lanes and warps for a problem. One warp needs no barrier for its reductions, so small ones get one."""
    lanes = max(32, triton.next_power_of_2(variables))
    return {"LANES": lanes, "num_warps": max(1, lanes // 128)}


@triton.jit
def load_head(table: tl.tensor, members: tl.tensor, FEATURES: tl.constexpr) -> Any:
    """The members' first features, a vector each. One 2-D tile would spread features over threads, and spill."""
    head = ()
    for feature in tl.static_range(_RESIDENT):
        if feature < FEATURES:
            head = head + (tl.load(table + members * FEATURES + feature),)  # type: ignore[assignment]  # noqa: RUF005
    return head


@triton.jit
def _term(x: tl.tensor, z: tl.tensor, RADIAL: tl.constexpr) -> tl.tensor:
    return (x - z) * (x - z) if RADIAL else x * z


@triton.jit
def kernel_row(
    point: tl.tensor, table: tl.tensor, stride: tl.tensor, members: tl.tensor, head: tl.tuple, gamma: tl.tensor,
    FEATURES: tl.constexpr, RADIAL: tl.constexpr, DEGREE: tl.constexpr, COEF0: tl.constexpr,
    PRECOMPUTED: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """Kernel values between the members and the table row at the address `point`."""
    if PRECOMPUTED:
        measures = tl.load(point + members)
    else:
        measures = tl.zeros(members.shape, table.dtype.element_ty)
        for feature in tl.static_range(_RESIDENT):
            if feature < FEATURES:
                measures += _term(head[feature], tl.load(point + feature), RADIAL)
        if FEATURES > _RESIDENT:
            # A bound known at compile time would be unrolled, with an address for each feature in registers.
            later, rows = tl.full((), _RESIDENT, tl.int32), table + members * FEATURES
            while later < stride:
                measures += _term(tl.load(rows + later), tl.load(point + later), RADIAL)
                later += 1
    return kernel_values(measures, gamma, RADIAL, DEGREE, COEF0)


@triton.jit
def _pick(values: tl.tensor, chosen: tl.tensor) -> tl.tensor:
    return tl.sum(tl.where(chosen, values, 0))


@triton.jit
def gap_ends(low: tl.tensor, high: tl.tensor, beta: tl.tensor, residual: tl.tensor) -> Any:
    """The largest residual that can rise, its lane, and the smallest residual that can fall."""
    top, lane = tl.max(tl.where(beta < high, residual, float("-inf")), 0, return_indices=True)
    return top, lane, tl.min(tl.where(beta > low, residual, float("inf")))


@triton.jit
def optimise(
    table: tl.tensor, stride: tl.tensor, members: tl.tensor, head: tl.tuple, diagonal: tl.tensor, low: tl.tensor,
    high: tl.tensor, beta: tl.tensor, residual: tl.tensor, gamma: tl.tensor, tol: tl.tensor, max_steps: tl.tensor,
    FEATURES: tl.constexpr, RADIAL: tl.constexpr, DEGREE: tl.constexpr, COEF0: tl.constexpr,
    PRECOMPUTED: tl.constexpr,
) -> Any:  # fmt: skip
    """Step until the gap is below `tol`. Returns beta, the residuals and the steps."""
    lanes = tl.arange(0, members.shape[0])
    steps = tl.zeros((), tl.int64)
    top, i, bottom = gap_ends(low, high, beta, residual)
    while (top - bottom >= tol) & (steps < max_steps):
        is_i = lanes == i
        point = table + _pick(members, is_i) * stride
        row_i = kernel_row(point, table, stride, members, head, gamma, FEATURES, RADIAL, DEGREE, COEF0, PRECOMPUTED)
        slope = top - residual
        curvature = tl.maximum(diagonal + _pick(diagonal, is_i) - 2 * row_i, _MIN_CURVATURE)
        is_j = lanes == tl.argmax(tl.where((beta > low) & (slope > 0), slope * slope / curvature, -1.0), 0)
        point = table + _pick(members, is_j) * stride
        row_j = kernel_row(point, table, stride, members, head, gamma, FEATURES, RADIAL, DEGREE, COEF0, PRECOMPUTED)

        room_i, room_j = high - beta, beta - low
        allowed = tl.minimum((slope / curvature).to(tl.float64), room_j)
        delta = tl.min(tl.where(is_i, room_i, tl.where(is_j, allowed, float("inf"))))
        beta = tl.where(is_i, tl.where(delta == room_i, high, beta + delta), beta)
        beta = tl.where(is_j, tl.where(delta == room_j, low, beta - delta), beta)
        residual -= delta.to(residual.dtype) * (row_i - row_j)
        steps += 1
        top, i, bottom = gap_ends(low, high, beta, residual)
    return beta, residual, steps


@triton.jit(do_not_specialize=["max_steps"])
def _smo(
    table: tl.tensor, own: tl.tensor, index: tl.tensor, lows: tl.tensor, highs: tl.tensor, betas: tl.tensor,
    residuals: tl.tensor, gammas: tl.tensor, tols: tl.tensor, max_steps: tl.tensor, taken: tl.tensor,
    variables: tl.tensor, stride: tl.tensor, FEATURES: tl.constexpr, RADIAL: tl.constexpr, DEGREE: tl.constexpr,
    COEF0: tl.constexpr, PRECOMPUTED: tl.constexpr, LANES: tl.constexpr,
) -> None:  # fmt: skip
    b, lanes = tl.program_id(0).to(tl.int64), tl.arange(0, LANES)
    at, inside = b * variables + lanes, lanes < variables
    low, high = tl.load(lows + at, inside, 0.0), tl.load(highs + at, inside, 0.0)
    active = low < high
    members = tl.load(index + at, active, 0).to(tl.int64)
    gamma = tl.load(gammas + b).to(table.dtype.element_ty)
    beta, residual, steps = optimise(
        table, stride, members, load_head(table, members, FEATURES),
        kernel_values(tl.load(own + members), gamma, RADIAL, DEGREE, COEF0), low, high,
        tl.load(betas + at, active, 0.0), tl.load(residuals + at, active, 0.0).to(table.dtype.element_ty),
        gamma, tl.load(tols + b), max_steps, FEATURES, RADIAL, DEGREE, COEF0, PRECOMPUTED,
    )  # fmt: skip
    tl.store(betas + at, beta, active)
    tl.store(residuals + at, residual.to(tl.float64), active)
    tl.store(taken + b, steps)


def smo(
    table: Tensor, own: Tensor, index: Tensor, low: Tensor, high: Tensor, beta: Tensor, residual: Tensor,
    gamma: Tensor, tol: Tensor, kernel: Kernel, max_steps: int, steps: Tensor,
) -> None:  # fmt: skip
    batch, variables = index.shape
    with on_device(table):
        _smo[(batch,)](
            table, own, index, low, high, beta, residual, gamma, tol, max_steps, steps, variables, table.shape[1],
            0 if kernel.precomputed else table.shape[1], *kernel, **launch_shape(variables),
        )  # fmt: skip
