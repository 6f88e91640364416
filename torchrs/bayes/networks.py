"""Discrete Bayesian-network classifiers. They differ only in which edges join the features."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from torchrs.bayes.counts import Counter, layout, lone_families
from torchrs.bayes.discretiser import (
    MAX_BINS,
    check_positions,
    count_states,
    discretise,
    find_categories,
    find_cuts,
    number_categories,
)
from torchrs.bayes.drawing import draw_networks, read_names
from torchrs.bayes.posterior import GenerativeClassifier, Priors
from torchrs.bayes.selection import select_features
from torchrs.bayes.structure import read_knowledge, search_graphs, spanning_trees
from torchrs.core.arrays import to_numpy, to_tensor
from torchrs.core.device import Device
from torchrs.core.errors import TorchrsError, check_number, check_shape
from torchrs.core.estimator import Tags
from torchrs.ops.table_sum import MAX_TERM_ROWS, TableSum

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_PARENTS = 4
# Cells of all the tables of a network, and of one feature's. Counting a table takes several float64 copies.
MAX_CELLS = 1 << 26
MAX_FAMILY_CELLS = MAX_TERM_ROWS // 2

Edge = tuple[int, int]


class NaiveBayes(GenerativeClassifier):
    """Naive Bayes on binned features, and the base of the networks that add edges among them.

    P(x | class) is the product of P(x_i | parents of i, class). Here no feature has a parent but the class.

    Args:
        n_bins: quantile bins of each feature, from 2 to 256.
        alpha: the pseudo-count of every cell of a table.
        categorical: positions, from 0, of features that are codes rather than measurements.
        priors: None for the training frequencies, "uniform", numbers in class order, or a dict by class.
        device: "auto", "cpu", "cuda" or "cuda:N".

    Attributes:
        cuts_: (features, cuts) borders of the bins, padded with infinity.
        categories_: the values of each categorical feature, by position.
        families_: (graphs, nodes, slots) each node's feature, then its parents, padded with -1.
        log_table_: (rows, classes / graphs) log probabilities, family after family.
    """

    # Bins follow the order of a feature's values, so scaling it changes nothing.
    TAGS = Tags(scale_free=True)

    def __init__(
        self,
        n_bins: int = 10,
        *,
        alpha: float = 0.1,
        categorical: Sequence[int] | None = None,
        priors: Priors = None,
        device: Device = "auto",
    ) -> None:
        self.n_bins = n_bins
        self.alpha = alpha
        self.categorical = categorical
        self.priors = priors
        self.device = device

    def _learn(self, counter: Counter) -> np.ndarray:
        """(graphs, nodes, slots) families, with one graph for all classes or one for each."""
        return lone_families(np.arange(self.n_features_in_))[None]

    def _parent_model(self) -> tuple[int, float]:
        """The most parents of a feature, and the shrinkage of its table."""
        return 0, 0.0

    def _fit(self, features: Tensor, labels: Tensor) -> None:
        check_number("n_bins", self.n_bins, 2, MAX_BINS, whole=True)
        check_number("alpha", self.alpha, 1e-10, 1e10)
        parents, shrinkage = self._parent_model()
        check_number("shrinkage", shrinkage, 0, 1e10)
        self.categories_ = find_categories(features, self.categorical)
        features = number_categories(features, self._categories(features.device))
        cuts = find_cuts(features, int(self.n_bins), self.categories_)
        self.cuts_ = to_numpy(cuts)
        sizes = count_states(self.cuts_)
        _check_room(sizes, parents, len(self.classes_))
        # A categorical feature's last state is for the values that training never saw.
        seen = sizes.copy()
        seen[list(self.categories_)] -= 1
        states = discretise(features, cuts)
        counter = Counter(states, labels, len(self.classes_), sizes, seen, float(self.alpha), float(shrinkage))
        self.families_ = self._learn(counter)
        self.log_table_ = to_numpy(counter.log_tables(self.families_))

    def _categories(self, device: torch.device) -> dict[int, Tensor]:
        def build() -> dict[int, Tensor]:
            return {position: to_tensor(values, device) for position, values in self.categories_.items()}

        return self._derived(("categories", device), build)

    def _lookup(self, device: torch.device) -> TableSum:
        families = self.families_
        features = self.n_features_in_
        check_shape("cuts_", self.cuts_, (features, max(1, self.cuts_.shape[-1])))
        check_positions("categories_", list(self.categories_), features)
        sizes = count_states(self.cuts_)
        if not _is_network(families, sizes, len(self.classes_)):
            raise TorchrsError("The model is damaged: families_ does not describe a network of its features.")
        strides, rows = layout(families, sizes)
        check_shape("log_table_", self.log_table_, (rows.sum(), len(self.classes_) // len(families)))
        offsets = rows.cumsum().reshape(rows.shape) - rows
        return TableSum(
            cuts=to_tensor(self.cuts_.astype(np.float64), device),
            members=to_tensor(families.clip(0), device),
            strides=to_tensor(strides, device),
            offsets=to_tensor(offsets, device),
            table=to_tensor(self.log_table_, device),
        )

    def _log_likelihoods(self, features: Tensor) -> Tensor:
        lookup = self._derived(features.device, lambda: self._lookup(features.device))
        return lookup(number_categories(features, self._categories(features.device)))

    def edges(self, label: Any = None) -> list[Edge]:
        """The (parent, child) edges among features. A multinet needs the class whose graph is wanted."""
        check_is_fitted(self)
        known = self.classes_.tolist()
        is_multinet = len(self.families_) > 1
        if label not in known and (label is not None or is_multinet):
            raise TorchrsError(f"Name one of the classes {known}, not {label!r}.")
        graph = self.families_[known.index(label) if is_multinet else 0].tolist()
        return sorted((parent, child) for child, *parents in graph for parent in parents if parent >= 0)

    def draw(self, feature_names: Sequence[str] | None = None, class_names: Sequence[str] | None = None) -> "Figure":
        """A Matplotlib figure of the network, with a panel for each class of a multinet."""
        check_is_fitted(self)
        features, classes = read_names(self, feature_names, class_names)
        if len(self.families_) > 1:
            panels = [(name, self.edges(label)) for name, label in zip(classes, self.classes_, strict=True)]
        else:
            panels = [("class", self.edges())]
        return draw_networks(panels, features, self.families_[0, :, 0].tolist())


def _is_network(families: np.ndarray, sizes: np.ndarray, classes: int) -> bool:
    """Whether compiled loops can trust (graphs, nodes, slots) families, given each feature's number of states."""
    if families.ndim != 3 or families.size == 0 or families.dtype.kind != "i":
        return False
    graphs, _, slots = families.shape
    if graphs not in (1, classes) or slots > 1 + MAX_PARENTS:
        return False
    if families.min() < -1 or families.max() >= len(sizes):
        return False
    # With no more states than this, the length of a table cannot overflow.
    return bool(sizes.max() <= 1 << 12 and layout(families, sizes).rows.max() <= MAX_TERM_ROWS)


