"""Kernel expansions: the weighted sums of kernel values over stored samples that SVMs and Parzen windows predict by."""

import torch
from torch import Tensor

from torchrs.core.arrays import Array, centred
from torchrs.ops import LAPLACIAN, Kernel
from torchrs.ops.kernel_sum import kernel_sum
from torchrs.ops.pairwise import expand_centres, expand_queries

# From so many features on, distances are most of the cost of a kernel value, and worth expanding or keeping.
MANY_FEATURES = 40
# The estimated error that expanded squares may add to an SVM's decision value. It is about the solver's own.
DECISION_ERROR = 2e-3


def may_expand(table: Tensor, kernel: Kernel, gamma: float, weight: float, max_error: float = DECISION_ERROR) -> bool:
    """Whether distances to a centred table should be computed as |x|^2 - 2 x.z + |z|^2.

    That halves their cost, but gives each kernel value a relative error of about eps gamma |z|^2. `weight` is the
    root of the sum of the squared coefficients, which turns this into the error of a sum.
    """
    if kernel not in (Kernel(), LAPLACIAN) or table.shape[1] < MANY_FEATURES or not len(table):
        return False
    longest = float(torch.linalg.vector_norm(table, dim=1).max())
    distance_error = torch.finfo(table.dtype).eps * longest**2
    relative_error = gamma * distance_error ** (1 / kernel.degree)
    return relative_error * max(weight, 1.0) <= max_error


def rounding_error(table: Tensor) -> float:
    """The most that rounding changes an RBF sum over rows of a table, as a share of the sum of its |weights|.

    In units of eps / 2, a weight loses 1, the exponential 4, its argument (features + 5) / e, and the additions in
    the table's dtype 20. The rest are in float64. Expanded squares lose more.
    """
    terms, features = table.shape
    return torch.finfo(table.dtype).eps * (16 + features / 4) + torch.finfo(torch.float64).eps * (terms + 64)


def group_rows(sizes: Tensor) -> tuple[Tensor, Tensor]:
    """The (groups, largest size) rows of groups that lie end to end, and which are real. Padding is row 0."""
    sizes = sizes[:, None]
    starts = sizes.cumsum(0) - sizes
    position = torch.arange(int(sizes.max()), device=sizes.device)
    real = position < sizes
    return (starts + position) * real, real


class KernelExpansion:
    """f[g, o](x) = sum over c of weights[g, o, c] K(x, vectors[rows[g, c]]), on the device of its tensors.

    A call changes nothing, so threads can share one expansion.

    Args:
        vectors: (vectors, features).
        centre: (features,) subtracted from the vectors and from every x before they are rounded to `dtype`.
        rows: (groups, terms) valid rows of the vectors.
        weights: (groups, outputs, terms), 0 for padding.
        max_error: as in `may_expand`.

    Attributes:
        expanded: whether distances are computed as expanded squares.
        table: the vectors as they are measured: centred, rounded and perhaps expanded.
    """

    def __init__(
        self,
        vectors: Tensor,
        centre: Array,
        rows: Tensor,
        weights: Tensor,
        *,
        kernel: Kernel,
        gamma: float,
        dtype: torch.dtype,
        max_error: float = DECISION_ERROR,
    ) -> None:
        table = centred(vectors, centre, dtype)
        largest_weight = float(torch.linalg.vector_norm(weights, dim=2).max())
        self.expanded = may_expand(table, kernel, gamma, largest_weight, max_error)
        self.table = expand_centres(table) if self.expanded else table
        self.rows = rows
        self.weights = weights
        self.gamma = gamma
        self._centre = centre
        self._kernel = kernel
        self._gammas = table.new_full((len(rows),), gamma)

    def queries(self, features: Tensor) -> Tensor:
        """(samples, features) in the form that is measured against `table`."""
        queries = centred(features, self._centre, self.table.dtype)
        return expand_queries(queries) if self.expanded else queries

    def __call__(self, features: Tensor) -> Tensor:
        """(groups, outputs, samples) float64 sums at (samples, features)."""
        queries = self.queries(features)
        return kernel_sum(
            queries, self.table, self.rows, self.weights, self._gammas, self._kernel, expanded=self.expanded
        )
