"""Family scores on the CPU: one table of counts stays in the cache, and is emptied again after each family."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchrs.ops.families import States
from torchrs.ops.jit import inline, scratch, threaded
from torchrs.ops.simd import Pointer, pointer

_TASK_FAMILIES = 128
# No sample's chance is below 1e-100, so a product above this can take another.
_LEAST_PRODUCT = 1e-200


@threaded
def _sums_of_n_log_n(
    thread: int, task: int, values: Any, bounds: Any, sizes: Any, pairs: Any, terms: Any, out: Any, tables: Any
) -> None:
    label, part = divmod(task, -(-len(pairs) // _TASK_FAMILIES))
    samples = bounds[label + 1] - bounds[label]
    counts = pointer(tables, thread * tables.shape[1])
    term = pointer(terms, 0)
    for pair in range(part * _TASK_FAMILIES, min((part + 1) * _TASK_FAMILIES, len(pairs))):
        first = pointer(values, pairs[pair, 0] * values.shape[1] + bounds[label])
        second = pointer(values, pairs[pair, 1] * values.shape[1] + bounds[label])
        stride = sizes[pairs[pair, 0]]
        cells = stride * sizes[pairs[pair, 1]]
        for sample in range(samples):
            counts[first[sample] + stride * second[sample]] += 1
        total = 0.0
        # The cells that were filled are found by going through all cells or all samples, whichever are fewer.
        for step in range(min(cells, samples)):
            cell = step if cells <= samples else first[step] + stride * second[step]
            total += term[counts[cell]]
            counts[cell] = 0
        out[label, pair] = total


@inline
def _chain(
    child: Pointer, size: int, marginal: Pointer, contexts: Pointer, priors: Pointer, counts: Pointer, samples: int
) -> float:
    """The log chance of the child's states one after another, each given the counts so far.

    The counts of a combination of the parents' states start at its context, and their total follows them.
    """
    logs = 0.0
    product = 1.0
    for sample in range(samples):
        own = pointer(counts, contexts[sample])
        state = child[sample]
        seen, total = own[state], own[size]
        product *= (seen + priors[sample] * marginal[state]) / (total + priors[sample])
        own[state] = seen + 1
        own[size] = total + 1
        if product < _LEAST_PRODUCT:
            logs += math.log(product)
            product = 1.0
    for sample in range(samples):
        counts[contexts[sample] + child[sample]] = 0
        counts[contexts[sample] + size] = 0
    return logs + math.log(product)


@threaded
def _log_evidence(
    thread: int, task: int, values: Any, bounds: Any, sizes: Any, families: Any, marginals: Any, strength: float,
    out: Any, tables: Any, wholes: Any, reals: Any,
) -> None:  # fmt: skip
    graphs, count, slots = families.shape
    _, features, most_states = marginals.shape
    label, part = divmod(task, -(-count // _TASK_FAMILIES))
    samples = bounds[label + 1] - bounds[label]
    counts = pointer(tables, thread * tables.shape[1])
    contexts = pointer(wholes, thread * wholes.shape[1])
    priors = pointer(reals, thread * reals.shape[1])
    for number in range(part * _TASK_FAMILIES, min((part + 1) * _TASK_FAMILIES, count)):
        family = pointer(families, (label % graphs * count + number) * slots)
        child = family[0]
        if child < 0:
            out[label, number] = -math.inf
            continue
        for sample in range(samples):
            contexts[sample] = 0
            priors[sample] = strength
        stride = sizes[child] + 1
        for slot in range(1, slots):
            parent = family[slot]
            if parent < 0:
                break
            states = pointer(values, parent * values.shape[1] + bounds[label])
            marginal = pointer(marginals, (label * features + parent) * most_states)
            for sample in range(samples):
                contexts[sample] += np.int32(stride * states[sample])
                priors[sample] *= marginal[states[sample]]
            stride *= sizes[parent]
        states = pointer(values, child * values.shape[1] + bounds[label])
        marginal = pointer(marginals, (label * features + child) * most_states)
        out[label, number] = _chain(states, sizes[child], marginal, contexts, priors, counts, samples)


def _tasks(out: Tensor) -> int:
    return len(out) * -(-out.shape[1] // _TASK_FAMILIES)


def _largest_class(states: States) -> int:
    return int(states.bounds.diff().max())


def sums_of_n_log_n(states: States, pairs: Tensor, most_cells: int, out: Tensor) -> None:
    tasks = _tasks(out)
    counts = torch.arange(_largest_class(states) + 1, dtype=torch.float64, device=out.device)
    _sums_of_n_log_n(tasks, *states, pairs, counts.xlogy(counts), out, scratch(tasks, most_cells, torch.int32).zero_())


def log_evidence(
    states: States, families: Tensor, marginals: Tensor, strength: float, most_cells: int, out: Tensor
) -> None:
    tasks = _tasks(out)
    # A child with a single state has as many totals as counts.
    tables = scratch(tasks, 2 * most_cells, torch.int32).zero_()
    contexts = scratch(tasks, _largest_class(states), torch.int32)
    priors = scratch(tasks, _largest_class(states), torch.float64)
    _log_evidence(tasks, *states, families, marginals, float(strength), out, tables, contexts, priors)
