"""Searching for the edges among features. Graphs are small, so the searches run on the host."""

import math
from graphlib import CycleError, TopologicalSorter
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import torch

from torchrs.bayes.counts import Counter
from torchrs.bayes.discretiser import check_positions
from torchrs.bayes.orders import LEAST_GAIN, best_choices
from torchrs.core.arrays import to_numpy
from torchrs.core.errors import TorchrsError
from torchrs.core.memory import chunks, table_budget

# Only this many features, those that share most information with a child, are tried as its parents.
CANDIDATES = 8


class Knowledge(NamedTuple):
    """What the user says of the edges, as (child, parent) masks."""

    required: np.ndarray
    forbidden: np.ndarray  # both ways round, with the diagonal


class Trees(NamedTuple):
    """A spanning tree of the features for each graph."""

    families: np.ndarray  # (graphs, features, 2) each feature, and its parent or -1
    ranks: np.ndarray  # (graphs, features) the step at which each joined its tree


def read_knowledge(required_edges: Any, forbidden_edges: Any, features: int, max_parents: int) -> Knowledge:
    """Check that some graph can satisfy two lists of (parent, child)."""
    required = _edge_mask("required_edges", required_edges, features)
    forbidden = _edge_mask("forbidden_edges", forbidden_edges, features)
    forbidden |= forbidden.T | np.eye(features, dtype=bool)
    if (required & forbidden).any():
        child, parent = np.argwhere(required & forbidden)[0]
        raise TorchrsError(f"The edge ({parent}, {child}) is both required and forbidden. Take it out of one list.")
    parents = required.sum(1)
    if parents.max() > max_parents:
        raise TorchrsError(
            f"required_edges gives feature {parents.argmax()} {parents.max()} parent(s), but this network allows "
            f"{max_parents}. Drop an edge, or use BAN with a larger max_parents."
        )
    try:
        TopologicalSorter({child: np.flatnonzero(row).tolist() for child, row in enumerate(required)}).prepare()
    except CycleError as error:
        raise TorchrsError(f"required_edges holds the cycle {error.args[1]}. Drop or reverse an edge.") from None
    return Knowledge(required, forbidden)


def _edge_mask(name: str, edges: Any, features: int) -> np.ndarray:
    mask = np.zeros((features, features), bool)
    if edges is None:
        return mask
    listed = to_numpy(edges) if np.iterable(edges) else [edges]
    for edge in listed:
        ends = check_positions(name, edge, features)
        if len(ends) != 2 or ends[0] == ends[1]:
            raise TorchrsError(f"{name} must be a list of (parent, child) pairs of different features; got {edge!r}.")
        parent, child = ends
        mask[child, parent] = True
    return mask


def spanning_trees(information: np.ndarray, knowledge: Knowledge) -> Trees:
    """Prim's maximum spanning trees, on (graphs, features, features) symmetric information.

    A feature joins only after all its required parents. Where forbidden edges cut the graph, it is a forest.
    """
    graphs, features, _ = information.shape
    each = np.arange(graphs)
    # Both of these have the parent first.
    required = knowledge.required.T
    weights = np.where(knowledge.forbidden, -np.inf, information)
    weights[:, required] = np.inf
    # The best link of each feature to the tree so far. Information is never negative, so any link beats none,
    # and among roots those that required edges start from go first.
    links = np.tile(np.where(required.any(1), -1.0, -2.0), (graphs, 1))
    parents = np.full((graphs, features), -1)
    waiting = np.tile(required.sum(0), (graphs, 1))
    ranks = np.full((graphs, features), -1)
    for step in range(features):
        joined = np.where((ranks < 0) & (waiting == 0), links, -np.inf).argmax(1)
        ranks[each, joined] = step
        waiting -= required[joined]
        offered = weights[each, joined]
        better = (ranks < 0) & (offered > links)
        links = np.where(better, offered, links)
        parents = np.where(better, joined[:, None], parents)
    children = np.broadcast_to(np.arange(features), parents.shape)
    return Trees(np.stack([children, parents], 2), ranks)


def search_graphs(counter: Counter, knowledge: Knowledge, max_parents: int, graphs: int) -> np.ndarray:
    """(graphs, features, 1 + max_parents) families of acyclic graphs with locally highest evidence.

    There is one graph for all classes, or one for each. As many as fit in memory are searched at once.
    """
    if graphs == 1:
        return _search_batch(counter, knowledge, max_parents, 1)
    host = torch.device("cpu")
    features = len(counter.sizes)
    choices = sum(math.comb(CANDIDATES, size) for size in range(max_parents + 1))
    graph_bytes = features * (40 * features + 64 * choices * (1 + max_parents))
    batches = (counter.of_classes(chunk) for chunk in chunks(graphs, graph_bytes, host, table_budget(host)))
    return np.concatenate([_search_batch(batch, knowledge, max_parents, batch.classes) for batch in batches])


def _search_batch(counter: Counter, knowledge: Knowledge, max_parents: int, graphs: int) -> np.ndarray:
    """The search over orders starts from the spanning tree's."""
    information = counter.conditional_information(graphs)
    families = _candidate_families(information, knowledge, max_parents)
    evidence = counter.evidence(families.reshape(graphs, -1, 1 + max_parents)).reshape(families.shape[:3])
    scores = evidence - LEAST_GAIN * (families >= 0).sum(3)
    best_first = np.argsort(-scores, kind="stable")
    families = np.take_along_axis(families, best_first[..., None], 2)
    scores = np.take_along_axis(scores, best_first, 2)
    ranks = spanning_trees(information, knowledge).ranks.astype(np.float64)
    chosen = best_choices(families[..., 1:].copy(), scores, ranks)
    return np.take_along_axis(families, chosen[..., None, None], 2)[:, :, 0]


def _candidate_families(information: np.ndarray, knowledge: Knowledge, max_parents: int) -> np.ndarray:
    """(graphs, features, choices, 1 + max_parents), padded with families that are all -1."""
    graphs, features, _ = information.shape
    is_free = ~knowledge.required & ~knowledge.forbidden
    most_informative = np.argsort(np.where(is_free, -information, np.inf), kind="stable")[:, :, :CANDIDATES]
    count = most_informative.shape[2]
    # Each child's candidates, then its required parents. Both are padded with -1.
    candidates = np.where(np.arange(count) < is_free.sum(1)[:, None], most_informative, -1)
    required = -np.sort(-np.where(knowledge.required, np.arange(features), -1))[:, :max_parents]
    pool = np.full((graphs, features, count + max_parents), -1)
    pool[:, :, :count] = candidates
    pool[:, :, count : count + required.shape[1]] = required

    # A choice is some candidates, and then as much of the required parents as there is room for.
    extras = [extra for size in range(max_parents + 1) for extra in combinations(range(count), size)]
    places = np.array([[*extra, *range(count, count + max_parents - len(extra))] for extra in extras], np.int64)
    parents = pool[:, :, places]
    sizes = np.array([len(extra) for extra in extras]) + knowledge.required.sum(1)[:, None]
    is_whole = (parents >= 0).sum(3) == sizes
    children = np.broadcast_to(np.arange(features)[:, None], is_whole.shape)
    return np.where(is_whole[..., None], np.concatenate([children[..., None], parents], 3), -1)
