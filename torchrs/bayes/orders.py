"""The search over orders of the features, for a batch of graphs. It is a compiled loop on the host.

Given an order, each feature takes its best choice of parents among those before it. One feature at a time moves to its
best place. That turns several edges at once, so it escapes the traps of a search by single edges.
"""

import numpy as np

from torchrs.core.compiling import compiled, inlined

# Gains in log evidence below this are rounding.
LEAST_GAIN = 1e-6


@inlined
def _first_open(parents: np.ndarray, ranks: np.ndarray, graph: int, child: int) -> int:
    """The first choice whose parents all come before the child, or -1."""
    for choice in range(parents.shape[2]):
        is_open = True
        for slot in range(parents.shape[3]):
            parent = parents[graph, child, choice, slot]
            is_open &= parent < 0 or ranks[graph, parent] < ranks[graph, child]
        if is_open:
            return choice
    return -1


@inlined
def _total(parents: np.ndarray, scores: np.ndarray, ranks: np.ndarray, graph: int, children: np.ndarray) -> float:
    total = 0.0
    for child in children:
        choice = _first_open(parents, ranks, graph, child)
        total += scores[graph, child, choice] if choice >= 0 else -np.inf
    return total


@inlined
def _move(ranks: np.ndarray, graph: int, feature: int, place: float) -> None:
    """Put a feature at a place between two ranks, and make the ranks whole numbers from 0 again."""
    left = ranks[graph, feature]
    for other in range(ranks.shape[1]):
        rank = ranks[graph, other]
        ranks[graph, other] = rank + int(rank > place) - int(rank > left)
    ranks[graph, feature] = place + 0.5 - int(place > left)


@compiled
def best_choices(parents: np.ndarray, scores: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    """(graphs, features) each feature's choice under a locally best order.

    Args:
        parents: (graphs, features, choices, slots), padded with -1.
        scores: (graphs, features, choices), falling; -inf for a choice that is not allowed.
        ranks: (graphs, features) float64 places in an order that leaves each feature a choice. They are overwritten.
    """
    graphs, features, choices, slots = parents.shape
    chosen = np.empty((graphs, features), np.int64)
    children = np.empty(features, np.int64)
    for graph in range(graphs):
        may_adopt = np.zeros((features, features), np.bool_)
        for child in range(features):
            for choice in range(choices):
                for slot in range(slots):
                    if parents[graph, child, choice, slot] >= 0:
                        may_adopt[child, parents[graph, child, choice, slot]] = True
        moved = True
        while moved:
            moved = False
            for feature in range(features):
                count = 0
                for child in range(features):
                    if child == feature or may_adopt[child, feature]:
                        children[count] = child
                        count += 1
                # The feature stays where it is, follows one of its neighbours, or goes first.
                rank = best_place = ranks[graph, feature]
                best = _total(parents, scores, ranks, graph, children[:count])
                for other in range(features + 1):
                    if other == features or may_adopt[other, feature] or may_adopt[feature, other]:
                        ranks[graph, feature] = -0.5 if other == features else ranks[graph, other] + 0.5
                        total = _total(parents, scores, ranks, graph, children[:count])
                        if total > best + LEAST_GAIN:
                            best, best_place = total, ranks[graph, feature]
                ranks[graph, feature] = rank
                if best_place != rank:
                    _move(ranks, graph, feature, best_place)
                    moved = True
        for child in range(features):
            chosen[graph, child] = _first_open(parents, ranks, graph, child)
    return chosen
