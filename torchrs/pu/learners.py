"""Positive-unlabelled classifiers. Each is the mean of a batch of RBF SVMs, which is one kernel expansion."""

from typing import Any

import numpy as np
import torch
from sklearn.utils import check_random_state
from torch import Tensor

from torchrs.core.arrays import Array, like, to_numpy, to_tensor
from torchrs.core.device import Device
from torchrs.core.errors import TorchrsError, check_number, check_positive, check_shape
from torchrs.core.estimator import Classifier, Prediction, Tags, favour_winners
from torchrs.core.memory import chunks, table_budget
from torchrs.ops import Kernel
from torchrs.ops.expansion import KernelExpansion
from torchrs.svm.calibration import fit_sigmoids
from torchrs.svm.dual import Problems, Solution, precision, solve, warn_unconverged
from torchrs.svm.kernels import KernelTable, resolve_gamma
from torchrs.svm.multiclass import to_signs
from torchrs.svm.validation import solve_held_out

_TOL = 1e-3


class PUClassifier(Classifier):
    """Of the two classes in y, the higher is the labelled positives and the other is unlabelled.

    In predictions the lower class means negative. Subclasses implement `_learn`.
    """

    TAGS = Tags(learns_from_positives=True)

    C: float
    gamma: float | str

    def _learn(self, samples: KernelTable, labels: Tensor) -> None:
        """Pose the SVMs with `_problems`, and pass them to `_train`, or with their solution to `_add_to_mean`."""
        raise NotImplementedError

    def _fit(self, features: Tensor, labels: Tensor) -> None:
        check_positive("C", self.C)
        if len(self.classes_) != 2:
            raise TorchrsError(
                f"Only binary classification is supported by {type(self).__name__}, but y has {len(self.classes_)}"
                " classes. Give the samples of the wanted class the higher of two codes, and all others the lower."
            )
        self.gamma_ = resolve_gamma(self.gamma, features)
        self.dual_coef_ = np.zeros(len(features))
        self.intercept_ = 0.0
        self.double_precision_ = False
        samples = KernelTable(features, Kernel())
        self._learn(samples, labels)
        self.support_ = np.flatnonzero(self.dual_coef_)
        self.dual_coef_ = self.dual_coef_[self.support_]
        self.centre_ = to_numpy(samples.centre)
        self.support_vectors_ = to_numpy(features[to_tensor(self.support_, features.device)].double())

    def _problems(self, labels: Tensor, members: Tensor, weights: Tensor) -> Problems:
        """The SVMs on (batch, variables) rows, whose weights multiply C."""
        sign = to_signs(labels[members])
        return Problems(members, sign, self.C * weights, sign.new_full((len(sign),), self.gamma_))

    def _train(self, samples: KernelTable, problems: Problems, machines: int) -> None:
        """Solve some of the `machines` SVMs, and add them to the mean."""
        solution = solve(samples, problems, _TOL)
        warn_unconverged(solution.converged)
        self._add_to_mean(samples, problems, solution, machines)

    def _add_to_mean(self, samples: KernelTable, problems: Problems, solution: Solution, machines: int) -> None:
        """Add solved SVMs to the coefficients and the intercept of a mean of `machines`."""
        rows = to_numpy(problems.members).ravel()
        beta = to_numpy(problems.sign * solution.alpha).ravel()
        self.dual_coef_ += np.bincount(rows, beta, len(samples.data)) / machines
        self.intercept_ += float(solution.bias.sum()) / machines
        self.double_precision_ |= precision(samples, problems, _TOL) == torch.float64

    def _expansion(self, device: torch.device) -> KernelExpansion:
        """The mean of the SVMs, without its intercept."""
        check_shape("support_vectors_", self.support_vectors_, (len(self.dual_coef_), self.n_features_in_))
        return KernelExpansion(
            to_tensor(self.support_vectors_, device),
            to_tensor(self.centre_, device),
            torch.arange(len(self.dual_coef_), device=device)[None],
            to_tensor(self.dual_coef_, device).view(1, 1, -1),
            kernel=Kernel(),
            gamma=self.gamma_,
            dtype=torch.float64 if self.double_precision_ else torch.float32,
        )

    def _decisions(self, features: Tensor) -> Tensor:
        """(samples,) values that are above 0 for positives."""
        expansion = self._derived(features.device, lambda: self._expansion(features.device))
        return expansion(features)[0, 0] + self.intercept_

    def _positive_share(self, decisions: Tensor) -> Tensor:
        """Without the share of positives among the unlabelled nothing can be calibrated: the margin maps to 0.88."""
        return (2 * decisions).sigmoid()

    def _classify(self, features: Tensor, probabilities: bool) -> Prediction:
        decisions = self._decisions(features)
        winners = (decisions > 0).long()
        if not probabilities:
            return Prediction(winners)
        share = self._positive_share(decisions).float()
        return Prediction(winners, favour_winners(torch.stack([1 - share, share], 1), winners))

    def decision_function(self, X: Any) -> Array:
        """(samples,) scores, above 0 for those predicted positive."""
        return like(self._map(X, lambda chunk: (self._decisions(chunk),))[0], X)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags


