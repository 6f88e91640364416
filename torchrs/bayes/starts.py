"""Where EM starts: k-means++ and k-means, for a batch of mixtures."""

import numpy as np
import torch
from torch import Tensor

from torchrs.bayes.em import CovarianceModel, Statistics, expect, maximise
from torchrs.bayes.gaussians import CentredSamples, Mixtures, reduce_components
from torchrs.core.arrays import to_tensor
from torchrs.core.device import check_interval
from torchrs.core.memory import chunks
from torchrs.ops.gaussian import Gaussians, longest_span

_TRIALS = 4
K_MEANS_MOVES = 20


def _uniform(random: np.random.RandomState, batch: int, shape: tuple[int, ...], copies: int) -> np.ndarray:
    """(batch, *shape) numbers from 0 to 1, the same in each of so many equal parts of the batch."""
    return np.concatenate([random.random_sample((batch // copies, *shape))] * copies)


def draw_rows(spans: Tensor, count: int, random: np.random.RandomState, copies: int = 1) -> Tensor:
    """(batch, count) rows, one at random from each of `count` equal parts of each span."""
    shares = (np.arange(count) + _uniform(random, len(spans), (count,), copies)) / count
    starts, ends = spans[:, :1], spans[:, 1:]
    offsets = (to_tensor(shares, spans.device) * (ends - starts)).long()
    return (starts + offsets).minimum(ends - 1)


def spread_means(
    samples: CentredSamples,
    spans: Tensor,
    sizes: Tensor,
    random: np.random.RandomState,
    given: Tensor | None = None,
    copies: int = 1,
) -> Tensor:
    """(components, features) by greedy k-means++ on a draw from each span.

    Each mixture begins with as many of `given` (means, features) as it has room for. The batch is `copies` equal
    parts, which draw the same random numbers.
    """
    most = int(sizes.max())
    features = samples.features.shape[1]
    device = spans.device
    count = min(max(1024, 64 * most), longest_span(spans))
    rows = draw_rows(spans, count, random, copies)
    chances = to_tensor(_uniform(random, len(spans), (most, _TRIALS), copies), device)
    means = chances.new_empty(len(spans), most, features)
    for chunk in chunks(len(spans), count * (20 * features + 32 * _TRIALS), device):
        points = samples.rows(rows[chunk])
        members = torch.arange(len(points), device=device)
        norms = points.square().sum(2)
        nearest = torch.ones_like(norms)
        for k in range(most):
            if given is not None and k < len(given):
                trials = given[k].expand(len(points), 1, features)
            else:
                # A point is drawn in proportion to its squared distance from the nearest mean so far.
                levels = nearest.cumsum(1)
                draws = _TRIALS if k else 1
                picks = torch.searchsorted(levels, chances[chunk, k, :draws] * levels[:, -1:])
                trials = points[members[:, None], picks.clamp_max(count - 1)]
            trial_norms = trials.square().sum(2, keepdim=True)
            distances = (norms[:, None] + trial_norms - 2 * trials @ points.mT).clamp_min(0)
            if k:
                distances = distances.minimum(nearest[:, None])
            best = distances.sum(2).argmin(1)
            means[chunk, k] = trials[members, best]
            nearest = distances[members, best]
    return means[torch.arange(most, device=device) < sizes[:, None]]


def nearest_statistics(
    samples: CentredSamples, spans: Tensor, sizes: Tensor, means: Tensor, full: bool, moves: int
) -> Statistics:
    """The sums of the samples that are nearest to each mean, after up to `moves` steps of k-means."""
    table = samples.table(torch.float32)
    longest = longest_span(spans)
    bounds = torch.cat([sizes.new_zeros(1), sizes.cumsum(0)])
    # Under components this narrow, the nearest one takes all the responsibility.
    scales = reduce_components(means.abs().amax(1), sizes, "max").minimum(table.abs().max()).clamp_min(1e-12)
    whiteners = (1e9 / scales).repeat_interleave(sizes, output_size=len(means))[:, None].expand_as(means)
    points = Gaussians(bounds, means, whiteners, means.new_zeros(len(means)))
    going = sizes > 1
    for move in range(moves):
        # A mixture that has settled is given no samples, and so stays where it is.
        sums, origins = expect(table, spans * going[:, None], points, full=False, longest=longest)
        shifts = sums.shifts / sums.masses.clamp_min(1e-9)[:, None]
        points = points._replace(means=(origins + shifts).to(table.dtype))
        excess_gains = sums.masses * shifts.square().sum(1) - 1e-4 * sums.squares.sum(1)
        going = reduce_components(excess_gains, sizes, "sum") > 0
        if (move + 1) % check_interval(spans.device) == 0 and not going.any():
            break
    return expect(samples.table(torch.float64), spans, points, full, longest=longest)


def partition(
    samples: CentredSamples, spans: Tensor, sizes: Tensor, means: Tensor, model: CovarianceModel, moves: int = 0
) -> Mixtures:
    """The mixtures that give each sample to its nearest mean, after up to `moves` steps of k-means."""
    return maximise(sizes, nearest_statistics(samples, spans, sizes, means, model.full, moves), model)


def k_means_start(
    samples: CentredSamples, spans: Tensor, sizes: Tensor, model: CovarianceModel, random: np.random.RandomState
) -> Mixtures:
    """Mixtures from k-means++ and a few steps of k-means."""
    return partition(samples, spans, sizes, spread_means(samples, spans, sizes, random), model, K_MEANS_MOVES)


def size_ladder(most: int) -> list[int]:
    """Mixture sizes that are worth trying side by side: 1, 2, 3, 4, 6, 8, 12, 16, 24 and so on, then `most`."""
    steps = {factor * 2**power for factor in (1, 3) for power in range(int(most).bit_length())}
    return sorted({min(step, int(most)) for step in steps} | {int(most)})
