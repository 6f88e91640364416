"""Family scores on a GPU, where PyTorch's own kernels serve.

A sum over cells is taken over their samples instead, each with its share. Nothing then has to find the filled cells,
which would make the host wait.
"""

import math

import torch
from torch import Tensor

from torchrs.core.memory import chunks
from torchrs.ops.families import States


def _labels(states: States) -> Tensor:
    return torch.repeat_interleave(states.bounds.diff(), output_size=states.values.shape[1])


def _alike(cells: Tensor, table_cells: int) -> Tensor:
    """For (families, samples) cells, how many of the family's samples share each one's."""
    counts = cells.new_zeros(len(cells), table_cells, dtype=torch.int32)
    counts.scatter_add_(1, cells, counts.new_ones(1).expand_as(cells))
    return counts.gather(1, cells).double()


def _class_sums(terms: Tensor, states: States) -> Tensor:
    """(classes, families) from (families, samples), added in a fixed order."""
    return torch.segment_reduce(terms.T.contiguous(), "sum", offsets=states.bounds, unsafe=True)


def _log_rising_shares(priors: Tensor, counts: Tensor) -> Tensor:
    return ((priors + counts).lgamma() - priors.lgamma()) / counts


def sums_of_n_log_n(states: States, pairs: Tensor, most_cells: int, out: Tensor) -> None:
    labels = _labels(states)
    table_cells = len(out) * most_cells
    for chunk in chunks(len(pairs), 40 * len(labels) + 4 * table_cells, out.device):
        first, second = pairs[chunk].T
        cells = labels * most_cells + states.values[first] + states.sizes[first, None] * states.values[second]
        out[:, chunk] = _class_sums(_alike(cells, table_cells).log_(), states)


def log_evidence(
    states: States, families: Tensor, marginals: Tensor, strength: float, most_cells: int, out: Tensor
) -> None:
    labels = _labels(states)
    graphs = labels % len(families)
    table_cells = len(out) * most_cells
    for chunk in chunks(families.shape[1], 96 * len(labels) + 4 * table_cells, out.device):
        cells = labels.new_zeros(chunk.stop - chunk.start, len(labels))
        priors = torch.full_like(cells, strength, dtype=torch.float64)
        terms = torch.zeros_like(priors)
        # The child comes last, so that the cells before it are those of the parents alone.
        for slot in reversed(range(families.shape[2])):
            if slot == 0:
                terms -= _log_rising_shares(priors, _alike(cells + labels * most_cells, table_cells))
            members = families[:, chunk, slot].T[:, graphs]
            is_real = members >= 0
            members.clamp_(min=0)
            own = states.values.gather(0, members).long()
            cells = (cells * states.sizes[members] + own).where(is_real, cells)
            priors *= marginals[labels, members, own].where(is_real, 1)
        terms += _log_rising_shares(priors, _alike(cells + labels * most_cells, table_cells))
        out[:, chunk] = _class_sums(terms, states).where(families[:, chunk, 0] >= 0, -math.inf)
