"""Candidate roofs: every region of a likely size that arises as segments merge, under several notions of likeness."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from torch import Tensor

from torchrs.core.arrays import to_numpy, to_tensor
from torchrs.pu.buildings import merge_tree
from torchrs.pu.buildings.segments import Segments, add_at


class _Likeness(NamedTuple):
    """The weights by which one tree compares neighbours."""

    edge: float
    colour: float
    lightness: float  # within colour


class _Part(NamedTuple):
    """The candidates of one tree."""

    tree: merge_tree.Tree
    chosen: np.ndarray  # the nodes that are candidates
    place: slice  # where they are among all candidates


# The last looks mostly at hue, which joins the sunny and the shaded slope of a roof.
_LIKENESSES = (_Likeness(1.0, 0.0, 1.0), _Likeness(0.0, 1.0, 1.0), _Likeness(0.3, 1.0, 0.2))
_SMALLEST_M2, _LARGEST_M2 = 12, 100_000
# Candidates that share less than this of their area count as disjoint.
_OVERLAP = 0.05
# The directions in which a candidate's extent is measured.
_ANGLES = np.linspace(0, 2 * math.pi, merge_tree.DIRECTIONS, endpoint=False)


class Candidates:
    """Overlapping regions, each a union of segments. Sums over them cost one pass over each tree.

    Args:
        strength: (borders,) edge strength.
        colour: (segments, 3) lightness and two of hue.

    Attributes:
        area: (candidates,) in pixels.
    """

    def __init__(self, segments: Segments, strength: Tensor, colour: Tensor, pixel_size: float) -> None:
        self.segments = segments
        ends = to_numpy(segments.ends)
        length = to_numpy(segments.length)
        area = to_numpy(segments.area)
        edge = to_numpy(strength)
        smallest = _SMALLEST_M2 / pixel_size**2
        largest = _LARGEST_M2 / pixel_size**2
        self._trees: list[_Part] = []
        count = 0
        for likeness in _LIKENESSES:
            tones = to_numpy(colour) * np.array([likeness.lightness, 1, 1], np.float32)
            tree = merge_tree.merge(ends, length, edge, area, tones, likeness.edge, likeness.colour, largest)
            chosen = np.flatnonzero(tree.area >= smallest).astype(np.uint32)
            self._trees.append(_Part(tree, chosen, slice(count, count + len(chosen))))
            count += len(chosen)
        self.area = self._on_device(np.concatenate([tree.area[chosen] for tree, chosen, _ in self._trees]))

    def _on_device(self, values: np.ndarray) -> Tensor:
        return to_tensor(values, self.segments.area.device)

    def total(self, values: Tensor, closed: Tensor | None = None) -> Tensor:
        """(columns, candidates) sums of (columns, segments), minus (columns, borders) `closed` at inner borders."""
        out = np.empty((len(values), len(self.area)), np.float32)
        for start in range(0, len(values), merge_tree.COLUMNS):
            columns = slice(start, start + merge_tree.COLUMNS)
            nodes = _as_rows(values[columns], 2 * self.segments.count)
            borders = nodes[:0] if closed is None else _as_rows(closed[columns], closed.shape[1])
            for tree, chosen, place in self._trees:
                own = nodes[: len(tree.area) + 1]
                merge_tree.sum_upwards(tree.children, tree.closing, own, borders, chosen, out[columns, place])
        return self._on_device(out)

    def mean(self, values: Tensor) -> Tensor:
        """(columns, candidates) means of (columns, segments) over each candidate's pixels."""
        return self.total(values * self.segments.area).div_(self.area)

    def outline(self, first: Tensor, second: Tensor) -> Tensor:
        """(columns, candidates) sums over outlines, of (columns, borders) as seen from either segment of a border."""
        own = first.new_zeros(len(first), self.segments.count)
        for values, end in zip((first, second), self.segments.ends.T, strict=True):
            add_at(own, end, values)
        return self.total(own, first + second)

    def box(self) -> Tensor:
        """(2, candidates) the sides of the smallest rectangle around each, at any angle."""
        directions = np.stack([np.sin(_ANGLES), np.cos(_ANGLES)]).astype(np.float32)
        reach = merge_tree.extents(to_numpy(self.segments.labels), self.segments.count, directions)
        out = np.empty((2, len(self.area)), np.float32)
        for tree, chosen, place in self._trees:
            merge_tree.boxes(tree.children, self.segments.count, reach, chosen, out[:, place])
        return self._on_device(out)

    def _from_above(self, values: Tensor) -> Iterator[np.ndarray]:
        """For each tree, (columns, nodes + 1) sums of (columns, candidates) over the candidates that hold a node."""
        on_host = to_numpy(values.float())
        for tree, chosen, place in self._trees:
            sums = np.empty((len(values), len(tree.area) + 1), np.float32)
            merge_tree.sum_downwards(tree.children, chosen, on_host[:, place], sums)
            yield sums

    def covering(self, values: Tensor) -> Tensor:
        """(trees, columns, segments) sums of (columns, candidates) over the candidates that hold each segment."""
        return self._on_device(np.stack([sums[:, : self.segments.count] for sums in self._from_above(values)]))

    def spanning(self, values: Tensor) -> Tensor:
        """(trees, borders) sums of (candidates,) over the candidates that hold both sides of each border."""
        pairs = zip(self._trees, self._from_above(values[None]), strict=True)
        return self._on_device(np.stack([sums[0].take(part.tree.closing) for part, sums in pairs]))

    def disjoint(self, order: np.ndarray) -> np.ndarray:
        """(segments,) numbers from 1 for some candidates in turn, but for those that overlap an earlier one."""
        children = [part.tree.children for part in self._trees]
        starts = np.cumsum([0, *map(len, children)])[to_numpy(self.tree)[order]]
        nodes = np.concatenate([part.chosen for part in self._trees])[order]
        return merge_tree.claim(np.concatenate(children), starts, nodes, to_numpy(self.segments.area), _OVERLAP)

    @property
    def tree(self) -> Tensor:
        """(candidates,) the tree of each."""
        counts = [len(part.chosen) for part in self._trees]
        return self._on_device(np.repeat(np.arange(len(counts)), counts))


def _as_rows(values: Tensor, rows: int) -> np.ndarray:
    """(rows, COLUMNS) on the host, which starts with the transpose of (columns, items) and is otherwise 0."""
    table = np.zeros((rows, merge_tree.COLUMNS), np.float32)
    merge_tree.transpose(to_numpy(values.float().contiguous()), table)
    return table