def _balanced(labels: Tensor) -> Tensor:
    """(samples,) weights of mean 1 that give both classes the same total."""
    class_weights = len(labels) / (2 * labels.bincount().double())
    return class_weights[labels]


class BaggingPU(PUClassifier):
    """Mordelet and Vert's bagging: SVMs of all the positives against random draws of the unlabelled.

    The bags are solved as one batch, and their decision values are averaged.

    Args:
        n_estimators: the number of bags.
        max_samples: unlabelled samples drawn for a bag, with replacement; by default as many as there are
            positives. Together they weigh as much as the positives.
        C, gamma: of the RBF SVMs, as in scikit-learn.
    """

    def __init__(
        self,
        n_estimators: int = 50,
        max_samples: int | None = None,
        C: float = 1.0,
        gamma: float | str = "scale",
        *,
        random_state: Any = None,
        device: Device = "auto",
    ) -> None:
        self.n_estimators = n_estimators
        self.max_samples = max_samples
        self.C = C
        self.gamma = gamma
        self.random_state = random_state
        self.device = device

    def _learn(self, samples: KernelTable, labels: Tensor) -> None:
        positives = (labels == 1).nonzero()[:, 0]
        unlabelled = (labels == 0).nonzero()[:, 0]
        drawn = len(positives) if self.max_samples is None else self.max_samples
        check_number("n_estimators", self.n_estimators, 1, 100_000, whole=True)
        check_number("max_samples", drawn, 1, max(len(labels), 1_000_000), whole=True)
        random = check_random_state(self.random_state)
        device = labels.device
        for chunk in chunks(self.n_estimators, 128 * (len(positives) + drawn), device, table_budget(device)):
            bags = chunk.stop - chunk.start
            draws = unlabelled[to_tensor(random.randint(len(unlabelled), size=(bags, drawn)), device)]
            members = torch.cat([positives.expand(bags, -1), draws], 1)
            weights = torch.ones_like(members, dtype=torch.float64)
            weights[:, len(positives) :] = len(positives) / drawn
            self._train(samples, self._problems(labels, members, weights), self.n_estimators)


