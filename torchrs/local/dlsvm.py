"""Local SVMs only near a global SVM's boundary."""

from dataclasses import KW_ONLY, dataclass

import torch
from torch import Tensor

from torchrs.core.arrays import to_numpy
from torchrs.core.errors import check_number
from torchrs.core.estimator import Prediction
from torchrs.core.folds import thin
from torchrs.local.knnsvm import KNNSVM
from torchrs.svm import SVC
from torchrs.svm.multiclass import margins

# Its position in `ROUTES`.
_GLOBAL_SVM = len(KNNSVM.ROUTES)


@dataclass(eq=False, repr=False)
class DLSVM(KNNSVM):
    """A global SVM labels every pixel, and those close to its boundary are passed on to `KNNSVM`.

    Closeness is the smallest decision value of the winner against another class; support vectors lie at 1.

    Args:
        margin: pixels closer than this are classified locally.
        global_C, global_gamma: of the global SVM. By default the local ones, with "scale" for "adaptive".
        global_samples: a larger training set is thinned to about this size for the global SVM, whose cost grows
            faster than linearly. Local SVMs draw on all samples.

    The other parameters are `KNNSVM`'s. The global SVM is `svm_`.
    """

    ROUTES = (*KNNSVM.ROUTES, "global SVM")

    _: KW_ONLY
    margin: float = 0.5
    global_C: float | None = None
    global_gamma: float | str | None = None
    global_samples: int = 50_000

    def _fit(self, features: Tensor, labels: Tensor) -> None:
        check_number("margin", self.margin, 0)
        check_number("global_samples", self.global_samples, 2, whole=True)
        super()._fit(features, labels)
        C = self.C if self.global_C is None else self.global_C
        gamma = self.gamma_ * self.gamma_factor if self.global_gamma is None else self.global_gamma
        rows = thin(to_numpy(labels), self.global_samples)
        self.svm_ = SVC(C, gamma, tol=self.tol, device=self.device).fit(features[rows], labels[rows])

    def _complete(self) -> None:
        # The global SVM is calibrated next, and `device` may have changed since it was fitted.
        if hasattr(self, "svm_"):
            self.svm_.set_params(device=self.device)

    def _row_bytes(self) -> int:
        return super()._row_bytes() + self.svm_._row_bytes()

    def _classify(self, features: Tensor, probabilities: bool) -> Prediction:
        decisions = self.svm_._decisions(features)
        winners, shares, _ = self.svm_._from_decisions(decisions, probabilities)
        close = (margins(decisions, winners, len(self.classes_)) < self.margin).nonzero()[:, 0]
        result = Prediction(winners, shares, torch.full_like(winners, _GLOBAL_SVM))
        local = super()._classify(features[close], probabilities)
        for whole, part in zip(result, local, strict=True):
            if whole is not None and part is not None:
                whole[close] = part
        return result
