"""Projection on the CPU.

Of samples, a vector holds some outputs of one, and four share each row of the matrix. Of planes, a vector holds one
output of many pixels, and four outputs share each load.
"""

from typing import Any

import torch
from torch import Tensor

from torchrs.ops.jit import scratch, threaded
from torchrs.ops.pairwise.cpu import four_rows, measure_four
from torchrs.ops.simd import NARROW_BYTES, load, narrow, pointer, store, wide, width

# The values of a block stay in the first cache. Its samples come in fours.
_BLOCK_VALUES = 2048
_TASK_BLOCKS = 32
# So many pixels of a plane are read at a time, which is a whole number of tiles.
_RUN = 128


@threaded
def _run(thread: int, task: int, samples: Any, centres: Any, axes: Any, offsets: Any, out: Any, reals: Any) -> None:
    block, features = centres.shape
    outputs = out.shape[1]
    padded = len(offsets)
    zero = narrow(samples)
    middle = pointer(centres, 0)
    centred = pointer(reals, thread * reals.shape[1])
    results = pointer(centred, block * features)
    for start in range(task * _TASK_BLOCKS * block, min((task + 1) * _TASK_BLOCKS * block, len(out)), block):
        length = min(block, len(out) - start)
        source = pointer(samples, start * features)
        for at in range(length * features):
            centred[at] = source[at] - middle[at]
        # The last vector of a sample's outputs goes first, because its padding runs over those of later samples.
        for column in range(padded - width(zero), -1, -width(zero)):
            for sample in range(0, length, 4):
                x = pointer(centred, sample * features)
                a = b = c = d = load(pointer(offsets, 0), column, zero)
                for f in range(features):
                    row = load(pointer(axes, 0), f * padded + column, zero)
                    a = a + row * x[f]
                    b = b + row * x[features + f]
                    c = c + row * x[2 * features + f]
                    d = d + row * x[3 * features + f]
                store(results, sample * outputs + column, a)
                store(results, (sample + 1) * outputs + column, b)
                store(results, (sample + 2) * outputs + column, c)
                store(results, (sample + 3) * outputs + column, d)
        target = pointer(out, start * outputs)
        for at in range(length * outputs):
            target[at] = results[at]


def projection(samples: Tensor, centre: Tensor, axes: Tensor, offsets: Tensor, out: Tensor) -> None:
    features, outputs = axes.shape
    padding = (0, -outputs % (NARROW_BYTES // out.itemsize))
    axes = torch.nn.functional.pad(axes, padding)
    offsets = torch.nn.functional.pad(offsets, padding)
    block = 4 * max(1, _BLOCK_VALUES // (4 * features))
    tasks = -(-len(samples) // (_TASK_BLOCKS * block))
    # A last four that is short of samples reads whatever is there, which must not be slow subnormal numbers.
    reals = scratch(tasks, block * (features + outputs) + len(offsets), out.dtype).zero_()
    _run(tasks, samples, centre.expand(block, -1), axes, offsets, out, reals)


@threaded
def _run_planes(thread: int, task: int, planes: Any, matrix: Any, out: Any, doubles: Any) -> None:
    features, pixels = planes.shape
    outputs = len(out)
    lanes = width(wide(matrix))
    # A last feature of 1 takes up the offsets.
    terms = features + 1
    tiles = pointer(doubles, thread * doubles.shape[1])
    results = pointer(tiles, terms * _RUN)
    for at in range(0, _RUN, lanes):
        store(tiles, at * terms + features * lanes, wide(matrix) + 1.0)
    for start in range(task * _TASK_BLOCKS * _RUN, min((task + 1) * _TASK_BLOCKS * _RUN, pixels), _RUN):
        length = min(_RUN, pixels - start)
        for feature in range(features):
            source = pointer(planes, feature * pixels + start)
            for position in range(length):
                results[position] = source[position]
            for at in range(0, _RUN, lanes):
                store(tiles, at * terms + feature * lanes, load(results, at, wide(matrix)))
        for output in range(0, outputs, 4):
            rows = four_rows(pointer(matrix, 0), output, outputs, terms)
            for at in range(0, length, lanes):
                four = measure_four(pointer(tiles, at * terms), rows, terms, False)
                store(results, at, four[0])
                store(results, _RUN + at, four[1])
                store(results, 2 * _RUN + at, four[2])
                store(results, 3 * _RUN + at, four[3])
            for number in range(min(4, outputs - output)):
                target = pointer(out, (output + number) * pixels + start)
                for position in range(length):
                    target[position] = results[number * _RUN + position]


def project_planes(planes: Tensor, matrix: Tensor, out: Tensor) -> None:
    tasks = -(-planes.shape[1] // (_TASK_BLOCKS * _RUN))
    # A last run that is short of pixels reads whatever is there, which must not be slow subnormal numbers.
    doubles = scratch(tasks, (matrix.shape[1] + 4) * _RUN, torch.float64).zero_()
    _run_planes(tasks, planes, matrix, out, doubles)