class BiasedSVM(PUClassifier):
    """Liu's biased SVM: the unlabelled are negatives whose errors cost less than those of the positives.

    Args:
        C, gamma: of the RBF SVM, as in scikit-learn.
        positive_weight: the factor on C for positives. "balanced" gives both classes the same total weight.
    """

    def __init__(
        self,
        C: float = 1.0,
        gamma: float | str = "scale",
        positive_weight: float | str = "balanced",
        *,
        device: Device = "auto",
    ) -> None:
        self.C = C
        self.gamma = gamma
        self.positive_weight = positive_weight
        self.device = device

    def _learn(self, samples: KernelTable, labels: Tensor) -> None:
        check_positive("positive_weight", self.positive_weight, ("balanced",))
        if isinstance(self.positive_weight, str):
            weights = _balanced(labels)
        else:
            weights = torch.ones_like(labels, dtype=torch.float64).masked_fill_(labels == 1, self.positive_weight)
        members = torch.arange(len(labels), device=labels.device)
        self._train(samples, self._problems(labels, members[None], weights[None]), machines=1)


class ElkanNoto(PUClassifier):
    """Elkan and Noto's estimator: P(positive | x) = P(labelled | x) / c, where c = P(labelled | positive).

    One SVM is trained for each fold. Their held-out decision values give Platt's sigmoid for P(labelled | x),
    and its mean over the labelled gives `label_frequency_`, c. This assumes that the labelled positives are a
    random sample of all positives.

    Args:
        C, gamma: of the RBF SVMs, as in scikit-learn. Both classes get the same total weight.
        cv: the number of folds.
    """

    def __init__(
        self,
        C: float = 1.0,
        gamma: float | str = "scale",
        cv: int = 5,
        *,
        random_state: Any = None,
        device: Device = "auto",
    ) -> None:
        self.C = C
        self.gamma = gamma
        self.cv = cv
        self.random_state = random_state
        self.device = device

    def _learn(self, samples: KernelTable, labels: Tensor) -> None:
        check_number("cv", self.cv, 2, 100, whole=True)
        count = len(labels)
        device = labels.device
        folds = min(self.cv, count)
        shuffled = to_tensor(check_random_state(self.random_state).permutation(count), device)
        order = shuffled[labels[shuffled].argsort(stable=True)]
        # Dealing the rows out in this order stratifies the folds.
        padding = order.new_full((-count % folds,), -1)
        tests = torch.cat([order, padding]).view(-1, folds).T.contiguous()
        fold = order.argsort() % folds
        is_only_one_of_class = labels.bincount()[labels] == 1
        in_training = (fold != torch.arange(folds, device=device)[:, None]) | is_only_one_of_class

        members = torch.arange(count, device=device).repeat(folds, 1)
        problems = self._problems(labels, members, _balanced(labels) * in_training)
        held_out = solve_held_out(samples, problems, tests, _TOL)
        self._add_to_mean(samples, problems, held_out.solutions[0], folds)
        # Collecting the folds' rows in turn undoes the dealing.
        decisions = held_out.decisions[:, 0].T.flatten()
        self._calibrate(decisions[:count], labels[order])

    def _calibrate(self, decisions: Tensor, labels: Tensor) -> None:
        """Fit P(labelled | x) and the label frequency to (samples,) held-out decision values."""
        sigmoids = fit_sigmoids(decisions[None], to_signs(labels)[None], torch.ones_like(decisions)[None])
        slope, offset = sigmoids[0]
        chance_of_label = (slope * decisions + offset).sigmoid()
        self.slope_ = float(slope)
        self.offset_ = float(offset)
        self.label_frequency_ = float(chance_of_label[labels == 1].mean())

    @property
    def _even_odds(self) -> float:
        """The log-odds of being labelled at which a sample is as likely positive as not."""
        return float(np.log(self.label_frequency_ / (2 - self.label_frequency_)))

    def _decisions(self, features: Tensor) -> Tensor:
        return self.slope_ * super()._decisions(features) + self.offset_ - self._even_odds

    def _positive_share(self, decisions: Tensor) -> Tensor:
        # The ratio can pass 1. From 0.9 it is bent towards 1 rather than clipped, which would lose the ranking.
        ratio = (decisions + self._even_odds).sigmoid() / self.label_frequency_
        return ratio.where(ratio < 0.9, 1 - 0.01 / (ratio - 0.8))
