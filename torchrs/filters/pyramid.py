"""What the surroundings of each node of a lattice look like, at several scales.

Only a few planes are computed at every pixel. They are averaged into blocks, and all wide windows then work on the
lattice, which has a sixteenth as many points.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchrs.core.arrays import to_numpy
from torchrs.core.device import Device
from torchrs.core.errors import check_number
from torchrs.core.estimator import Estimator
from torchrs.filters import wild
from torchrs.filters.chips import Chip, spectra
from torchrs.filters.components import leading_components, project
from torchrs.filters.nodes import REACH, STRIDE, NodeLattice, block_maxima, block_means
from torchrs.ops.windows import MAXIMUM, MINIMUM, window_reduce

_COMPONENTS = 8
# So many components also give their local deviation. All other texture is that of the first.
_TEXTURED = 3
# Components are held within so many standard deviations of the training pixels' mean.
_LIMIT = 10
# The standard deviations, in pixels, of the Gaussian windows that part the fine detail.
_DETAIL_SIGMAS = (1, 2)
# Windows up to this standard deviation, in nodes, also give their curvatures.
_MOST_CURVED = 3
_MOST_SIGMA = 32
# The sides, in nodes, of the squares that open and close the first component.
_SQUARES = (3, 7)


class Nodes(NamedTuple):
    features: Tensor  # (features, node rows, node cols), finite
    has_data: Tensor  # (node rows, node cols) bool


class Pyramid(Estimator):
    """Colour, contrast, direction and shape around each node, from the leading principal components.

    Args:
        sigmas: the standard deviations of the Gaussian windows, in nodes. A node's own block is always described too.
    """

    def __init__(self, sigmas: Sequence[int] = (1, 3, 8), *, device: Device = "auto") -> None:
        self.sigmas = sigmas
        self.device = device

    @property
    def halo(self) -> int:
        """A pixel's four nodes depend on the valid pixels within this distance of it."""
        for sigma in self.sigmas:
            check_number("Each of sigmas", sigma, 1, _MOST_SIGMA, whole=True)
        nodes = max(2 * max(self.sigmas), 2 * _MOST_CURVED + 1, max(_SQUARES) - 1)
        return wild.HALO + 2 * max(_DETAIL_SIGMAS) + REACH + nodes * STRIDE

    def fit_chips(self, chips: list[Chip]) -> Self:
        """Learn the components from the training pixels."""
        self.ranges_ = wild.tame_ranges(to_numpy(self._start_fit(spectra(chips))))
        self.projection_ = leading_components(chips, _COMPONENTS)
        return self

    def describe(self, image: Tensor, valid: Tensor, lattice: NodeLattice) -> Nodes:
        """The nodes under (bands, rows, cols)."""
        tame = wild.without_wild_pixels(image, valid, self.ranges_)
        channels = lattice.padded(project(image, tame, self.projection_).clamp_(-_LIMIT, _LIMIT))
        present = lattice.padded(tame[None].float())
        first = channels[:1]
        sums = [block_means(channels), block_means(channels[:_TEXTURED].square())]
        sums += [_detail(first, present), _directions(first, present)]
        sizes = [len(planes) for planes in sums]
        stacked = torch.cat(sums)
        coverage = block_means(present)
        has_data = coverage[0] > 0

        features = _statistics(*(stacked / coverage.clamp(min=1e-6)).split(sizes))
        for sigma in self.sigmas:
            means, *others = _blurred(stacked, coverage, sigma).split(sizes)
            features += _statistics(means, *others)
            if sigma <= _MOST_CURVED:
                features.append(_curvatures(means[0]))
        features += _profiles(first, present, has_data)
        return Nodes(torch.cat(features), has_data)


def _blurred(planes: Tensor, weights: Tensor, sigma: int) -> Tensor:
    """Weighted Gaussian means of planes that are already multiplied by their (1, rows, cols) weights."""
    offsets = torch.arange(-2 * sigma, 2 * sigma + 1, device=planes.device)
    taps = torch.exp(-offsets.square() / (2 * sigma**2))
    return window_reduce(planes, taps).div_(window_reduce(weights, taps).clamp_(min=1e-6))


