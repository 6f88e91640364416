"""Any scikit-learn classifier, behind the interface that sampling, tiling and writing expect."""

from typing import Any

from sklearn.base import clone
from torch import Tensor

from torchrs.core.arrays import to_numpy, to_tensor
from torchrs.core.device import Device
from torchrs.core.errors import TorchrsError
from torchrs.core.estimator import Classifier, Prediction, favour_winners


class ScikitLearn(Classifier):
    """Runs `estimator` on the host. It cannot be saved, since that would take pickle."""

    def __init__(self, estimator: Any, *, device: Device = "auto") -> None:
        self.estimator = estimator
        self.device = device

    def _fit(self, features: Tensor, labels: Tensor) -> None:
        try:
            self.estimator_ = clone(self.estimator).fit(to_numpy(features), self.classes_[to_numpy(labels)])
        except ValueError as error:
            raise TorchrsError(f"{type(self.estimator).__name__} could not be trained: {error}") from error

    @property
    def gives_probabilities(self) -> bool:
        return hasattr(self.estimator_, "predict_proba")

    def _classify(self, features: Tensor, probabilities: bool) -> Prediction:
        X = to_numpy(features)
        labels = self.estimator_.predict(X).ravel()
        winners = to_tensor(self.classes_.searchsorted(labels), features.device)
        if not probabilities:
            return Prediction(winners)
        if not self.gives_probabilities:
            raise TorchrsError(f"{type(self.estimator).__name__} gives no probabilities, which this run needs.")
        shares = to_tensor(self.estimator_.predict_proba(X), features.device).float()
        return Prediction(winners, favour_winners(shares, winners))
