"""The hierarchical naive Bayesian classifier: groups of features as child nodes."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np
import torch
from sklearn.base import clone
from torch import Tensor

from torchrs.bayes.em import covariance_model
from torchrs.bayes.gmmnbc import GMMNBC, fit_together
from torchrs.bayes.grouping import USUAL_GROUPS, automatic_groups, checked_groups, correlated_groups
from torchrs.bayes.likelihood import automatic_strength
from torchrs.bayes.posterior import GenerativeClassifier, Priors
from torchrs.core.arrays import to_numpy, to_tensor
from torchrs.core.device import Device
from torchrs.core.errors import TorchrsError, check_shape
from torchrs.core.estimator import Classifier
from torchrs.core.folds import cross_predict, grouped_splits

Groups = int | str | Sequence[Sequence[int]] | Mapping[str, Sequence[int]]


def result_table(classifier: Classifier, features: Tensor, labels: Tensor) -> np.ndarray:
    """(results, classes) log P(result | class), counted on held-out samples."""
    known = to_numpy(labels)
    classes = known.max() + 1
    # One imagined sample a class, mostly right, so that no result rules a class out.
    counts = (np.eye(classes) + 1 / classes) / 2

    def predict(train: np.ndarray, test: np.ndarray) -> Tensor:
        model = clone(classifier).fit(features[train], labels[train])
        return model.classify(features[test]).winners

    results = cross_predict(predict, grouped_splits(known, None, 5), len(known))
    tested = results >= 0
    np.add.at(counts, (results[tested], known[tested]), 1)
    return np.log(counts / counts.sum(0))


class HNBC(GenerativeClassifier):
    """A naive Bayesian network whose child nodes are groups of features.

    A node is a Gaussian mixture for each class, as in `GMMNBC`, or the result of an intermediate classifier.

    Args:
        groups: how many groups to form by correlation; or lists of 0-based feature positions, which may be the
            values of a dict. Features that the lists leave out make one more group. "auto" is three groups, or one
            where cross-validation finds that clearly better and `classifiers` is None.
        grouping: for a number of groups, "together" puts correlated features in one group, "spread" shares
            them out evenly, and "auto" spreads only where cross-validation finds that clearly better.
        classifiers: None for mixtures everywhere; a torchrs classifier for every group; or a list with one of
            those for each group.
        n_components, max_components, covariance_type, ridge, shrinkage: of the mixtures, as in `GMMNBC`.
        priors: None for the training frequencies, "uniform", numbers in class order, or a dict by class.
        random_state: seeds the mixtures.
        device: "auto", "cpu", "cuda" or "cuda:N".

    Attributes:
        groups_: the feature positions of each node.
        nodes_: the fitted `GMMNBC` or intermediate classifier of each node.
        tables_: for each node None, or (results, classes) log P(result | class).
    """

    def __init__(
        self,
        groups: Groups = "auto",
        *,
        grouping: str = "auto",
        classifiers: Any = None,
        n_components: int | str = "auto",
        max_components: int = 12,
        covariance_type: str = "full",
        ridge: str | float = "auto",
        shrinkage: str | float = "auto",
        priors: Priors = None,
        random_state: Any = 0,
        device: Device = "auto",
    ) -> None:
        self.groups = groups
        self.grouping = grouping
        self.classifiers = classifiers
        self.n_components = n_components
        self.max_components = max_components
        self.covariance_type = covariance_type
        self.ridge = ridge
        self.shrinkage = shrinkage
        self.priors = priors
        self.random_state = random_state
        self.device = device

    def _fit(self, features: Tensor, labels: Tensor) -> None:
        self.groups_ = self._find_groups(features, labels)
        shared = ("n_components", "max_components", "covariance_type", "ridge", "shrinkage", "random_state")
        mixtures = GMMNBC(**{name: getattr(self, name) for name in shared})
        # The nodes' errors add up, so together they need the shrinkage of all their features.
        strength = automatic_strength(features.shape[1] if covariance_model(self.covariance_type).full else 1)
        if self.shrinkage == "auto" and strength > 1:
            mixtures.set_params(shrinkage=strength)
        self.nodes_: list[Classifier] = []
        self.tables_: list[np.ndarray | None] = []
        mixture_nodes = []
        mixture_features = []
        for group, classifier in zip(self.groups_, self._intermediates(), strict=True):
            node = clone(mixtures if classifier is None else classifier).set_params(device=features.device)
            own = features[:, group]
            self.nodes_.append(node)
            if classifier is None:
                self.tables_.append(None)
                mixture_nodes.append(node)
                mixture_features.append(own)
            else:
                self.tables_.append(result_table(node, own, labels))
                node.fit(own, labels)
        fit_together(mixture_nodes, mixture_features, labels)

    def _find_groups(self, features: Tensor, labels: Tensor) -> list[list[int]]:
        if isinstance(self.groups, Integral):
            return correlated_groups(features, labels, int(self.groups), self.grouping)
        if not (isinstance(self.groups, str) and self.groups == "auto"):
            return checked_groups(self.groups, features.shape[1])
        if self.classifiers is None:
            return automatic_groups(features, labels, self.grouping)
        # The trial's Gaussians say nothing about other classifiers, and a list of those needs a known length.
        return correlated_groups(features, labels, USUAL_GROUPS, self.grouping)

    def _intermediates(self) -> list[Classifier | None]:
        count = len(self.groups_)
        given = list(self.classifiers) if isinstance(self.classifiers, list | tuple) else [self.classifiers] * count
        if len(given) != count or not all(item is None or isinstance(item, Classifier) for item in given):
            raise TorchrsError(f"classifiers must be None, a torchrs classifier, or a list of {count}, one a group.")
        return given

    def _complete(self) -> None:
        # The nodes are completed next, and `device` may have changed since they were fitted.
        for node in getattr(self, "nodes_", ()):
            node.set_params(device=self.device)

    def _row_bytes(self) -> int:
        return super()._row_bytes() + 8 * self.n_features_in_ + max(node._row_bytes() for node in self.nodes_)

    def _node_inputs(self, device: torch.device) -> list[tuple[Tensor, Tensor | None]]:
        """The feature positions and the table of each node."""
        return [
            (to_tensor(group, device), None if table is None else to_tensor(table, device))
            for group, table in zip(self.groups_, self.tables_, strict=True)
        ]

    def _log_likelihoods(self, features: Tensor) -> Tensor:
        inputs = self._derived(features.device, lambda: self._node_inputs(features.device))
        total = features.new_zeros(len(features), len(self.classes_), dtype=torch.float64)
        for node, (group, table) in zip(self.nodes_, inputs, strict=True):
            own = features[:, group].contiguous()
            check_shape("a group", own[0], (node.n_features_in_,))
            if table is None:
                assert isinstance(node, GMMNBC)
                total += node._log_likelihoods(own)
            else:
                results = node._classify(own, False).winners
                total += table[results]
        return total
