"""Fit the weights of the building evidence to the reference tiles, and print them for pu/buildings/evidence.py.

python -m papers.building_weights
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from papers.building_tiles import Tile, bare_scenes, tiles
from torchrs.pu import BuildingExtractor
from torchrs.pu.buildings.candidates import Candidates
from torchrs.pu.buildings.evidence import LEAST_ODDS, TEMPER, WEIGHTS

_RIDGE = 6e-3
# The bare scenes are mostly ground, and at full weight they make the evidence too timid for towns.
_BARE_WEIGHT = 0.4


class Example(NamedTuple):
    candidates: Candidates
    terms: Tensor  # (terms, candidates)
    features: Tensor  # (features, segments)
    truth: Tensor  # (segments,) the share of each that is building
    weight: float = 1


def example(tile: Tile) -> Example:
    extractor = BuildingExtractor(tile.pixel_size, tile.azimuth, device="cpu")
    (scored,) = extractor._fit([extractor._window(tile.image, None)])
    truth = scored.segments.mean(torch.from_numpy(tile.truth).float())
    return Example(
        scored.measured.candidates, torch.stack([scored.terms[name] for name in WEIGHTS]), scored.features, truth
    )


def bare_examples() -> list[Example]:
    return [example(tile)._replace(weight=_BARE_WEIGHT) for tile in bare_scenes()]


def _loss(weights: Tensor, own: Example) -> tuple[Tensor, Tensor]:
    """The mean log-loss of a tile's pixels under `evidence.weigh`, and its gradient."""
    candidates = own.candidates
    area = candidates.segments.area
    share = own.weight * area / area.sum()
    odds = (weights @ own.terms).clamp(-30, 30).exp()
    covering = candidates.covering(odds[None])[:, 0] + LEAST_ODDS
    logits = TEMPER * covering.log().mean(0)
    loss = binary_cross_entropy_with_logits(logits, own.truth, share, reduction="sum")
    # The chain rule, from the segments back to the candidates of each tree, and from those to the weights.
    by_tree = candidates.total(share * (logits.sigmoid() - own.truth) * TEMPER / len(covering) / covering)
    by_candidate = by_tree.gather(0, candidates.tree[None])[0]
    return loss, own.terms @ (odds * by_candidate)


def fit_weights(examples: Sequence[Example]) -> dict[str, float]:
    """Minimise the summed loss from a start that knows nothing, with a ridge on the standardised terms."""
    deviation, mean = torch.std_mean(torch.cat([own.terms for own in examples], 1), 1, keepdim=True)
    # The first term is the constant.
    deviation[0] = 1
    mean[0] = 0
    problems = [own._replace(terms=(own.terms - mean) / deviation) for own in examples]

    def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
        losses, gradients = zip(*(_loss(torch.tensor(point).float(), problem) for problem in problems), strict=True)
        penalised = np.append(0, point[1:])
        loss = float(sum(losses)) + _RIDGE * penalised @ penalised
        gradient = sum(gradients).numpy() + 2 * _RIDGE * penalised
        return loss, gradient

    start = np.append(-5, np.zeros(len(WEIGHTS) - 1))
    standardised = minimize(objective, start, jac=True, method="L-BFGS-B", tol=1e-5).x
    weights = standardised / deviation[:, 0].numpy()
    weights[0] -= weights @ mean[:, 0].numpy()
    return dict(zip(WEIGHTS, weights.round(2).tolist(), strict=True))


if __name__ == "__main__":
    for name, weight in fit_weights([example(tile) for tile in tiles()] + bare_examples()).items():
        print(f'    "{name}": {weight},')
