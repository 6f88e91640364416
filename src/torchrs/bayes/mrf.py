"""A Potts prior over any classifier's probabilities.

A map x has the energy  sum_i -log p_i(x_i) + sum_(i, j) w_ij [x_i != x_j],  over pixels i and pairs of horizontal,
vertical and diagonal neighbours. Both solvers visit one colour class at a time and compute, for its pixels,

    field_i(c) = log p_i(c) + sum_j w_ij belief_j(c).

Mean field sets the belief to softmax(field / T); annealing draws one class from that distribution.
"""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchrs.bayes.lattice import COLOURS, NEIGHBOURS, Lattice, Offset
from torchrs.bayes.smoothing import Smoother
from torchrs.core.arrays import to_tensor
from torchrs.core.device import Device
from torchrs.core.errors import TorchrsError, check_choice, check_number
from torchrs.core.memory import chunks

# The share of the uniform distribution that is mixed into the probabilities. It bounds what one pixel's evidence
# can weigh, so that one strength serves calibrated and over-confident classifiers, and exact zeros.
DOUBT = 0.1
MAX_HALO = 32
# Each solver's default sweeps, and its first and last temperature.
_SCHEDULES = {"mean-field": (15, 4.0, 1.0), "anneal": (60, 2.0, 0.8)}
_LOW_BITS = 0xFFFFFFFF

Weights = dict[tuple[Offset, Offset], Tensor]


def clique_weights(strength: float, valid: Lattice, image: Tensor | None, mask: Tensor, edges: float) -> Weights:
    """w_ij for each colour and neighbour: strength / distance / (1 + edges * mean squared difference of the bands)."""
    contrast = {(colour, offset): valid.planes.new_zeros(()) for colour in COLOURS for offset in NEIGHBOURS}
    if image is not None:
        for some in chunks(len(image), 16 * mask.numel(), mask.device):
            bands = Lattice(to_tensor(image[some], mask.device, torch.float32).where(mask, 0), valid.origin)
            if not bands.planes.isfinite().all():
                raise TorchrsError("image is not finite at some pixels. Mark nodata with `valid`.")
            for (colour, offset), total in contrast.items():
                squares = (bands.at(colour, offset) - bands.at(colour)).square_().sum(0, dtype=torch.float64)
                contrast[colour, offset] = total + squares * (edges / len(image))
    return {pair: (strength / math.hypot(*pair[1]) / (1 + total)).float() for pair, total in contrast.items()}


def local_field(evidence: Tensor, beliefs: Lattice, weights: Weights, colour: Offset, out: Tensor) -> Tensor:
    """(classes, rows, cols) minus the energy of each class at a colour's pixels, given their neighbours' beliefs."""
    for number, offset in enumerate(NEIGHBOURS):
        torch.addcmul(out if number else evidence, beliefs.at(colour, offset), weights[colour, offset], out=out)
    return out


def _scramble(keys: Any) -> Any:
    """A 32-bit hash of integers. Its products stay inside int64."""
    keys = keys & _LOW_BITS
    for _ in range(2):
        keys = (keys ^ keys >> 16) * 0x45D9F3B & _LOW_BITS
    return keys ^ keys >> 16


def scene_noise(rows: Tensor, cols: Tensor, seed: int, sweep: int) -> Tensor:
    """Uniform numbers in [0, 1) that depend on nothing but the arguments, so that overlapping tiles draw the same."""
    keys = _scramble(_scramble(_scramble(_scramble(seed) + sweep) + rows) ^ _scramble(cols))
    return (keys >> 8).float() / (1 << 24)


def draw(probabilities: Tensor, uniform: Tensor) -> Tensor:
    """Overwrite (classes, rows, cols) with one-hot draws from it, by inverting the cumulative distribution."""
    for c in range(1, len(probabilities)):
        probabilities[c] += probabilities[c - 1]
    reached = probabilities.gt_(uniform)
    reached[-1] = 1
    for c in range(len(reached) - 1, 0, -1):
        reached[c] -= reached[c - 1]
    return reached


class MRF(Smoother):
    """Smooths class probabilities with a Markov random field in which neighbours tend to share a class.

    Args:
        strength: the cost of two side-by-side pixels that differ, in nats. A diagonal pair costs 1 / sqrt(2) of it.
        solver: "mean-field" is deterministic; "anneal" is simulated annealing with a Gibbs sampler.
        edges: how much a difference between neighbours in `image` weakens their bond. 0 ignores the image.
        sweeps: passes over the pixels. By default 15 for mean field and 60 for annealing.
        random_state: the seed of annealing. None counts as 0, since all tiles must draw the same numbers.
    """

    def __init__(
        self,
        strength: float = 2.0,
        solver: str = "mean-field",
        edges: float = 0.0,
        sweeps: int | None = None,
        random_state: int | None = 0,
        device: Device = "auto",
    ) -> None:
        self.strength = strength
        self.solver = solver
        self.edges = edges
        self.sweeps = sweeps
        self.random_state = random_state
        self.device = device

    @property
    def halo(self) -> int:
        """It covers all influence up to 15 sweeps. What more sweeps carry further is left out."""
        return min(2 * len(self._temperatures()) + 1, MAX_HALO)

    def _temperatures(self) -> list[float]:
        """Check the parameters, and give each sweep's temperature."""
        check_number("strength", self.strength, 0, 1000)
        check_number("edges", self.edges, 0, 1000)
        check_choice("solver", self.solver, _SCHEDULES)
        if self.random_state is not None:
            check_number("random_state", self.random_state, 0, whole=True)
        sweeps, first, last = _SCHEDULES[self.solver]
        sweeps = sweeps if self.sweeps is None else self.sweeps
        check_number("sweeps", sweeps, 1, 100_000, whole=True)
        return np.geomspace(last, first, sweeps)[::-1].tolist()

    def _guide(self, image: Any, valid: Tensor) -> Any:
        """The checked image, if edges count."""
        if not self.edges:
            return None
        shape = tuple(np.shape(image))
        if shape[1:] != valid.shape or shape[0] == 0:
            raise TorchrsError(
                f"edges={self.edges} needs an image of shape (bands, {len(valid)}, {valid.shape[1]}); got"
                f" {'none' if image is None else shape}. Pass the standardised bands, or set edges=0."
            )
        return image

    def _smooth(self, probabilities: Tensor, valid: Tensor, image: Any, origin: Offset) -> Tensor:
        present = Lattice(valid.float(), origin)
        weights = clique_weights(self.strength, present, self._guide(image, valid), valid, self.edges)
        beliefs = Lattice(probabilities, origin)
        floor = DOUBT / len(probabilities)
        evidence = {colour: beliefs.at(colour).mul(1 - DOUBT).add_(floor).log_() for colour in COLOURS}
        field = torch.empty_like(evidence[0, 0])

        temperatures = self._temperatures()
        for sweep, temperature in enumerate(temperatures):
            for colour in COLOURS:
                local_field(evidence[colour], beliefs, weights, colour, field)
                # The last sweep draws nothing, so that annealing too ends with probabilities.
                if sweep == len(temperatures) - 1:
                    belief = field.softmax(0)
                else:
                    belief = field.div_(temperature).softmax(0)
                    if self.solver == "anneal":
                        draw(belief, scene_noise(*beliefs.positions(colour), int(self.random_state or 0), sweep))
                torch.mul(belief, present.at(colour), out=beliefs.at(colour))
        return beliefs.write(probabilities)