def _check_room(sizes: np.ndarray, parents: int, classes: int) -> None:
    """Refuse, before any counting, a search that could end in tables beyond the limits."""
    falling = sorted(sizes.tolist(), reverse=True)
    # The largest tables are those whose parents are the other features with most states.
    cells = []
    for rank, size in enumerate(falling):
        family = falling[: parents + 1] if rank <= parents else [*falling[:parents], size]
        cells.append(classes * math.prod(family))
    if sum(cells) > MAX_CELLS or max(cells) > MAX_FAMILY_CELLS:
        raise TorchrsError(
            f"The tables could need {sum(cells):,} cells, {max(cells):,} of them for one feature; the limits are "
            f"{MAX_CELLS:,} and {MAX_FAMILY_CELLS:,}. Use fewer bins, parents, categories or features."
        )


class SelectiveNB(NaiveBayes):
    """Naive Bayes on the features that a forward search finds best when each sample is left out in turn.

    It takes the parameters of `NaiveBayes`.
    """

    def _learn(self, counter: Counter) -> np.ndarray:
        self.selected_ = np.sort(select_features(counter, self._log_priors(counter.states.device)))
        return lone_families(self.selected_)[None]


class TAN(NaiveBayes):
    """Tree-augmented naive Bayes: the features form the spanning tree with most conditional mutual information.

    Args:
        shrinkage: the weight, in samples, that pulls P(x | parents, class) towards P(x | class).
        required_edges: (parent, child) pairs of feature positions that the graph must hold.
        forbidden_edges: pairs that it must not join, in either direction.

    The other parameters are those of `NaiveBayes`.
    """

    def __init__(
        self,
        n_bins: int = 10,
        *,
        alpha: float = 0.1,
        shrinkage: float = 5.0,
        required_edges: Sequence[Edge] | None = None,
        forbidden_edges: Sequence[Edge] | None = None,
        categorical: Sequence[int] | None = None,
        priors: Priors = None,
        device: Device = "auto",
    ) -> None:
        super().__init__(n_bins, alpha=alpha, categorical=categorical, priors=priors, device=device)
        self.shrinkage = shrinkage
        self.required_edges = required_edges
        self.forbidden_edges = forbidden_edges

    def _parent_model(self) -> tuple[int, float]:
        return 1, self.shrinkage

    def _learn(self, counter: Counter) -> np.ndarray:
        knowledge = read_knowledge(self.required_edges, self.forbidden_edges, self.n_features_in_, 1)
        return spanning_trees(counter.conditional_information(), knowledge).families


class BAN(TAN):
    """Network-augmented naive Bayes: the features form the acyclic graph that a search finds most probable.

    Args:
        max_parents: the most parents of a feature besides the class, from 0 to 4.

    The other parameters are those of `TAN`.
    """

    def __init__(
        self,
        n_bins: int = 10,
        *,
        max_parents: int = 2,
        alpha: float = 0.1,
        shrinkage: float = 5.0,
        required_edges: Sequence[Edge] | None = None,
        forbidden_edges: Sequence[Edge] | None = None,
        categorical: Sequence[int] | None = None,
        priors: Priors = None,
        device: Device = "auto",
    ) -> None:
        super().__init__(
            n_bins,
            alpha=alpha,
            shrinkage=shrinkage,
            required_edges=required_edges,
            forbidden_edges=forbidden_edges,
            categorical=categorical,
            priors=priors,
            device=device,
        )
        self.max_parents = max_parents

    def _parent_model(self) -> tuple[int, float]:
        check_number("max_parents", self.max_parents, 0, MAX_PARENTS, whole=True)
        return int(self.max_parents), self.shrinkage

    def _graphs(self) -> int:
        return 1

    def _learn(self, counter: Counter) -> np.ndarray:
        parents = int(self.max_parents)
        knowledge = read_knowledge(self.required_edges, self.forbidden_edges, self.n_features_in_, parents)
        return search_graphs(counter, knowledge, parents, self._graphs())


class BayesMultinet(BAN):
    """A `BAN` for each class, each with its own graph. It takes the parameters of `BAN`."""

    def _graphs(self) -> int:
        return len(self.classes_)
