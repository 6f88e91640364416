"""Counting the states of families of features, and the probabilities and scores that follow from the counts.

A family is a row of feature positions: a child, then its parents, then -1 as padding. The class is a parent of
every feature, so it is left unsaid.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from torchrs.core.arrays import to_numpy, to_tensor
from torchrs.core.memory import chunks
from torchrs.ops.families import States, log_evidence, sums_of_n_log_n

# The weight of the prior network in the score of a graph, in samples of each class.
PRIOR_SAMPLES = 150.0
# Counting scatters over its tables, which is fastest while they stay in the cache.
_CPU_BYTES = 4 << 20


def lone_families(features: np.ndarray) -> np.ndarray:
    """(features, 1) families without parents."""
    return features[:, None]


class Layout(NamedTuple):
    """Where each combination of states lies in a family's table. The child's state changes fastest."""

    strides: np.ndarray  # (..., slots) of the members; 0 for padding
    rows: np.ndarray  # (...) the length of the table


def layout(families: np.ndarray, sizes: np.ndarray) -> Layout:
    """The tables of (..., slots) families, given each feature's number of states."""
    real = families >= 0
    shapes = np.where(real, sizes[families], 1)
    ends = shapes.cumprod(-1)
    return Layout(strides=np.where(real, ends // shapes, 0), rows=ends[..., -1])


@dataclass
class Counter:
    """Discretised training samples, and the smoothing of the tables that are estimated from them."""

    states: Tensor  # (features, samples) int32
    labels: Tensor  # (samples,)
    classes: int
    sizes: np.ndarray  # (features,) states
    seen: np.ndarray  # (features,) states that training can hold: all but a categorical feature's last
    alpha: float
    shrinkage: float

    def of_classes(self, classes: slice) -> Self:
        """The samples of a run of classes, as a problem with only those."""
        values, bounds, _ = self._by_class
        first, last = to_numpy(bounds)[[classes.start, classes.stop]]
        labels = torch.repeat_interleave(bounds.diff()[classes], output_size=last - first)
        return replace(
            self, states=values[:, first:last].contiguous(), labels=labels, classes=classes.stop - classes.start
        )

    @cached_property
    def _by_class(self) -> States:
        bounds = torch.cat([self.labels.new_zeros(1), self.labels.bincount().cumsum(0)])
        values = self.states.gather(1, self.labels.argsort(stable=True).expand_as(self.states))
        return States(values.contiguous(), bounds, to_tensor(self.sizes, bounds.device))

    def count(self, families: np.ndarray) -> Iterator[tuple[np.ndarray, Tensor]]:
        """Count (families, slots), a few of one shape at a time.

        Yields their positions and float64 counts (families, parents' states, child's states, classes).
        """
        device = self.states.device
        samples = len(self.labels)
        strides, rows = layout(families, self.sizes)
        child_sizes = self.sizes[families[:, 0]]
        # One number for each shape of table.
        shapes = rows * (self.sizes.max() + 1) + child_sizes
        members = to_tensor(families.clip(0), device)
        steps = to_tensor(strides * self.classes, device, torch.int32)
        labels = self.labels.int()
        budget = _CPU_BYTES if device.type == "cpu" else None
        for shape in np.unique(shapes):
            alike = np.flatnonzero(shapes == shape)
            cells = int(rows[alike[0]]) * self.classes
            size = int(child_sizes[alike[0]])
            for chunk in chunks(len(alike), 8 * samples + 16 * cells, device, budget):
                some = to_tensor(alike[chunk], device)
                keys = labels + cells * torch.arange(len(some), dtype=torch.int32, device=device)[:, None]
                for member, step in zip(members[some].T, steps[some].T, strict=True):
                    keys.addcmul_(self.states.index_select(0, member), step[:, None])
                counts = keys.flatten().bincount(minlength=len(some) * cells)
                yield alike[chunk], counts.view(len(some), -1, size, self.classes).double()

    @cached_property
    def marginal_counts(self) -> Tensor:
        """(features, most states, classes)."""
        out = self.states.new_zeros(len(self.sizes), self.sizes.max(), self.classes, dtype=torch.float64)
        for positions, counts in self.count(lone_families(np.arange(len(self.sizes)))):
            out[to_tensor(positions, out.device), : counts.shape[2]] = counts[:, 0]
        return out

    @cached_property
    def _flat_counts(self) -> Tensor:
        """(features, most states, 1) alpha, or 0 for a state that is never seen."""
        known = np.arange(self.sizes.max()) < self.seen[:, None]
        return self.alpha * to_tensor(known, self.states.device, torch.float64)[:, :, None]

    @cached_property
    def _marginals(self) -> Tensor:
        """(features, most states, classes) P(state | class)."""
        smoothed = self.marginal_counts + self._flat_counts
        return smoothed / smoothed.sum(1, keepdim=True)

    def log_tables(self, graphs: np.ndarray) -> Tensor:
        """The `_log_table` of (graphs, nodes, slots) families, with one graph for all classes or one for each."""
        if len(graphs) == 1:
            return self._log_table(graphs[0])
        return torch.cat([self.of_classes(slice(label, label + 1))._log_table(own) for label, own in enumerate(graphs)])

    def _log_table(self, families: np.ndarray) -> Tensor:
        """(rows, classes) float32 log P(child | parents, class), family after family.

        An unseen category gets 0 in every class, so that it is no evidence.
        """
        rows = layout(families, self.sizes).rows
        firsts = rows.cumsum() - rows
        table = self.states.new_empty(rows.sum(), self.classes, dtype=torch.float32)
        pseudo_counts = self._flat_counts + self.shrinkage * self._marginals
        for positions, counts in self.count(families):
            prior = pseudo_counts[to_tensor(families[positions, 0], table.device), None, : counts.shape[2]]
            counts += prior
            logs = (counts / counts.sum(2, keepdim=True)).log_().masked_fill_(prior == 0, 0)
            targets = firsts[positions, None] + np.arange(rows[positions[0]])
            table[to_tensor(targets.ravel(), table.device)] = logs.flatten(0, 2).float()
        return table

    def _most_cells(self, members: int) -> int:
        """The most combinations of states that so many different features have."""
        return int(np.sort(self.sizes)[-members:].prod())

    def evidence(self, families: np.ndarray) -> np.ndarray:
        """(graphs, families) the log marginal likelihood of each child's states, given its parents' and the class.

        `families` is (graphs, families, slots), with one graph for all classes or one for each. Padding gets -inf.

        This is the BDe score with naive Bayes as the prior network. Graphs that state the same independences
        score alike, so an edge is only ever kept for the dependence that it shows.
        """
        graphs, count, _ = families.shape
        device = self.states.device
        members = to_tensor(families, device)
        marginals = self._marginals.permute(2, 0, 1).contiguous()
        most_cells = self._most_cells(families.shape[2])
        parts = [
            _by_graph(log_evidence(self._by_class, members[:, chunk], marginals, PRIOR_SAMPLES, most_cells), graphs)
            for chunk in chunks(count, 8 * self.classes, device)
        ]
        return to_numpy(torch.cat(parts, 1))

    def conditional_information(self, graphs: int = 1) -> np.ndarray:
        """(graphs, features, features) I(a; b | class) in nats, from the unsmoothed counts. The diagonal is 0.

        There is one graph for all classes, or one for each.
        """
        features = len(self.sizes)
        device = self.states.device
        first, second = pairs = torch.triu_indices(features, features, 1, device=device)
        samples = self.marginal_counts[0].sum(0)
        constant = _by_graph(samples.xlogy(samples)[:, None], graphs)
        alone = _by_graph(self.marginal_counts.xlogy(self.marginal_counts).sum(1).T, graphs)
        graph_samples = _by_graph(samples[:, None], graphs)
        most_cells = self._most_cells(2)
        information = samples.new_zeros(graphs, features, features)
        for chunk in chunks(len(first), 40 * self.classes, device):
            a, b = first[chunk], second[chunk]
            joint = _by_graph(sums_of_n_log_n(self._by_class, pairs.T[chunk], most_cells), graphs)
            information[:, a, b] = (joint - alone[:, a] - alone[:, b] + constant) / graph_samples
        # Rounding makes equal values tie alike on every device.
        return to_numpy(information + information.mT).round(10)


def _by_graph(values: Tensor, graphs: int) -> Tensor:
    """Add up (classes, ...) over the classes of each graph."""
    return values.unflatten(0, (graphs, -1)).sum(1)
