"""Playoffs on the CPU: a pixel at a time, with a machine's support vectors across the lanes."""

from typing import Any

from torch import Tensor

from torchrs.ops import Kernel
from torchrs.ops.jit import inline, threaded
from torchrs.ops.pairwise.cpu import kernel_values
from torchrs.ops.pivot_sum import Verdicts
from torchrs.ops.playoff import BLOCK_SLOTS, PairMachines
from torchrs.ops.simd import Pointer, Vector, load, maximum, narrow, pointer, total, widen, width

_TASK_PIXELS = 256


@inline
def _pair_number(first: int, second: int, classes: int) -> int:
    return (first * (2 * classes - first - 3) >> 1) + second - 1


@inline
def _size(values: Vector) -> Vector:
    return maximum(values, 0.0 - values)


@inline
def _play(
    query: Pointer, features: int, gamma: float, blocks: Pointer, start: int, stop: int, relative: float, growth: float
) -> tuple[float, float]:
    """The sum over some blocks, and its error. Two vectors go at a time, so that neither waits for its last result."""
    rbf = Kernel(True, 1, 0.0, False)
    errors = zero = narrow(blocks)
    lanes = width(zero)
    sums = widen(zero)
    for number in range(start, stop):
        for slot in range(0, BLOCK_SLOTS, 2 * lanes):
            row = pointer(blocks, number * (features + 1) * BLOCK_SLOTS + slot)
            left = right = zero
            for feature in range(features):
                to_left = load(row, 0, zero) - query[feature]
                to_right = load(row, lanes, zero) - query[feature]
                left = left + to_left * to_left
                right = right + to_right * to_right
                row = pointer(row, BLOCK_SLOTS)
            left_terms = kernel_values(left, rbf, gamma) * load(row, 0, zero)
            right_terms = kernel_values(right, rbf, gamma) * load(row, lanes, zero)
            sums = sums + widen(left_terms + right_terms)
            errors = errors + _size(left_terms) * (left * (growth * gamma) + relative)
            errors = errors + _size(right_terms) * (right * (growth * gamma) + relative)
    return total(sums), total(errors)


@threaded
def _run(
    thread: int, task: int, queries: Any, gamma: float, starts: Any, blocks: Any, intercepts: Any, least_error: float,
    relative: float, growth: float, classes: int, signs: Any, leaders: Any, is_settled: Any, winners: Any,
) -> None:  # fmt: skip
    pixels, features = queries.shape
    vectors = pointer(blocks, 0)
    for pixel in range(task * _TASK_PIXELS, min((task + 1) * _TASK_PIXELS, pixels)):
        query = pointer(queries, pixel * features)
        contender = leaders[pixel]
        # The contender has beaten so many rivals. Classes can beat each other in a circle, so its changes are limited.
        beaten = classes - 1 if is_settled[pixel] else 0
        changes = 0
        while beaten < classes - 1 and changes < classes:
            is_first = contender <= beaten
            rival = beaten + is_first
            pair = _pair_number(min(contender, rival), max(contender, rival), classes)
            if signs[pair, pixel] == 0:
                value, error = _play(query, features, gamma, vectors, starts[pair], starts[pair + 1], relative, growth)
                value += intercepts[pair]
                if not abs(value) > error + least_error:
                    break
                signs[pair, pixel] = 1 if value > 0 else -1
            if (signs[pair, pixel] > 0) == is_first:
                beaten += 1
            else:
                contender = rival
                beaten = 0
                changes += 1
        winners[pixel] = contender if beaten == classes - 1 else -1


def playoff(
    queries: Tensor, gamma: float, machines: PairMachines, classes: int, verdicts: Verdicts, winners: Tensor
) -> None:
    _run(-(-len(queries) // _TASK_PIXELS), queries, gamma, *machines, classes, *verdicts, winners)