def _detail(channel: Tensor, present: Tensor) -> Tensor:
    """Block means of the size of each band of fine detail, and then of its signed square: bright or dark specks."""
    levels = [channel, *(_blurred(channel, present, sigma).mul_(present) for sigma in _DETAIL_SIGMAS)]
    details = torch.cat([finer - coarser for finer, coarser in pairwise(levels)])
    sizes = details.abs()
    return torch.cat([block_means(sizes), block_means(details.mul_(sizes))])


def _directions(channel: Tensor, present: Tensor) -> Tensor:
    """Block means of the gradient's length r, and of r times the cosine and sine of twice and four times its angle.

    The first pair is large along parallel edges, and the second also where edges meet at right angles.
    """
    is_inside = window_reduce(present, 3, MINIMUM)
    across = pad(channel[:, :, 2:] - channel[:, :, :-2], (1, 1))
    down = pad(channel[:, 2:] - channel[:, :-2], (0, 0, 1, 1))
    across, down = (
        window_reduce(slope.mul_(is_inside), slope.new_tensor([0.25, 0.5, 0.25])) for slope in (across, down)
    )
    product = across * down
    squared_length = across.square_() + down.square_() + 1e-12
    cosine = across.sub_(down).div_(squared_length)
    sine = product.mul_(2).div_(squared_length)
    length = squared_length.sqrt_().mul_(present)
    weighted_cosine = length * cosine
    weighted_sine = length * sine
    planes = [length, weighted_cosine, weighted_sine]
    planes.append(cosine.mul_(weighted_cosine).sub_(weighted_sine * sine))
    planes.append(sine.mul_(weighted_cosine).mul_(2))
    return torch.cat([block_means(plane) for plane in planes])


def _statistics(means: Tensor, squares: Tensor, detail: Tensor, directions: Tensor) -> list[Tensor]:
    """The features of one scale, from its window means. Amounts of contrast are logarithms."""
    deviations = (squares - means[:_TEXTURED].square()).clamp_(min=0).sqrt_()
    sizes, skews = detail.chunk(2)
    length = directions[:1]
    coherences = (directions[1::2].square() + directions[2::2].square()).sqrt_() / (length + 0.01)
    contrasts = torch.cat([deviations + 0.05, sizes + 0.01, length + 0.03]).log_()
    return [means, contrasts, skews.sign() * skews.abs().sqrt_(), coherences]


def _curvatures(plane: Tensor) -> Tensor:
    """The eigenvalues of the Hessian, which tell ridges from blobs. They are 0 along the lattice's own edge."""
    middle = plane[1:-1, 1:-1]
    across = plane[1:-1, 2:] + plane[1:-1, :-2] - 2 * middle
    down = plane[2:, 1:-1] + plane[:-2, 1:-1] - 2 * middle
    twist = (plane[2:, 2:] + plane[:-2, :-2] - plane[2:, :-2] - plane[:-2, 2:]) / 4
    mean = (across + down) / 2
    spread = (((across - down) / 2).square() + twist.square()).sqrt()
    return pad(torch.stack([mean + spread, mean - spread]), (1, 1, 1, 1))


def _profiles(channel: Tensor, present: Tensor, has_data: Tensor) -> list[Tensor]:
    """Each block's highest and lowest value, and the closings and openings that start from them."""
    # Nodata is moved below every value.
    floor = (present - 1).mul_(4 * _LIMIT)
    extremes = torch.cat([block_maxima(floor + channel), block_maxima(floor - channel)])
    profiles = [extremes]
    for side in _SQUARES:
        dilated = window_reduce(extremes, side, MAXIMUM)
        profiles.append(window_reduce(dilated.where(has_data, 4 * _LIMIT), side, MINIMUM))
    return profiles
