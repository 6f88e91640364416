"""Paths on the CPU. The loops run along rows of bytes without a branch, so that the compiler makes vectors of them."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchrs.ops.jit import inline, scratch, threaded
from torchrs.ops.paths import HEADINGS, JUMPS, LONGEST_MOVE, STEPS
from torchrs.ops.simd import pointer


@threaded
def _count(_thread: int, row: int, labels: Any, size: int, counts: Any) -> None:
    own = labels[row + size // 2, size // 2 :]
    total = counts[row]
    for down in range(size):
        for right in range(size):
            other = labels[row + down, right:]
            for col in range(len(total)):
                total[col] += np.uint8(own[col] == other[col])


def count_alike(labels: Tensor, size: int, counts: Tensor) -> None:
    _count(len(counts), labels, size, counts)


@threaded
def _highest(_thread: int, row: int, labels: Any, values: Any, size: int, highest: Any) -> None:
    own = labels[row + size // 2, size // 2 :]
    best = highest[row]
    for down in range(size):
        for right in range(size):
            other = labels[row + down, right:]
            value = values[row + down, right:]
            for col in range(len(best)):
                best[col] = max(best[col], np.int8(value[col] & -np.int8(own[col] == other[col])))


def highest_alike(labels: Tensor, values: Tensor, size: int, highest: Tensor) -> None:
    _highest(len(highest), labels, values, size, highest)


@inline
def _offer(labels: Any, offers: Any, here: int, move: int) -> Any:
    """What a path gains by a move, which is nothing unless it keeps its label."""
    return np.int8(offers[here + move] & -np.int8(labels[here + move] == labels[here]))


@threaded
def _extend(
    thread: int, task: int, labels: Any, gains: Any, moves: Any, jump_cost: Any, turn_cost: Any, offers: Any,
    last: bool, out: Any, spaces: Any,
) -> None:  # fmt: skip
    """Make the paths of one row a pixel longer. Write their scores if this is the last time, and else their offers.

    A pixel's offer is the best score that a path can add by moving there.
    """
    rows, cols = labels.shape
    width = cols - 2 * LONGEST_MOVE
    start = (task + LONGEST_MOVE) * cols + LONGEST_MOVE
    own = pointer(labels, start)
    scores = pointer(out, start) if last else pointer(spaces, thread * spaces.shape[1])
    stride = rows * cols if last else width
    for heading in range(HEADINGS):
        offered = pointer(offers, heading * rows * cols + start)
        score = pointer(scores, heading * stride)
        a, b, c, d, e, f, g, h = moves[heading]
        for col in range(width):
            step = max(_offer(own, offered, col, a), _offer(own, offered, col, b), _offer(own, offered, col, c))
            jump = max(
                _offer(own, offered, col, d), _offer(own, offered, col, e), _offer(own, offered, col, f),
                _offer(own, offered, col, g), _offer(own, offered, col, h),
            )  # fmt: skip
            score[col] = max(step, np.int8(jump - jump_cost), np.int8(0))
    if last:
        return

    gain = pointer(gains, start)
    for heading in range(HEADINGS):
        left = pointer(scores, (heading - 1) % HEADINGS * stride)
        ahead = pointer(scores, heading * stride)
        right = pointer(scores, (heading + 1) % HEADINGS * stride)
        offer = pointer(out, heading * rows * cols + start)
        for col in range(width):
            turned = np.int8(max(left[col], right[col]) - turn_cost)
            offer[col] = gain[col] + max(ahead[col], turned)


def path_scores(labels: Tensor, gains: Tensor, length: int, jump_cost: int, turn_cost: int) -> Tensor:
    rows, cols = labels.shape
    tasks = rows - 2 * LONGEST_MOVE
    moves = np.concatenate([STEPS, JUMPS], 1) @ (cols, 1)
    spaces = scratch(tasks, HEADINGS * cols, torch.int8)
    known = gains.repeat(HEADINGS, 1, 1)
    spare = torch.zeros_like(known)
    for visited in range(1, length + 1):
        last = visited == length
        _extend(tasks, labels, gains, moves, np.int8(jump_cost), np.int8(turn_cost), known, last, spare, spaces)
        known, spare = spare, known
    return known[:, LONGEST_MOVE:-LONGEST_MOVE, LONGEST_MOVE:-LONGEST_MOVE]
