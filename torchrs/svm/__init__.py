"""Support vector machines on one batched dual solver."""

from torchrs.svm.batch import solve_batch
from torchrs.svm.dual import Solution
from torchrs.svm.regression import KernelLogistic, KernelRidge
from torchrs.svm.svc import SVC
from torchrs.svm.tuning import TunedSVC, tune

__all__ = ["SVC", "KernelLogistic", "KernelRidge", "Solution", "TunedSVC", "solve_batch", "tune"]
