"""A batch of Gaussian mixtures: its parameters, their factors, and the precision that they need."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchrs.core.arrays import centred, find_centre, to_tensor
from torchrs.core.errors import TorchrsError, check_shape
from torchrs.ops.gaussian import Gaussians, log_densities, try_whiten

# Float32 serves while no feature's variance is more than this many times what the other features leave of it.
_MAX_INFLATION = 3e4


class Mixtures(NamedTuple):
    """Mixtures of any sizes, with their components end to end. Parameters are float64."""

    sizes: Tensor  # (batch,) components of each mixture, at least 1
    weights: Tensor  # (components,)
    means: Tensor  # (components, features)
    covariances: Tensor  # (components, features, features), or (components, features) diagonals

    def owners(self) -> Tensor:
        """(components,) the mixture of each component."""
        return torch.repeat_interleave(self.sizes, output_size=len(self.weights))

    def total(self, values: Tensor) -> Tensor:
        """Add up (components, ...) within each mixture: (batch, ...)."""
        return reduce_components(values, self.sizes, "sum")

    def components_of(self, members: Tensor) -> Tensor:
        """The positions of the components of some mixtures, in the order of `members`."""
        sizes = self.sizes[members]
        ends = self.sizes.cumsum(0)
        moves = (ends[members] - sizes.cumsum(0)).repeat_interleave(sizes)
        return moves + torch.arange(len(moves), device=moves.device)

    def select(self, members: Tensor) -> "Mixtures":
        """Some of the mixtures, by position. They may repeat."""
        return self.regroup(self.sizes[members], self.components_of(members))

    def regroup(self, sizes: Tensor, components: Tensor) -> "Mixtures":
        """Some components, by position or by mask, as mixtures of new sizes."""
        return Mixtures(sizes, self.weights[components], self.means[components], self.covariances[components])

    def update(self, members: Tensor, part: "Mixtures") -> None:
        """Take back the parameters of mixtures that `select` gave."""
        components = self.components_of(members)
        self.weights[components] = part.weights
        self.means[components] = part.means
        self.covariances[components] = part.covariances

    def keep(self, wanted: Tensor) -> "Mixtures":
        """Only the components in a (components,) mask, which must leave one in each mixture."""
        kept = self.regroup(self.total(wanted.double()).long(), wanted)
        return kept._replace(weights=kept.weights / kept.total(kept.weights)[kept.owners()])

    def where(self, mask: Tensor, others: "Mixtures") -> "Mixtures":
        """These mixtures where a (batch,) mask is set, and elsewhere those of the same sizes in `others`."""
        own = mask[self.owners()]
        return Mixtures(
            self.sizes,
            self.weights.where(own, others.weights),
            self.means.where(own[:, None], others.means),
            self.covariances.where(per_component(own, self.covariances), others.covariances),
        )

    def of_features(self, count: int) -> "Mixtures":
        """The mixtures of only the first few features."""
        covariances = self.covariances[:, :count][..., :count]
        return self._replace(means=self.means[:, :count].contiguous(), covariances=covariances.contiguous())

    def apart(self) -> "Mixtures":
        """Each component as a mixture of its own, still weighted."""
        return self._replace(sizes=self.sizes.new_ones(len(self.weights)))


def join(batches: Sequence[Mixtures]) -> Mixtures:
    """Several batches as one."""
    if len(batches) == 1:
        return batches[0]
    return Mixtures(*(torch.cat(parts) for parts in zip(*batches, strict=True)))


def reduce_components(values: Tensor, sizes: Tensor, reduction: str) -> Tensor:
    """The (batch, ...) "sum" or "max" of (components, ...) within mixtures of these sizes."""
    return torch.segment_reduce(values, reduction, lengths=sizes, unsafe=True)


def per_component(values: Tensor, covariances: Tensor) -> Tensor:
    """(components,) values, shaped to broadcast against their covariances."""
    return values.view(-1, 1, 1) if covariances.ndim == 3 else values.view(-1, 1)


def diagonals(covariances: Tensor) -> Tensor:
    """A (components, features) view of the variances."""
    return covariances.diagonal(dim1=1, dim2=2) if covariances.ndim == 3 else covariances


def _try_whiten(covariances: Tensor) -> tuple[Tensor, Tensor]:
    """`try_whiten`, for diagonals too."""
    if covariances.ndim == 3:
        return try_whiten(covariances)
    return covariances.rsqrt(), covariances.new_zeros(len(covariances), dtype=torch.bool)


def whiten(covariances: Tensor) -> Tensor:
    """The inverses of the lower Cholesky factors, in the shape of `covariances`.

    It raises the diagonals of only those matrices that rounding left indefinite.
    """
    whiteners, failed = _try_whiten(covariances)
    jitters = [1e-9, 1e-7, 1e-5, 1e-3]
    while failed.any():
        if not jitters:
            raise TorchrsError("A covariance is not positive definite. If the model was loaded, its file is damaged.")
        rows = failed.nonzero()[:, 0]
        raised = covariances[rows] + torch.diag_embed(jitters.pop(0) * diagonals(covariances)[rows])
        whiteners[rows], failed[rows] = try_whiten(raised)
    return whiteners


def _whitened(mixtures: Mixtures, whiteners: Tensor) -> tuple[Gaussians, Tensor]:
    """The form that `ops.gaussian` takes, and (components,) whether float32 is accurate for each."""
    sizes, weights, means, covariances = mixtures
    precisions = whiteners.square().sum(1) if whiteners.ndim == 3 else whiteners.square()
    offsets = weights.clamp_min(1e-300).log() + diagonals(whiteners).log().sum(1)
    bounds = torch.cat([sizes.new_zeros(1), sizes.cumsum(0)])
    # A mean far from the centre costs digits too, and so do variances near the bottom of float32's range.
    inflation = precisions * (diagonals(covariances) + means.square() / 100 + 1e-18)
    gaussians = Gaussians(bounds, means, whiteners, offsets - means.shape[1] / 2 * math.log(2 * math.pi))
    return gaussians, inflation.amax(1) <= _MAX_INFLATION


def factorise(mixtures: Mixtures) -> tuple[Gaussians, torch.dtype]:
    """The float64 form that `ops.gaussian` takes, and the cheapest precision in which it is accurate."""
    gaussians, suit_float32 = _whitened(mixtures, whiten(mixtures.covariances))
    return gaussians, torch.float32 if suit_float32.all() else torch.float64


def try_factorise(mixtures: Mixtures, wanted: Tensor, dtype: torch.dtype) -> tuple[Gaussians, Tensor]:
    """`factorise` without making the host wait, so it can neither repair a matrix nor choose a precision.

    The second result says whether, for the mixtures in the (batch,) mask, `factorise` would give the same and `dtype`.
    """
    is_ignored = ~wanted[mixtures.owners()]
    whiteners, failed = _try_whiten(mixtures.covariances)
    gaussians, suit_float32 = _whitened(mixtures, whiteners)
    has_same_precision = (suit_float32 | is_ignored).all() == (dtype == torch.float32)
    return gaussians, has_same_precision & (~failed | is_ignored).all()


class CentredSamples:
    """Training samples less their centre, in whichever precision is asked for. `exact` always gives float64."""

    def __init__(self, features: Tensor, centre: Tensor | None = None, exact: bool = False) -> None:
        self.features = features
        self.exact = exact
        self.centre = find_centre(features) if centre is None else centre
        self._copies: dict[torch.dtype, Tensor] = {}

    def table(self, dtype: torch.dtype) -> Tensor:
        """(samples, features)."""
        dtype = torch.float64 if self.exact else dtype
        if dtype not in self._copies:
            self._copies[dtype] = centred(self.features, self.centre, dtype)
        return self._copies[dtype]

    def rows(self, rows: Tensor) -> Tensor:
        """(..., features) float64 of some rows."""
        return centred(self.features[rows], self.centre, torch.float64)

    def spans(self, batch: int) -> Tensor:
        """(batch, 2) spans that each cover every sample."""
        return torch.tensor([0, len(self.features)], device=self.features.device).repeat(batch, 1)


def stacked(groups: Sequence[CentredSamples]) -> CentredSamples:
    """Tables of one length, each less its own centre, one below another. Narrower ones are padded with zeros."""
    if len(groups) == 1:
        return groups[0]
    width = max(len(group.centre) for group in groups)
    table = groups[0].features.new_zeros(len(groups), len(groups[0].features), width, dtype=torch.float64)
    for part, group in zip(table, groups, strict=True):
        part[:, : len(group.centre)] = centred(group.features, group.centre, torch.float64)
    return CentredSamples(table.flatten(0, 1), table.new_zeros(width))


def restore(
    sizes: np.ndarray,
    weights: np.ndarray,
    means: np.ndarray,
    covariances: np.ndarray,
    features: int,
    device: torch.device,
) -> Mixtures:
    """Fitted state on a device, checked so that compiled loops can trust it."""
    check_shape("weights_", weights, (weights.size,))
    check_shape("means_", means, (len(weights), features))
    is_full = covariances.ndim >= 3
    check_shape("covariances_", covariances, (len(weights), features, features) if is_full else means.shape)
    if sizes.dtype.kind != "i" or sizes.ndim != 1 or sizes.min() < 1 or sum(sizes.tolist()) != len(weights):
        raise TorchrsError("The model is damaged: its mixtures' sizes do not add up to its components.")
    parameters = (to_tensor(part, device, torch.float64) for part in (weights, means, covariances))
    return Mixtures(to_tensor(sizes, device, torch.int64), *parameters)


class Densities:
    """Fitted mixtures, ready to score samples. Float64 samples are scored in float64.

    Features that are not in the (features,) mask `used` add nothing to any distance.
    """

    def __init__(self, mixtures: Mixtures, used: Tensor | None = None) -> None:
        self._centre = (mixtures.weights @ mixtures.means / mixtures.weights.sum()).float()
        self.gaussians, self._dtype = factorise(mixtures._replace(means=mixtures.means - self._centre))
        if used is not None:
            self.gaussians.whiteners.mul_(used)
        self._rounded = self.gaussians.to(self._dtype)

    def __call__(self, features: Tensor) -> Tensor:
        """(samples, batch) log densities."""
        dtype = torch.promote_types(features.dtype, self._dtype)
        gaussians = self._rounded if dtype == self._dtype else self.gaussians
        return log_densities(centred(features, self._centre, dtype), gaussians)
